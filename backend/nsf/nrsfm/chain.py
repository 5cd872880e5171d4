"""The Gaussian posterior of a sequence in which each frame is tied to the two before it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Posterior:
    means: np.ndarray
    """(T, N)"""
    scatter: np.ndarray
    """(N, N): the sum of `Q[s, t] * cov(s, t)` over all pairs of frames."""
    traces: np.ndarray
    """(T, 3): the trace of `precision @ cov(t, t + lag)` for lags 0 to 2."""


def solve_chain(
    evidence: Iterable[tuple[np.ndarray, np.ndarray]], bands: np.ndarray, precision: np.ndarray
) -> Posterior:
    """Solve `(blockdiag(H) + kron(Q, precision)) x = b` in time linear in the frames.

    `evidence` yields each frame's H (N, N) and b (N,), and `bands[t, lag]` is `Q[t, t + lag]`, 0 past the end. Block
    elimination runs forwards, and Takahashi's recursion backwards gives the covariances within the band.
    """
    count, size = len(bands), len(precision)
    inverses, gains = np.empty((count, size, size)), np.empty((count, size, 2 * size))
    means, ties = np.zeros((count + 2, size)), np.empty((size, 2 * size))
    spent, spent_later = np.zeros((size, 2 * size)), np.zeros((size, size))
    for frame, (normal, pull) in enumerate(evidence):
        inverse = np.linalg.inv(normal + bands[frame, 0] * precision - spent[:, :size])
        inverses[frame] = (inverse + inverse.T) / 2
        ties[:, :size], ties[:, size:] = bands[frame, 1] * precision - spent[:, size:], bands[frame, 2] * precision
        gain = np.matmul(inverses[frame], ties, out=gains[frame])
        spent = ties[:, :size].T @ gain
        spent[:, :size] += spent_later
        spent_later = ties[:, size:] @ gain[:, size:]
        means[frame] += pull
        means[frame + 1 : frame + 3] -= (means[frame] @ gain).reshape(2, size)

    later, scatter, traces = np.zeros((2 * size, 2 * size)), np.zeros((size, size)), np.empty((count, 3))
    for frame in reversed(range(count)):
        gain = gains[frame]
        means[frame] = inverses[frame] @ means[frame] - gain @ means[frame + 1 : frame + 3].ravel()
        across = -(gain @ later)
        own = inverses[frame] - across @ gain.T
        blocks = np.stack([(own + own.T) / 2, across[:, :size], across[:, size:]])
        later[size:, size:] = later[:size, :size]
        later[:size, :size], later[:size, size:], later[size:, :size] = blocks[0], blocks[1], blocks[1].T
        scatter += ((bands[frame] * (1, 2, 2)) @ blocks.reshape(3, -1)).reshape(size, size)
        traces[frame] = blocks.reshape(3, -1) @ precision.ravel()
    return Posterior(means[:count], (scatter + scatter.T) / 2, traces)
