"""Fitting SMPL motion to an avatar. The rotations carry over as they are; the way through the room does not."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from nsf.body.clip import Motion
from nsf.body.kinematics import Y, forward, length, matrices, relative, swing
from nsf.body.skeleton import SMPL
from nsf.core.errors import NsfError, Option
from nsf.core.notes import note
from nsf.motion.footing import flatten_feet, stand
from nsf.motion.ground import NEAR_FLOOR, between
from nsf.motion.measures import ADULT_LEG, FEET, body_clearance, leg_length, sole_heights
from nsf.motion.smpl_layouts import SmplMotion
from nsf.motion.units import GRAVITY, PER_METRE, UNIT_NAMES, nearest_unit, stepped_leg, unit_cost
from nsf.motion.upright import AXES, choose_up, named_axis, up_cost

# SMPL's translation moves a body whose pelvis is up to this many leg lengths down its y axis. Other files give the
# pelvis itself, and nothing tells the two apart.
_PELVIS_DROP = 0.45
_CLOSE_CALL = 0.75  # Units whose costs differ by less are not told apart.
_NOTICEABLE = 0.1  # Leg lengths of travel below which the unit does not matter.


def fit_smpl_motion(source: SmplMotion, joints: np.ndarray, up: str | None = None, unit: str | None = None) -> Motion:
    """`source` on the skeleton `joints` (J, 3). `up` names the file's up axis and `unit` its unit; None finds them."""
    saved, body = source.joints is not None, joints[: len(SMPL)]
    performer = body if source.joints is None else source.joints
    if saved and up in (None, "y") and np.allclose(performer, body, atol=1e-4):
        return Motion(source.poses, source.translations, source.fps, source.fingers, source.face, source.expressions)
    if leg_length(performer) < 0.01:
        raise NsfError("Its 'rest_joints' has no legs.", "Save the motion again.")
    leg, scale = leg_length(joints), leg_length(joints) / leg_length(performer)

    rest = performer * scale
    world, places = forward(matrices(source.poses), np.zeros_like(source.translations), rest)
    if not saved:
        up, their_leg = _axis_and_leg(source, world, places / leg, rest / leg, up, unit)
        scale = leg / their_leg
    level = swing(named_axis(up or "y"), Y)
    world, places, path = level @ world, places @ level.T, scale * source.translations @ level.T
    if not _has_path(source):
        path = _path_from_steps(places, sole_heights(world, places, rest), path[:, 1], leg, source.fps)
    places = places + path[:, None]
    if not saved:
        flatten_feet(world, places, source.fps)
    drifts, camera = source.convention.from_video, source.convention.in_camera
    motion = stand(relative(world), places, joints, source.fps, floor_drifts=drifts, camera_moves=camera)
    fingers = motion.fingers if source.fingers is None else source.fingers
    return replace(motion, fingers=fingers, face=source.face, expressions=source.expressions)


def _has_path(source: SmplMotion) -> bool:
    return not source.convention.depthless and bool(np.ptp(source.translations, axis=0).any())


def _axis_and_leg(
    source: SmplMotion, world: np.ndarray, places: np.ndarray, rest: np.ndarray, up: str | None, unit: str | None
) -> tuple[str, float]:
    """The file's up axis, and the performer's leg length in its unit. Each is evidence for the other.

    `places` (T, 24, 3) are about the pelvis. They and the `rest` pose are in leg lengths.
    """
    convention, fps = source.convention, source.fps
    path = source.translations * (not convention.depthless)
    up = up or (convention.up if convention.fixed else None)
    known = unit or ("m" if convention.fixed or convention.depthless else None)

    axes = [up] if up else list(AXES)
    stepped = {}
    for axis in axes:
        heights = sole_heights(world, places, rest, named_axis(axis)).reshape(-1, 4)
        steps = stepped_leg(path, places[:, FEET.ravel()], heights, fps)
        if steps and (unit is None or 0.4 < steps / ADULT_LEG / PER_METRE[unit] < 1.6):
            stepped[axis] = steps

    legs, costs = {}, {}  # For each axis, the cost of each leg length that the performer may have, and its own.
    for axis in axes:
        slack = _PELVIS_DROP if axis == "y" else 0
        if stepped:
            legs[axis] = {stepped.get(axis, float(np.median(list(stepped.values())))): 0.0}
        elif known:
            legs[axis] = {ADULT_LEG * PER_METRE[known]: 0.0}
        else:
            sizes = {name: ADULT_LEG * size for name, size in PER_METRE.items()}
            legs[axis] = {
                leg: unit_cost(places + path[:, None] / leg, AXES[axis], fps, name, slack)
                for name, leg in sizes.items()
            }
        leg = min(legs[axis], key=legs[axis].__getitem__)
        costs[axis] = legs[axis][leg] + up_cost(world, places + path[:, None] / leg, fps, axis, convention.up, slack)
    up = up or choose_up(costs, convention.up, places)
    return up, _choose_leg(legs[up], float(length(np.ptp(path, axis=0))), known)


def _choose_leg(costs: dict[float, float], travel: float, known: str | None) -> float:
    """The leg length with the least of the `costs`, for a path of extent `travel`. A unit that is assumed is told."""
    best, *others = sorted(costs, key=costs.__getitem__)
    name = nearest_unit(best)
    for other in others:
        if costs[other] - costs[best] < _CLOSE_CALL and travel * abs(1 / other - 1 / best) > _NOTICEABLE:
            rival = nearest_unit(other)
            cause = f"The file states no unit, and its path suits both {UNIT_NAMES[name]} and {UNIT_NAMES[rival]}."
            raise NsfError(cause, "Give ", Option("unit", name), " or ", Option("unit", rival), ".")
    if name != (known or "m") or (others and travel / best > _NOTICEABLE):
        note(f"The motion's path was taken to be in {UNIT_NAMES[name]}. If not, give {Option('unit')}.")
    return best


def _path_from_steps(places: np.ndarray, soles: np.ndarray, seen: np.ndarray, leg: float, fps: float) -> np.ndarray:
    """The pelvis (T, 3) of a motion without a path, from its joints and `soles` (T, 2, 2): the lowest stays put.

    `seen` (T,) is the pelvis's height in the picture, if it is known. It gives the leaps.
    """
    feet, heights = places[:, FEET.ravel()], soles.reshape(-1, 4)
    lowest = np.minimum(heights.min(1), body_clearance(places, leg))
    leaps = _leaps((seen + lowest) / leg, fps) * leg if np.ptp(seen) else np.zeros(len(seen))
    support = softmax(-(heights[1:] + heights[:-1]) / (0.02 * leg), axis=1)
    steps = -(np.diff(feet, axis=0) * support[..., None]).sum(1)
    # The body keeps its speed through the air, and stays where it is while it rests on more than the feet.
    steps *= (heights.min(1) < lowest + NEAR_FLOOR * leg)[1:, None]
    if leaps.any():
        steps = np.stack([between(step, leaps[1:] == 0) for step in steps.T], 1)
    path = np.concatenate([np.zeros((1, 3)), steps.cumsum(0)])
    path[:, 1] = leaps - lowest
    return path


def _leaps(lowest: np.ndarray, fps: float) -> np.ndarray:
    """The height (T,) of those arcs in `lowest` (T,), in leg lengths, that gravity explains. Others are a camera's."""
    lowest = ndimage.gaussian_filter1d(lowest, 0.02 * fps, mode="nearest")
    above = lowest - ndimage.grey_opening(lowest, round(fps) | 1, mode="nearest")
    leaps = np.zeros(len(lowest))
    for (run,) in ndimage.find_objects(ndimage.label(above > NEAR_FLOOR / 2)[0]):
        peak, seconds = above[run].max(), (run.stop - run.start) / fps
        whole = run.start > 0 and run.stop < len(lowest)
        if whole and peak > 1.5 * NEAR_FLOOR and 0.5 < peak / (GRAVITY * seconds**2 / 8) < 2:
            leaps[run] = above[run]
    return leaps
