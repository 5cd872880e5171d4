"""Giving an avatar an animator's controls, and taking them away, with its motion kept."""

import bpy
import numpy as np

from nsf.core.errors import NsfError

from . import avatars
from .scene import actions, skeleton
from .scene.arrays import points_of, transformed
from .scene.avatar import SceneAvatar, remember_face
from .scene.bones import bone_names, controls_of, joint_bones, pose_of
from .scene.controls import building, matching
from .scene.controls.parts import follower
from .scene.edits import in_armature
from .scene.objects import leave_edit_modes, select_alone
from .scene.poses import STILL, key_poses
from .session import Session


def add_controls(session: Session, avatar: SceneAvatar, keep_motion: bool = True) -> None:
    """With the present motion on them, or else at rest and in IK. They are left selected, and the bones hidden."""
    armature = avatar.armature
    if controls_of(armature):
        raise NsfError("has controls already.", "Remove them first.", file=armature.name)
    bone_names(armature)
    leave_edit_modes()
    skin = transformed(points_of(avatar.body.data.shape_keys.reference_key), in_armature(avatar.body, armature))
    remember_face(avatar)
    building.add_controls(armature, skin)
    armature.hide_set(True)
    if keep_motion:
        hand_to_controls(avatar)
    else:
        avatars.bake_again(session, avatar)


def hand_to_controls(avatar: SceneAvatar) -> None:
    """Put what the bones would do by themselves on the controls, if there are any."""
    armature = avatar.armature
    if rig := controls_of(armature):
        with building.untied(armature):
            pose, frames = _motion(armature, armature)
        action = armature.animation_data and armature.animation_data.action
        matching.take_motion(rig, armature, pose, frames, (action or armature).name + actions.ON_CONTROLS)
        remember_face(avatar)


def remove_controls(avatar: SceneAvatar) -> None:
    """What they do becomes a new action of the bones, with a key on each frame."""
    armature, rig = avatar.armature, avatar.animator
    if rig == armature:
        raise NsfError("has no controls.", 'Press "Add controls" first.', file=armature.name)
    leave_edit_modes()
    remember_face(avatar)
    action, (pose, frames) = actions.present_action(avatar), _motion(armature, rig)
    names = [bone for joint, bone in joint_bones(armature).items() if follower(joint) in rig.data.bones]
    poses = pose_of(armature, names, pose).swapaxes(0, 1)
    building.remove_controls(armature)
    name = f"{actions.clip_name(action) if action else armature.name} posed"
    key_poses(armature, dict(zip(names, poses, strict=True)), np.array(frames), name, keep_others=True)
    remember_face(avatar)
    armature.hide_set(False)
    select_alone(armature)


def _motion(armature: bpy.types.Object, keyed: bpy.types.Object) -> tuple[np.ndarray, range]:
    """The bones' matrices (T, B, 4, 4), and their frames.

    Those are the frames of the `keyed` object's actions, and any others in the scene on which the bones move, as they
    do when a constraint holds a hand to something.
    """
    scene, own = bpy.context.scene, skeleton.own_frames(keyed)
    ends = [scene.frame_start, scene.frame_end, *own[:1], *own[-1:]]
    pose = skeleton.sample(armature, range(min(ends), max(ends) + 1)).pose
    moving = min(ends) + np.flatnonzero(np.abs(np.diff(pose, axis=0)).max((1, 2, 3), initial=0) > STILL)
    used = [*own[:1], *own[-1:], *moving, *moving + 1] or [scene.frame_start]
    return pose[min(used) - min(ends) : max(used) - min(ends) + 1], range(min(used), max(used) + 1)
