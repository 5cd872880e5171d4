"""Animated meshes as plain triangles with one texture, for the simulated depth camera."""

from collections.abc import Sequence

import bpy
import numpy as np
from mathutils import Matrix

from nsf.core.errors import NsfError
from nsf.protocol.common import Surface

from .arrays import pixels_of, positions_of, read, topology_of, transformed
from .materials import shader_of

TILE = 1024  # Pixels a side for each material. The simulated colour images are smaller.


def scan_frames(objects: Sequence[bpy.types.Object], count: int, to_room: Matrix) -> tuple[list[Surface], np.ndarray]:
    """The objects as one surface in `count` frames spread over the scene's range, and their materials side by side.

    `to_room` takes the scene to metres with z up.
    """
    scene = bpy.context.scene
    scans: list[Surface] = []
    looks = list(dict.fromkeys(look for each in objects for look in _looks(each)))
    now, topology = scene.frame_current, None
    try:
        for time in np.linspace(scene.frame_start, scene.frame_end + 1, count, endpoint=False):
            scene.frame_set(int(time // 1), subframe=time % 1)
            depsgraph = bpy.context.evaluated_depsgraph_get()
            evaluated = [each.evaluated_get(depsgraph) for each in objects]
            earlier, topology = topology, [topology_of(each.data) for each in evaluated]
            scans.append(_scan(evaluated, to_room, looks, scans[-1] if topology == earlier else None))
    finally:
        scene.frame_set(now)
    return scans, np.hstack([_tile(look) for look in looks])


def _scan(evaluated: list[bpy.types.Object], to_room: Matrix, looks: list, before: Surface | None) -> Surface:
    """The triangles and their UVs are those of the frame `before`, if that is given."""
    parts = [
        transformed(positions_of(each.data), np.array(to_room @ each.matrix_world, np.float32)) for each in evaluated
    ]
    if before:
        return Surface(np.concatenate(parts), before.faces, before.uv)
    starts = np.cumsum([0, *map(len, parts)])
    triangles = [read(each.data.loop_triangles, "vertices", 3, np.int32) for each in evaluated]
    faces = np.concatenate([part + start for part, start in zip(triangles, starts, strict=False)]).astype(np.int64)
    if not len(faces):
        frame = bpy.context.scene.frame_current
        raise NsfError(f"has no faces in frame {frame}.", "Change the range.", file=evaluated[0].name)
    uv = [_uv(each.data, _looks(each.original), looks) for each in evaluated]
    return Surface(np.concatenate(parts), faces, np.concatenate(uv).astype(np.float32))


def _uv(mesh: bpy.types.Mesh, own: list, looks: list) -> np.ndarray:
    """(F, 3, 2), each triangle within the tile of its slot's look."""
    loops = read(mesh.loop_triangles, "loops", 3, np.int32)
    uv = (
        read(mesh.uv_layers.active.uv, "vector", 2, np.float32)[loops]
        if mesh.uv_layers
        else np.zeros((*loops.shape, 2))
    )
    uv = (uv - np.floor(uv.mean(1, keepdims=True))).clip(0.5 / TILE, 1 - 0.5 / TILE)
    slots = read(mesh.loop_triangles, "material_index", 1, np.int32)
    uv[..., 0] = (uv[..., 0] + np.take([looks.index(each) for each in own], slots, mode="clip")) / len(looks)
    return uv


def _looks(owner: bpy.types.Object) -> list[bpy.types.Image | tuple[float, ...]]:
    """For each slot, the image that feeds its material's base colour, or else that colour."""

    def look(material: bpy.types.Material | None) -> bpy.types.Image | tuple[float, ...]:
        shader = shader_of(material)
        base = shader and shader.inputs["Base Color"]
        if (image := base and _image_behind(base)) and image.size[0]:
            return image
        return tuple(base.default_value if base else material.diffuse_color if material else [0.6] * 3)[:3]

    return [look(slot.material) for slot in owner.material_slots] or [look(None)]


def _tile(look: bpy.types.Image | tuple[float, ...]) -> np.ndarray:
    """(TILE, TILE, 3) sRGB uint8"""
    if isinstance(look, tuple):
        return np.broadcast_to((np.clip(look, 0, 1) ** (1 / 2.2) * 255).round().astype(np.uint8), (TILE, TILE, 3))
    pixels = pixels_of(look)
    rows, columns = (((np.arange(TILE) + 0.5) * side / TILE).astype(int) for side in pixels.shape[:2])
    return pixels[rows[:, None], columns, :3]


def _image_behind(socket: bpy.types.NodeSocket) -> bpy.types.Image | None:
    for node in (link.from_node for link in socket.links):
        return node.image if node.type == "TEX_IMAGE" else next(filter(None, map(_image_behind, node.inputs)), None)
    return None
