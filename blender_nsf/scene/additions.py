"""What an artist added to an avatar's mesh that no .nsf file holds, and carrying it onto another mesh."""

from dataclasses import dataclass

import bpy
import numpy as np

from nsf.protocol.avatars import Correspondence

from .arrays import corners_of, pixels_of, points_of, read, render_uv, weights_of
from .edits import in_armature
from .face import sculpted_face_keys
from .keys import users_keys
from .maps import baked_maps
from .materials import follows_uv, image_nodes, is_plain, is_readable, materials_of, texture_of
from .meshes import finishes_of
from .modifiers import skin_of
from .objects import attached_to

# How each type of attribute is read: the property, its width and its type.
LAYOUTS: dict[str, tuple[str, int, type]] = {
    "FLOAT": ("value", 1, np.float32),
    "FLOAT_VECTOR": ("vector", 3, np.float32),
    "FLOAT_COLOR": ("color", 4, np.float32),
    "BYTE_COLOR": ("color", 4, np.float32),
    "INT": ("value", 1, np.int32),
    "BOOLEAN": ("value", 1, bool),
}
TIED_TO_VERTICES = ("MULTIRES", "HOOK", "PARTICLE_SYSTEM")


@dataclass(frozen=True)
class Attribute:
    name: str
    data_type: str
    domain: str
    values: np.ndarray
    """(N, C) for each triangle in the domain of faces, else for each vertex."""


@dataclass(frozen=True)
class Additions:
    """On a mesh of V vertices."""

    offsets: dict[str, np.ndarray]
    """(V, 3) from the basis, for each of the user's shape keys and each of the face's that was sculpted."""
    weights: np.ndarray
    """(V, G) for all vertex groups."""
    attributes: list[Attribute]
    slots: dict[int, int]
    """The material slot that most faces of each `Material` have."""
    reassigned: np.ndarray
    """(F,) for each triangle: its slot if that is another, or else -1."""


def not_in_file(body: bpy.types.Object, armature: bpy.types.Object) -> list[str]:
    """What a .nsf of this avatar would lack."""
    mesh, texture, maps = body.data, texture_of(body), baked_maps(body)
    sculpted = sculpted_face_keys(mesh, in_armature(body, armature))
    return [
        *(f'the sculpting on the shape key "{key.name}"' for key in sculpted),
        *(f'the shape key "{key.name}"' for key in users_keys(mesh)),
        *(f'the modifier "{each.name}"' for each in body.modifiers if each != skin_of(body)),
        *(f'the object "{each.name}"' for each in attached_to(body, armature) if each.type != "EMPTY"),
        *(f'edits to the material "{each.name}"' for each in materials_of(body) if not is_plain(each, texture, maps)),
        *(f'the colour attribute "{each.name}"' for each in mesh.color_attributes),
        *_other_uv_maps(mesh, bool(texture)),
    ]


def not_carried(body: bpy.types.Object) -> list[str]:
    """What `read_additions` and `carried_images` leave, and what is tied to the numbers of the vertices."""
    mesh, texture = body.data, texture_of(body)
    carried = [texture, *carried_images(body), *baked_maps(body)]
    laid_out = [node for node in image_nodes(body) if follows_uv(node, mesh)]
    tied = [(body, each) for each in body.modifiers if each.type in TIED_TO_VERTICES or getattr(each, "is_bind", False)]
    for owner in bpy.data.objects:
        bound = (each for each in owner.modifiers if getattr(each, "is_bound", False))
        tied += [(owner, each) for each in bound if body in (owner, getattr(each, "target", None))]
    things = [
        *(f'the work in the modifier "{each.name}" of "{owner.name}"' for owner, each in tied),
        *(f'"{each.name}" on its parent vertices' for each in body.children if each.parent_type.startswith("VERTEX")),
        *(f'the attribute "{each.name}"' for each in _attributes(mesh) if not _is_carried(each) and _is_used(each)),
        *_other_uv_maps(mesh, bool(texture)),
        *(f'the image "{node.image.name}"' for node in laid_out if node.image not in carried or _is_shared(node, body)),
    ]
    return list(dict.fromkeys(things))


def carried_images(body: bpy.types.Object) -> list[bpy.types.Image]:
    """Those that must be laid out anew beside the texture, which is among them if its alpha matters.

    A normal map is not, because its directions follow the UVs, and nor is one of more than eight bits.
    """
    texture, images = texture_of(body), []
    for node in image_nodes(body) if texture else ():
        is_normals = any(link.to_node.type == "NORMAL_MAP" for link in node.outputs["Color"].links)
        if follows_uv(node, body.data) and is_readable(node.image) and not (is_normals or _is_shared(node, body)):
            wanted = pixels_of(texture)[..., 3].min() < 255 if node.image == texture else not node.image.is_float
            images += [node.image] if wanted else []
    return [image for image in dict.fromkeys(images) if image not in baked_maps(body)]


def read_additions(body: bpy.types.Object, armature: bpy.types.Object) -> Additions:
    mesh = body.data
    basis, corners, attributes = points_of(mesh.shape_keys.reference_key), corners_of(mesh), []
    polygons = read(mesh.loop_triangles, "polygon_index", 1, np.int32)[:, 0]
    for each in filter(_is_carried, _attributes(mesh)):
        values = read(each.data, *LAYOUTS[each.data_type])
        if each.domain == "FACE":
            values = values[polygons]
        elif each.domain == "CORNER":
            sums = np.column_stack([np.bincount(corners, column, len(basis)) for column in values.T])
            values = (sums / np.bincount(corners, minlength=len(basis)).clip(1)[:, None]).astype(values.dtype)
        attributes.append(Attribute(each.name, each.data_type, each.domain, values))
    keys = *users_keys(mesh), *sculpted_face_keys(mesh, in_armature(body, armature))
    offsets = {key.name: points_of(key) - basis for key in keys}
    given, finishes = read(mesh.polygons, "material_index", 1, np.int32)[:, 0], _finishes(mesh)
    slots = {int(each): int(np.bincount(given[finishes == each]).argmax()) for each in np.unique(finishes)}
    reassigned = np.where(given == _slots_for(finishes, slots), -1, given)[polygons]
    return Additions(offsets, weights_of(body), attributes, slots, reassigned)


def carried(additions: Additions, faces: np.ndarray, match: Correspondence) -> Additions:
    """From the mesh with the triangles `faces` (F, 3) to the target of `match`."""
    corners = faces[match.faces]

    def at_vertices(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "f":
            return np.einsum("vc,vc...->v...", match.barycentrics, values[corners])
        return values[corners[np.arange(len(corners)), match.barycentrics.argmax(1)]]

    def moved(each: Attribute) -> Attribute:
        values = each.values[match.faces_of_faces] if each.domain == "FACE" else at_vertices(each.values)
        return Attribute(each.name, each.data_type, each.domain, values)

    offsets = {name: at_vertices(each) for name, each in additions.offsets.items()}
    attributes, reassigned = [*map(moved, additions.attributes)], additions.reassigned[match.faces_of_faces]
    return Additions(offsets, at_vertices(additions.weights), attributes, additions.slots, reassigned)


def write_attributes(mesh: bpy.types.Mesh, additions: Additions, triangles: np.ndarray) -> None:
    """With the material slots, onto a mesh whose polygons begin with those `triangles` (P,)."""
    rows = {"CORNER": corners_of(mesh), "FACE": triangles}
    for each in additions.attributes:
        layer = mesh.attributes.get(each.name) or mesh.attributes.new(each.name, each.data_type, each.domain)
        layer.data.foreach_set(LAYOUTS[each.data_type][0], each.values[rows.get(each.domain, ...)].ravel())
    usual, reassigned = _slots_for(_finishes(mesh), additions.slots), additions.reassigned[triangles]
    mesh.polygons.foreach_set("material_index", np.where(reassigned < 0, usual, reassigned).astype(np.int32))


def _finishes(mesh: bpy.types.Mesh) -> np.ndarray:
    finishes = finishes_of(mesh)
    return np.zeros(len(mesh.polygons), np.int32) if finishes is None else finishes


def _slots_for(finishes: np.ndarray, slots: dict[int, int]) -> np.ndarray:
    """A `Material` that no face had keeps the slot that it was made with."""
    return np.array([slots.get(each, each) for each in range(finishes.max(initial=0) + 1)])[finishes]


def _attributes(mesh: bpy.types.Mesh) -> list[bpy.types.Attribute]:
    """Without hidden ones, which begin with a dot, and without the slots and the UV maps."""
    own = ("position", "material_index", *mesh.uv_layers.keys())
    return [each for each in mesh.attributes if not each.name.startswith(".") and each.name not in own]


def _is_carried(attribute: bpy.types.Attribute) -> bool:
    return attribute.data_type in LAYOUTS and attribute.domain != "EDGE" and attribute.name != "custom_normal"


def _is_used(attribute: bpy.types.Attribute) -> bool:
    return attribute.data_type not in LAYOUTS or bool(read(attribute.data, *LAYOUTS[attribute.data_type]).any())


def _is_shared(node: bpy.types.Node, body: bpy.types.Object) -> bool:
    """Whether it lies in a node group, which other materials may use."""
    return all(node.id_data != material.node_tree for material in materials_of(body))


def _other_uv_maps(mesh: bpy.types.Mesh, textured: bool) -> list[str]:
    return [f'the UV map "{layer.name}"' for layer in mesh.uv_layers if not (textured and layer == render_uv(mesh))]
