"""Putting a motion on the floor: planted feet hold still, and the legs bend to make that so.

Lengths are in leg lengths (hip to knee to ankle), so that a child and an adult get the same treatment.
Arrays with an axis of two hold the left side, then the right.
"""

from itertools import accumulate

import numpy as np
from scipy import ndimage

from nsf.body.clip import Motion
from nsf.body.hand_poses import relaxed_hands
from nsf.body.kinematics import Y, axis_angles, dot, forward, length, matrices, relative, swing, turned, unit
from nsf.body.skeleton import SMPL
from nsf.motion.ground import NEAR_FLOOR, STILL_SECONDS, STILL_SPEED, between, floor_height, terraces, treadmill
from nsf.motion.measures import (
    ANKLES,
    BALLS,
    BEARERS,
    FEET,
    FLESH,
    HANDS,
    HIPS,
    KNEES,
    WRISTS,
    body_clearance,
    leg_length,
    sole_heights,
    speeds,
)

BESIDE = 0.05  # What other proportions add to the height of one planted foot over the other.
NEAR_LYING = 0.15  # What an error in the performer's size adds to the height of a body that has lain down.
TOUCHING = 0.015  # A sole this low just before or after a stance is landing or pushing off, and may not slide.
MOST_SLIP = 0.2  # A foot that creeps further than this is meant to slide, and is let go.
MOST_TWIST = 0.2  # The same for a foot that pivots, in radians.
FADE_SECONDS = 0.3  # A correction dies away within one swing of the leg.


def flatten_feet(world: np.ndarray, source: np.ndarray, fps: float) -> None:
    """Tilt the feet in `world` (T, 24, 3, 3) so that the soles lie flat when the performer `source` stands on them.

    Shoes, markers and the skeleton's own rest pose each add a constant tilt.
    """
    leg = leg_length(source)
    for ankle, ball in FEET:
        up, heights = world[1:, ankle, 1], source[1:, ankle, 1]
        standing = (speeds(source[:, ankle], fps) < 0.3 * STILL_SPEED * leg) & (up[:, 1] > 0.85)
        if standing.sum() >= max(STILL_SECONDS * fps, 1):
            standing &= heights < np.quantile(heights[standing], 0.1) + 0.02 * leg
            world[:, [ankle, ball]] = world[:, [ankle, ball]] @ swing(Y, np.median(up[standing], 0))


def stand(
    rotations: np.ndarray,
    source: np.ndarray,
    joints: np.ndarray,
    fps: float,
    *,
    floor_drifts: bool = False,
    camera_moves: bool = True,
) -> Motion:
    """Give the skeleton `joints` the `rotations` (T, 24, 3, 3) and the footsteps of a performer.

    `source` (T, 24, 3) holds the performer's joints, y up and scaled to the same leg length. The result starts
    over the origin. `floor_drifts` takes a lasting change of height for an error of the estimate. If it is not
    that the `camera_moves`, such errors are slow, and a quick change is a step up or down.
    """
    joints, leg, has_fingers = joints[: len(SMPL)], leg_length(joints), len(joints) > len(SMPL)
    belt = treadmill(source, fps)
    source = source + belt[:, None]
    pelvis = source[:, HIPS].mean(1) - turned(rotations[:, 0], joints[HIPS].mean(0) - joints[0])
    world, positions = forward(rotations, pelvis - pelvis[0], joints)
    still = speeds(source[:, FEET], fps) < STILL_SPEED * leg

    soles = sole_heights(world, positions, joints).min(-1)
    lowest = np.minimum(soles.min(1), body_clearance(positions, leg))
    planted = _frames_of(_planted(still, soles, leg, fps)).any(1) | _resting(positions, soles, leg, fps)
    supported = planted if planted.any() else lowest <= np.quantile(lowest, 0.1)
    if floor_drifts and not camera_moves:
        levels, supported = terraces(lowest, ~still.all((1, 2)), supported, leg, fps)
        lowest = lowest - levels
    positions[..., 1] -= floor_height(lowest, positions[:, 0, ::2], supported, leg, fps, floor_drifts)[:, None]
    if len(rotations) > 1:
        goals = _plant_feet(world, positions, joints, still, fps)
        _bend_legs(world, positions, goals)
        _bend_toes(world, goals, joints)
    _bend_wrists(world, positions, joints)
    fingers = _spread_fingers(world, positions, joints) if has_fingers else None
    return Motion(axis_angles(relative(world)), positions[:, 0] - belt, fps, fingers)


def _planted(still: np.ndarray, soles: np.ndarray, leg: float, fps: float) -> np.ndarray:
    """Whether each foot bears weight from one frame to the next (T - 1, 2): it is still, and none is much lower."""
    low = soles < soles.min(1, keepdims=True) + BESIDE * leg
    planted, span = still.any(-1) & low[1:] & low[:-1], np.ones((max(round(STILL_SECONDS * fps), 1), 1), bool)
    planted = ndimage.binary_opening(planted, span)
    return planted | ndimage.binary_closing(planted, span)


def _resting(positions: np.ndarray, soles: np.ndarray, leg: float, fps: float) -> np.ndarray:
    """The frames (T,) in which the body lies, sits, kneels or leans on a joint that is lower than the feet."""
    heights = (positions[..., 1] - FLESH * leg)[:, BEARERS]
    still = speeds(positions[:, BEARERS], fps) < STILL_SPEED * leg
    bearing = still & (heights[1:] < np.minimum(heights.min(1) + BESIDE * leg, soles.min(1))[1:, None])
    return _frames_of(ndimage.binary_opening(bearing.any(1), np.ones(max(round(STILL_SECONDS * fps), 1), bool)))


def _settled(heights: np.ndarray, near: float) -> np.ndarray:
    """The change that brings `heights` under `near` to the floor, and leaves those over twice that on their stair."""
    return np.clip(2 * (heights - near), 0, np.maximum(heights, 0)) - heights


def _frames_of(steps: np.ndarray) -> np.ndarray:
    """The frames (T, ...) at either end of the marked `steps` (T - 1, ...)."""
    none = np.zeros((1, *steps.shape[1:]), bool)
    return np.concatenate([steps, none]) | np.concatenate([none, steps])


def _plant_feet(
    world: np.ndarray, positions: np.ndarray, joints: np.ndarray, still: np.ndarray, fps: float
) -> np.ndarray:
    """Where the ankles (T, 2, 3) belong. Turns the feet in `world` and moves `positions` up or down to suit."""
    leg = leg_length(joints)
    heights = sole_heights(world, positions, joints)
    soles = heights.min(-1)
    steps = _planted(still, soles, leg, fps)
    planted = _frames_of(steps)

    # The body takes what both feet share of their way to the floor, unless it rests there itself.
    lift, clearance = _settled(soles, NEAR_FLOOR * leg), body_clearance(positions, leg)
    resting = _resting(positions, soles, leg, fps)
    shared = (lift * planted).sum(1) / np.maximum(planted.sum(1), 1)
    shared = between(np.where(resting, _settled(clearance, NEAR_LYING * leg), shared), planted.any(1) | resting)
    rise = ndimage.gaussian_filter1d(np.maximum(shared, -clearance), 0.05 * fps, mode="nearest")
    positions[..., 1] += rise[:, None]

    goals = positions[:, ANKLES]
    ball_lower = heights[1:, :, 1] < heights[1:, :, 0] + TOUCHING * leg
    on_ball = np.where(still[..., 0] == still[..., 1], ball_lower, still[..., 1])
    for side, (ankle, ball) in enumerate(FEET):
        heading = np.unwrap(np.arctan2(-world[:, ankle, 2, 0], world[:, ankle, 0, 0]))
        flat = steps[:, side] & still[:, side].all(-1) & (np.abs(world[1:, ankle, 1, 0]) < 0.7)
        twist = matrices(_hold(np.diff(heading), flat, MOST_TWIST, fps).real[:, None] * Y)
        world[:, [ankle, ball]] = twist[:, None] @ world[:, [ankle, ball]]

        foot = turned(world[:, ankle], joints[ball] - joints[ankle])
        slips = np.diff(goals[:, side], axis=0) + on_ball[:, side, None] * np.diff(foot, axis=0)
        steps[:, side] = _with_landings(steps[:, side], still[:, side].any(-1), soles[:, side] / leg, fps)
        shift = _hold(slips[:, 0] + 1j * slips[:, 2], steps[:, side], MOST_SLIP * leg, fps)
        up = np.maximum(_faded(lift[:, side] - rise, planted[:, side], fps), -soles[:, side] - rise)
        goals[:, side] += np.stack([shift.real, up, shift.imag], 1)
    positions[..., 1] -= _crouch(positions, goals, _frames_of(steps), leg, fps)[:, None]
    # A leg whose knee is on the floor cannot bend without driving the knee through it.
    knees = positions[:, KNEES, 1] / leg - FLESH[KNEES]
    kneeling = np.interp(knees, [NEAR_FLOOR / 2, 2 * NEAR_FLOOR], [1, 0])
    return goals + kneeling[..., None] * (positions[:, ANKLES] - goals)


def _with_landings(steps: np.ndarray, still: np.ndarray, sole: np.ndarray, fps: float) -> np.ndarray:
    """Stances (T - 1,) drawn out while the `sole` (T,) touches the same ground: at rest, then a moment more."""
    nearest = ndimage.distance_transform_edt(~_frames_of(steps), return_distances=False, return_indices=True)[0]
    level = np.abs(sole - sole[nearest]) < TOUCHING
    touching = level[1:] & level[:-1]
    steps = ndimage.binary_propagation(steps, mask=touching & still)
    return ndimage.binary_dilation(steps, iterations=max(round(STILL_SECONDS * fps), 1), mask=touching)


def _hold(slips: np.ndarray, steps: np.ndarray, limit: float, fps: float) -> np.ndarray:
    """Corrections (T,) that undo `slips` (T - 1,; a plane as complex numbers) in each run of marked `steps`."""

    def undo(total: complex, slip: complex) -> complex:
        return (total - slip) * limit / max(abs(total - slip), limit)

    corrections = np.zeros(len(slips) + 1, complex)
    for (run,) in ndimage.find_objects(ndimage.label(steps)[0]):
        totals = np.array(list(accumulate(slips[run].tolist(), undo, initial=0j)))
        corrections[run.start : run.stop + 1] = totals - totals.mean()
    return _faded(corrections, _frames_of(steps), fps)


def _faded(values: np.ndarray, known: np.ndarray, fps: float) -> np.ndarray:
    """`values` (T,) where `known`, easing to zero away from there."""
    away = np.minimum(ndimage.distance_transform_edt(~known) / (FADE_SECONDS * fps), 1)
    return between(values, known) * (1 + np.cos(np.pi * away)) / 2


def _crouch(positions: np.ndarray, goals: np.ndarray, planted: np.ndarray, leg: float, fps: float) -> np.ndarray:
    """How far (T,) the body must sink for planted feet to reach their goals without a knee snapping straight."""
    hips, knees, ankles = (positions[:, pair] for pair in (HIPS, KNEES, ANKLES))
    reach = (length(ankles - hips) + 3 * (length(knees - hips) + length(ankles - knees))) / 4  # Half the knee's bend.
    x, y, z = np.moveaxis(hips - goals, -1, 0)
    needed = (y - np.sqrt(np.maximum(reach**2 - x**2 - z**2, 0))) * (planted & (y > leg / 2))
    window = 2 * round(0.1 * fps) + 1
    peaks = ndimage.maximum_filter1d(np.clip(needed.max(1), 0, NEAR_FLOOR * leg), window)
    return ndimage.uniform_filter1d(peaks, window)


def _bend_legs(world: np.ndarray, positions: np.ndarray, goals: np.ndarray) -> None:
    """Bend each knee about its hinge until the leg is as long as the way to its goal, then aim the leg there."""
    hips, knees, ankles = (positions[:, pair] for pair in (HIPS, KNEES, ANKLES))
    thigh, shin, wanted, hinge = knees - hips, ankles - knees, goals - hips, world[:, HIPS][..., 0]
    along = dot(thigh, hinge) * dot(shin, hinge)
    cosine, sine = dot(thigh, shin) - along, dot(np.cross(thigh, shin), hinge)
    needed = (dot(wanted, wanted) - dot(thigh, thigh) - dot(shin, shin)) / 2 - along
    present = np.arctan2(sine, cosine)
    angle = np.arccos(np.clip(needed / np.maximum(np.hypot(sine, cosine), 1e-9), -1, 1))
    angle = np.where(present < -0.25, -angle, angle)  # Only a knee that is clearly bent backwards stays so.
    bend = matrices(hinge * (angle - present)[..., None])
    aim = swing(thigh + turned(bend, shin), wanted)
    world[:, HIPS], world[:, KNEES] = aim @ world[:, HIPS], aim @ bend @ world[:, KNEES]


def _bend_toes(world: np.ndarray, ankles: np.ndarray, joints: np.ndarray) -> None:
    """Lift toes that would go through the floor as the heel rises."""
    foot = joints[BALLS] - joints[ANKLES]
    clearance = ankles[..., 1] + dot(world[:, ANKLES, 1], foot) - joints[BALLS, 1]
    toes = world[:, BALLS]
    steepest = np.arcsin(np.clip(clearance / (0.5 * length(foot)), 0, 1))
    excess = np.maximum(np.arcsin(np.clip(-toes[..., 1, 2], -1, 1)) - steepest, 0)
    world[:, BALLS] = matrices(unit(np.cross(toes[..., 2], Y)) * excess[..., None]) @ toes


def _bend_wrists(world: np.ndarray, positions: np.ndarray, joints: np.ndarray) -> None:
    """Lift fingers that would go through the floor, as they do in a file that has no rotation for the wrists."""
    palms = joints[HANDS] - joints[WRISTS]
    fingers = unit(turned(world[:, WRISTS], palms))
    clearance = positions[:, WRISTS, 1] - FLESH[WRISTS] * leg_length(joints)
    steepest = np.arcsin(np.clip(clearance / (1.8 * length(palms)), 0, 1))  # The knuckles are past half way.
    excess = np.maximum(np.arcsin(np.clip(-fingers[..., 1], -1, 1)) - steepest, 0)
    # Fingers that point straight down go towards the back of the hand, so that the palm lands.
    outwards = fingers + world[:, WRISTS][..., 1] * fingers[..., 1:2] ** 2 / 2
    lifted = matrices(unit(np.cross(outwards, Y)) * excess[..., None])
    world[:, WRISTS], world[:, HANDS] = lifted @ world[:, WRISTS], lifted @ world[:, HANDS]


def _spread_fingers(world: np.ndarray, positions: np.ndarray, joints: np.ndarray) -> np.ndarray | None:
    """Relaxed fingers (T, 30, 3) that straighten as a hand comes down to the floor, or None if neither does."""
    knuckles = positions[:, WRISTS, 1] + dot(world[:, WRISTS, 1], joints[HANDS] - joints[WRISTS])
    curl = np.interp(knuckles / leg_length(joints), [NEAR_FLOOR, 2 * NEAR_FLOOR], [0, 1]).astype(np.float32)
    if curl.min() == 1:
        return None
    return (curl[..., None, None] * relaxed_hands().reshape(2, -1, 3)).reshape(len(curl), -1, 3)
