"""The add-on's material, and the images in anyone's."""

from collections.abc import Iterable, Iterator
from typing import Any

import bpy
import numpy as np

from nsf.body.face import ROUGHNESS, Material

from .arrays import render_uv

TEXTURE_NODE = "NSF Texture"
FINISH = "nsf_finish"
"""A material's property: its `Material`. One from version 0.2 lacks it, and is cloth."""
CLAY = (0.42, 0.4, 0.38, 1.0)
SPECULAR = {Material.CLOTH: 0.2, Material.SKIN: 0.3, Material.EYE: 0.5, Material.TEETH: 0.4, Material.MOUTH: 0.3}
# A photo has the skin's own scattering in it already, so this only softens the shading. Red light goes furthest.
SKIN = {"Subsurface Weight": 0.2, "Subsurface Radius": (1.0, 0.4, 0.25), "Subsurface Scale": 0.003}


def new_material(name: str, texture: bpy.types.Image | None, finish: Material = Material.CLOTH) -> bpy.types.Material:
    material = bpy.data.materials.new(name)
    if material.node_tree is None:
        material.use_nodes = True
    shader = shader_of(material)
    shader.inputs["Base Color"].default_value = material.diffuse_color = CLAY
    shader.inputs["Roughness"].default_value = material.roughness = ROUGHNESS[finish]
    shader.inputs["Specular IOR Level"].default_value = SPECULAR[finish]
    material[FINISH] = int(finish)
    if finish == Material.SKIN:
        shader.subsurface_method = "BURLEY"  # A random walk would get lost between the eyes, teeth and lids.
        for socket, value in SKIN.items():
            shader.inputs[socket].default_value = value
    if texture:
        node = material.node_tree.nodes.active = material.node_tree.nodes.new("ShaderNodeTexImage")
        node.name, node.location, node.image = TEXTURE_NODE, (-550, 250), texture
        material.node_tree.links.new(node.outputs["Color"], shader.inputs["Base Color"])
    return material


def packed_image(name: str, png: bytes) -> bpy.types.Image:
    image = bpy.data.images.new(name, 1, 1)
    image.pack(data=png, data_len=len(png))
    image.source = "FILE"
    name_image(image, image.name)
    return image


def name_image(image: bpy.types.Image, name: str) -> None:
    """A packed one. The USD exporter writes it under its packed file's path, and refers to it by its own."""
    image.name = name
    image.filepath_raw = image.packed_files[0].filepath = f"//textures/{bpy.path.clean_name(image.name)}.png"


def image_like(old: bpy.types.Image, pixels: np.ndarray) -> bpy.types.Image:
    """A packed image of `pixels` (H, W, 4) uint8, top row first, that is read as `old` is."""
    image = bpy.data.images.new(old.name, pixels.shape[1], pixels.shape[0], alpha=True)
    image.colorspace_settings.name, image.alpha_mode = old.colorspace_settings.name, old.alpha_mode
    image.pixels.foreach_set(pixels[::-1].ravel() / np.float32(255))
    image.pack()
    name_image(image, image.name)
    return image


def shader_of(material: bpy.types.Material | None) -> Any:
    """Its Principled BSDF, or None. By type, because a node's name follows the interface's language."""
    return next((node for node in nodes_of([material]) if node.type == "BSDF_PRINCIPLED"), None)


def materials_of(owner: bpy.types.Object) -> list[bpy.types.Material]:
    return list(dict.fromkeys(slot.material for slot in owner.material_slots if slot.material))


def nodes_of(owners: Iterable[bpy.types.Material | bpy.types.Node | None]) -> Iterator[bpy.types.Node]:
    """Those inside groups too."""
    for tree in (owner.node_tree for owner in owners if owner and owner.node_tree):
        yield from tree.nodes
        yield from nodes_of(node for node in tree.nodes if node.type == "GROUP")


def image_nodes(owner: bpy.types.Object) -> list[bpy.types.Node]:
    return [node for node in nodes_of(materials_of(owner)) if node.type == "TEX_IMAGE" and node.image]


def is_readable(image: bpy.types.Image) -> bool:
    """One picture, which has been found."""
    return image.source in ("FILE", "GENERATED") and image.size[0] > 0


def follows_uv(node: bpy.types.Node, mesh: bpy.types.Mesh) -> bool:
    """Whether an image node lays its image out by the mesh's `render_uv` as it is, and does not tile or project it."""
    layer = render_uv(mesh)
    sources = ((link.from_node, link.from_socket.identifier) for link in node.inputs["Vector"].links)
    return layer is not None and all(
        source.uv_map in ("", layer.name) if source.type == "UVMAP" else (source.type, socket) == ("TEX_COORD", "UV")
        for source, socket in sources
    )


def color_source(material: bpy.types.Material | None) -> bpy.types.Node | None:
    """The node that feeds its base colour."""
    shader = shader_of(material)
    node = next((link.from_node for link in shader.inputs["Base Color"].links), None) if shader else None
    while node and node.type == "REROUTE":
        node = next((link.from_node for link in node.inputs[0].links), None)
    return node


def texture_of(owner: bpy.types.Object) -> bpy.types.Image | None:
    """An avatar's texture: the image that is its base colour, or else the one that the add-on put in its material."""
    nodes = [node for node in image_nodes(owner) if follows_uv(node, owner.data) and is_readable(node.image)]
    ours = [node for node in nodes if node.name == TEXTURE_NODE]
    homes = [each for each in materials_of(owner) if any(node.id_data == each.node_tree for node in ours)]
    colors = [color_source(material) for material in homes or materials_of(owner)]
    return next((node.image for node in (*colors, *ours) if node and node in nodes), None)


def is_plain(material: bpy.types.Material, texture: bpy.types.Image | None, maps: list[bpy.types.Image]) -> bool:
    """Whether it looks as `new_material` would with that `texture`, and perhaps the backend's `maps`."""
    shader, source = shader_of(material), color_source(material)
    mapped = [node for node in nodes_of([material]) if getattr(node, "image", None) in maps]
    links = 1 + bool(texture) + len(mapped) + any(node.type == "NORMAL_MAP" for node in nodes_of([material]))
    if not shader or getattr(source, "image", None) != texture or len(material.node_tree.links) != links:
        return False
    fresh = new_material("Plain", None, Material(material.get(FINISH, Material.CLOTH)))
    inputs = zip(shader.inputs, shader_of(fresh).inputs, strict=True)
    same = all(own.is_linked or np.allclose(own.default_value, other.default_value) for own, other in inputs)
    bpy.data.materials.remove(fresh)
    return same


def pack_paint(owner: bpy.types.Object) -> list[bpy.types.Image]:
    """Keep fresh paint on images that live in the .blend. Gives those whose paint is still not in their own file."""
    painted = dict.fromkeys(node.image for node in image_nodes(owner) if node.image.is_dirty)
    for image in painted:
        if image.packed_file or image.source == "GENERATED":
            image.pack()
    return [image for image in painted if image.is_dirty]


def swap_images(owner: bpy.types.Object, images: dict[bpy.types.Image, bpy.types.Image]) -> None:
    """Where they follow the mesh's UVs. A material that anything else uses is copied first."""

    def chosen(material: bpy.types.Material) -> list[bpy.types.Node]:
        nodes = (node for node in material.node_tree.nodes if node.type == "TEX_IMAGE") if material.node_tree else ()
        return [node for node in nodes if node.image in images and follows_uv(node, owner.data)]

    for material in filter(chosen, materials_of(owner)):
        for node in chosen(single_user(owner, material)):
            node.image = images[node.image]
    for old, new in images.items():
        if old.is_editable and not old.users:
            name, old.name = old.name, f"{old.name} before"
            new.name = name


def single_user(owner: bpy.types.Object, material: bpy.types.Material) -> bpy.types.Material:
    """The `material`, or a copy in its place if anything else uses it."""
    slots = [slot for slot in owner.material_slots if slot.material == material]
    own = material if material.is_editable and material.users == len(slots) else material.copy()
    for slot in slots:
        slot.material = own
    return own
