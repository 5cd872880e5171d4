"""The fingers' anatomical angles, and named poses. Blender imports this module, so it needs only NumPy.

A hand's angles are (5, 4) radians. For each of `DIGITS` they are its spread, towards the thumb's side or for the thumb
away from the palm, and then how far each of its three knuckles is bent.
"""

import numpy as np

MIRROR = np.array([1, -1, -1], np.float32)  # Of an axis-angle rotation, between the left side and the right.


def _axes() -> np.ndarray:
    axes = np.zeros((5, 4, 3), np.float32)
    for finger, splay in enumerate((0.08, 0.0, -0.2, -0.09)):  # The template's, at rest.
        axes[finger] = (0, -1, 0), *[(np.sin(splay), 0, -np.cos(splay))] * 3
    along, pad = np.array([0.755, -0.5, 0.43]), np.array([0.25, -0.35, -0.9])
    hinge = np.cross(along, pad)
    axes[4] = pad, hinge + 0.35 * along, hinge, hinge  # A thumb rolls as it crosses the palm, to face the fingers.
    return axes


AXES = _axes()
"""(5, 4, 3): what each angle of the left hand turns about."""
KNUCKLES = (0, 0, 1, 2)
"""Which of its digit's joints each angle turns."""
LEAST = np.array([(-0.3, -0.45, -0.1, -0.15)] * 4 + [(-0.75, -0.7, -0.35, -0.5)], np.float32)
MOST = np.array([(0.35, 1.6, 1.9, 1.35)] * 4 + [(0.45, 0.75, 1.0, 1.3)], np.float32)

_CLOSED = (0.0, 1.45, 1.7, 1.05)
_THUMB_OVER = (-0.17, 0.17, 0.62, 0.8)
ANGLES = {
    "relaxed": (
        (-0.03, 0.2, 0.35, 0.15), (0, 0.27, 0.45, 0.2), (0.09, 0.33, 0.5, 0.28), (0.04, 0.3, 0.5, 0.25),
        (-0.25, 0.0, 0.15, 0.15),
    ),
    "flat": ((-0.1, 0, 0, 0), (0, 0, 0, 0), (0.24, 0, 0, 0), (0.09, 0, 0, 0), (-0.65, -0.1, 0.1, 0)),
    "spread": ((0.16, 0, 0, 0), (0.02, 0, 0, 0), (-0.24, 0, 0, 0), (-0.1, 0, 0, 0), (-0.3, -0.55, -0.1, -0.2)),
    "fist": (_CLOSED, _CLOSED, _CLOSED, _CLOSED, _THUMB_OVER),
    "grip": ((0, 0.6, 1, 0.6), (0, 0.7, 1, 0.65), (0.08, 0.8, 0.95, 0.6), (0, 0.75, 1, 0.65), (0.1, 0.25, 0.3, 0.5)),
    "point": ((0, 0.05, 0.05, 0.03), _CLOSED, _CLOSED, _CLOSED, _THUMB_OVER),
    "pinch": ((0, 0.85, 0.85, 0.45), (0, 0.35, 0.5, 0.2), (0, 0.1, 0.3, 0.15), (0, 0.2, 0.4, 0.2), (0, 0.2, 0.25, 0.3)),
    "thumbs up": (_CLOSED, _CLOSED, _CLOSED, _CLOSED, (-0.05, -0.7, -0.3, -0.35)),
    "peace": ((0.17, 0, 0, 0), (-0.15, 0, 0, 0), _CLOSED, _CLOSED, (-0.1, 0.55, 0.6, 0.45)),
}  # fmt: skip
HAND_POSES = tuple(ANGLES)


def finger_rotations(angles: np.ndarray) -> np.ndarray:
    """(..., 30, 3) axis-angle rotations of `FINGERS`, for the `angles` (..., 2, 5, 4) of the left and right hands."""
    turns = np.asarray(angles, np.float32)[..., None] * AXES
    turns = np.concatenate([turns[..., :2, :].sum(-2, keepdims=True), turns[..., 2:, :]], -2)
    turns[..., 1, :, :, :] *= MIRROR
    return turns.reshape(*turns.shape[:-4], 30, 3)


def finger_angles(rotations: np.ndarray) -> np.ndarray:
    """The angles (..., 2, 5, 4) whose `finger_rotations` are nearest to `rotations` (..., 30, 3)."""
    basis = finger_rotations(np.eye(40).reshape(-1, 2, 5, 4)).reshape(40, -1)
    return (rotations.reshape(-1, 90) @ np.linalg.pinv(basis)).reshape(*rotations.shape[:-2], 2, 5, 4)


def hand_pose(name: str) -> np.ndarray:
    """(30, 3) rotations of `FINGERS`, with both hands in one of `HAND_POSES`."""
    return finger_rotations(np.array([ANGLES[name]] * 2))


def relaxed_hands() -> np.ndarray:
    """Of hands that hang at ease."""
    return hand_pose("relaxed")
