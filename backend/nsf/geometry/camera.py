"""The pinhole camera. Its frame is x right, y down, z forward, in metres; pixel centres are whole numbers."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def project(self, points: "Tensor") -> "Tensor":
        """Points (..., 3) as (x in pixels, y in pixels, depth)."""
        import torch  # Here, so that a recording opens or is refused without the seconds that torch takes to load.

        x, y, z = points.unbind(-1)
        inverse = 1 / z.clamp(min=1e-6)
        return torch.stack([x * inverse * self.fx + self.cx, y * inverse * self.fy + self.cy, z], -1)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """The point (height, width, 3) that each pixel of `depth` sees."""
        x = (np.arange(self.width, dtype=np.float32) - np.float32(self.cx)) / np.float32(self.fx)
        y = (np.arange(self.height, dtype=np.float32) - np.float32(self.cy)) / np.float32(self.fy)
        return np.dstack([depth * x, depth * y[:, None], depth])

    def cropped(self, left: int, top: int, width: int, height: int) -> "Camera":
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top)

    def resized(self, width: int, height: int) -> "Camera":
        x, y = width / self.width, height / self.height
        return Camera(width, height, self.fx * x, self.fy * y, (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5)
