"""Triangles and texture coordinates for tracked points."""

import numpy as np
from scipy.spatial import Delaunay, QhullError

_LONGEST = 4.0  # Times the spacing at its ends; a longer edge spans a hole or a fold that hides part of the object.


def triangulate(flat: np.ndarray, solid: np.ndarray | None = None) -> np.ndarray:
    """Faces (F, 3) towards the camera over image points `flat` (P, 2), less those too long in `solid` (P, 3)."""
    try:
        faces = Delaunay((flat - flat.mean(0)) / (np.ptp(flat) or 1)).simplices[:, ::-1]
    except QhullError:  # The points lie on one line.
        return np.empty((0, 3), np.int32)
    corners = (flat if solid is None else solid)[faces]
    lengths = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2)
    spacing = np.full(len(flat), np.inf)
    np.minimum.at(spacing, faces.ravel(), np.repeat(lengths.max(1), 3))
    return faces[lengths.max(1) <= _LONGEST * np.median(spacing[faces], axis=1)].astype(np.int32)


def image_uv(flat: np.ndarray, faces: np.ndarray, image: np.ndarray) -> np.ndarray:
    """(F, 3, 2) that lays `image` on the faces as the camera saw them at pixels `flat` (P, 2)."""
    u, v = ((flat + 0.5) / image.shape[1::-1]).T
    return np.column_stack([u, 1 - v]).astype(np.float32)[faces]
