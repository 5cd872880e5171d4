"""What one frame shows of the person: all that tracking, fusion and texturing ever see of a capture."""

from dataclasses import dataclass, field

import numpy as np

from nsf.capture.alignment import ColorAlignment
from nsf.geometry.camera import Camera

EMPTY_RAY = 65535
EMPTY, UNKNOWN, PERSON = 0, 1, 2
"""What a pixel of a silhouette can be."""


@dataclass(frozen=True)
class Keypoints:
    """A model's guesses, with outliers. From behind, it sometimes exchanges left and right."""

    pixels: np.ndarray
    """(K, 2) float32 column and row in the view, and so for `View.camera`. They may lie beyond it."""
    confidence: np.ndarray
    """(K,) float32, 0 to 1: that each is in the image and not hidden."""
    relative: np.ndarray
    """(K, 3) float32: metres from their own middle, along the camera's axes. Their size and depth are rough."""


@dataclass(frozen=True)
class View:
    """A crop around the person, with a margin of a few pixels. Beyond the crop the image holds no person."""

    frame: int
    """Index in the capture."""
    left: int
    top: int
    camera: Camera
    """The crop's own camera."""
    depth_mm: np.ndarray
    """(h, w) uint16: how far each ray is known to be empty. 0 is unknown; `EMPTY_RAY` is empty all the way."""
    mask: np.ndarray
    """(h, w) bool: the pixels whose depth is a trustworthy point on the person."""
    floor: np.ndarray | None
    """(4,) in the camera frame: `floor @ (x, y, z, 1)` is the height above the floor. None if no floor was seen."""
    silhouette: np.ndarray | None = None
    """(h, w) uint8: `PERSON`, with or without depth, `EMPTY`, or `UNKNOWN` where something may hide them.

    This, `outline` and `keypoints` are None in a frame whose colour was not looked at.
    """
    outline: np.ndarray | None = None
    """(h, w) float16: the signed distance in pixels to the edge of the person, below 0 inside.

    It has the colour's precision, which may be a fraction of a pixel. Next to `UNKNOWN` the edge is not their own.
    """
    keypoints: Keypoints | None = None
    """The body's 33, in the order of `landmarks.body.NAMES`."""
    alignment: ColorAlignment = field(default_factory=ColorAlignment)
    """Where the colour of this view is found. `photos.aligned_photo` applies it."""
    slack: int = 0
    """Pixels by which the depth's own outline may be wrong, as it is in smooth or resampled depth."""

    def crop(self, image: np.ndarray, scale: int) -> np.ndarray:
        """The view's part of a whole frame's `image`, which has `scale` pixels across each of the depth's."""
        height, width = self.mask.shape
        return image[self.top * scale : (self.top + height) * scale, self.left * scale : (self.left + width) * scale]
