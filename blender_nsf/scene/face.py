"""The face's 52 shape keys, and their animation.

They are plain keys with ARKit's names, so any tool can drive them. A motion's action names the action of its face.
"""

import bpy
import numpy as np

from nsf.body.face import ARKIT
from nsf.protocol.avatars import FaceKeys

from .arrays import points_of
from .curves import add_curves, assign, channels_of, new_action, remove_curves
from .keys import FACE, OWN_PATHS, face_keys, is_shared

FACE_ACTION = "nsf_face"
"""A property of an armature's action."""
ROUNDING = 2e-5  # Metres by which a key's vertex may stray as the basis is sculpted under it.
UNNOTICED = 2e-3  # Metres, summed over all of a key's vertices.
# A script that edits the basis leaves all keys behind. Few of these move any one vertex, so their median shows where.
APART = ("browOuterUpLeft", "browOuterUpRight", "eyeLookUpLeft", "eyeLookUpRight", "tongueOut")
PATHS = tuple(f'key_blocks["{name}"].value' for name in ARKIT)


def offsets_of(face: FaceKeys, name: str, count: int, to_mesh: np.ndarray) -> np.ndarray:
    """One key's offsets (V, 3) for `count` vertices. `to_mesh` (4, 4) leads from the armature's space."""
    offsets = np.zeros((count, 3), np.float32)
    offsets[face.moved] = face.offsets[ARKIT.index(name)] @ to_mesh[:3, :3].T
    return offsets


def add_face_keys(body: bpy.types.Object, face: FaceKeys) -> None:
    basis = points_of(body.data.shape_keys.reference_key)
    for name in ARKIT:
        key = body.shape_key_add(name=name, from_mix=False)
        key.points.foreach_set("co", (basis + offsets_of(face, name, len(basis), np.eye(4))).ravel())
        key.value = 0
    note_face(body.data, face)


def note_face(mesh: bpy.types.Mesh, face: FaceKeys) -> None:
    basis = np.median(face.offsets[[ARKIT.index(name) for name in APART]], 0)
    mesh[FACE] = {name: _sums(offsets - basis).tolist() for name, offsets in zip(ARKIT, face.offsets, strict=True)}


def sculpted_face_keys(mesh: bpy.types.Mesh, to_armature: np.ndarray) -> list[bpy.types.ShapeKey]:
    """Those whose offsets from the basis are no longer the avatar's own."""
    keys, axes = mesh.shape_keys.key_blocks, to_armature[:3, :3].T.astype(np.float32)
    basis = np.median([points_of(keys.get(name) or keys[0]) for name in APART], 0)
    sums = ((key, _sums((points_of(key) - basis) @ axes)) for key in face_keys(mesh))
    return [key for key, now in sums if np.abs(now - mesh[FACE][key.name][:]).max() > UNNOTICED]


def _sums(offsets: np.ndarray) -> np.ndarray:
    """(6,): how far the vertices go each way along each axis, all told."""
    beyond = (np.maximum(sign * offsets.ravel() - ROUNDING, 0).reshape(-1, 3) for sign in (1, -1))
    return np.concatenate([np.ones(len(offsets)) @ each for each in beyond])


def face_action(mesh: bpy.types.Mesh) -> bpy.types.Action | None:
    """The action of the mesh's keys, if it moves the face."""
    channels = channels_of(mesh.shape_keys)
    moves = FACE in mesh and channels and any(curve.data_path in PATHS for curve in channels.fcurves)
    return mesh.shape_keys.animation_data.action if moves else None


def key_face(mesh: bpy.types.Mesh, weights: np.ndarray | None, frames: np.ndarray, name: str) -> None:
    """`weights` (T, 52) on `frames`, or a still face. The face before stays in the file, and other keys play on."""
    keys, before = mesh.shape_keys, face_action(mesh)
    if FACE not in mesh or (weights is None and not before):
        return
    if before or is_shared(keys):
        old, shared = channels_of(keys), is_shared(keys)
        assign(keys, keys.animation_data.action.copy())
        remove_curves(channels_of(keys), PATHS)
        if before and not shared:
            before.use_fake_user = True
            remove_curves(old, OWN_PATHS)
    channels = channels_of(keys) or new_action(keys, name)
    keys.animation_data.action.name, keys.animation_data.action.use_fake_user = name, False
    for key in face_keys(mesh):
        key.value = 0
        if weights is not None and (column := weights[:, ARKIT.index(key.name), None]).any():
            add_curves(channels, key.path_from_id("value"), frames, column, "Face")


def key_named_face(keys: bpy.types.Key, weights: np.ndarray, frames: np.ndarray, name: str) -> None:
    """A new action for another character's keys, if any have ARKit's names, in whatever case and with any prefix."""
    columns = {each.lower(): column for column, each in enumerate(ARKIT)}
    found = [(key, columns.get(key.name.lower().rpartition(".")[2])) for key in keys.key_blocks[1:]]
    if found := [(key, column) for key, column in found if column is not None]:
        channels = new_action(keys, name)
        for key, column in found:
            add_curves(channels, key.path_from_id("value"), frames, weights[:, column, None], "Face")
