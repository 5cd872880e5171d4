"""F-curves written in bulk, which is 250 times quicker than `keyframe_insert`."""

from typing import Any

import bpy
import numpy as np

LINEAR = 1  # Keyframe.interpolation, as foreach_set takes it.


def channels_of(owner: bpy.types.ID) -> Any | None:
    """The channel bag that animates `owner`, if there is one."""
    animation = owner.animation_data
    if not (animation and animation.action and animation.action_slot):
        return None
    strips = (strip for layer in animation.action.layers for strip in layer.strips)
    return next(filter(None, (strip.channelbag(animation.action_slot) for strip in strips)), None)


def new_action(owner: bpy.types.ID, name: str) -> Any:
    """Give `owner` an empty action and return its channel bag. The action that it had stays in the file."""
    animation = owner.animation_data or owner.animation_data_create()
    if animation.action:
        animation.action.use_fake_user = True
    action = bpy.data.actions.new(name)
    slot = action.slots.new(owner.id_type, owner.name)
    animation.action, animation.action_slot = action, slot
    return action.layers.new("Layer").strips.new(type="KEYFRAME").channelbag(slot, ensure=True)


def assign(owner: bpy.types.ID, action: bpy.types.Action | None) -> None:
    """With the slot of the name that it had, or else the first that suits."""
    animation = owner.animation_data or owner.animation_data_create()
    animation.action = action
    if action and not animation.action_slot:
        animation.action_slot = next(iter(animation.action_suitable_slots), None)


def remove_curves(channels: Any, paths: str | tuple[str, ...]) -> None:
    """Those whose path begins with one of `paths`."""
    for curve in [curve for curve in channels.fcurves if curve.data_path.startswith(paths)]:
        channels.fcurves.remove(curve)


def add_curves(channels: Any, path: str, frames: np.ndarray, values: np.ndarray, group: str = "") -> None:
    """One curve for each column of `values` (T, C), with straight lines between the keys."""
    points, straight = np.empty((len(frames), 2), np.float32), np.full(len(frames), LINEAR, np.int32)
    points[:, 0] = frames
    for index, column in enumerate(values.T):
        curve = channels.fcurves.new(path, index=index)
        if group:
            curve.group = channels.groups.get(group) or channels.groups.new(group)
        points[:, 1] = column
        curve.keyframe_points.add(len(frames))
        curve.keyframe_points.foreach_set("co", points.ravel())
        curve.keyframe_points.foreach_set("interpolation", straight)
        curve.update()


def frame_rate(scene: bpy.types.Scene) -> float:
    return scene.render.fps / scene.render.fps_base


def make_room(scene: bpy.types.Scene, count: int, fps: float) -> np.ndarray:
    """The frames on which `count` samples at `fps` fall. A scene with no other animation takes their rate and range."""
    alone = not any(each.animation_data and each.animation_data.action for each in scene.objects)
    if alone and fps >= 10:  # Anything slower is a set of stills, and no rate to play at.
        scene.render.fps = round(fps)
        scene.render.fps_base = round(fps) / fps
    frames = (scene.frame_start + np.arange(count) * frame_rate(scene) / fps).round(2)
    scene.frame_end = max(int(np.ceil(frames[-1])), 0 if alone else scene.frame_end)
    return frames
