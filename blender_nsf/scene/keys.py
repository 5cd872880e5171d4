"""The clothes' shape keys: one live key, or baked keys with F-curves. The face's and the user's are left alone."""

import ctypes
from collections.abc import Sequence

import bpy
import numpy as np

from .arrays import points_of
from .curves import add_curves, assign, channels_of, new_action, remove_curves

PREFIX = "NSF "
LIVE = f"{PREFIX}Live"
OWN_PATHS = f'key_blocks["{PREFIX}'
FACE = "nsf_face"
"""A mesh's property: by the name of each of the face's keys, what shows whether it was sculpted."""


def face_keys(mesh: bpy.types.Mesh) -> list[bpy.types.ShapeKey]:
    return [key for key in mesh.shape_keys.key_blocks[1:] if key.name in mesh.get(FACE, ())]


def users_keys(mesh: bpy.types.Mesh) -> list[bpy.types.ShapeKey]:
    others = (key for key in mesh.shape_keys.key_blocks[1:] if not key.name.startswith(PREFIX))
    return [key for key in others if key.name not in mesh.get(FACE, ())]


def is_shared(keys: bpy.types.Key) -> bool:
    """Whether other keys play the same curves, as those of a copied mesh do."""
    return bool(channels_of(keys)) and sum(channels_of(each) == channels_of(keys) for each in bpy.data.shape_keys) > 1


def clear_baked_curves(keys: bpy.types.Key) -> None:
    """With their action, if that holds nothing else."""
    if is_shared(keys):
        assign(keys, keys.animation_data.action.copy())
    if channels := channels_of(keys):
        remove_curves(channels, OWN_PATHS)
        action = keys.animation_data.action
        if not channels.fcurves and len(action.slots) == 1 and action.users == 1:
            bpy.data.actions.remove(action)


def clear_keys(owner: bpy.types.Object) -> None:
    """Leave the basis, the face's keys and the user's own."""
    if owner.data.shape_keys is None:
        owner.shape_key_add(name="Basis", from_mix=False)
    keys = owner.data.shape_keys
    clear_baked_curves(keys)
    active = (owner.active_shape_key or keys.reference_key).name
    for key in [key for key in keys.key_blocks if key.name.startswith(PREFIX)]:
        owner.shape_key_remove(key)
    owner.active_shape_key_index = max(keys.key_blocks.find(active), 0)


def _new_key(owner: bpy.types.Object, name: str) -> bpy.types.ShapeKey:
    """Locked, because whatever was sculpted into it would be written over."""
    key = owner.shape_key_add(name=name, from_mix=False)
    key.lock_shape = True
    return key


def add_live_key(owner: bpy.types.Object) -> None:
    clear_keys(owner)
    _new_key(owner, LIVE).value = 1.0


def show_offsets(mesh: bpy.types.Mesh, offsets: np.ndarray) -> None:
    """Put the basis plus `offsets` (V, 3) into the live key. No depsgraph hears of it until `pass_on`."""
    keys = mesh.shape_keys
    np.add(_memory(keys.reference_key), offsets, out=_memory(keys.key_blocks[LIVE]))


def pass_on(mesh: bpy.types.Mesh, depsgraph: bpy.types.Depsgraph) -> bool:
    """Copy the live key into the depsgraph's own copy of it. Gives whether that was behind.

    Told of a change in the usual way, Blender copies every key anew: 40 ms for a face's on the fine mesh.
    """
    own, copy = (keys.key_blocks.get(LIVE) for keys in (mesh.shape_keys, mesh.shape_keys.evaluated_get(depsgraph)))
    if not (own and copy) or len(own.points) != len(copy.points) or np.array_equal(_memory(own), _memory(copy)):
        return False
    _memory(copy)[:] = _memory(own)
    return True


def _memory(key: bpy.types.ShapeKey) -> np.ndarray:
    """The key's points (V, 3) themselves, which `foreach_set` would also report as changed. Use them at once."""
    points = key.points
    if not len(points):
        return np.empty((0, 3), np.float32)
    first = points[0].as_pointer()
    assert points[len(points) - 1].as_pointer() - first == 12 * (len(points) - 1)
    return np.asarray((ctypes.c_float * (3 * len(points))).from_address(first)).reshape(-1, 3)


def add_animated_keys(
    owner: bpy.types.Object, offsets: np.ndarray, weights: np.ndarray, frames: np.ndarray, names: Sequence[str] = ()
) -> None:
    """Keys with `offsets` (K, V, 3) that take `weights` (T, K) on `frames` (T,), in place of earlier ones."""
    clear_keys(owner)
    keys = owner.data.shape_keys
    basis, channels = points_of(keys.reference_key), channels_of(keys) or new_action(keys, f"{owner.name} keys")
    now = np.abs(frames - bpy.context.scene.frame_current).argmin()
    for number, (offset, values) in enumerate(zip(offsets, weights.T, strict=True)):
        key = _new_key(owner, PREFIX + (names[number] if names else f"{number:02}"))
        key.points.foreach_set("co", (basis + offset).ravel())
        key.slider_min, key.slider_max = min(np.floor(values.min()), 0), max(np.ceil(values.max()), 1)
        key.value = values[now]
        add_curves(channels, key.path_from_id("value"), frames, values[:, None])


def shift_all(mesh: bpy.types.Mesh, offsets: np.ndarray) -> None:
    """Move the mesh's basis, and all its keys with it, by `offsets` (V, 3)."""
    for key in mesh.shape_keys.key_blocks:
        key.points.foreach_set("co", (points_of(key) + offsets).ravel())
    mesh.vertices.foreach_set("co", points_of(mesh.shape_keys.reference_key).ravel())
