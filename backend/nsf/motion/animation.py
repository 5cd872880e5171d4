"""An avatar's surface in every frame of a motion."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from nsf.avatar.rig import Rig
from nsf.body.clip import Motion
from nsf.body.skinning import transform
from nsf.core.devices import shared_out
from nsf.core.errors import NsfError
from nsf.core.progress import SILENT, Progress
from nsf.frames_file import Frames, writing_frames

MAX_BYTES = 8 << 30
_BATCH = 16  # Frames that share one pass over the shape keys.


def animate(rig: Rig, motion: Motion, progress: Progress = SILENT) -> Frames:
    """Vertices and joints in metres, y up, with the floor at 0."""
    vertices, poses, history = np.empty(_shape(rig, motion), np.float32), rig.poses_of(motion), rig.history_of(motion)
    for batch in _batches(motion, progress):
        vertices[batch] = _posed(rig, motion, poses, history, batch)
    return Frames(vertices, **_other_arrays(rig, motion))


def write_animation(rig: Rig, motion: Motion, path: str | Path, progress: Progress = SILENT) -> None:
    """The file of `animate(rig, motion).save(path)`, with only a few frames in memory at a time."""
    shape, pose = _shape(rig, motion), partial(_posed, rig, motion, rig.poses_of(motion), rig.history_of(motion))
    with writing_frames(path, shape, _other_arrays(rig, motion)) as file:
        posed: Any = b""
        for batch in _batches(motion, progress):  # Writing one batch takes as long as posing the next.
            jobs: list[Callable[[], object]] = [partial(pose, batch), partial(file.write, posed)]
            posed = shared_out(call, jobs, rig.vertices.device)[0]
        file.write(posed)


def _shape(rig: Rig, motion: Motion) -> tuple[int, int, int]:
    size = len(motion.poses) * rig.vertices.numel() * 4
    if size > MAX_BYTES:
        raise NsfError(
            f"{len(motion.poses):,} frames of {len(rig.vertices):,} vertices take {size / 2**30:.1f} GB, and the "
            f"limit is {MAX_BYTES >> 30} GB.",
            "Write a .glb, or choose a lower frame rate or a coarser mesh.",
        )
    return len(motion.poses), len(rig.vertices), 3


def _batches(motion: Motion, progress: Progress) -> Iterator[slice]:
    starts = range(0, len(motion.poses), _BATCH)
    return progress.part(0, 1, "Animating").over([slice(start, start + _BATCH) for start in starts])


def _posed(rig: Rig, motion: Motion, poses: Tensor, history: Tensor | None, batch: slice) -> np.ndarray:
    translations = poses.new_tensor(motion.translations[batch])
    expressions = None if motion.expressions is None else poses.new_tensor(motion.expressions[batch])
    past = None if history is None else history[batch]
    return rig.posed(poses[batch], translations, expressions, past).float().contiguous().numpy(force=True)


def _other_arrays(rig: Rig, motion: Motion) -> dict[str, Any]:
    bones = rig.bones(rig.poses_of(motion), rig.vertices.new_tensor(motion.translations))
    joints = transform(bones, rig.joints).numpy(force=True)
    parts = {"faces": rig.faces, "uv": rig.uv, "texture": rig.texture, "outer": rig.outer}
    return {name: part.numpy(force=True) for name, part in parts.items() if part is not None} | {"joints": joints}
