"""A motion in SMPL's layout."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nsf.body.hand_poses import relaxed_hands
from nsf.body.kinematics import as_rotations
from nsf.body.skeleton import FACE_JOINTS
from nsf.core.errors import NsfError

MAX_FRAMES = 100_000
MIN_FPS, MAX_FPS = 0.1, 2000.0


@dataclass(frozen=True)
class Motion:
    """Metres, y up, with the floor at 0."""

    poses: np.ndarray
    """(T, 24, 3) float32 axis-angle rotations, each relative to its parent."""
    translations: np.ndarray
    """(T, 3) float32 positions of the pelvis joint."""
    fps: float
    fingers: np.ndarray | None = None
    """(T, 30, 3) rotations of `FINGERS`. Without them, hands are relaxed."""
    face: np.ndarray | None = None
    """(T, 3, 3) rotations of `FACE_JOINTS`: the jaw and the eyes."""
    expressions: np.ndarray | None = None
    """(T, 52) weights of the `ARKIT` shape keys."""

    def acting_poses(self) -> np.ndarray:
        """(T, 57, 3): the rotations of `CHARACTER`'s joints up to its twists, which follow from them."""
        count = len(self.poses)
        face = np.zeros((count, len(FACE_JOINTS), 3)) if self.face is None else self.face
        fingers = np.tile(relaxed_hands(), (count, 1, 1)) if self.fingers is None else self.fingers
        return np.concatenate([self.poses, face, fingers], 1, dtype=np.float32)

    def resampled(self, fps: float | None) -> "Motion":
        """The same movement at the same speed with `fps` frames a second. None keeps the rate."""
        if fps is None or fps == self.fps:
            return self
        check_rate(fps)
        count = int((len(self.poses) - 1) * fps / self.fps + 1e-6) + 1
        check_length(count)
        return replace(self.at(np.arange(count) * (self.fps / fps)), fps=float(fps))

    def at(self, frames: np.ndarray) -> Self:
        """The motion at whole or fractional `frames` (N,), at the same rate."""
        poses, translations = interpolate(self.poses, self.translations, frames)
        fingers, face = (None if part is None else _slerp(part, frames) for part in (self.fingers, self.face))
        expressions = None if self.expressions is None else _lerp(self.expressions, frames)
        return replace(
            self, poses=poses, translations=translations, fingers=fingers, face=face, expressions=expressions
        )


def interpolate(poses: np.ndarray, translations: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Poses and translations at fractional `frames`; each joint turns the short way round."""
    return _slerp(poses, frames), _lerp(translations, frames)


def _neighbours(values: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `values` before and after each of the `frames`, and the share (N, 1) of the way between them."""
    before = frames.astype(int)
    after = np.minimum(before + 1, len(values) - 1)
    return values[before], values[after], (frames - before).astype(np.float32)[:, None]


def _lerp(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    before, after, part = _neighbours(values, frames)
    return before + part * (after - before)


def _slerp(poses: np.ndarray, frames: np.ndarray) -> np.ndarray:
    before, after, part = _neighbours(poses, frames)
    start = as_rotations(before)
    turn = (start.inv() * as_rotations(after)).as_rotvec().reshape(before.shape)
    return (start * as_rotations(turn * part[..., None])).as_rotvec().astype(np.float32).reshape(before.shape)


def check_length(frames: int) -> None:
    if frames < 1:
        raise NsfError("The motion has no frames.", "Export it again with its animation.")
    if frames > MAX_FRAMES:
        raise NsfError(
            f"The motion has {frames:,} frames, and the limit is {MAX_FRAMES:,}.", "Cut it or lower its rate."
        )


def check_rate(fps: float) -> None:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise NsfError(
            f"A rate of {fps:g} frames a second cannot be used.", f"Give one from {MIN_FPS:g} to {MAX_FPS:g}."
        )


def check_numbers(values: np.ndarray) -> None:
    """Refuse per-frame `values` (T, ...) that hold a NaN, or a number too large to be a place or an angle."""
    sound = (np.abs(values) < 1e9).reshape(len(values), -1).all(1)
    if not sound.all():
        raise NsfError(
            f"Frame {sound.argmin() + 1} holds a NaN or an absurdly large number.", "Repair or cut that frame."
        )


def usual_rate(fps: float) -> float:
    """The rate that a rounded one stands for: 120.00005 and 1 / 0.0083 are both 120."""
    check_rate(fps)
    nearest = min((round(fps), 24 / 1.001, 30 / 1.001, 60 / 1.001), key=lambda rate: abs(rate - fps))
    return float(nearest if abs(nearest - fps) < 0.005 * fps else fps)
