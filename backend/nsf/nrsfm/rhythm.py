"""What the deformation does over time: its period, its spectrum and its states.

Each function takes coordinates (T, K) in which distance is distance between shapes.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

_REPEAT = 0.15  # A motion repeats if frames one period apart differ by less than this share of its variance.
_WITHIN_STATES = 0.2  # The share of the variance that may stay within the states.
_MOST_STATES = 12


def find_period(coordinates: np.ndarray) -> float:
    """The shortest lag in frames after which the motion repeats, 0 if none does. It must be seen at least twice.

    Comparing frames, as the YIN pitch detector does, is not misled by a harmonic that is stronger than the period.
    """
    count = len(coordinates)
    lags = np.arange(1, count // 2 + 2)
    gaps = np.array([np.square(coordinates[lag:] - coordinates[:-lag]).sum(1).mean() for lag in lags])
    if not gaps.any():
        return 0.0
    before, here, after = gaps[:-2], gaps[1:-1], gaps[2:]
    shift = (before - after) / np.maximum(2 * (before - 2 * here + after), 1e-30)
    lowest = here - (before - after) * shift.clip(-0.5, 0.5) / 4
    usual = np.minimum(np.cumsum(gaps) / lags, 2 * coordinates.var(0).sum())[1:-1]
    dips = np.flatnonzero((here < before) & (here <= after) & (lowest < _REPEAT * usual))
    return float(lags[dips[0] + 1] + shift[dips[0]]) if len(dips) else 0.0


def spectrum(coordinates: np.ndarray) -> np.ndarray:
    """The amplitude at 0, 1, 2 ... cycles in the whole sequence."""
    return np.linalg.norm(np.fft.rfft(coordinates - coordinates.mean(0), axis=0), axis=1) / len(coordinates)


def group_states(coordinates: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each frame's state (T,), numbered by first appearance. Without a `count`, as few as tell the shapes apart."""
    if not coordinates.var(0).any():
        return np.zeros(len(coordinates), int)
    tree = linkage(coordinates, "ward")
    if count is None:
        within = np.cumsum(tree[:, 2] ** 2)
        count = min(1 + int((within > _WITHIN_STATES * within[-1]).sum()), _MOST_STATES)
    _, firsts, labels = np.unique(fcluster(tree, count, "maxclust"), return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[labels]
