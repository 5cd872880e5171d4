"""The sample capture and motion, which the demo and the tests make for themselves."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from nsf.body.clip import Motion
from nsf.body.model import built_in_body
from nsf.core.progress import SILENT, Progress
from nsf.frames_file import Frames
from nsf.simulate.figure import sample_figure
from nsf.simulate.filming import Studio, simulate_capture
from nsf.simulate.moves import guided_turn, walk

__all__ = ["sample_figure", "sample_frames", "sample_motion", "write_sample_capture"]


def sample_frames(frames: int = 150, texture_size: int = 1024) -> Frames:
    """The clothed figure doing one guided turn: metres, y up."""
    figure = sample_figure(texture_size)
    turn = guided_turn(frames, figure.joints.numpy())
    vertices = figure.posed(torch.from_numpy(turn.poses), torch.from_numpy(turn.translations))
    assert figure.uv is not None and figure.texture is not None
    return Frames(vertices.numpy(), figure.faces.numpy(), figure.uv.numpy(), figure.texture.numpy())


def write_sample_capture(
    folder: str | Path,
    frames: int = 150,
    width: int | None = None,
    height: int | None = None,
    *,
    color_scale: int | None = None,
    room: bool = True,
    noise: bool = False,
    flaws: str = "none",
    progress: Progress = SILENT,
) -> Path:
    """Film the figure's turn into `folder`, and return the path of the ground truth in it. See `Studio`."""
    sizes: dict[str, Any] = {"width": width, "height": height, "color_scale": color_scale}
    studio = Studio(**sizes, turn_deg=0, in_place=False, room=room, noise=noise, flaws=flaws)
    rows = studio.height * studio.color_scale
    mesh = sample_frames(frames, 512 if rows < 400 else 1024 if rows < 1000 else 2048)
    return simulate_capture(mesh, folder, studio, frames=frames, progress=progress)


def sample_motion(joints: np.ndarray | None = None, frames: int = 108) -> Motion:
    """A walk with a wave and blinks, at 30 frames a second, for rest `joints` (J, 3), or the built-in body's."""
    return walk(frames, built_in_body().joints.numpy() if joints is None else joints)
