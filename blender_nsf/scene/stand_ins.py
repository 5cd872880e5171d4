"""Copies that take an avatar's place for an export, which may then change them at will."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise

import bpy
import numpy as np
from mathutils import Matrix

from .avatar import SceneAvatar
from .curves import add_curves, new_action
from .objects import FOLLOWING, changed, renamed, reparent
from .poses import key_poses
from .skeleton import Samples

BLOCKS = ("objects", "meshes", "armatures", "actions", "materials", "images", "texts")


@dataclass(frozen=True)
class Take:
    """A clip's name, and its frames in the scene."""

    name: str
    frames: range


@contextmanager
def stand_ins(parts: Sequence[bpy.types.Object]) -> Iterator[list[bpy.types.Object]]:
    """They have the `parts`' names, and refer to each other. Whatever is made within the block is deleted after it."""
    known = {block for kind in BLOCKS for block in getattr(bpy.data, kind)}
    layouts = {text: set(text.keys()) for text in bpy.data.texts if "digest" in text}
    with ExitStack() as stack:
        try:
            copies = {each: each.copy() for each in parts}
            for own, copy in copies.items():
                bpy.context.scene.collection.objects.link(copy)
                stack.enter_context(renamed(own, copy))
                if own.type in ("MESH", "ARMATURE"):
                    copy.data = own.data.copy()
                    stack.enter_context(renamed(own.data, copy.data))
                _point_to(copy, copies)
                copy.hide_viewport = False
                stack.enter_context(changed(own, **{"hide_viewport": True} if own.is_editable else {}))
            yield [*copies.values()]
        finally:
            stack.close()
            bpy.data.batch_remove([block for kind in BLOCKS for block in getattr(bpy.data, kind) if block not in known])
            for text, names in layouts.items():
                for name in set(text.keys()) - names:
                    del text[name]


def _point_to(copy: bpy.types.Object, copies: dict[bpy.types.Object, bpy.types.Object]) -> None:
    if copy.parent in copies:
        kept = {name: getattr(copy, name) for name in ("parent_type", "parent_bone")}
        inverse, copy.parent = copy.matrix_parent_inverse.copy(), copies[copy.parent]
        copy.parent_type, copy.parent_bone, copy.matrix_parent_inverse = *kept.values(), inverse
    constraints = [
        *copy.constraints,
        *(one for bone in (copy.pose.bones if copy.pose else ()) for one in bone.constraints),
    ]
    for owner in (
        *copy.modifiers,
        *constraints,
        *(one for each in constraints for one in getattr(each, "targets", ())),
    ):
        for field in owner.bl_rna.properties:
            if field.type == "POINTER" and not field.is_readonly:
                target = getattr(owner, field.identifier)
                if isinstance(target, bpy.types.Object) and target in copies:
                    setattr(owner, field.identifier, copies[target])


def lay_out(avatar: SceneAvatar, clips: dict[str, Samples], lead: int) -> list[Take]:
    """Key the `clips` on a stand-in one after another, with nothing else left to move its bones and shape keys.

    Each has `lead` frames before its first, so that no clip's clothes swing from the end of another.
    """
    armature, keys, scene = avatar.armature, avatar.body.data.shape_keys, bpy.context.scene
    ends = list(accumulate((len(each.pose) for each in clips.values()), initial=scene.frame_start - lead))
    frames, first = np.arange(ends[0], ends[-1]), next(iter(clips.values())).world[lead]
    for owner in (armature, *armature.pose.bones):
        for constraint in owner.constraints[:]:
            owner.constraints.remove(constraint)
    armature.animation_data_clear()
    armature.parent, armature.matrix_world = None, Matrix(first.tolist())
    pose = np.concatenate([(np.linalg.pinv(first) @ each.world)[:, None] @ each.pose for each in clips.values()])
    key_poses(armature, dict(zip(armature.pose.bones.keys(), pose.swapaxes(0, 1), strict=True)), frames, "Clips")
    keys.animation_data_clear()
    channels = new_action(keys, "Clips' keys")
    for key, values in zip(keys.key_blocks, np.concatenate([each.values for each in clips.values()]).T, strict=True):
        key.value = values[lead]
        if np.ptp(values):
            add_curves(channels, key.path_from_id("value"), frames, values[:, None])
    return [Take(name, range(start + lead, end)) for name, (start, end) in zip(clips, pairwise(ends), strict=True)]


def split_into(takes: Sequence[Take], owner: bpy.types.ID) -> None:
    """Its action becomes an NLA track for each take, which is how exporters tell clips apart."""
    animation = owner.animation_data
    if not (animation and animation.action):
        return
    action, animation.action = animation.action, None
    for take in takes:
        track = animation.nla_tracks.new()
        strip = track.strips.new(take.name, take.frames[0], action)
        track.name, strip.name, strip.extrapolation = take.name, take.name, "NOTHING"
        strip.action_frame_end, strip.action_frame_start = take.frames[-1], take.frames[0]
        strip.action_frame_end, strip.frame_start_ui = take.frames[-1], take.frames[0]


def parent_followers(parts: Sequence[bpy.types.Object]) -> None:
    """What a constraint ties to another of the `parts` becomes its child, which needs no keys in any clip."""
    for each in parts:
        world = each.evaluated_get(bpy.context.evaluated_depsgraph_get()).matrix_world.copy()
        ties = [
            one for one in each.constraints if one.enabled and one.type in FOLLOWING and one.type != "COPY_LOCATION"
        ]
        targets = [target for one in ties for target in getattr(one, "targets", [one]) if target.target in parts]
        if targets:
            parent, bone = targets[-1].target, targets[-1].subtarget
            for one in ties:
                each.constraints.remove(one)
            reparent(each, parent, bone if parent.type == "ARMATURE" else "", world)
