"""Taking a near camera's perspective out of tracks, since the solver's camera is orthographic."""

import numpy as np
from scipy.optimize import minimize_scalar

_STRONGEST = 0.4  # The object's radius over its distance.
_WEAKEST = 0.015
_FLOOR = 1.5e-3  # Singular values below this share of the tracks count as noise.
_LEAST_GAIN = 0.15  # In log determinant. Orthographic tracks gain a few hundredths by chance.


def inverse_focal(positions: np.ndarray, depths: np.ndarray) -> float:
    """1 / focal length for tracks (T, P, 2) at `depths` (T, P): 0 if orthographic, below 0 if depth is flipped.

    Perspective adds patterns to the tracks, so the right correction leaves them with the lowest rank.
    """
    some = np.s_[:: -(-len(positions) // 120), :: -(-positions.shape[1] // 1000)]
    flat = positions[some].astype(float).swapaxes(1, 2)
    flat -= flat.mean(2, keepdims=True)
    radius = np.sqrt(2 * np.square(flat).mean())
    bend = flat * depths[some][:, None] / radius
    bend -= bend.mean(2, keepdims=True)
    rows, change = (part.reshape(-1, flat.shape[2]) / np.linalg.norm(flat) for part in (flat, bend))

    def soft_rank(strength: float) -> float:
        corrected = rows + strength * change
        return float(np.linalg.slogdet(corrected @ corrected.T + _FLOOR**2 * np.eye(len(rows)))[1])

    best = minimize_scalar(soft_rank, bounds=(-_STRONGEST, _STRONGEST), options={"xatol": 1e-3})
    return float(best.x / radius) if abs(best.x) > _WEAKEST and soft_rank(0) - best.fun > _LEAST_GAIN else 0.0


def foreshortening(depths: np.ndarray, focal: float) -> np.ndarray:
    """(..., 1): how much smaller things look at `depths` (...) than at the object's centre."""
    return np.maximum(1 + depths[..., None] / np.float32(focal), np.float32(0.2))


def straightened(positions: np.ndarray, depths: np.ndarray, focal: float, principal: np.ndarray) -> np.ndarray:
    """What an orthographic camera would have seen in place of `positions` (..., 2)."""
    return principal + (positions - principal) * foreshortening(depths, focal)
