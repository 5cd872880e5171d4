"""A mesh sequence, and its exchange format frames.npz."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nsf.files import replacing


@dataclass(frozen=True)
class Frames:
    vertices: np.ndarray
    """(T, V, 3) float32"""
    faces: np.ndarray
    """(F, 3)"""
    uv: np.ndarray | None = None
    """(F, 3, 2); v = 0 is the bottom row."""
    texture: np.ndarray | None = None
    """(H, W, 3) sRGB uint8"""
    joints: np.ndarray | None = None
    """(T, 24, 3), from an animation."""
    period: int | None = None
    """Frames in one cycle, 0 for none, from tracks."""

    def save(self, path: str | Path) -> None:
        with replacing(Path(path)) as file:
            np.savez(file, **{name: value for name, value in vars(self).items() if value is not None})
