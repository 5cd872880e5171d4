"""Finding one person's arrays in what datasets, pose estimators and motion generators write.

Each tool's own arrangement becomes a `Take`, whose arrays have the names and axes that are common to the rest.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from nsf.body.clip import check_length, check_numbers
from nsf.body.kinematics import Y, matrices, turned
from nsf.body.skeleton import SMPL
from nsf.core.archives import numbers, read_data
from nsf.core.errors import NsfError, Option, about
from nsf.core.notes import note
from nsf.motion.rates import find_rate, names_rate

KINDS = (
    "a BVH file, a Live Link Face CSV file, or SMPL poses or joints as .npz, .npy, .smpl, .pkl, .pt or .json "
    "(import FBX into Blender and retarget its armature)"
)
POSES = ("pose_world", "poses", "smpl_poses", "bodyPose", "fullpose", "pose", "thetas")
ROOTS = ("root_orient", "global_orient")
BODIES = ("pose_body", "body_pose")
TRANSLATIONS = ("trans_world", "trans", "transl", "smpl_trans", "bodyTranslation", "Th", "root_translation")
POSITIONS = ("joints", "joints3d", "joint_positions", "positions")
LIBRARY_HANDS = (("left_hand_pose", "right_hand_pose"), ("lhand_pose", "rhand_pose"), ("hand_pose",))
HAND_POSES = (("pose_hand",), ("leftHandPose", "rightHandPose"), *LIBRARY_HANDS)
"""The names of both hands together, or of the left and the right."""
FACES = {
    "pose_jaw": [0],
    "jaw_pose": [0],
    "pose_eye": [1, 2],
    "leye_pose": [1],
    "reye_pose": [2],
    "headPose": [0, 1, 2],
}
"""Which of the jaw and the two eyes each name holds."""
_PER_FRAME = (*POSES, *ROOTS, *BODIES, *TRANSLATIONS, "Rh", *chain(*HAND_POSES), *FACES)
_NESTED = ("smpl_params_global", "smpl_params_incam")
_METADATA = ("meta", "metadata", "info")
_NAMES = {*_PER_FRAME, *POSITIONS, *_NESTED, *_METADATA}
_NAMES |= {"smpl_scaling", "frame_ids", "rest_joints", "motion", "lengths", "arr_0"}
_NAMES |= {"flat_hand_mean", "use_pca", "expression", "hand_joints", "arkit_weights"}
_SUFFIXES = (".npz", ".npy", ".pkl", ".pt", ".smpl", ".json")
_HUMANML_FEATURES, _KIT_FEATURES = 263, 251


@dataclass(frozen=True)
class Convention:
    """What a tool's files leave unsaid."""

    up: str = "y"
    fixed: bool = False
    """Every such file has this up axis and is in metres. Otherwise they are only the likeliest."""
    fps: float = 30.0
    from_video: bool = False
    """The floor's height is an estimate, which drifts."""
    in_camera: bool = False
    depthless: bool = False
    """The translation places the body in the picture, at a distance that is made up."""


_WORLD_FROM_VIDEO = Convention(fixed=True, from_video=True)
_IN_CAMERA = Convention("-y", from_video=True, in_camera=True)
_HUMANML = Convention(fixed=True, fps=20)


@dataclass(frozen=True)
class Take:
    arrays: Mapping[Any, Any]
    convention: Convention = Convention()
    around: list[Mapping[Any, Any]] = field(default_factory=list)
    """The file's other dicts that may state the rate."""

    def rate(self, frames: int) -> float:
        return find_rate([self.arrays, *self.around], frames, self.convention.fps)


def first(arrays: Mapping[Any, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if arrays.get(name) is not None), None)


def read_take(path: Path, person: int | None = None) -> Take:
    """The motion in a file, or in a folder with a file for each frame. One numbered JSON file stands for its folder.

    Of several people or samples, `person` is the number that the file gives one; None takes the longest.
    """
    if path.is_dir():
        takes = _folder(path / "smpl" if (path / "smpl").is_dir() else path)  # EasyMocap's output holds that one.
    elif _listed_people(content := _read(path)) is not None and _is_json_frame(path):
        takes = _folder(path.parent, only_json=True)
    else:
        takes = _takes(content)
    if not takes:
        raise NsfError("Nobody was tracked in it.", "Give the results for a video that shows a person.")
    listed = ", ".join(list(takes)[:20]) + (", ..." if len(takes) > 20 else "")
    if person is not None:
        if str(person) not in takes:
            raise NsfError(f"The file has no person {person}.", f"Choose from {listed} with ", Option("person"), ".")
        return takes[str(person)]
    longest = max(takes, key=lambda name: _frames(takes[name].arrays))
    if len(takes) > 1:
        note(
            f"The file holds several motions ({listed}), and {longest} is played. For another, give {Option('person')}."
        )
    return takes[longest]


def _read(path: Path) -> Any:
    return read_data(path, lambda name: name in _NAMES or names_rate(name), KINDS)


def _frames(arrays: Mapping[Any, Any]) -> int:
    name = first(arrays, POSES + BODIES + POSITIONS)
    return len(np.atleast_1d(numbers(arrays, name))) if name else 0


def _takes(content: Any) -> dict[str, Take]:
    if (people := _listed_people(content)) is not None:
        return _joined({0: {name: Take(arrays, _convention(arrays)) for name, arrays in people.items()}})
    if isinstance(content, Mapping) and list(content) == ["arr_0"]:  # What `np.savez` calls an unnamed argument.
        content = content["arr_0"]
    if not isinstance(content, Mapping):
        return {"0": _bare(numbers({"content": content}, "content"))}
    inner = {str(name): value for name, value in content.items() if isinstance(value, Mapping)}
    around = [content, *(inner[name] for name in _METADATA if name in inner)]
    if any("tid" in frame and "smpl" in frame for frame in inner.values()):
        takes = _phalp(inner.values())
    elif first(content, ["thetas"]) and first(content, ["root_translation"]):
        takes = _mdm_rotations(content)
    elif first(content, ["motion"]) and "motion" not in inner:
        takes = _mdm_results(content)
    elif nested := first(inner, _NESTED):
        takes = {"0": Take(inner[nested], _WORLD_FROM_VIDEO if nested == _NESTED[0] else _IN_CAMERA)}
    else:
        people = {name: arrays for name, arrays in inner.items() if first(arrays, POSES + BODIES)}
        if first(content, POSES + BODIES) or not people:
            people = {"0": content}
        takes = {name: Take(arrays, _convention(arrays)) for name, arrays in people.items()}
    return {name: replace(take, around=around) for name, take in takes.items()}


def _convention(arrays: Mapping[Any, Any]) -> Convention:
    """The tool is known by the names that it uses."""
    if "rest_joints" in arrays:
        return Convention(fixed=True)
    if "pose_world" in arrays:  # WHAM
        return _WORLD_FROM_VIDEO
    if "frame_ids" in arrays:  # VIBE
        return _IN_CAMERA
    if "smpl_poses" in arrays:  # AIST++
        return Convention(fps=60)
    if "Rh" in arrays:  # EasyMocap, whose world is that of the chessboard on the floor.
        return Convention("z")
    with_hands = "poses" not in arrays or numbers(arrays, "poses").shape[-1:] > (3 * len(SMPL),)
    return Convention("z" if with_hands and first(arrays, ("mocap_framerate", "mocap_frame_rate")) else "y")  # AMASS


def _bare(values: np.ndarray) -> Take:
    """An array with no name: HumanML3D's features or joints, or poses."""
    if values.ndim == 2 and values.shape[1] == _HUMANML_FEATURES:
        return Take({"joints": _humanml_joints(values)}, _HUMANML)
    if values.ndim == 2 and values.shape[1] == _KIT_FEATURES:
        raise NsfError("It is on the skeleton of KIT-ML, which is not read.", "Give a motion on SMPL's joints.")
    if values.ndim < 2:
        raise NsfError("The file holds no named arrays.", f"Give {KINDS}.")
    if values.ndim == 3 and values.shape[2] == 3:
        return Take({"joints": values}, Convention(fps=20 if values.shape[1] == SMPL["left_hand"] else 30))
    return Take({"poses": values})


def _humanml_joints(features: np.ndarray) -> np.ndarray:
    """Joints (T, 22, 3) from the root's turn and velocity to the next frame, its height, and the joints about it."""
    check_length(len(features))
    check_numbers(features)
    half_turns, velocities, heights = features[:, 0], features[:, 1:3], features[:, 3]
    headings = matrices(-2 * (half_turns.cumsum() - half_turns)[:, None] * Y)
    steps = np.zeros((len(features), 3), np.float32)
    steps[1:, ::2] = velocities[:-1]
    others = features[:, 4 : 4 + 3 * (SMPL["left_hand"] - 1)].reshape(len(features), -1, 3)
    local = np.concatenate([heights[:, None, None] * Y, others], 1)
    return turned(headings[:, None], local) + turned(headings, steps).cumsum(0)[:, None]


def _mdm_results(content: Mapping[Any, Any]) -> dict[str, Take]:
    """MDM's results.npy: `motion` (samples, J, 3, T), with each sample padded beyond its `lengths`."""
    motions = numbers(content, "motion")
    if motions.ndim != 4:
        return {"0": _bare(motions)}
    lengths = numbers(content, "lengths", int).ravel() if "lengths" in content else [motions.shape[3]] * len(motions)
    takes = {}
    for index, (sample, frames) in enumerate(zip(motions, lengths, strict=False)):
        sample = sample.transpose(2, 0, 1)[:frames]
        if sample.shape[1:] == (len(SMPL) + 1, 6):  # Rotations, then the root's position as one more joint.
            takes[str(index)] = Take({"poses": sample[:, :-1], "trans": sample[:, -1, :3]}, Convention(fps=20))
        else:  # The models that take an action's name give 24 joints, with y down.
            takes[str(index)] = Take(
                {"joints": sample}, Convention("-y", fps=20) if sample.shape[1] == len(SMPL) else _HUMANML
            )
    return takes


def _mdm_rotations(content: Mapping[Any, Any]) -> dict[str, Take]:
    """MDM's `thetas`: 6D rotations (24, 6, T) from its mesh renderer, or Euler angles (samples, T, 24, 3) as JSON."""
    thetas, roots = numbers(content, "thetas"), numbers(content, "root_translation")
    if thetas.shape[:2] == (len(SMPL), 6) and thetas.ndim == 3:
        samples = [(thetas.transpose(2, 0, 1), roots.T)]
    elif "joint_map" in content and thetas.ndim == 4 and thetas.shape[3] == 3 and thetas.size and roots.ndim == 3:
        check_numbers(thetas.swapaxes(0, 1))
        poses = Rotation.from_euler("XYZ", thetas.reshape(-1, 3), degrees=True).as_rotvec().reshape(thetas.shape)
        samples = list(zip(poses, roots, strict=False))
    else:
        samples = [(thetas, roots)]
    convention = Convention(fps=20)
    return {
        str(index): Take({"poses": poses, "trans": root}, convention) for index, (poses, root) in enumerate(samples)
    }


def _phalp(frames: Iterable[Mapping[Any, Any]]) -> dict[str, Take]:
    """4D-Humans and PHALP: a dict for each frame, of lists with an item for each track."""
    convention, seen = replace(_IN_CAMERA, depthless=True), {}
    try:
        for frame in frames:
            tracks = zip(frame["tid"], frame["tracked_time"], frame["smpl"], frame["camera"], strict=True)
            # A track that was lost repeats its last pose, and counts the frames since.
            seen[int(frame["time"])] = {
                str(track): Take({**smpl, "transl": camera}, convention)
                for track, lost, smpl, camera in tracks
                if not lost
            }
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise NsfError("A frame of these 4D-Humans results is incomplete.", "Run the tracker again.") from error
    return _joined(seen)


def _listed_people(content: Any) -> dict[str, Mapping[Any, Any]] | None:
    """The people in one of EasyMocap's frames by their `id`, or None for any other content."""
    people = content.get("annots") if isinstance(content, Mapping) else content
    if not isinstance(people, list) or not all(isinstance(person, Mapping) and "id" in person for person in people):
        return None
    if not all("poses" in person for person in people):
        raise NsfError("It holds keypoints, and no poses.", "Give the folder 'smpl' of EasyMocap's output.")
    return {str(person["id"]): person for person in people}


def _is_json_frame(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.stem.isdecimal()


def _folder(folder: Path, only_json: bool = False) -> dict[str, Take]:
    """The files in the order of the numbers in their names."""
    files = [file for file in folder.iterdir() if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
    frames = list(filter(_is_json_frame, files))
    files = frames if only_json else max([file for file in files if file.suffix.lower() != ".json"], frames, key=len)
    files.sort(key=lambda file: ([int(number) for number in re.findall(r"\d+", file.stem)], file.name))
    if not files:
        raise NsfError("The folder holds no pose files.", "Give a file, or a folder with a file for each frame.")
    if len({file.stem for file in files}) < len(files):
        raise NsfError("The folder holds a frame in two kinds of file.", "Keep one kind in it.")
    check_length(len(files))
    numbered = len({int(file.stem) for file in files if file.stem.isdecimal()}) == len(files)
    seen = {}
    for index, file in enumerate(files):
        with about(file):
            seen[int(file.stem) if numbered else index] = _takes(_read(file))
    return _joined(seen)


def _joined(frames: Mapping[int, Mapping[str, Take]]) -> dict[str, Take]:
    """Each person's takes of one frame, by the frame's number, as one take."""
    takes = {}
    for person in dict.fromkeys(person for people in frames.values() for person in people):
        seen = sorted(number for number, people in frames.items() if person in people)
        parts = [frames[number][person] for number in seen]
        arrays = dict(parts[0].arrays) | {"frame_ids": seen}
        for name in (name for name in _PER_FRAME if arrays.get(name) is not None):
            values = [numbers(part.arrays, name).squeeze() for part in parts if name in part.arrays]
            if len(values) < len(parts) or len({value.shape for value in values}) > 1:
                raise NsfError(f"Its frames differ in their {name!r}.", "Keep the frames of one motion together.")
            arrays[name] = np.stack(values)
        takes[person] = replace(parts[0], arrays=arrays)
    return takes
