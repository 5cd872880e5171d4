"""Making meshes, and giving one other geometry."""

import bmesh
import bpy
import numpy as np

from nsf.body.face import Material
from nsf.protocol.common import Surface

from .arrays import read
from .materials import new_material, packed_image

FINISHES = ".nsf_material"
"""A hidden attribute: the `Material` that the backend gave each face."""


def new_mesh(name: str, surface: Surface) -> bpy.types.Mesh:
    """Smooth-shaded, with the surface's texture in a material of its own, or in one for each `Material`."""
    mesh, texture = bare_mesh(name, surface), packed_image(name, surface.texture) if surface.texture else None
    if surface.materials is None:
        mesh.materials.append(new_material(name, texture))
        return mesh
    for finish in Material:
        mesh.materials.append(new_material(f"{name} {finish.name.lower()}", texture, finish))
    mesh.polygons.foreach_set("material_index", finishes_of(mesh))
    return mesh


def bare_mesh(name: str, surface: Surface, uv_name: str = "UVMap") -> bpy.types.Mesh:
    mesh, corners, firsts = bpy.data.meshes.new(name), _as_loops(surface.faces, surface), first_triangles(surface)
    mesh.vertices.add(len(surface.vertices))
    mesh.loops.add(len(corners))
    mesh.polygons.add(len(firsts))
    mesh.attributes["position"].data.foreach_set("vector", surface.vertices.ravel())
    mesh.loops.foreach_set("vertex_index", corners)
    numbers = np.arange(len(firsts), dtype=np.int32)
    mesh.polygons.foreach_set("loop_start", 3 * numbers + numbers.clip(max=surface.quads))
    mesh.update(calc_edges=True)
    mesh.shade_smooth()
    if surface.uv is not None:
        mesh.uv_layers.new(name=uv_name, do_init=False).uv.foreach_set("vector", _as_loops(surface.uv, surface).ravel())
    if surface.materials is not None:
        mesh.attributes.new(FINISHES, "INT", "FACE").data.foreach_set(
            "value", surface.materials[firsts].astype(np.int32)
        )
    return mesh


def first_triangles(surface: Surface) -> np.ndarray:
    """(P,): the first of the surface's faces in each polygon of its mesh."""
    return np.r_[0 : 2 * surface.quads : 2, 2 * surface.quads : len(surface.faces)]


def finishes_of(mesh: bpy.types.Mesh) -> np.ndarray | None:
    """(P,)"""
    return read(mesh.attributes[FINISHES].data, "value", 1, np.int32)[:, 0] if FINISHES in mesh.attributes else None


def _as_loops(values: np.ndarray, surface: Surface) -> np.ndarray:
    """(L, ...) from `values` (F, 3, ...) at the corners of the surface's faces."""
    each = values.shape[2:]
    quads = values[: 2 * surface.quads].reshape(-1, 6, *each)[:, [0, 1, 2, 5]]
    return np.concatenate([quads.reshape(-1, *each), values[2 * surface.quads :].reshape(-1, *each)])


def set_weights(mesh: bpy.types.Mesh, weights: np.ndarray) -> None:
    """(V, G) for G vertex groups, on a mesh that has no weights yet."""
    editable = bmesh.new()  # Blender has no bulk setter for weights, and this is quicker than VertexGroup.add.
    editable.from_mesh(mesh)
    layer, vertices, (rows, groups) = editable.verts.layers.deform.verify(), list(editable.verts), weights.nonzero()
    for row, group, weight in zip(rows.tolist(), groups.tolist(), weights[rows, groups].tolist(), strict=True):
        vertices[row][layer][group] = weight
    editable.to_mesh(mesh)
    editable.free()


def take_geometry(mesh: bpy.types.Mesh, source: bpy.types.Mesh, shapes: list[np.ndarray]) -> None:
    """Give `mesh` the faces, attributes and weights of `source`, and each of its shape keys one of `shapes` (V, 3).

    It stays the same block, so the keys' settings, F-curves and drivers, and all that refers to it, stay as they are.
    """
    editable = bmesh.new()
    editable.from_mesh(source)
    editable.to_mesh(mesh)
    editable.free()
    for key, shape in zip(mesh.shape_keys.key_blocks if mesh.shape_keys else (), shapes, strict=True):
        key.points.foreach_set("co", shape.astype(np.float32, copy=False).ravel())
    mesh.update()
