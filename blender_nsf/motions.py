"""Motion into and out of an avatar's armature. The backend reads the files and does the retargeting."""

import os
from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np

from nsf.body.face import ARKIT
from nsf.body.skeleton import TWISTS
from nsf.core.errors import NsfError
from nsf.core.notes import note
from nsf.protocol.motions import (
    NOTHING_STATED,
    Acting,
    AddFace,
    Armature,
    Clip,
    LoadMotion,
    MotionFacts,
    PoseArmature,
    Retarget,
    SaveMotion,
)

from . import avatars, rigging
from .scene import actions, bones, skeleton
from .scene.avatar import SceneAvatar, avatar_of, key_motion, remember_face
from .scene.controls.matching import to_plain_fk
from .scene.curves import frame_rate
from .scene.face import face_action, key_face, key_named_face
from .scene.keys import face_keys
from .scene.poses import key_poses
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


def load_face(session: Session, avatar: SceneAvatar, path: Path, start: float = 0.0, head: bool = False) -> int:
    """Key a face take from `start` seconds into the scene, and with `head` add its turns. Gives its frames' number."""
    scene, mesh = bpy.context.scene, avatar.body.data
    if not face_keys(mesh):
        raise NsfError("has no face keys.", "Fit the recording again with this version.", file=avatar.body.name)
    take = session.backend().ask(LoadMotion(str(path), _joints(avatar), frame_rate(scene), {}))
    if take.expressions is None:
        raise NsfError("holds no face.", "Choose a CSV file from Live Link Face.", file=path)
    frames = scene.frame_start + round(start * take.fps) + np.arange(len(take.expressions))
    scene.frame_end = max(scene.frame_end, frames[-1])
    if head:
        acting = _acting(avatar, range(scene.frame_start, scene.frame_end + 1), in_world=False)
        action = actions.present_action(avatar)
        name = f"{actions.clip_name(action)} {path.stem}" if action else path.stem
        _key(session, avatar, session.backend().ask(AddFace(str(path), acting, start)), name)
    else:
        key_face(mesh, take.expressions, frames, path.stem)
        remember_face(avatar)
        avatars.bake_again(session, avatar)
    if keyed := face_action(mesh):
        keyed[SOURCE] = os.fsencode(path.absolute())
    return len(frames)


def play(session: Session, avatar: SceneAvatar, action: bpy.types.Action) -> None:
    """One of `actions_of` the avatar, with its face, on its controls if it has them."""
    needs_controls = actions.player_of(avatar, action) != avatar.animator
    actions.play(avatar, action)
    if needs_controls:
        rigging.hand_to_controls(avatar)
    avatars.bake_again(session, avatar)


def retarget(session: Session, avatar: SceneAvatar, source: bpy.types.Object, bone_map: dict[str, str]) -> Clip:
    """Key what another armature in the file does, whatever moves it. Another avatar's face comes along."""
    other = avatar_of(source)
    source = other.armature if other else source
    frames = skeleton.animated_frames(source)
    if not frames:
        raise NsfError("has no action and no NLA strip.", "Choose an animated armature.", file=source.name)
    samples = skeleton.sample(source, frames, other.body.data.shape_keys if other else None)
    described = _described(source, samples.world[0], (bones.joint_bones(source) if other else {}), bone_map)
    posed, fps = samples.world[:, None] @ samples.pose, frame_rate(bpy.context.scene)
    clip = session.backend().ask(Retarget(described, posed, fps, _joints(avatar)))
    clip = replace(clip, expressions=_expressions(other.body.data, samples)) if other else clip
    _key(session, avatar, clip, f"{avatar.armature.name} as {source.name}")
    return clip


def retarget_onto(session: Session, avatar: SceneAvatar, target: bpy.types.Object, bone_map: dict[str, str]) -> int:
    """Key the avatar's motion on another armature, and on any ARKit keys of its meshes. Gives the number of frames."""
    other, frames = avatar_of(target), skeleton.animated_frames(avatar.armature)
    if other == avatar:
        raise NsfError("is this avatar's own armature.", "Choose another one.", file=target.name)
    if not target.is_editable:
        raise NsfError("is linked from another file.", "Make a library override of it.", file=target.name)
    if not frames:
        raise NsfError("has no action and no NLA strip.", "Give it a motion first.", file=avatar.armature.name)
    if other:
        return len(retarget(session, other, avatar.armature, {}).pelvis)
    acting, world = _acting(avatar, frames, in_world=False), skeleton.sample(target, frames[:1]).world[0]
    posed = session.backend().ask(PoseArmature(acting, _described(target, world, {}, bone_map)))
    action = actions.present_action(avatar)
    name = f"{target.name} as {actions.clip_name(action) if action else avatar.armature.name}"
    poses = (np.linalg.inv(world) @ posed.posed).swapaxes(0, 1)
    key_poses(target, dict(zip(posed.names, poses, strict=True)), np.array(frames), name)
    if to_plain_fk(target):
        note(f"The limbs of {target.name} were switched to FK, and its neck and head follow its chest.")
    if held := [bone for bone in posed.names if any(each.enabled for each in target.pose.bones[bone].constraints)]:
        note(f'Constraints may overrule the keys on {len(held)} of the bones, such as "{held[0]}".')
    for each in (each for each in bpy.data.objects if each.type == "MESH" and each.find_armature() == target):
        if each.data.shape_keys and acting.expressions is not None:
            key_named_face(each.data.shape_keys, acting.expressions, np.array(frames), f"{name} face")
    return len(frames)


def save(session: Session, avatar: SceneAvatar, path: Path, preset: str = "smpl") -> None:
    """The scene's frame range as .npz or .bvh, with constraints and the armature's own transform applied."""
    scene = bpy.context.scene
    acting = _acting(avatar, range(scene.frame_start, scene.frame_end + 1), in_world=True)
    session.backend().ask(SaveMotion(str(path), acting, preset))


def _acting(avatar: SceneAvatar, frames: range, in_world: bool) -> Acting:
    """Unless `in_world`, as seen from where the armature's object starts."""
    armature, mesh = avatar.armature, avatar.body.data
    samples = skeleton.sample(armature, frames, mesh.shape_keys)
    samples = samples if in_world else replace(samples, world=np.linalg.pinv(samples.world[0]) @ samples.world)
    rotations = skeleton.joint_rotations(armature, samples.pose, bones.skeleton_of(armature))
    pelvis = skeleton.pelvis_in_world(armature, samples)
    rotations[:, 0] = pelvis[:, :3, :3]
    return Acting(
        _joints(avatar), rotations, pelvis[:, :3, 3], frame_rate(bpy.context.scene), _expressions(mesh, samples)
    )


def _expressions(mesh: bpy.types.Mesh, samples: skeleton.Samples) -> np.ndarray | None:
    expressions = np.zeros((len(samples.values), len(ARKIT)), np.float32)
    for key in (key for key in face_keys(mesh) if not key.mute):
        expressions[:, ARKIT.index(key.name)] = samples.values[:, mesh.shape_keys.key_blocks.find(key.name)]
    return expressions if expressions.any() else None


def _described(
    armature: bpy.types.Object, world: np.ndarray, known: dict[str, str], bone_map: dict[str, str]
) -> Armature:
    """`known` are its joints' bones, if it is an avatar's."""
    names, own = armature.pose.bones.keys(), armature.data.bones
    parents = [names.index(own[name].parent.name) if own[name].parent else -1 for name in names]
    renamed = {joint: bone for joint, bone in known.items() if joint != bone and joint not in TWISTS}
    return Armature(armature.name, names, parents, world @ bones.rest_of(armature, names), renamed | bone_map)


def _joints(avatar: SceneAvatar) -> np.ndarray:
    armature = avatar.armature
    return bones.rest_of(armature, bones.bone_names(armature, bones.skeleton_of(armature)))[:, :3, 3]


def _key(session: Session, avatar: SceneAvatar, clip: Clip, name: str) -> None:
    key_motion(avatar, clip, name)
    rigging.hand_to_controls(avatar)
    avatars.bake_again(session, avatar)
