"""Motion files in, and SMPL .npz or BVH out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsf.body.clip import Motion, check_rate, usual_rate
from nsf.body.skeleton import SMPL
from nsf.core.archives import check_file, numbers
from nsf.core.errors import NsfError, about
from nsf.core.files import replacing
from nsf.motion.bone_names import read_bone_map
from nsf.motion.bvh import is_bvh, read_bvh
from nsf.motion.bvh_writing import as_saved, write_bvh
from nsf.motion.inverse_kinematics import solve_rotations
from nsf.motion.live_link import face_motion, is_face_take
from nsf.motion.retarget import retarget
from nsf.motion.smpl_fitting import fit_smpl_motion
from nsf.motion.smpl_hands import ZERO_HANDS, smplx_arrays, with_hands_and_face
from nsf.motion.smpl_layouts import smpl_motion
from nsf.motion.takes import BODIES, POSES, POSITIONS, first, read_take
from nsf.motion.units import ANGLES, PER_METRE, check_choice

MOTION_SUFFIXES = (".npz", ".bvh")


def load_motion(
    path: str | Path,
    joints: np.ndarray,
    fps: float | None = None,
    bone_map: Mapping[str, str] | str | Path | None = None,
    *,
    up: str | None = None,
    person: int | None = None,
    unit: str | None = None,
    angles: str | None = None,
    source_fps: float | None = None,
    zero_hands: str | None = None,
    hand_model: str | Path | None = None,
) -> Motion:
    """The motion in a file, or in a folder of frames, fitted to the skeleton with rest `joints` (J, 3).

    `fps` resamples it. `bone_map`, or the JSON file that holds it, gives BVH bones that are not recognised by name,
    as {"left_knee": "Bone.007"}. `person` chooses among several people or samples; the default is the longest.

    The rest override what is found: the `up` axis ("y", "z", "-y", ...), the `unit` of a SMPL file's path ("m",
    "cm", "mm" or "in"), that of its `angles` ("radians" or "degrees"), and the rate it was recorded at.
    `zero_hands` says if a SMPL file's fingers turn from a "flat" or a "relaxed" hand, and `hand_model` is a SMPL-H or
    SMPL-X model file for hands that are given as PCA weights.
    """
    path, joints = Path(path), np.asarray(joints, np.float32)
    check_choice("unit", unit, tuple(PER_METRE))
    check_choice("unit of angle", angles, ANGLES)
    check_choice("kind of hand", zero_hands, ZERO_HANDS)
    if source_fps is not None:
        check_rate(source_fps)
    if isinstance(bone_map, str | Path):
        bone_map = read_bone_map(bone_map)
    with about(path):
        if path.is_file() and is_bvh(path):
            check_file(path)
            animation = replace(read_bvh(path, source_fps), up=up)
            saved = None if bone_map or up not in (None, "y") else as_saved(animation, joints)
            return saved.resampled(fps) if saved else retarget(animation, joints, fps, bone_map)
        if is_face_take(path):
            return face_motion(path, joints, source_fps).resampled(fps)
        take = read_take(path, person)
        if (name := first(take.arrays, POSITIONS)) and not first(take.arrays, POSES + BODIES):
            places = numbers(take.arrays, name)
            up = up or (take.convention.up if take.convention.fixed else None)
            rate = source_fps or usual_rate(take.rate(len(np.atleast_1d(places))))
            return retarget(solve_rotations(places, rate, joints, up, take.convention.up), joints, fps)
        motion = with_hands_and_face(smpl_motion(take, angles), take.arrays, zero_hands, hand_model)
        rate = source_fps or take.rate(len(motion.poses))
        rate = rate if source_fps or motion.joints is not None else usual_rate(rate)
        return fit_smpl_motion(replace(motion, fps=rate).without_gaps(), joints, up, unit).resampled(fps)


def save_motion(motion: Motion, path: str | Path, joints: np.ndarray, bones: str = "smpl") -> None:
    """Write .npz or .bvh, y up. Either loads unchanged on the rest `joints` (J, 3), and is fitted to any others.

    An .npz has the pelvis's position as `trans`, and SMPL-X's layout if the motion has fingers or a face, else SMPL's.
    A BVH file's bones have the names of the preset `bones`.
    """
    path, joints = Path(path), np.asarray(joints, np.float32)
    if path.suffix.lower() not in MOTION_SUFFIXES:
        remedy = f"End its name in {' or '.join(MOTION_SUFFIXES)}."
        raise NsfError("cannot be written as that kind of file.", remedy, file=path)
    if path.suffix.lower() == ".bvh":
        write_bvh(motion, path, joints, bones)
        return
    arrays: dict[str, Any] = {
        "poses": np.asarray(motion.poses[:, : len(SMPL)], np.float32).reshape(len(motion.poses), -1),
        "trans": np.asarray(motion.translations, np.float32),
        "mocap_framerate": np.float64(motion.fps),
        "betas": np.zeros(10, np.float32),
        "gender": "neutral",
        "rest_joints": joints[: len(SMPL)],
    }
    if any(part is not None for part in (motion.fingers, motion.face, motion.expressions)):
        arrays |= smplx_arrays(motion)
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)
