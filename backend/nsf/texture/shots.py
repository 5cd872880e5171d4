"""One colour frame with the mesh posed in it."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nsf.capture.view import View

_UNEXPOSED = 6  # A whole row or column darker than this lies outside the colour camera's field of view.


@dataclass(frozen=True)
class Shot:
    vertices: Tensor
    """(V, 3): the mesh in this frame's pose, in the camera frame."""
    view: View
    photo: np.ndarray
    """RGB uint8: what the view covers, at a whole multiple of its size."""
    exposed: np.ndarray
    """(h, w) bool: the view's pixels that the colour camera sees."""

    @classmethod
    def of(cls, vertices: Tensor, view: View, color: np.ndarray, scale: int) -> "Shot":
        """From the whole frame's `color`, with `scale` pixels across each of the depth's. Only a crop is kept."""
        height, width = view.mask.shape
        rows, columns = slice(view.top, view.top + height), slice(view.left, view.left + width)
        green = color[::scale, ::scale, 1]
        exposed = (green[rows].max(1) >= _UNEXPOSED)[:, None] & (green[:, columns].max(0) >= _UNEXPOSED)
        return cls(vertices, view, view.crop(color, scale).copy(), exposed)

    @property
    def distance(self) -> float:
        """Metres from the camera to the person."""
        return float(self.vertices[::16, 2].median())

    @property
    def color_pixel(self) -> float:
        """Metres across a pixel of the photo, at the person."""
        return self.distance / self.view.camera.fx * len(self.view.mask) / len(self.photo)
