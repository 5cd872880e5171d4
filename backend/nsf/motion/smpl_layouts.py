"""The shapes in which files store SMPL's rotations and translations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsf.body.clip import Motion, check_length, check_numbers
from nsf.body.kinematics import axis_angles, matrices, turned, unit
from nsf.body.skeleton import SMPL
from nsf.core.archives import numbers
from nsf.core.errors import NsfError
from nsf.motion.takes import BODIES, KINDS, POSES, ROOTS, TRANSLATIONS, Convention, Take, first
from nsf.motion.units import radians_per_unit

_BODY = len(SMPL) - len(SMPL.pair("hand"))  # The joints that SMPL-H and SMPL-X share with SMPL.
# Joints in a pose, and metres from the model's origin down to its pelvis. EasyMocap gives the hands of SMPL-H and
# SMPL-X as six coefficients each, which makes 26 and 29.
_PELVIS_DROPS = {_BODY: 0.23, len(SMPL): 0.23, 52: 0.23, 55: 0.35, 26: 0.23, 29: 0.35}


@dataclass(frozen=True, kw_only=True)
class SmplMotion(Motion):
    """A file's poses in radians, still in its own axes. The translations are in its unit, and zero if it has none."""

    convention: Convention
    joints: np.ndarray | None
    """(24, 3): the performer's rest pose, which only `save_motion` records."""
    frame_numbers: np.ndarray | None
    """(T,) in the video, for a person who was not seen in all of it."""
    beyond_body: np.ndarray
    """(T, N, 3): what each pose holds after the 22 joints that the three models share."""
    radians: float
    """In one unit of the file's axis-angle vectors."""

    def without_gaps(self) -> "SmplMotion":
        seen = self.frame_numbers
        if seen is None or seen.shape != (len(self.poses),) or not (np.diff(seen) >= 1).all():
            return self
        check_numbers(seen)
        check_length(int(seen[-1] - seen[0]) + 1)
        frames = np.interp(np.arange(seen[0], seen[-1] + 0.5), seen, np.arange(len(seen)))
        return replace(self.at(frames), frame_numbers=None)


def smpl_motion(take: Take, angles: str | None = None) -> SmplMotion:
    """The `take` at its convention's rate. `angles` is "radians" or "degrees"; None finds which."""
    arrays = take.arrays
    joints = numbers(arrays, "rest_joints") if "rest_joints" in arrays else None
    if joints is not None and not (joints.shape == (len(SMPL), 3) and (np.abs(joints) < 100).all()):
        raise NsfError("Its 'rest_joints' is not a skeleton of 24 joints.", "Save the motion again.")
    poses, turns, radians = _poses(arrays, angles if joints is None else "radians")
    translations = _translations(arrays, len(poses))
    if (
        turns is not None
    ):  # EasyMocap's `Rh` turns the body about the model's origin, where SMPL turns it at the pelvis.
        pelvis = np.array([0, -_PELVIS_DROPS[poses.shape[1]], 0], np.float32)
        translations += (turned(turns, pelvis) - pelvis) * ("Th" in arrays)
        poses[:, 0] = axis_angles(turns @ matrices(poses[:, 0]))
    beyond_body = poses[:, _BODY:]
    if poses.shape[1] != len(SMPL):
        poses = np.pad(poses[:, :_BODY], ((0, 0), (0, len(SMPL) - _BODY), (0, 0)))
    seen = numbers(arrays, "frame_ids", np.float64) if "frame_ids" in arrays else None
    return SmplMotion(
        poses,
        translations,
        take.convention.fps,
        convention=take.convention,
        joints=joints,
        frame_numbers=seen,
        beyond_body=beyond_body,
        radians=radians,
    )


def _translations(arrays: Mapping[Any, Any], frames: int) -> np.ndarray:
    translations = np.zeros((frames, 3), np.float32)
    if name := first(arrays, TRANSLATIONS):
        given = numbers(arrays, name)
        if given.size not in (3, translations.size) or given.shape[-1] != 3:
            raise NsfError(f"Its {name!r} has shape {given.shape}, for {frames:,} poses.", "Export the file again.")
        translations += given.reshape(-1, 3)
    if "smpl_scaling" in arrays:
        scaling = numbers(arrays, "smpl_scaling")
        if scaling.size != 1:
            raise NsfError("Its 'smpl_scaling' is not one number.", "Export the file again.")
        with np.errstate(all="ignore"):
            translations /= scaling.ravel()
    check_numbers(translations)
    return translations


def _poses(arrays: Mapping[Any, Any], angles: str | None) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Axis-angle (T, J, 3) in radians, the whole body's turns (T, 3, 3) if it has them besides, and its unit."""
    whole, body = first(arrays, POSES), first(arrays, BODIES)
    name, root = whole or body, first(arrays, ["Rh"] if whole else [*ROOTS, "Rh"])
    if name is None:
        raise NsfError("The file holds no pose.", f"Give {KINDS}.")
    counts = [count for count in _PELVIS_DROPS if count not in (26, 29) or "Rh" in arrays]
    poses, vectors = named_rotations(arrays, name, counts if whole else [_BODY - 1, len(SMPL) - 1])
    roots, root_vectors = named_rotations(arrays, root, [1]) if root else (np.zeros_like(poses[:, :1]), True)
    if len(roots) != len(poses):
        raise NsfError(f"Its {root!r} and {name!r} differ in length.", "Export the file again.")
    scale = np.float32(1)
    if vectors:
        common = np.concatenate([roots + poses[:, :1], poses[:, 1:_BODY]] if whole else [roots, poses], 1)
        scale = np.float32(radians_per_unit(common, angles))
        poses, roots = poses * scale, roots * scale if root_vectors else roots
    if not whole:
        poses = np.concatenate([roots * (root != "Rh"), poses], 1)
    return poses, matrices(roots[:, 0]) if root == "Rh" else None, float(scale)


def named_rotations(arrays: Mapping[Any, Any], name: str, counts: list[int]) -> tuple[np.ndarray, bool]:
    """Axis-angle (T, J, 3) of one frame or many, with J among `counts`, and whether the file has them as vectors.

    It may also have matrices, or their first two rows, which is the 6D form.
    """
    values = numbers(arrays, name)
    for count in counts:
        layouts = [(count, 3, 3), (count, 3), (count * 3,), (count, 6)]
        if count == 1 and values.shape[-2:] == (3, 3) and _are_rotations(values):  # Or three frames of vectors.
            layouts = [(3, 3)]
        for layout in layouts:
            if values.shape[-len(layout) :] == layout and sum(size > 1 for size in values.shape[: -len(layout)]) <= 1:
                values = values.reshape(-1, count, int(np.prod(layout)) // count // 3, 3)
                check_length(len(values))
                check_numbers(values)
                if values.shape[2] == 1:
                    return values[:, :, 0], True
                return axis_angles(_from_6d(values) if values.shape[2] == 2 else values), False
    widths = " or ".join(str(3 * count) for count in counts)
    raise NsfError(f"Its {name!r} has shape {values.shape}, not {widths} numbers a frame.", "Export it as SMPL poses.")


def _are_rotations(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return np.allclose(values @ values.swapaxes(-1, -2), np.eye(3), atol=0.01)


def _from_6d(rows: np.ndarray) -> np.ndarray:
    """Rotation matrices from their first two rows (..., 2, 3), by Gram-Schmidt."""
    x = unit(rows[..., 0, :])
    z = unit(np.cross(x, rows[..., 1, :]))
    return np.stack([x, np.cross(z, x), z], -2)
