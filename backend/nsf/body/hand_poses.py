"""Named poses of the fingers. Blender imports this module, so it needs only NumPy."""

import numpy as np

RELAXED_CURL = ((0.2, 0.3, 0.15), (0.25, 0.4, 0.2), (0.35, 0.45, 0.25), (0.3, 0.45, 0.2))  # Radians at each knuckle.


def relaxed_hands() -> np.ndarray:
    """(30, 3) axis-angle rotations of `FINGERS`: hands that hang at ease."""
    left = np.zeros((5, 3, 3), np.float32)
    left[:4, :, 2] = np.negative(RELAXED_CURL)
    return np.concatenate([left, left * np.float32([1, -1, -1])]).reshape(-1, 3)
