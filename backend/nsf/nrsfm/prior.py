"""How the object tends to deform, learned from the sequence itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nsf.nrsfm.chain import Posterior

_EVEN_SHARE = 0.3  # A pattern that barely shows in the image may still carry depth, so all get some variance.


@dataclass(frozen=True)
class Prior:
    """Shapes leave their `mean` by a second-order autoregression, whose surprises are Gaussian.

    The surprises' `covariance` is the shape basis: it falls to low rank as it is learned. Each frame has its own
    size of surprise, so that smooth stretches are held tightly and a jerk or a cut costs little.
    """

    mean: np.ndarray
    """(N,), N being three times the patterns."""
    covariance: np.ndarray
    """(N, N)"""
    surprise: np.ndarray
    """(T,) factors on the covariance."""
    carry: tuple[float, float] = (0.0, 0.0)
    """The weights of the last frame and of the one before it."""

    @cached_property
    def precision(self) -> np.ndarray:
        inverse = np.linalg.inv(self.covariance)
        return (inverse + inverse.T) / 2

    @cached_property
    def ties(self) -> sparse.csr_array:
        """(T, T), the precision over time."""
        taps, count = self._taps, len(self.surprise)
        whiten = sparse.diags_array([taps[lag:, lag] for lag in range(3)], offsets=[0, -1, -2], shape=(count, count))
        return (whiten.T @ whiten).tocsr()

    def bands(self) -> np.ndarray:
        return np.column_stack([np.pad(self.ties.diagonal(lag), (0, lag)) for lag in range(3)])

    def pull(self, shapes: np.ndarray) -> np.ndarray:
        """Minus the slope (T, N) of the prior's energy at `shapes` (T, N)."""
        return self.ties @ (self.mean - shapes) @ self.precision

    def learned(self, shapes: np.ndarray, posterior: Posterior, roundness: float, uneven: bool) -> "Prior":
        """One step of expectation-maximisation.

        `roundness` draws the covariance towards one that favours no direction in space. Without it, depth that no
        frame shows would be learned as whatever the first guess made it. `uneven` lets the frames' surprises differ.
        """
        count, size = shapes.shape
        weights = self.ties.sum(0)
        mean = weights @ shapes / weights.sum()
        offsets = shapes - mean
        covariance = (offsets.T @ (self.ties @ offsets) + posterior.scatter) / count
        scaled = offsets @ self.precision
        products = [np.pad((scaled[: count - lag] * offsets[lag:]).sum(1), (0, lag)) for lag in range(3)]
        sure, unsure = _windows(np.column_stack(products)), _windows(posterior.traces)

        surprise = self.surprise
        if uneven:  # MacKay's update, with one dimension's worth of pull to the median.
            energy, doubt = (np.einsum("ti,tij,tj->t", self._taps, part, self._taps) for part in (sure, unsure))
            surprise = (energy * surprise + np.median(surprise)) / (np.maximum(size - doubt, 0) + 1)
            surprise = np.maximum(surprise, 1e-4 * surprise.mean())
            covariance, surprise = covariance * surprise.mean(), surprise / surprise.mean()

        moments = np.tensordot(1 / surprise[2:], (sure + unsure)[2:], 1)
        last, before = np.linalg.lstsq(moments[1:, 1:], moments[0, 1:], rcond=None)[0]
        before = float(np.clip(before, -0.9999, 0.9))
        last = float(np.clip(last / (1 - before), -0.99, 0.99999)) * (1 - before)

        patterns = size // 3
        per_axis = np.einsum("aiaj->ij", covariance.reshape(3, patterns, 3, patterns)) / 3
        per_axis += (_EVEN_SHARE * per_axis.trace() / patterns + 1e-16) * np.eye(patterns)
        covariance = (1 - roundness) * covariance + roundness * np.kron(np.eye(3), per_axis)
        return Prior(mean, (covariance + covariance.T) / 2, surprise, (last, before))

    @cached_property
    def _taps(self) -> np.ndarray:
        """(T, 3): what turns a frame and the two before it into its whitened surprise. The start is stationary."""
        last, before = self.carry
        taps = np.tile([1.0, -last, -before], (len(self.surprise), 1))
        correlation, second = last / (1 - before), 1 - before**2
        taps[0] = max(second * (1 - correlation**2), 1e-4) ** 0.5, 0, 0
        taps[1] = max(second, 1e-3) ** 0.5 * np.array([1, -correlation, 0])
        return taps / np.sqrt(self.surprise)[:, None]


def _windows(bands: np.ndarray) -> np.ndarray:
    """From a symmetric band matrix B (T, 3), the blocks (T, 3, 3) with `B[t - i, t - j]`, 0 before the start."""
    i, j = np.indices((3, 3))
    return np.pad(bands, ((2, 0), (0, 0)))[np.arange(len(bands))[:, None, None] + 2 - np.maximum(i, j), np.abs(i - j)]
