"""Live Link Face's CSV: a timecode, ARKit's 52 weights, and the turns of the head and the eyes, in each row."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from nsf.body.clip import MAX_FRAMES, Motion, check_length, check_rate
from nsf.body.face import ARKIT
from nsf.body.kinematics import axis_angles, matrices, relaxed_pose
from nsf.body.skeleton import SMPL
from nsf.core.archives import check_file
from nsf.core.errors import NsfError, Option, about
from nsf.core.notes import note

_KEYS = [name.lower() for name in ARKIT]
_HEAD = ["headyaw", "headpitch", "headroll"]
_EYES = [f"{side}eye{angle}" for side in ("left", "right") for angle in ("yaw", "pitch")]
_COLUMNS = [*_KEYS, *_HEAD, *_EYES]
_FULL_GAZE = np.radians(35)  # The turn of an eye whose eyeLook weight is 1.
_NECK_SHARE = 0.4  # Of the head's turn.
_TIMECODE = re.compile(r"(\d{1,2}):(\d\d):(\d\d)([:;])(\d{1,3}(?:[.,]\d+)?)")
_TIMECODE_RATES = (24, 25, 30, 48, 50, 60, 100, 120, 1000)
_USUAL_RATE = 60
_DAY = 86_400
_LONGEST_GAP = 60  # Seconds. A longer one is a clock that was set, or two takes in one file.
_REMEDY = "Export the take from Live Link Face again."


def is_face_take(path: str | Path) -> bool:
    return Path(path).is_file() and _header(Path(path)) is not None


def face_motion(path: Path, joints: np.ndarray, source_fps: float | None = None) -> Motion:
    """The take on a body with rest `joints` (J, 3) that stands at ease. `source_fps` replaces its timecodes."""
    return _laid_over(Motion(relaxed_pose()[None], joints[:1], _USUAL_RATE), _read(path, source_fps), own_rate=True)


def with_face(motion: Motion, path: str | Path, start: float = 0.0) -> Motion:
    """`motion` with the face of a Live Link Face take, which begins `start` seconds into it.

    The take's head turns are added to the motion's own. A motion of one frame lasts as long as the take.
    """
    if not abs(start) < _DAY:
        raise NsfError(f"A face cannot start at {start:g} seconds.", "Change ", Option("face-start"), ".")
    with about(path):
        return _laid_over(motion, _read(Path(path)), start)


def _laid_over(motion: Motion, take: Motion, start: float = 0.0, own_rate: bool = False) -> Motion:
    end = start + (len(take.poses) - 1) / take.fps
    if len(motion.poses) == 1:
        fps = take.fps if own_rate else motion.fps
        check_length(count := max(int(end * fps + 1e-6), 0) + 1)
        motion = replace(motion.at(np.zeros(count)), fps=fps)
    times = np.arange(len(motion.poses)) / motion.fps
    if abs(end - times[-1]) > 0.25:
        outcome = "the rest of it was cut" if end > times[-1] else "its last expression is held"
        note(f"The face take ends at {end:.1f} s and the motion at {times[-1]:.1f} s, so {outcome}.")
    take = take.at(np.clip((times - start) * take.fps, 0, len(take.poses) - 1))
    poses, turning = motion.poses.copy(), SMPL.group("neck")
    if take.poses.any():
        poses[:, turning] = axis_angles(matrices(poses[:, turning]) @ matrices(take.poses[:, turning]))
    return replace(motion, poses=poses, face=None, expressions=take.expressions)  # The keys move the jaw and the eyes.


def _read(path: Path, source_fps: float | None = None) -> Motion:
    """The take at an even rate, with frames that it dropped filled in. Only the neck and the head turn."""
    check_file(path)
    stamps, values, lines = _rows(path)
    if source_fps is None and not stamps[0]:
        if len(values) > 1:
            note(f"The face take has no timecodes, so {_USUAL_RATE} frames a second was assumed.")
        source_fps = _USUAL_RATE
    times = np.arange(len(values)) / source_fps if source_fps else _seconds(stamps, lines)
    fps = source_fps or _rate(times)
    check_length(count := round(times[-1] * fps) + 1)
    seen = ~np.isnan(values).all(1)
    if not seen.any():
        raise NsfError("No face was tracked in this take.", "Record it again with the face in view.")
    if (gap := np.diff(times[seen], prepend=0).max()) > 0.25 + 1 / fps:
        note(f"The face take has no face for up to {gap:.1f} s at a time. Those frames were filled in.")
    columns = np.zeros((count, len(_COLUMNS)), np.float32)
    for index, column in enumerate(values.T):
        if (known := ~np.isnan(column)).any():
            columns[:, index] = np.interp(np.arange(count) / fps, times[known], column[known])
    weights, head, eyes = np.split(columns, [len(_KEYS), len(_KEYS) + len(_HEAD)], 1)
    _look(weights, eyes)
    # Yaw is to the performer's right, pitch is up, and roll is towards the right shoulder.
    turns = Rotation.from_euler("YXZ", head * (-1, -1, 1)).as_rotvec()
    poses = np.zeros((count, len(SMPL), 3), np.float32)
    poses[:, SMPL["neck"]], poses[:, SMPL["head"]] = _NECK_SHARE * turns, (1 - _NECK_SHARE) * turns
    return Motion(poses, np.zeros((count, 3), np.float32), float(fps), expressions=weights.clip(0, 1))


def _look(weights: np.ndarray, eyes: np.ndarray) -> None:
    """Set the eyeLook `weights` (T, 52) from the `eyes`' angles (T, 4), if the take has only those."""
    if weights[:, [index for index, name in enumerate(ARKIT) if name.startswith("eyeLook")]].any():
        return
    for side, outwards, (yaw, pitch) in (("Left", 1, eyes[:, :2].T), ("Right", -1, eyes[:, 2:].T)):
        for way, angle in {"Out": outwards * yaw, "In": -outwards * yaw, "Down": pitch, "Up": -pitch}.items():
            weights[:, ARKIT.index(f"eyeLook{way}{side}")] = angle / _FULL_GAZE


def _plain(name: str) -> str:
    """The same for "EyeBlinkLeft", "eyeBlink_L" and "blendShapes.EyeBlinkLeft"."""
    name = re.sub(r"_l$", "left", re.sub(r"_r$", "right", name.strip().lower().rpartition(".")[2]))
    return re.sub("[^a-z]", "", name)


def _header(path: Path) -> tuple[int, str] | None:
    """The index of the line that names the columns, and their delimiter."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(20_000).split("\n")[:20]
    for index, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        if line.count(delimiter) and "{" not in line and set(map(_plain, line.split(delimiter))) & set(_KEYS):
            return index, delimiter
    return None


def _rows(path: Path) -> tuple[list[str], np.ndarray, list[int]]:
    """Each row's timecode, its values (N, 59) in the order of `_COLUMNS` with NaN for none, and its line's number."""
    if (header := _header(path)) is None:
        raise NsfError("This is no face take: no column has a name such as JawOpen.", "Give Live Link Face's CSV file.")
    stamps, rows, lines = [], list[np.ndarray](), []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for _ in range(header[0]):
            file.readline()
        reader = csv.reader(file, delimiter=header[1], skipinitialspace=True)
        try:
            names = list(map(_plain, next(reader)))
            if twice := next((name for name in _COLUMNS if names.count(name) > 1), None):
                raise NsfError(f"Two of its columns are {twice}.", "Remove one of them.")
            places = [names.index(name) if name in names else None for name in _COLUMNS]
            clock = next((names.index(name) for name in ("timecode", "time", "seconds") if name in names), None)
            for cells in reader:
                line = header[0] + reader.line_num
                if not "".join(cells).strip() or cells[0].startswith("#") or _is_header(cells, names):
                    continue
                if "".join(cells[len(names) :]).strip():
                    raise NsfError(f"Line {line:,} has more values than there are columns.", _REMEDY)
                if len(rows) == MAX_FRAMES:
                    raise NsfError(f"The take is over the limit of {MAX_FRAMES:,} frames.", "Cut it.")
                stamps.append("" if clock is None else "".join(cells[clock : clock + 1]).strip())
                rows.append(_values(cells, names, places, line))
                lines.append(line)
        except csv.Error as error:
            raise NsfError(f"Line {header[0] + reader.line_num:,} is damaged ({error}).", _REMEDY) from error
    check_length(len(rows))
    return stamps, np.array(rows, np.float32), lines


def _is_header(cells: list[str], names: list[str]) -> bool:
    return cells[0][:1].isalpha() and list(map(_plain, cells)) == names


def _values(cells: list[str], names: list[str], places: list[int | None], line: int) -> np.ndarray:
    """The app writes a short row while it has lost the face, and so does a recording that was cut off."""
    values = np.full(len(places), np.nan, np.float32)
    lost = "blendshapecount" in names[: len(cells)] and cells[names.index("blendshapecount")].strip() == "0"
    if lost or len(cells) <= max(place or 0 for place in places):
        return values
    for index, place in enumerate(places):
        if place is None or not (cell := cells[place].strip()):
            continue
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = np.inf
        if abs(value) > 4:  # A calibrated take overshoots a little.
            kind = "a weight from 0 to 1" if index < len(_KEYS) else "an angle in radians"
            raise NsfError(f"Line {line:,} has {cell[:30]!r} as {names[place]}, where {kind} belongs.", _REMEDY)
        values[index] = value
    return values


def _seconds(stamps: list[str], lines: list[int]) -> np.ndarray:
    """The time (N,) since the first row, from timecodes such as 14:03:59:27.512, or from plain seconds."""
    whole, frames, dropping = np.zeros(len(stamps)), np.zeros(len(stamps)), False
    for index, stamp in enumerate(stamps):
        if code := _TIMECODE.fullmatch(stamp):
            whole[index] = 3600 * int(code[1]) + 60 * int(code[2]) + int(code[3])
            frames[index], dropping = float(code[5].replace(",", ".")), code[4] == ";"
        elif re.fullmatch(r"\d{1,12}([.,]\d+)?", stamp):
            whole[index] = float(stamp.replace(",", "."))
        else:
            raise NsfError(f"Line {lines[index]:,} has {stamp[:30]!r} where a timecode belongs.", _REMEDY)
    whole += _DAY * np.cumsum(np.diff(whole, prepend=whole[0]) < _LONGEST_GAP - _DAY)  # Past midnight.
    # Only the end of a second shows how many frames one has.
    base = next(rate for rate in _TIMECODE_RATES if rate > frames.max())
    base = base if np.ptp(whole) else max(base, _USUAL_RATE)
    counts = whole * base + frames
    if dropping:  # Drop-frame timecode skips numbers at the start of each minute but every tenth.
        counts = (counts - base // 15 * (whole // 60 - whole // 600)) * 1.001
    steps = np.diff(counts)
    if (wrong := (steps < 0) | (steps > _LONGEST_GAP * base)).any():
        at = wrong.argmax() + 1
        raise NsfError(f"Line {lines[at]:,} jumps from {stamps[at - 1]} to {stamps[at]}.", "Keep one take in a file.")
    # A timecode that is slower than the camera gives several rows the same number.
    _, starts, groups, sizes = np.unique(counts, return_index=True, return_inverse=True, return_counts=True)
    if frames.any():
        counts = counts + (np.arange(len(counts)) - starts[groups]) / np.maximum(sizes[groups], np.median(sizes))
    return (counts - counts[0]) / base


def _rate(times: np.ndarray) -> float:
    """Of the usual step, which dropped frames do not change."""
    steps = np.diff(times)
    if not steps.any():
        return _USUAL_RATE
    usual = np.quantile(steps[steps > 0], 0.25, method="lower")
    fps = 1 / steps[np.abs(steps - usual) < 0.4 * usual].mean()
    check_rate(fps)
    return float(round(fps) if abs(round(fps) - fps) < 0.01 * fps else fps)
