"""A motion in SMPL's layout."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Motion:
    """Metres, y up, with the floor at 0."""

    poses: np.ndarray
    """(T, 24, 3) float32 axis-angle rotations, each relative to its parent."""
    translations: np.ndarray
    """(T, 3) float32 positions of the pelvis joint."""
    fps: float
