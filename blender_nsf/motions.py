"""Motion into and out of an avatar's armature. The backend reads the files and does the retargeting."""

import os
from pathlib import Path

import bpy
import numpy as np

from nsf.body.face import ARKIT
from nsf.core.errors import NsfError
from nsf.protocol.motions import NOTHING_STATED, Acting, Clip, LoadMotion, MotionFacts, Retarget, SaveMotion

from . import avatars
from .scene import bones, skeleton
from .scene.avatar import SceneAvatar, State, key_motion
from .scene.curves import frame_rate
from .scene.keys import face_keys
from .session import Session

SOURCE = "nsf_source"
"""An action's property: the path that it was loaded from, which no output may replace."""


def load(
    session: Session,
    avatar: SceneAvatar,
    path: Path,
    fps: float | None,
    bone_map: dict[str, str] | Path,
    stated: MotionFacts = NOTHING_STATED,
) -> Clip:
    """Key a motion file, resampled to `fps` if that is given."""
    names, file = ({}, str(bone_map)) if isinstance(bone_map, Path) else (bone_map, None)
    clip = session.backend().ask(LoadMotion(str(path), _joints(avatar), fps, names, stated, file))
    _key(session, avatar, clip, path.stem)
    avatar.armature.animation_data.action[SOURCE] = os.fsencode(path.absolute())
    return clip


def retarget(session: Session, avatar: SceneAvatar, source: bpy.types.Object, bone_map: dict[str, str]) -> Clip:
    """Key what another armature in the file does, whatever moves it."""
    frames = skeleton.animated_frames(source)
    if not frames:
        raise NsfError("has no action and no NLA strip.", "Choose an animated armature.", file=source.name)
    samples, names, own = skeleton.sample(source, frames), source.pose.bones.keys(), source.data.bones
    parents = [names.index(own[name].parent.name) if own[name].parent else -1 for name in names]
    rest = samples.world[0] @ bones.rest_of(source, names)
    posed, fps = samples.world[:, None] @ samples.pose, frame_rate(bpy.context.scene)
    request = Retarget(source.name, names, np.array(parents), rest, posed, fps, _joints(avatar), bone_map)
    clip = session.backend().ask(request)
    _key(session, avatar, clip, f"{avatar.armature.name} as {source.name}")
    return clip


def save(session: Session, avatar: SceneAvatar, path: Path) -> None:
    """The scene's frame range, with constraints and the armature's own transform applied."""
    scene = bpy.context.scene
    session.backend().ask(SaveMotion(str(path), _acting(avatar, range(scene.frame_start, scene.frame_end + 1))))


def _acting(avatar: SceneAvatar, frames: range) -> Acting:
    armature, mesh = avatar.armature, avatar.body.data
    samples, face = skeleton.sample(armature, frames, mesh.shape_keys), face_keys(mesh)
    rotations = skeleton.joint_rotations(armature, samples.pose, bones.skeleton_of(armature))
    pelvis, expressions = skeleton.pelvis_in_world(armature, samples), np.zeros((len(frames), len(ARKIT)), np.float32)
    rotations[:, 0] = pelvis[:, :3, :3]
    for key in (key for key in face if not key.mute):
        expressions[:, ARKIT.index(key.name)] = samples.values[:, mesh.shape_keys.key_blocks.find(key.name)]
    fps = frame_rate(bpy.context.scene)
    return Acting(_joints(avatar), rotations, pelvis[:, :3, 3], fps, expressions if expressions.any() else None)


def _joints(avatar: SceneAvatar) -> np.ndarray:
    armature = avatar.armature
    return bones.rest_of(armature, bones.bone_names(armature, bones.skeleton_of(armature)))[:, :3, 3]


def _key(session: Session, avatar: SceneAvatar, clip: Clip, name: str) -> None:
    key_motion(avatar, clip, name)
    if avatar.state != State.LIVE and "first" in avatar.record:  # Its baked keys belong to the motion before.
        avatars.bake(session, avatar, State(avatar.state))
