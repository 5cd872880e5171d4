"""Carrying the animation of any humanoid skeleton over to an avatar's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nsf.body.clip import Motion, check_length, check_numbers, check_rate
from nsf.body.kinematics import Y, dot, length, relative, swing, turned, unit
from nsf.body.skeleton import CHARACTER, SMPL
from nsf.core.errors import NsfError
from nsf.motion.bone_names import match_bones
from nsf.motion.fingers import ACTING, acting_parts, aim_hands, match_acting_bones
from nsf.motion.footing import flatten_feet, stand
from nsf.motion.measures import (
    ANKLES,
    ELBOWS,
    FEET,
    HIPS,
    KNEES,
    SHOULDERS,
    WRISTS,
    feet_to_shoulders,
    is_still,
    leg_length,
)
from nsf.motion.upright import AXES, choose_up, named_axis, nearest_axis, up_cost

MAX_BONES = 2000
MAX_BONE_FRAMES = 10_000_000
STANDING = 0.75  # The least `standing_likeness` of a rest pose that is a human pose.

LIMBS = dict(zip(HIPS + KNEES + SHOULDERS + ELBOWS, KNEES + ANKLES + ELBOWS + WRISTS, strict=True))


@dataclass(frozen=True)
class SkeletonAnimation:
    """Any animated skeleton, in any unit. A bone's matrix takes its own axes, with its head at 0, to the world."""

    names: Sequence[str]
    parents: Sequence[int]
    """Each bone's parent, or -1. The bones may be in any order."""
    rest: np.ndarray
    """(B, 4, 4) in the rest pose, which need not be a T-pose."""
    frames: np.ndarray
    """(T, B, 4, 4)"""
    fps: float
    up: str | None = None
    """The world's up axis, such as "z" in Blender. None finds it from the motion."""


def check_size(bones: int, frames: int) -> None:
    check_length(frames)
    if bones > MAX_BONES or bones * frames > MAX_BONE_FRAMES:
        raise NsfError(
            f"The motion has {bones:,} bones in {frames:,} frames; the limits are {MAX_BONES:,} bones and "
            f"{MAX_BONE_FRAMES:,} bones times frames.",
            "Export fewer bones, or cut it.",
        )


def retarget(
    animation: SkeletonAnimation,
    joints: np.ndarray,
    fps: float | None = None,
    bone_map: Mapping[str, str] | None = None,
) -> Motion:
    """The `animation` on the skeleton with rest `joints` (J, 3): its limbs point the same way, its feet are planted.

    If those have fingers, they point the same way too, and the jaw and the eyes turn alike.
    `fps` resamples it. `bone_map` gives bones that are not recognised by name, as {"left_knee": "Bone.007"}.
    """
    check_size(len(animation.names), len(animation.frames))
    check_rate(animation.fps)
    check_numbers(animation.rest[None])
    joints = np.asarray(joints, np.float32)
    found = find_bones(animation.names, animation.parents, animation.rest[:, :3, 3], joints, bone_map)
    bones = carriers(found, joints)
    transforms = np.concatenate([animation.rest[None, bones, :3], animation.frames[:, bones, :3]])
    check_numbers(transforms[1:])
    turns, places = without_scale(transforms), transforms[:, : len(SMPL), :, 3].astype(np.float32)
    check_limbs(places[1:])
    places = places * (leg_length(joints) / leg_length(places[1:]))

    # Index 0 is the rest pose. Where that is no human pose, the frame most like standing takes its place.
    likeness = standing_likeness(places)
    reference = 0 if likeness[0] > STANDING else int(likeness.argmax())
    body = body_axes(places[reference])
    posed = t_pose_to(places[reference], body, joints)
    if reference:  # In a rest pose the feet lean with the shins; a performer's are on the floor.
        posed[FEET] = body
    if len(bones) > len(SMPL):
        standing = animation.frames[reference - 1] if reference else animation.rest
        check_numbers(standing[None])
        posed = aim_hands(posed, without_scale(standing), standing[:, :3, 3], found, joints)
    from_t_pose = turns[reference].swapaxes(-1, -2) @ posed
    world, places = turns[1:, : len(SMPL)] @ from_t_pose[: len(SMPL)], places[1:]
    fingers = face = None
    if found.keys() & set(ACTING) and len(bones) > len(SMPL):
        fingers, face = acting_parts(turns, from_t_pose, found, is_still(world))
    usual = nearest_axis(body[:, 1]) if reference == 0 else "y"
    up = animation.up or _world_up(world, places, animation.fps, usual)
    level = swing(named_axis(up), Y)
    world, places = level @ world, places @ level.T
    flatten_feet(world, places, animation.fps)
    for ankle, ball in FEET:
        own = joints[ball] - joints[ankle]
        theirs = np.median(turned(world[:, ankle].swapaxes(1, 2), places[:, ball] - places[:, ankle]), 0) * (1 - Y)
        if length(theirs) > 0.3 * length(own):  # The toes point the way the performer's do.
            world[:, [ankle, ball]] = world[:, [ankle, ball]] @ swing(own * (1 - Y), theirs)
        else:
            places[:, ball] = places[:, ankle] + turned(world[:, ankle], own)
    motion = stand(relative(world), places, joints, float(animation.fps))
    return replace(motion, fingers=motion.fingers if fingers is None else fingers, face=face).resampled(fps)


def find_bones(
    names: Sequence[str],
    parents: Sequence[int],
    heads: np.ndarray,
    joints: np.ndarray,
    bone_map: Mapping[str, str] | None,
) -> dict[str, int]:
    """The bone of each of an avatar's `joints` that has one, among bones whose `heads` (B, 3) are at rest."""
    found = match_bones(names, parents, bone_map)
    if "pelvis" not in found:
        raise NsfError("No one bone carries both legs and both arms.", 'Name the "pelvis" and "spine3" in a bone map.')
    if len(joints) == len(CHARACTER):
        return match_acting_bones(names, parents, heads, found)
    return {name: bone for name, bone in found.items() if name in SMPL.names}


def carriers(found: Mapping[str, int], joints: np.ndarray) -> list[int]:
    """The bone that moves each of an avatar's `joints` but the twists. One without its own moves with its parent."""
    bones: list[int] = []
    for joint, name in enumerate(SMPL.names + ACTING * (len(joints) == len(CHARACTER))):
        bones.append(found[name] if name in found else bones[CHARACTER.parents[joint]])
    return bones


def without_scale(transforms: np.ndarray) -> np.ndarray:
    """The rotations (..., 3, 3) of matrices (..., 3 or 4, 4)."""
    return unit(transforms[..., :3, :3].astype(np.float32).swapaxes(-1, -2)).swapaxes(-1, -2)


def check_limbs(places: np.ndarray) -> None:
    if min(np.median(length(places[:, end] - places[:, start])) for start, end in LIMBS.items()) < 1e-7:
        raise NsfError("A limb of this skeleton has no length.", "Check its offsets and the bone map.")


def standing_likeness(places: np.ndarray) -> np.ndarray:
    """1 for each pose (N, 24, 3) that is straight, square and symmetric, whatever the arms do; lower for others."""
    up, left = unit(feet_to_shoulders(places)), unit(places[:, HIPS[0]] - places[:, HIPS[1]])
    legs = unit(places[:, HIPS + KNEES] - places[:, KNEES + ANKLES])
    trunk = unit((places[:, SHOULDERS] - places[:, HIPS]).mean(1))
    across = unit(places[:, SHOULDERS[0]] - places[:, SHOULDERS[1]])
    arms = unit(places[:, ELBOWS] - places[:, SHOULDERS])
    mirrored = arms[:, 1] - 2 * dot(arms[:, 1], left)[:, None] * left
    errors = [*dot(legs, up[:, None]).T, dot(trunk, up), dot(across, left), (3 + dot(arms[:, 0], mirrored)) / 4]
    return np.min(errors, 0) - np.abs(dot(up, left))


def body_axes(places: np.ndarray) -> np.ndarray:
    """Left, up and forward, as columns, of a standing pose (24, 3)."""
    up = unit(feet_to_shoulders(places))
    if AXES[nearest_axis(up)] @ up > 0.95:  # The rest is only where this skeleton puts its joints.
        up = AXES[nearest_axis(up)]
    ahead = unit(np.cross(places[HIPS[0]] - places[HIPS[1]], up))
    if length(ahead) < 0.5:
        raise NsfError(
            "The skeleton's hips are in one place, so it faces no way.", "Check its offsets and the bone map."
        )
    return np.stack([np.cross(up, ahead), up, ahead], 1)


def _world_up(world: np.ndarray, places: np.ndarray, fps: float, usual: str) -> str:
    """The rest pose's `usual` axis, unless another is likelier and has the floor at zero. A swimmer has not."""
    reach = 0.5 * leg_length(places)
    names = [name for name, axis in AXES.items() if name == usual or abs(np.median((places @ axis).min(1))) < reach]
    return choose_up({name: up_cost(world, places, fps, name, usual) for name in names}, usual, places)


def t_pose_to(places: np.ndarray, body: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """World rotations (24, 3, 3) that put the avatar into the standing pose `places`.

    Only limbs are aimed: skeletons differ on where the joints of the trunk lie, not on how it stands.
    """
    world = np.empty((len(SMPL), 3, 3), np.float32)
    for joint, parent in enumerate(SMPL.parents):
        world[joint] = world[parent] if joint else body
        if joint in LIMBS:
            end = LIMBS[joint]
            limb = world[joint] @ (joints[end] - joints[joint])
            world[joint] = swing(limb, places[end] - places[joint]) @ world[joint]
    return world
