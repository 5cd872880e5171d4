"""The normal and roughness maps that the backend bakes for a mesh. They are made anew for another."""

import bpy

from nsf.body.face import Material
from nsf.protocol.common import Surface

from .materials import FINISH, TEXTURE_NODE, image_nodes, materials_of, name_image, packed_image, shader_of, single_user

NODES = {"Normal": "NSF Normals", "Roughness": "NSF Roughness"}
"""By the shader's input."""
BAKED = "nsf_baked"
"""An image's property: the size of its packed file, as the backend made it."""


def set_maps(owner: bpy.types.Object, surface: Surface) -> None:
    """In the add-on's cloth and skin, in place of those before. An input that the user has wired up stays."""
    old = baked_maps(owner)
    made = [
        _set_map(owner, socket, png, old)
        for socket, png in zip(NODES, (surface.normal_map, surface.roughness_map), strict=True)
    ]
    bpy.data.batch_remove([each for each in old if not each.users])
    for socket, image in zip(NODES, made, strict=True):
        if image:
            name_image(image, f"{owner.data.name} {socket.lower()}")


def baked_maps(owner: bpy.types.Object) -> list[bpy.types.Image]:
    """Those that nobody has painted on."""
    images = dict.fromkeys(node.image for node in image_nodes(owner) if node.name in NODES.values())
    packed = (each for each in images if each.packed_file and not each.is_dirty)
    return [each for each in packed if each.get(BAKED) == each.packed_file.size]


def _set_map(
    owner: bpy.types.Object, socket: str, png: bytes | None, old: list[bpy.types.Image]
) -> bpy.types.Image | None:
    image, name = None, NODES[socket]
    for material in filter(shader_of, materials_of(owner)):
        nodes = material.node_tree.nodes
        had = name in nodes and nodes[name].image in old
        is_ours = (TEXTURE_NODE in nodes or FINISH in material) and material.get(FINISH) in (
            None,
            Material.CLOTH,
            Material.SKIN,
        )
        if not (had or (png and is_ours and not shader_of(material).inputs[socket].is_linked)):
            continue
        material = single_user(owner, material)
        nodes = material.node_tree.nodes
        node = nodes[name] if had else _wire(material, socket)
        if png:
            image = node.image = image or packed_image(name, png)
            image[BAKED], image.colorspace_settings.is_data = len(png), True
        else:
            decoders = [link.to_node for link in node.outputs["Color"].links if link.to_node.type == "NORMAL_MAP"]
            for each in (*decoders, node):
                nodes.remove(each)
    return image


def _wire(material: bpy.types.Material, socket: str) -> bpy.types.Node:
    tree = material.node_tree
    active, node = tree.nodes.active, tree.nodes.new("ShaderNodeTexImage")
    node.name, node.location, output = NODES[socket], (-550, -50), node.outputs["Color"]
    if socket == "Normal":
        decoder = tree.nodes.new("ShaderNodeNormalMap")
        tree.links.new(output, decoder.inputs["Color"])
        node.location, decoder.location, output = (-750, -350), (-450, -350), decoder.outputs["Normal"]
    tree.links.new(output, shader_of(material).inputs[socket])
    tree.nodes.active = active  # Solid shading shows the active image.
    return node
