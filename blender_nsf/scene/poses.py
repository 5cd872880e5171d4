"""Keying any armature from its bones' matrices."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import bpy
import numpy as np
from mathutils import Euler, Matrix, Quaternion

from .bones import rest_of
from .curves import add_curves, assign, channels_of, new_action, remove_curves
from .skeleton import continuous, unscaled

STILL = 2e-5  # The rounding of a matrix's entries.


def key_poses(
    armature: bpy.types.Object, poses: dict[str, np.ndarray], frames: np.ndarray, name: str, keep_others: bool = False
) -> None:
    """A new action that gives the named bones their `poses` (T, 4, 4) in the armature's space.

    The other bones rest, or with `keep_others` go on as in the action before, as does the object itself.
    """
    keyed, bones = [armature.pose.bones[name] for name in poses], armature.data.bones
    if keep_others and channels_of(armature):
        armature.animation_data.action.use_fake_user = True
        assign(armature, armature.animation_data.action.copy())
        channels, armature.animation_data.action.name = channels_of(armature), name
        remove_curves(channels, tuple(bone.path_from_id() for bone in keyed))
    else:
        channels = new_action(armature, name)
    for bone in keyed if keep_others else armature.pose.bones:
        bone.matrix_basis = Matrix()
    rests = dict(zip(bones.keys(), rest_of(armature, bones.keys()), strict=True))
    for bone in map(bones.get, poses):
        above = next((name for name in _leaders(armature.pose.bones[bone.name]) if name in poses), None)
        carried = poses[above] @ np.linalg.inv(rests[above]) if above else np.eye(4, dtype=np.float32)[None]
        if bone.use_inherit_rotation and bone.use_local_location:
            basis = np.linalg.pinv(carried @ rests[bone.name]) @ poses[bone.name]
        else:
            basis = _unusual_basis(bone, poses[bone.name], carried)
        key_transform(channels, armature.pose.bones[bone.name], frames, basis)


def _leaders(bone: bpy.types.PoseBone) -> Iterator[str]:
    """The bones that may carry it, nearest first: those above it, and the controls that those copy."""
    for each in bone.parent_recursive:
        yield each.name
        copied = (one for one in each.constraints if one.type == "COPY_TRANSFORMS" and one.target == bone.id_data)
        yield from (one.subtarget for one in copied if one.owner_space != "LOCAL")


def _unusual_basis(bone: bpy.types.Bone, pose: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """Frame by frame, for a bone that does not simply go with its parent."""
    rest = bone.parent.matrix_local if bone.parent else Matrix()
    parents = (Matrix(each.tolist()) @ rest for each in np.broadcast_to(carried, pose.shape))
    undo = partial(bone.convert_local_to_pose, matrix_local=bone.matrix_local, parent_matrix_local=rest, invert=True)
    return np.array([undo(Matrix(own), parent_matrix=each) for own, each in zip(pose.tolist(), parents, strict=True)])


def key_transform(channels: Any, bone: bpy.types.PoseBone, frames: np.ndarray, basis: np.ndarray) -> None:
    """Its `matrix_basis` (T, 4, 4), in its own rotation mode. What stays the same gets one key, or at rest none."""
    turns, size = _quaternions(unscaled(basis)), np.abs(bone.bone.head_local).max(initial=1)
    if bone.rotation_mode == "AXIS_ANGLE":
        bone.rotation_mode = "QUATERNION"
    rotation = {"rotation_quaternion": turns}
    if bone.rotation_mode != "QUATERNION":
        last = Euler((0, 0, 0), bone.rotation_mode)
        eulers = [(last := Quaternion(turn).to_euler(bone.rotation_mode, last))[:] for turn in turns]
        rotation = {"rotation_euler": np.array(eulers)}
    others = {"location": (basis[:, :3, 3], 0, size), "scale": (np.linalg.norm(basis[:, :3, :3], axis=1), 1, 1)}
    moved = {
        path: values for path, (values, rest, unit) in others.items() if np.abs(values - rest).max() > STILL * unit
    }
    for path, values in (rotation | moved).items():
        count = len(frames) if np.ptp(values, axis=0).max() > STILL else 1
        add_curves(channels, bone.path_from_id(path), frames[:count], values[:count], bone.name)


def keep_pose(bone: bpy.types.PoseBone) -> None:
    """Key its present rotation, and its location if that is free."""
    bone.keyframe_insert(rotation_path(bone), group=bone.name)
    if not all(bone.lock_location):
        bone.keyframe_insert("location", group=bone.name)


def rotation_path(bone: bpy.types.PoseBone) -> str:
    mode = bone.rotation_mode.lower()
    return f"rotation_{mode if mode in ('quaternion', 'axis_angle') else 'euler'}"


def to_rest(armature: bpy.types.Object) -> None:
    for bone in armature.pose.bones:
        bone.matrix_basis = Matrix()


def rigid(matrices: np.ndarray) -> np.ndarray:
    """(..., 4, 4) without their scale."""
    result = np.array(matrices, np.float32)
    result[..., :3, :3] = unscaled(result)
    return result


def _quaternions(rotations: np.ndarray) -> np.ndarray:
    """(T, 4) from (T, 3, 3). 4 q q^T is linear in the rotation, and its largest row is the surest multiple of q."""
    trace, products = np.trace(rotations, axis1=1, axis2=2), np.empty((len(rotations), 4, 4))
    products[:, 0, 0] = 1 + trace
    products[:, 0, 1:] = products[:, 1:, 0] = (rotations - rotations.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]
    products[:, 1:, 1:] = rotations + rotations.swapaxes(1, 2) + (1 - trace)[:, None, None] * np.eye(3)
    rows = products[np.arange(len(products)), products.diagonal(0, 1, 2).argmax(1)]
    return continuous(rows / np.linalg.norm(rows, axis=1, keepdims=True))
