"""Motion onto an avatar's skeleton, and off it."""

from dataclasses import dataclass

import numpy as np

from nsf.protocol.common import Text
from nsf.protocol.encoding import Message, Request


@dataclass(frozen=True)
class Clip(Message):
    rotations: np.ndarray
    """(T, J, 3) axis-angle, each relative to the parent and about the rest pose's axes.

    They are of `CHARACTER`'s first joints: SMPL's 24, or all but the twists.
    """
    pelvis: np.ndarray
    """(T, 3) positions."""
    fps: float
    expressions: np.ndarray | None = None
    """(T, 52) weights of the `ARKIT` keys."""


@dataclass(frozen=True)
class MotionFacts(Message):
    """What the user states about a motion file, as `load_motion` takes it. The rest is found out."""

    up: str | None = None
    person: int | None = None
    unit: str | None = None
    angles: str | None = None
    source_fps: float | None = None
    zero_hands: str | None = None
    hand_model: str | None = None


NOTHING_STATED = MotionFacts()


@dataclass(frozen=True)
class LoadMotion(Request[Clip]):
    path: str
    joints: np.ndarray
    fps: float | None
    bone_map: dict[str, str]
    """From SMPL's joint names to the file's."""
    stated: MotionFacts = NOTHING_STATED
    bone_map_file: str | None = None
    """In place of `bone_map`."""


@dataclass(frozen=True)
class Armature(Message):
    """Any skeleton, of B bones."""

    name: str
    names: list[str]
    parents: list[int]
    """-1 for a root."""
    rest: np.ndarray
    """(B, 4, 4) world matrices."""
    bone_map: dict[str, str]


@dataclass(frozen=True)
class Retarget(Request[Clip]):
    """Fit the animation of `source` to the avatar with rest `joints`."""

    source: Armature
    posed: np.ndarray
    """(T, B, 4, 4) world matrices."""
    fps: float
    joints: np.ndarray


@dataclass(frozen=True)
class Acting(Message):
    """What an avatar does in Blender."""

    joints: np.ndarray
    """(J, 3) at rest, of `SMPL` or `CHARACTER`."""
    rotations: np.ndarray
    """(T, J, 3, 3), each relative to the parent."""
    pelvis: np.ndarray
    """(T, 3) positions."""
    fps: float
    expressions: np.ndarray | None
    """(T, 52)"""


@dataclass(frozen=True)
class SaveMotion(Request[Text]):
    """In the format of the suffix."""

    path: str
    acting: Acting
    bones: str = "smpl"
    """The preset that names a BVH file's bones."""


@dataclass(frozen=True)
class AddFace(Request[Clip]):
    """Lay a Live Link Face take over `acting`, from `start` seconds into it, with the turns of its head."""

    path: str
    acting: Acting
    start: float


@dataclass(frozen=True)
class BonePoses(Message):
    names: list[str]
    posed: np.ndarray
    """(T, N, 4, 4) world matrices."""


@dataclass(frozen=True)
class PoseArmature(Request[BonePoses]):
    acting: Acting
    target: Armature
