"""scripts/render.py as a process, under the bpy package."""

import os
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from looking import pixels

SCRIPT = Path(__file__).parents[2] / "scripts/render.py"


@pytest.fixture
def render(backend_python, tmp_path):
    variables = {"PATH": str(Path(backend_python).parent), "BLENDER_USER_RESOURCES": str(tmp_path / "user")}

    def run(*arguments):
        command = [sys.executable, SCRIPT, "--", "--size", "64x96", "--samples", "2", *arguments]
        return subprocess.run(command, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_part_of_a_motion_becomes_pictures_of_the_avatar(render, fitted, motion, tmp_path):
    result = render("--avatar", fitted, "--motion", motion, "--output", "frames", "--frames", "19-40")
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in (tmp_path / "frames").iterdir()) == ["0019.png", "0020.png"]
    colourful = np.ptp(pixels(tmp_path / "frames/0020.png"), axis=2) > 0.12
    assert colourful[20:-20, 16:-16].mean() > 0.1 and not colourful[[0, -1]].any()


def test_the_performance_becomes_a_video_and_a_baked_file(render, fitted, session, tmp_path):
    result = render("--avatar", fitted, "--output", "me.mp4", "--save", "me.blend", "--turntable", "--frames", "1-3")
    assert result.returncode == 0, result.stderr
    video = bpy.data.movieclips.load(str(tmp_path / "me.mp4"))
    assert (video.size[:], video.frame_duration) == ((64, 96), 3)
    with bpy.data.libraries.load(str(tmp_path / "me.blend")) as (saved, _):
        assert {"me body keys", "me performance", "Camera path"} <= set(saved.actions)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("--avatar", "gone.nsf"), "gone.nsf: No such file"), (("--capture", "."), "render.py: ")],
)
def test_a_failure_is_one_line_and_keeps_the_earlier_video(render, tmp_path, arguments, cause):
    (tmp_path / "me.mp4").write_bytes(b"earlier")
    result = render(*arguments, "--output", "me.mp4")
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "me.mp4").read_bytes() == b"earlier"
