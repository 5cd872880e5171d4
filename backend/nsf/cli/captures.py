"""Commands and options for recordings."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nsf.cli.common import Commands

if TYPE_CHECKING:
    from nsf.capture.recording import Capture


def add_commands(commands: Commands) -> None:
    pass


def add_capture_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("when the recording does not say")
    group.add_argument("--intrinsics", metavar="CAMERA", help="a file, a sensor's name, or fx,fy,cx,cy in pixels")
    group.add_argument("--depth-scale", type=float, metavar="N", help="depth values per metre: 1000 for millimetres")


def open_from_options(options: argparse.Namespace, path: Path) -> "Capture":
    from nsf.capture.reading import open_capture

    return open_capture(path, intrinsics=options.intrinsics, depth_scale=options.depth_scale)
