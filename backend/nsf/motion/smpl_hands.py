"""The fingers, jaw and eyes of SMPL-H and SMPL-X files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsf.body.clip import Motion, check_numbers
from nsf.body.face import ARKIT
from nsf.body.kinematics import axis_angles, matrices
from nsf.body.skeleton import CHARACTER, FINGERS, SMPL
from nsf.core.archives import numbers, read_archive
from nsf.core.errors import NsfError, Option, about
from nsf.core.notes import note
from nsf.motion.measures import HANDS, is_still
from nsf.motion.smpl_layouts import SmplMotion, named_rotations
from nsf.motion.takes import FACES, HAND_POSES, LIBRARY_HANDS, first

ZERO_HANDS = ("flat", "relaxed")

# Roughly the left mean hand of SMPL-H and SMPL-X, whose exact one is in their licensed files.
_MEAN_LEFT = np.array([
    [(0.1, 0, -0.4), (0.1, -0.1, -0.8), (-0.1, -0.1, -0.2)],
    [(-0.1, 0, -0.5), (-0.1, 0, -0.7), (0, -0.1, -0.3)],
    [(-0.5, -0.2, -0.6), (-0.2, -0.1, -0.5), (-0.4, -0.1, -0.1)],
    [(-0.1, -0.1, -0.6), (-0.3, -0.1, -0.6), (-0.2, -0.1, -0.4)],
    [(0.9, 0.3, -0.1), (-0.5, 0, 0), (0.5, 0, -0.3)],
])  # fmt: skip
_MEAN = np.concatenate([_MEAN_LEFT, _MEAN_LEFT * (1, -1, -1)]).reshape(-1, 3)
_LEAST_CURL, _MOST_CURL = (-0.5, -0.1, -0.2), (1.6, 1.8, 1.4)  # Radians at each knuckle of the four fingers.
_PER_HAND = len(FINGERS) // 2
_MODEL_ARRAYS = ("hands_meanl", "hands_meanr", "hands_componentsl", "hands_componentsr")
_ON_HAND_JOINTS = [[FINGERS.index(CHARACTER.names[joint]) for joint in CHARACTER.subtree(hand)[1::3]] for hand in HANDS]


def with_hands_and_face(
    source: SmplMotion, arrays: Mapping[Any, Any], zero_hands: str | None = None, model: str | Path | None = None
) -> SmplMotion:
    """`source` with the fingers, jaw, eyes and face keys of its file's `arrays`.

    `zero_hands` says whether a hand whose numbers are all zero is "flat" or "relaxed"; None finds which. `model` is a
    SMPL-H or SMPL-X file, which has the exact relaxed hand and the basis of PCA weights.
    """
    count, extra = len(source.poses), source.beyond_body
    face, hands = None, None
    if extra.shape[1] in (33, 7):  # SMPL-X has its face before its hands; EasyMocap's has it after.
        face, extra = (extra[:, :3], extra[:, 3:]) if extra.shape[1] == 33 else (extra[:, 4:], extra[:, :4])
    if extra.shape[1] in (len(FINGERS), 4):
        hands = extra.reshape(count, 2, -1)
    if face is None or not face.any():
        face = _face(arrays, source)
    from_library = False
    if (hands is None or not hands.any()) and (named := _named_hands(arrays, source)):
        hands, from_library = named
    saved = source.joints is not None
    if zero_hands is None and (saved or "flat_hand_mean" in arrays):
        zero_hands = "flat" if saved or numbers(arrays, "flat_hand_mean").all() else "relaxed"
    fingers = None if hands is None else _fingers(hands, source, arrays, from_library, zero_hands, model)
    if "expression" in arrays and numbers(arrays, "expression").any():
        note("The motion's `expression` is in SMPL-X's own face space, and was left out. Its jaw and eyes are played.")
    face = face if face is not None and face.any() else None
    source = replace(source, fingers=fingers, face=face, expressions=_saved(arrays, "arkit_weights", count, len(ARKIT)))
    turns = _saved(arrays, "hand_joints", count, 6)
    if turns is None or fingers is None:
        return source
    poses = source.poses.copy()
    poses[:, HANDS] = turns.reshape(count, 2, 3)
    return replace(source, poses=poses, fingers=_after_hand_joints(-poses[:, HANDS], fingers))


def smplx_arrays(motion: Motion) -> dict[str, Any]:
    """`motion` in SMPL-X's layout, which has no hand joints: their turns go into the fingers that hang from them."""
    acting, body = motion.acting_poses(), len(SMPL) - len(HANDS)
    face, fingers = np.split(acting[:, len(SMPL) :], [-len(FINGERS)], 1)
    fingers = _after_hand_joints(acting[:, HANDS], fingers)
    parts = {"root_orient": acting[:, :1], "pose_body": acting[:, 1:body], "pose_jaw": face[:, :1]}
    parts |= {"pose_eye": face[:, 1:], "pose_hand": fingers}
    parts |= {"poses": np.concatenate(list(parts.values()), 1), "hand_joints": acting[:, HANDS]}
    if motion.expressions is not None:
        parts["arkit_weights"] = np.asarray(motion.expressions, np.float32)
    arrays = {name: part.reshape(len(part), -1) for name, part in parts.items()}
    return arrays | {"surface_model_type": "smplx", "flat_hand_mean": True, "mocap_frame_rate": np.float64(motion.fps)}


def _after_hand_joints(turns: np.ndarray, fingers: np.ndarray) -> np.ndarray:
    """`fingers` (T, 30, 3) with the hand joints' `turns` (T, 2, 3) in their first joints."""
    if not turns.any():
        return fingers
    fingers = fingers.copy()
    fingers[:, _ON_HAND_JOINTS] = axis_angles(matrices(turns[:, :, None]) @ matrices(fingers[:, _ON_HAND_JOINTS]))
    return fingers


def _saved(arrays: Mapping[Any, Any], name: str, count: int, width: int) -> np.ndarray | None:
    """An array (T, width) that only `smplx_arrays` writes."""
    if name not in arrays or "rest_joints" not in arrays:
        return None
    values = numbers(arrays, name)
    if values.shape != (count, width):
        raise NsfError(f"Its {name!r} has shape {values.shape}, for {count:,} poses.", "Save the motion again.")
    check_numbers(values)
    return values


def _given(arrays: Mapping[Any, Any], names: Sequence[str]) -> str | None:
    return first(arrays, (name for name in names if arrays.get(name) is not None and numbers(arrays, name).size))


def _for_each_frame(values: np.ndarray, name: str, count: int) -> np.ndarray:
    if len(values) not in (1, count):
        raise NsfError(f"Its {name!r} has {len(values):,} frames, for {count:,} poses.", "Export the file again.")
    return np.broadcast_to(values, (count, *values.shape[1:]))


def _turns(arrays: Mapping[Any, Any], name: str, joints: int, source: SmplMotion) -> tuple[np.ndarray, bool]:
    """Axis-angle (T, joints, 3) in radians, and whether the file has them as vectors."""
    values, vectors = named_rotations(arrays, name, [joints])
    return _for_each_frame(values * np.float32(source.radians if vectors else 1), name, len(source.poses)), vectors


def _face(arrays: Mapping[Any, Any], source: SmplMotion) -> np.ndarray:
    face = np.zeros((len(source.poses), 3, 3), np.float32)
    for name, joints in FACES.items():
        if _given(arrays, [name]):
            face[:, joints] = _turns(arrays, name, len(joints), source)[0]
    return face


def _named_hands(arrays: Mapping[Any, Any], source: SmplMotion) -> tuple[np.ndarray, bool] | None:
    """Each hand's numbers (T, 2, N), and whether they are arguments of `smplx`, which adds the mean hand to them."""
    names = next((names for names in HAND_POSES if _given(arrays, names)), None)
    if names is None:
        return None
    count, joints = len(source.poses), len(FINGERS) // len(names)
    parts, vectors = {}, True
    for name in (name for name in names if _given(arrays, [name])):
        values = np.atleast_1d(numbers(arrays, name))
        if len(names) == 2 and 3 < values.shape[-1] < 3 * joints and values.shape[-2:] != (joints, 6):  # PCA weights.
            parts[name] = _for_each_frame(values.reshape(-1, values.shape[-1]), name, count)
            check_numbers(parts[name])
        else:
            turns, vectors = _turns(arrays, name, joints, source)
            parts[name] = turns.reshape(count, -1)
    some = next(iter(parts.values()))
    if any(part.shape != some.shape for part in parts.values()):
        raise NsfError(f"Its {names[0]!r} and {names[-1]!r} differ in shape.", "Export the file again.")
    hands = np.stack([parts.get(name, np.zeros_like(some)) for name in names], 1).reshape(count, 2, -1)
    return hands, vectors and names in LIBRARY_HANDS


def _fingers(
    hands: np.ndarray,
    source: SmplMotion,
    arrays: Mapping[Any, Any],
    from_library: bool,
    zero_hands: str | None,
    model: str | Path | None,
) -> np.ndarray | None:
    """(T, 30, 3) from each hand's rotations or PCA weights (T, 2, N), or None if they say nothing."""
    weighted = hands.shape[2] < 3 * _PER_HAND or ("use_pca" in arrays and bool(numbers(arrays, "use_pca").all()))
    if zero_hands is None and not hands.any() and (weighted or from_library or not is_still(source.poses)):
        if not (weighted or from_library):  # Tools that track no fingers pad their poses with zeros.
            note(f"The motion's fingers are all zero, and were relaxed. If not, give {Option('zero-hands', 'flat')}.")
        return None
    mean, basis = (_MEAN, None) if model is None else _read_model(Path(model))
    if weighted:
        if basis is None:
            note(
                "The motion's hands are PCA weights, so they were relaxed. To play them, give your SMPL-H or SMPL-X "
                f"model file as {Option('hand-model')}."
            )
            return None
        hands = np.einsum("thn,hnj->thj", hands, basis[:, : hands.shape[2]])
    fingers = hands.reshape(len(hands), -1, 3)
    if zero_hands is None and from_library:
        zero_hands = "flat" if _strain(fingers + mean) > _strain(fingers) + 0.002 else "relaxed"
        other = Option("zero-hands", ZERO_HANDS[zero_hands == "flat"])
        note(f"The motion's fingers were taken to turn from a {zero_hands} hand. If not, give {other}.")
    return (fingers + mean * (zero_hands == "relaxed")).astype(np.float32)


def _strain(fingers: np.ndarray) -> float:
    """The mean angle by which the four fingers of `fingers` (T, 30, 3) curl past what a hand can."""
    curls = fingers[..., 2].reshape(len(fingers), 2, -1, 3)[:, :, :4] * np.array([-1, 1])[:, None, None]
    return float(np.abs(curls - np.clip(curls, _LEAST_CURL, _MOST_CURL)).mean())


def _read_model(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The mean hands (30, 3), and each hand's PCA basis (2, 45, 45)."""
    kinds, size = "a SMPL-H or SMPL-X model file (.pkl or .npz) with its hands", 3 * _PER_HAND
    with about(path):
        content = read_archive(path, _MODEL_ARRAYS, kinds)
        arrays = [numbers(content, name) for name in _MODEL_ARRAYS if name in content]
        shapes = [array.shape for array in arrays]
        if shapes != [(size,)] * 2 + [(size, size)] * 2 or not all((np.abs(array) < 100).all() for array in arrays):
            raise NsfError("This model has no mean hands and no PCA basis for them.", f"Give {kinds}.")
    return np.reshape(arrays[:2], (-1, 3)), np.stack(arrays[2:])
