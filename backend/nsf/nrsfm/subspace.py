"""The few patterns over the points that every frame is made of.

The shapes lie almost wholly in the row space of the track matrix. Solving for their coordinates in it makes the cost
independent of the number of points.
"""

from dataclasses import dataclass

import numpy as np

MOST_PATTERNS = 30  # The solver's cost grows with the cube of this; what lies beyond is about 0.3% of a shape.
_SEARCHED = 40
_PATCH = 96  # Points that are denoised together, to twice as many.
_DENSE = 8 * _PATCH
_TILINGS = 3
_LEAST_NOISE = 2e-5  # Keeps the solver's normal equations well within float64.


@dataclass(frozen=True)
class Subspace:
    """`tracks[t] = centres[t] + size * (views[t] @ patterns).T`, up to noise."""

    views: np.ndarray
    """(T, 2, R), of unit length on average."""
    patterns: np.ndarray
    """(R, P), orthonormal and strongest first."""
    centres: np.ndarray
    """(T, 2)"""
    size: float
    noise: float
    """The standard deviation of an entry of `views`."""

    def points(self, shapes: np.ndarray) -> np.ndarray:
        """(..., P, 3) in the tracks' units, from `shapes` (..., 3, R)."""
        return self.patterns.T @ (self.size * shapes).swapaxes(-1, -2).astype(np.float32)

    def places(self) -> np.ndarray:
        """(P, R) coordinates in which points are near if they stay near throughout the sequence."""
        return self.patterns.T * np.linalg.norm(self.views, axis=(0, 1))


def find_subspace(positions: np.ndarray) -> Subspace:
    """From tracks (T, P, 2) without gaps."""
    frames, points = positions.shape[:2]
    matrix = positions.swapaxes(1, 2).reshape(2 * frames, points).astype(np.float32)
    centres = matrix.mean(1, keepdims=True, dtype=float)
    matrix -= centres
    size = float(np.sqrt(np.square(matrix).sum(dtype=float) / frames)) or 1.0
    matrix /= size
    random = np.random.default_rng(0)
    motions = _leading(matrix, random)
    noise = _noise(matrix, motions)
    blends = (motions.T @ matrix).astype(float)
    floor = noise * (points**0.5 + (2 * frames) ** 0.5)  # The strongest pattern that noise alone makes.
    if points >= _DENSE and np.linalg.norm(blends[:MOST_PATTERNS][-1]) < 4 * floor:
        blends, patches = _denoised(matrix, motions, noise, random)
        floor = 1.35 * noise * (patches**0.5 + (2 * frames) ** 0.5)
    energies, mixes = np.linalg.eigh(blends @ blends.T)
    strengths = np.sqrt(energies[::-1].clip(1e-30))
    floor = max(1.02 * floor, 1e-6 * strengths[0])
    count = np.clip((strengths > floor).sum(), 3, MOST_PATTERNS)
    patterns = (mixes[:, ::-1][:, :count].T @ blends / strengths[:count, None]).astype(np.float32)
    views = (matrix @ patterns.T).astype(float).reshape(frames, 2, -1)
    return Subspace(views, patterns, centres.reshape(frames, 2), size, max(noise, _LEAST_NOISE))


def _leading(matrix: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The leading left singular vectors, by subspace iteration."""
    left = random.normal(size=(len(matrix), min(_SEARCHED + 12, *matrix.shape))).astype(np.float32)
    for _ in range(4):
        right = (left.T @ matrix).astype(float)
        energies, mixes = np.linalg.eigh(right @ right.T)
        whitened = (mixes / np.sqrt(energies.clip(1e-14 * energies[-1] + 1e-30))).T @ right
        left = np.linalg.svd(matrix @ whitened.T.astype(np.float32), full_matrices=False)[0]
    return left[:, :_SEARCHED]


def _noise(matrix: np.ndarray, motions: np.ndarray) -> float:
    """The white noise on an entry, from what the leading `motions` leave."""
    short, long = sorted(matrix.shape)
    kept = min(motions.shape[1], short // 2)
    sample = matrix[:, :: max(1, matrix.shape[1] // 2000)].astype(float)
    basis = np.linalg.qr(motions[:, :kept].astype(float))[0]
    rest = sample - basis @ (basis.T @ sample)
    # Second differences in time pass white noise, times 6 in energy, and stop motion.
    rough = np.square(np.diff(rest.reshape(len(rest) // 2, -1), 2, axis=0)).mean() / 6
    energy = min(np.square(rest).mean(), rough) * matrix.size / (short - kept)
    # The rest are the smallest singular values, which for noise lie this far below the root of the longer side.
    return float(energy**0.5 / (long**0.5 - 0.85 * kept / short**0.5))


def _denoised(
    matrix: np.ndarray, motions: np.ndarray, noise: float, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Each point's blend of motions (K, P), made to agree with its neighbours', and the number of patches.

    A small patch moves in very few ways, so its other singular values are noise (Gavish and Donoho's shrinkage).
    Weak motions that carry much depth only rise above the noise in the patches' means.
    """
    tilings = [_patches(matrix.T @ motions[:, :4], random) for _ in range(_TILINGS)]
    means = np.stack([np.concatenate([row[tiling].mean(1) for tiling in tilings]) for row in matrix])
    motions = np.linalg.qr(np.hstack([motions[:, :32], _leading(means, random)[:, :32]]))[0]
    blends = matrix.T @ motions
    total, uses = np.zeros(blends.shape), np.zeros((len(blends), 1))
    for tiling in tilings:
        patches = blends[tiling].astype(float)
        middles = patches.mean(1, keepdims=True)
        patches -= middles
        energies, ways = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)
        aspect = patches.shape[2] / patches.shape[1]
        levels = np.maximum(energies / (patches.shape[1] * noise**2 + 1e-30), (1 + aspect**0.5) ** 2)
        shrink = np.sqrt(np.maximum((levels - aspect - 1) ** 2 - 4 * aspect, 0)) / levels
        total[tiling] += middles + patches @ (ways * shrink[:, None] @ ways.swapaxes(1, 2))
        uses[tiling] += 1
    total /= uses
    return (total - total.mean(0)).T, len(tilings[0])


def _patches(places: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Equal groups (N, size) of neighbouring points, by halving along random long directions. A few points repeat."""
    count = len(places)
    levels = int(np.log2(count / _PATCH))
    groups = np.concatenate([np.arange(count), random.choice(count, -count % 2**levels, replace=False)])[None]
    for _ in range(levels):
        members = places[groups]
        members -= members.mean(1, keepdims=True)
        direction = members.swapaxes(1, 2) @ members @ random.normal(size=(len(groups), places.shape[1], 1))
        groups = np.take_along_axis(groups, (members @ direction)[..., 0].argsort(1), 1).reshape(2 * len(groups), -1)
    return groups
