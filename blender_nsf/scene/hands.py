"""Named poses of the hands, on the avatar's bones or on its controls."""

import bpy
import numpy as np
from mathutils import Quaternion

from nsf.body.hand_poses import hand_pose
from nsf.body.skeleton import FINGERS
from nsf.core.errors import NsfError

from .armatures import from_y_up
from .bones import controls_of, joint_bones
from .controls.parts import PARTS
from .curves import channels_of, remove_curves
from .poses import keep_pose, rotation_path


def pose_hands(armature: bpy.types.Object, name: str, sides: tuple[str, ...], throughout: bool) -> None:
    """One of `HAND_POSES`. An animated avatar has it keyed on this frame, or `throughout` in place of other keys."""
    rig = controls_of(armature)
    owner, names = (
        (rig, {joint: PARTS[joint].control for joint in FINGERS}) if rig else (armature, joint_bones(armature))
    )
    bones = {joint: owner.pose.bones.get(names.get(joint, "")) for joint in FINGERS if joint.startswith(sides)}
    if not any(bones.values()):
        raise NsfError("has no finger bones.", "Fit the recording again with this version.", file=armature.name)
    channels = channels_of(owner)
    for joint, turn in zip(FINGERS, hand_pose(name), strict=True):
        if bone := bones.get(joint):
            local = np.array(from_y_up(turn)) @ np.array(bone.bone.matrix_local)[:3, :3]
            bone.matrix_basis = Quaternion(local).to_matrix().to_4x4()
            if channels and throughout:
                remove_curves(channels, bone.path_from_id(rotation_path(bone)))
            if channels or bpy.context.scene.tool_settings.use_keyframe_insert_auto:
                keep_pose(bone)
