"""Opens a recording."""

import json
from pathlib import Path

import cv2
import numpy as np

from nsf.capture.camera import Camera
from nsf.capture.recording import Capture, Frame
from nsf.errors import NsfError

__all__ = ["Capture", "Frame", "open_capture"]


def open_capture(path: Path | str, *, intrinsics: str | None = None, depth_scale: float | None = None) -> Capture:
    path = Path(path)
    depths, colors = sorted(path.glob("depth/*.png")), sorted(path.glob("color/*"))
    if not depths:
        raise NsfError(f"{path}: holds no depth frames. Give a folder with depth/*.png in it.")
    stated = json.loads(Path(intrinsics or path / "intrinsics.json").read_bytes())
    fx, _, _, _, fy, _, cx, cy, _ = stated["intrinsic_matrix"]
    scale = depth_scale or 1000.0

    def read(index: int) -> Frame:
        depth = np.asarray(cv2.imread(str(depths[index]), cv2.IMREAD_UNCHANGED)) / np.float32(scale)
        return Frame(depth, lambda: np.asarray(cv2.imread(str(colors[index])))[..., ::-1].copy() if colors else None)

    camera = Camera(stated["width"], stated["height"], fx, fy, cx, cy)
    return Capture(path, "image folder", camera, len(depths), read, has_color=bool(colors), depth_scale=scale)
