"""Recordings: looking at them, fitting an avatar to them, and simulating them."""

from dataclasses import dataclass

import numpy as np

from nsf.protocol.common import Surface, Text
from nsf.protocol.encoding import Message, Request


@dataclass(frozen=True)
class Recording(Message):
    path: str
    intrinsics: str | None = None
    depth_scale: float | None = None
    head: str = "auto"
    mirror: bool | None = None


@dataclass(frozen=True)
class Inspect(Request[Text]):
    recording: Recording


@dataclass(frozen=True)
class AvatarFile(Message):
    data: bytes
    recording: str
    """The whole of what was fitted, of which the request may have named one frame."""


@dataclass(frozen=True)
class Fit(Request[AvatarFile]):
    recording: Recording
    preset: str = "default"
    device: str = "auto"
    mesh: str | None = None
    first: int = 0
    last: int | None = None
    body: str | None = None
    outputs: list[str] | None = None
    """What the caller will write. Only the backend knows the folder that one frame of a recording stands for."""
    face: str | None = None
    """A close-up photo."""


@dataclass(frozen=True)
class Simulate(Request[Text]):
    """Film one of `scans` in each frame. `texture` is (H, W, 3) sRGB uint8. A size of 0 is the device's own."""

    folder: str
    scans: list[Surface]
    texture: np.ndarray
    width: int
    height: int
    turn_deg: float
    room: bool
    noise: bool
    flaws: str = "none"
