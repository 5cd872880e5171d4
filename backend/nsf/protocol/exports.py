"""What an export from Blender needs of the library."""

from dataclasses import dataclass

import numpy as np

from nsf.protocol.common import Text
from nsf.protocol.encoding import Message, Request


@dataclass(frozen=True)
class ChosenKeys(Message):
    indices: list[int]
    names: list[str]


@dataclass(frozen=True)
class ChooseKeys(Request[ChosenKeys]):
    """The `count` basis keys, or all, that move the surface most as their `weights` (T, K) vary."""

    rig: str
    weights: np.ndarray
    count: int | None


@dataclass(frozen=True)
class WriteVrm(Request[Text]):
    """The .nsf file `data` on a kind of mesh. The last four are those of `VrmMeta`."""

    data: bytes
    mesh: str
    source: str
    path: str
    keys: int | None
    name: str
    author: str
    allow: list[str]
    licence_url: str
