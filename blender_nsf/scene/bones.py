"""Which bone is which joint, whatever the user has named it, and the bones' matrices."""

import bpy
import numpy as np

from nsf.body.skeleton import CHARACTER, SMPL, Skeleton
from nsf.core.errors import NsfError

JOINT = "nsf_joint"
"""A bone's property: the name of its joint."""
CONTROLS = "NSF Controls"
"""The name of the constraints that tie bones to their controls, and of a property of the controls' object."""


def joint_bones(armature: bpy.types.Object) -> dict[str, str]:
    """The name of each joint's bone. A file from version 0.2 has only the names to go by, until `mark_joints`."""
    bones, found = armature.original.data.bones, dict[str, str]()
    for name, bone in bones.items():
        joint = bone.get(JOINT)
        # A duplicated bone has the property too, and a longer name.
        if joint and (joint not in found or (name != joint, len(name)) < (found[joint] != joint, len(found[joint]))):
            found[joint] = name
    unmarked = (name for name in SMPL.names if name not in found and name in bones and JOINT not in bones[name])
    return found | {name: name for name in unmarked}


def mark_joints(armature: bpy.types.Object) -> None:
    data = armature.data
    if data.is_editable and not data.is_editmode and not any(JOINT in bone for bone in data.bones):
        for joint, name in joint_bones(armature).items():
            data.bones[name][JOINT] = joint


def controls_of(armature: bpy.types.Object) -> bpy.types.Object | None:
    ties = (bone.constraints.get(CONTROLS) for bone in armature.pose.bones)
    return next((tie.target for tie in ties if tie), None)


def skeleton_of(armature: bpy.types.Object) -> Skeleton:
    """`CHARACTER` if the armature has any of its further joints."""
    return SMPL if joint_bones(armature).keys().isdisjoint(CHARACTER.names[len(SMPL) :]) else CHARACTER


def bone_names(armature: bpy.types.Object, skeleton: Skeleton = SMPL) -> list[str]:
    """In the skeleton's order. A finger or a twist that was deleted goes with its parent."""
    bones = joint_bones(armature)
    if missing := ", ".join(name for name in SMPL.names if name not in bones):
        raise NsfError(f"has lost the bone of {missing}.", "Undo that, or add a bone of that name.", file=armature.name)
    names: list[str] = []
    for joint, parent in zip(skeleton.names, skeleton.parents, strict=True):
        names.append(bones.get(joint) or names[parent])
    return names


def matrices_of(bones: bpy.types.bpy_prop_collection, attribute: str) -> np.ndarray:
    """(B, 4, 4)"""
    columns = np.empty((len(bones), 4, 4), np.float32)
    bones.foreach_get(attribute, columns.ravel())
    return columns.transpose(0, 2, 1)


def rest_of(armature: bpy.types.Object, names: list[str]) -> np.ndarray:
    """(N, 4, 4) of the named bones, in the armature's space."""
    bones = armature.data.bones
    return matrices_of(bones, "matrix_local")[[bones.find(name) for name in names]]


def pose_of(armature: bpy.types.Object, names: list[str], pose: np.ndarray | None = None) -> np.ndarray:
    """(..., N, 4, 4) of the named bones, out of all bones' `pose` (..., B, 4, 4), by default the present one."""
    bones = armature.pose.bones
    return (matrices_of(bones, "matrix") if pose is None else pose)[..., [bones.find(name) for name in names], :, :]
