"""Measurements of a moving body, from its joints (..., 24, 3). An axis of two holds the left side, then the right."""

import numpy as np
from scipy import ndimage

from nsf.body.kinematics import Y, dot, length
from nsf.body.skeleton import SMPL

HIPS, KNEES, ANKLES, BALLS = (SMPL.pair(name) for name in ("hip", "knee", "ankle", "foot"))
SHOULDERS, ELBOWS, WRISTS = (SMPL.pair(name) for name in ("shoulder", "elbow", "wrist"))
FEET = np.transpose([ANKLES, BALLS])
HANDS = SMPL.pair("hand")
BEARERS = [joint for joint in range(len(SMPL)) if joint not in SMPL.group("feet") + HANDS]

ADULT_LEG = 0.8  # Metres from hip to ankle.


def _per_joint(values: dict[str, float], default: float) -> np.ndarray:
    return np.array([values.get(name.split("_")[-1], default) for name in SMPL.names], np.float32)


FLESH = _per_joint(
    dict.fromkeys(("pelvis", "spine1", "spine2", "spine3", "hip"), 0.09) | dict.fromkeys(("head", "knee"), 0.06), 0.04
)
"""Leg lengths from each joint to the skin that it may rest on."""

_MASSES = _per_joint(
    {"pelvis": 8, "spine1": 9, "spine2": 11, "spine3": 11, "neck": 3, "head": 7, "hip": 8, "knee": 7, "ankle": 3}
    | {"shoulder": 3, "elbow": 2, "wrist": 1},
    0.5,
)


def leg_length(positions: np.ndarray) -> float:
    """The typical length of the legs, from hip to knee to ankle."""
    hips, knees, ankles = (positions[..., pair, :] for pair in (HIPS, KNEES, ANKLES))
    return float(np.median((length(knees - hips) + length(ankles - knees)).mean(-1)))


def is_still(poses: np.ndarray) -> bool:
    """Whether `poses` (T, ...) are all one."""
    return bool(np.ptp(poses, axis=0).max() < 1e-4)


def feet_to_shoulders(positions: np.ndarray) -> np.ndarray:
    return (positions[..., SHOULDERS, :] - positions[..., ANKLES, :]).mean(-2)


def centre_of_mass(positions: np.ndarray) -> np.ndarray:
    return _MASSES / _MASSES.sum() @ positions


def speeds(points: np.ndarray, fps: float) -> np.ndarray:
    """How fast `points` (T, ..., 3) move from each frame to the next, without their jitter: (T - 1, ...)."""
    return length(ndimage.gaussian_filter1d(np.diff(points, axis=0), 0.015 * fps, axis=0, mode="nearest")) * fps


def sole_heights(world: np.ndarray, positions: np.ndarray, joints: np.ndarray, up: np.ndarray = Y) -> np.ndarray:
    """The heights (T, 2, 2) of the skin under each heel and each ball."""
    heel = -joints[ANKLES] * Y - 0.3 * (joints[BALLS] - joints[ANKLES]) * (1 - Y)
    heels = positions[:, ANKLES] @ up + dot(up @ world[:, ANKLES], heel)
    return np.stack([heels, positions[:, BALLS] @ up - joints[BALLS, 1]], -1)


def body_clearance(positions: np.ndarray, leg: float) -> np.ndarray:
    """The height (T,) of the lowest skin, other than that of the feet and of the hands, which give way."""
    return (positions[..., 1] - FLESH * leg)[:, BEARERS].min(1)
