"""Putting an avatar's motion on to any other humanoid skeleton."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nsf.body.clip import Motion, check_numbers
from nsf.body.kinematics import Y, forward, matrices, swing
from nsf.body.skeleton import CHARACTER, DIGITS, SIDES, SMPL
from nsf.core.errors import NsfError
from nsf.motion.bone_names import lineage
from nsf.motion.fingers import ACTING, aim_hands
from nsf.motion.footing import stand
from nsf.motion.measures import ANKLES, BALLS, leg_length
from nsf.motion.retarget import (
    STANDING,
    body_axes,
    carriers,
    check_limbs,
    check_size,
    find_bones,
    standing_likeness,
    t_pose_to,
    without_scale,
)
from nsf.motion.upright import named_axis

_RIGIFY_LIMBS = {
    "hip": "thigh",
    "knee": "shin",
    "ankle": "foot",
    "shoulder": "upper_arm",
    "elbow": "forearm",
    "wrist": "hand",
}
_RIGIFY_CONTROLS = {"pelvis": "torso", "spine1": "torso", "spine2": "spine_fk.002", "spine3": "spine_fk.003"} | {
    f"{side}_{joint}": f"{bone}_fk.{side[0].upper()}" for side in SIDES for joint, bone in _RIGIFY_LIMBS.items()
}
_RIGIFY_FINGERS = {
    f"{side}_{digit}{knuckle}": f"{'' if digit == 'thumb' else 'f_'}{digit}.0{knuckle}.{side[0].upper()}"
    for side in SIDES
    for digit in DIGITS
    for knuckle in (1, 2, 3)
}


def pose_armature(
    motion: Motion,
    joints: np.ndarray,
    names: Sequence[str],
    parents: Sequence[int],
    rest: np.ndarray,
    up: str = "z",
    bone_map: Mapping[str, str] | None = None,
) -> tuple[list[int], np.ndarray]:
    """The bones that an avatar's `motion` moves on another skeleton, parents first, and their matrices (T, N, 4, 4).

    `joints` (J, 3) are the avatar's. The other's bones have the world matrices `rest` (B, 4, 4), in any unit, in a
    standing pose of any kind. Its limbs and fingers come to point as the avatar's do and its feet are planted. It
    starts where it stands, and what is ahead of the avatar is ahead of it. A rig that Rigify generated
    is moved by its FK controls, so its limbs must be switched to FK.
    """
    check_size(len(names), len(motion.poses))
    check_numbers(rest[None])
    joints, heads = np.asarray(joints, np.float32), np.asarray(rest[:, :3, 3], np.float32)
    if set(_RIGIFY_CONTROLS.values()) <= set(names):  # Its other bones follow these, whatever is keyed on them.
        toes = {
            f"{side}_foot": toe
            for side in SIDES
            for kind in ("toe", "toe_fk")
            if (toe := f"{kind}.{side[0].upper()}") in names
        }
        fingers = {joint: bone for joint, bone in _RIGIFY_FINGERS.items() if bone in names}
        bone_map = _RIGIFY_CONTROLS | toes | fingers | dict(bone_map or {})
    found = find_bones(names, parents, heads, joints, bone_map)
    bones = carriers(found, joints)
    places = heads[bones[: len(SMPL)]]
    check_limbs(places[None])
    if standing_likeness(places[None])[0] < STANDING:
        raise NsfError(
            "This skeleton does not rest in a standing pose.", "Apply a T-pose or an A-pose as its rest pose."
        )
    body, scale = body_axes(places), leg_length(places) / leg_length(joints)
    posed = t_pose_to(places, body, joints)
    own = _t_posed(places / scale, posed, joints)
    if len(bones) > len(SMPL):
        posed = aim_hands(posed, without_scale(rest), heads, found, joints)

    rotations = matrices(motion.poses)
    fitted = stand(rotations, forward(rotations, motion.translations, joints)[1], own, motion.fps)
    world = matrices(replace(motion, poses=fitted.poses).acting_poses()[:, : len(bones)])
    for joint in range(1, len(bones)):
        world[:, joint] = world[:, CHARACTER.parents[joint]] @ world[:, joint]
    room = swing(body[:, 1], named_axis(up)) @ body
    changes = room @ world @ posed.swapaxes(-1, -2)

    # Of the joints that share a bone, the last turns it, unless it is the pelvis's.
    owners = {found[name]: CHARACTER[name] for name in (*SMPL.names, *ACTING) if name in found} | {bones[0]: 0}
    positions = {bones[0]: scale * (fitted.translations - own[0] * Y) @ room.T + places[0]}
    for bone, parent in zip(bones[1:], CHARACTER.parents[1:], strict=False):
        above = bones[parent]
        positions.setdefault(bone, positions[above] + changes[:, owners[above]] @ (heads[bone] - heads[above]))
    order = sorted(owners, key=lambda bone: len(lineage(bone, parents)))
    result = np.tile(np.asarray(rest[order], np.float32), (len(world), 1, 1, 1))
    result[..., :3, :3] = changes[:, [owners[bone] for bone in order]] @ result[..., :3, :3]
    result[..., :3, 3] = np.stack([positions[bone] for bone in order], 1)
    return order, result


def _t_posed(places: np.ndarray, posed: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """The joints (24, 3) of a skeleton that stands at `places` with the rotations `posed`, in the avatar's rest pose.

    Its ankles are as high as the avatar's, whose `joints` also stand in for the toes and hands that it lacks.
    """
    own = np.zeros_like(places)
    for joint, parent in enumerate(SMPL.parents[1:], 1):
        offset = (places[joint] - places[parent]) @ posed[parent]
        lacking = joint not in SMPL.parents and not offset.any()
        own[joint] = own[parent] + (joints[joint] - joints[parent] if lacking else offset)
    own[:, 1] += (joints[ANKLES, 1] - own[ANKLES, 1]).mean()
    own[BALLS, 1] = np.maximum(own[BALLS, 1], 0)
    return own
