"""The actions that an avatar can play, each with the face that belongs to it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import bpy
import numpy as np

from .avatar import SceneAvatar, remember_face
from .bones import controls_of, joint_bones
from .controls.building import untied
from .controls.parts import LIMBS, PARTS
from .curves import assign, channels_of
from .face import FACE_ACTION, face_action, key_face
from .keys import clear_baked_curves, face_keys
from .objects import changed

ON_CONTROLS = " controls"
"""Ends the name of an action that was put on the controls."""
CONTROL_PATHS = tuple(
    f'pose.bones["{name}"]'
    for name in (
        "torso",
        *(each.ends[0] for each in LIMBS.values()),
        *(part.control for part in PARTS.values() if "_fk" in part.control),
    )
)


def actions_of(avatar: SceneAvatar) -> list[bpy.types.Action]:
    """Without those that were made for another object, and those whose place an action of the controls has taken."""
    rig, own = controls_of(avatar.armature), {avatar.armature, avatar.animator}
    bones = tuple(avatar.armature.pose.bones[name].path_from_id() for name in joint_bones(avatar.armature).values())
    bones += ('pose.bones["pelvis"]',)  # In case it was renamed since.

    def suits(action: bpy.types.Action) -> bool:
        makers = {bpy.data.objects.get(slot.name_display) for slot in action.slots} - {None}
        if action == present_action(avatar):
            return True
        if makers and makers.isdisjoint(own):
            return False
        if _moves(action, CONTROL_PATHS):
            return rig is not None
        return _moves(action, bones) and not (rig and action.name + ON_CONTROLS in bpy.data.actions)

    return [action for action in bpy.data.actions if suits(action)]


def present_action(avatar: SceneAvatar) -> bpy.types.Action | None:
    animation = avatar.animator.animation_data
    return animation and animation.action


def clip_name(action: bpy.types.Action) -> str:
    return action.name.removesuffix(ON_CONTROLS)


def frames_of(action: bpy.types.Action) -> range:
    spans = np.array([each.frame_range[:] for each in (action, action.get(FACE_ACTION)) if each])
    return range(int(np.floor(spans.min())), int(np.ceil(spans.max())) + 1)


def player_of(avatar: SceneAvatar, action: bpy.types.Action) -> bpy.types.Object:
    """The controls or the armature."""
    return avatar.animator if action == present_action(avatar) or _moves(action, CONTROL_PATHS) else avatar.armature


def play(avatar: SceneAvatar, action: bpy.types.Action) -> None:
    """With its face. What played before stays in the file."""
    remember_face(avatar)
    owner, keys = player_of(avatar, action), avatar.body.data.shape_keys
    for before in (owner.animation_data and owner.animation_data.action, face_action(avatar.body.data)):
        if before:
            before.use_fake_user = True
    for curve, path in _renamed_paths(avatar.armature, action) if owner == avatar.armature else ():
        curve.data_path = path
    assign(owner, action)
    if face := action.get(FACE_ACTION):
        clear_baked_curves(keys)
        if channels_of(keys):
            keys.animation_data.action.use_fake_user = True
        for key in face_keys(avatar.body.data):
            key.value = 0
        assign(keys, face)
    else:
        key_face(avatar.body.data, None, np.empty(0), f"{avatar.body.name} keys")


@contextmanager
def playing(avatar: SceneAvatar, action: bpy.types.Action) -> Iterator[None]:
    """For sampling: within the block the avatar does only what `action` and its face say."""
    remember_face(avatar)
    owner, mesh, is_present = player_of(avatar, action), avatar.body.data, action == present_action(avatar)
    with ExitStack() as stack:
        if owner != avatar.animator:
            stack.enter_context(untied(avatar.armature))
        if not is_present and (FACE_ACTION in action or face_action(mesh)):
            for key in face_keys(mesh):
                stack.enter_context(changed(key, value=0))
            stack.enter_context(_assigned(mesh.shape_keys, action.get(FACE_ACTION)))
        for curve, path in _renamed_paths(avatar.armature, action) if owner == avatar.armature else ():
            stack.enter_context(changed(curve, data_path=path))
        stack.enter_context(_assigned(owner, action))
        yield


@contextmanager
def _assigned(owner: Any, action: bpy.types.Action | None) -> Iterator[None]:
    animation = owner.animation_data or owner.animation_data_create()
    before, slot = animation.action, animation.action_slot
    with changed(animation, use_nla=False):
        try:
            assign(owner, action)
            yield
        finally:
            animation.action = before
            if before:
                animation.action_slot = slot


def _renamed_paths(armature: bpy.types.Object, action: bpy.types.Action) -> list[tuple[bpy.types.FCurve, str]]:
    """The curves of bones that have been renamed, with their paths now. Blender mends only the action that plays."""
    bones = armature.pose.bones
    gone = {
        f'pose.bones["{joint}"]': bones[name] for joint, name in joint_bones(armature).items() if joint not in bones
    }
    parts = ((curve, *curve.data_path.rpartition(".")[::2]) for curve in _curves(action))
    return [(curve, f"{gone[owner].path_from_id()}.{field}") for curve, owner, field in parts if owner in gone]


def _moves(action: bpy.types.Action, paths: tuple[str, ...]) -> bool:
    return any(curve.data_path.startswith(paths) for curve in _curves(action))


def _curves(action: bpy.types.Action) -> Iterator[bpy.types.FCurve]:
    bags = (bag for layer in action.layers for strip in layer.strips for bag in strip.channelbags)
    return (curve for bag in bags for curve in bag.fcurves)
