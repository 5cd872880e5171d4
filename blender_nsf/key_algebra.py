"""Other shape keys and weights that give the same shapes. Nothing here needs bpy."""

from bisect import bisect_left

import numpy as np

UNSEEN = 3e-5  # Metres.
_WORST_FRAMES, _CHECKED_VERTICES = 32, 20_000


def fewest_keys(offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of the shapes that `offsets` (K, V, 3) take with `weights` (T, K), to within `UNSEEN`.

    Blender stores and mixes every key for every vertex, and one motion needs only about half as many as all poses do.
    """
    some = offsets[:, :: 1 + offsets.shape[1] // _CHECKED_VERTICES].reshape(len(offsets), -1)
    sizes, axes = np.linalg.eigh((some @ some.T).astype(float))
    scores, strengths, _ = np.linalg.svd(weights @ (axes * np.sqrt(sizes.clip(0))), full_matrices=False)
    mixes = scores.T @ weights

    def suffices(count: int) -> bool:
        worst = np.argsort(np.linalg.norm(scores[:, count:] * strengths[count:], axis=1))[-_WORST_FRAMES:]
        left = (weights[worst] - scores[worst, :count] @ mixes[:count]).astype(np.float32)
        return bool(np.abs(left @ some).max() < UNSEEN)

    count = max(bisect_left(range(len(strengths)), True, key=suffices), 1)
    scales = np.abs(scores[:, :count]).max(0)
    return np.tensordot((mixes[:count] * scales[:, None]).astype(np.float32), offsets, 1), scores[:, :count] / scales


def within_zero_to_one(offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same shapes for programs that clamp weights. One more key, always on, makes up for the shift."""
    low, high = weights.min(0).clip(max=0), weights.max(0).clip(min=0)
    spans = np.where(high > low, high - low, 1).astype(np.float32)
    shift = np.tensordot(low, offsets, 1)[None]
    offsets = np.concatenate([offsets * spans[:, None, None], shift])
    return offsets, np.column_stack([(weights - low) / spans, np.ones(len(weights), np.float32)])
