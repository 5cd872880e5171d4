"""A deforming mesh from a video or from tracks."""

from dataclasses import dataclass

import numpy as np

from nsf.protocol.common import Surface
from nsf.protocol.encoding import Message, Request


@dataclass(frozen=True)
class Deformation(Message):
    """A mesh with shape keys, 1 m at its longest, and the camera that circles its origin."""

    surface: Surface
    keys: np.ndarray
    """(K, V, 3)"""
    weights: np.ndarray
    """(T, K)"""
    turns: np.ndarray
    """(T, 3) axis-angle rotations of the camera, from looking along +y."""
    places: np.ndarray
    """(T, 3): where the camera is before that turn."""
    heights: np.ndarray | None
    """(T,): how much an orthographic camera sees from top to bottom."""
    angle: float
    """The same for a perspective one, in radians."""
    aspect: float
    fps: float
    report: list[str]
    plot: bytes
    """A PNG file."""


@dataclass(frozen=True)
class ClipTracks(Message):
    positions: np.ndarray
    """(T, P, 2) in pixels from the top left, NaN where a track has no marker."""
    footage: str | None
    """The video or image that holds the reference frame, as its frame number `footage_frame`."""
    footage_frame: int
    fps: float


@dataclass(frozen=True)
class ReconstructVideo(Request[Deformation]):
    """Of `tracks`, which `source` then only names, or else of the video, image folder or track file `source`."""

    source: str
    preset: str = "default"
    device: str = "auto"
    fixed_camera: bool = False
    box: list[float] | None = None
    mask: str | None = None
    first: int = 0
    last: int | None = None
    reference: int | None = None
    order: str | None = None
    tracks: ClipTracks | None = None
