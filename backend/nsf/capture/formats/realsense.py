"""RealSense .bag and .db3 recordings, through the maker's library."""

import io
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from nsf.capture.camera import Camera
from nsf.capture.formats.common import (
    Hints,
    check_count,
    check_size,
    in_metres,
    nearest_in_time,
    parsing,
    read_rgb,
    require,
)
from nsf.capture.intrinsics import given_intrinsics
from nsf.capture.lens import ColorCamera, Lens
from nsf.capture.recording import DEFAULT_FPS, Capture, Frame
from nsf.errors import NsfError

TO_RGB = {
    "rgb8": None, "bgr8": cv2.COLOR_BGR2RGB, "rgba8": cv2.COLOR_RGBA2RGB, "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV, "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}  # fmt: skip


class _Spool:
    """The library only plays a recording forwards, so each stream is played once into a temporary file."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = [0]
        self.times: list[float] = []

    def add(self, time: float, data: bytes) -> None:
        self._ends.append(self._ends[-1] + self._file.write(data))
        self.times.append(time)

    def read(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[index])
            return self._file.read(self._ends[index + 1] - self._ends[index])


def open_realsense(path: Path, hints: Hints) -> Capture:
    rs = require("pyrealsense2", "realsense", path)
    with parsing(path, "a RealSense recording"):
        context = rs.context({"dds": {"enabled": False}})  # Playing a file needs no search for network cameras.
        playback = context.load_device(str(path))
        playback.set_real_time(False)
        streams = {
            profile.format().name: (sensor, profile.as_video_stream_profile())
            for sensor in playback.query_sensors()
            for profile in sensor.get_stream_profiles()
            if profile.stream_type() in (rs.stream.depth, rs.stream.color)
        }
        if "z16" not in streams:
            raise NsfError(f"{path}: has no depth stream. Record it with the stereo module on.")
        sensor, profile = streams["z16"]
        lens, size = _lens(profile), (profile.width(), profile.height())
        check_size(path, *size)
        check_count(path, max(1, playback.get_duration().total_seconds() * profile.fps()))
        scale = hints.depth_scale or round(1 / sensor.get_option(rs.option.depth_units), 2)
        color = next((streams[name] for name in TO_RGB if name in streams), None)
        color_camera = _color_camera(profile, color[1]) if color else None
        depths, colors = _play(rs, playback, [streams["z16"], *([color] if color else [])])
    check_count(path, len(depths.times))
    if hints.intrinsics:
        lens = given_intrinsics(hints.intrinsics, size).for_images(size)
    partners = nearest_in_time(np.array(depths.times), np.array(colors.times))

    def read(index: int) -> Frame:
        depth = lens.straighten(in_metres(np.frombuffer(depths.read(index), "<u2").reshape(size[::-1]), scale))
        if not color_camera or partners[index] < 0:
            return Frame(depth)
        image = io.BytesIO(colors.read(partners[index]))
        return Frame(depth, lambda: color_camera.register(read_rgb(image, path), depth, lens.pinhole))

    fps = float(profile.fps()) or DEFAULT_FPS
    return Capture(path, "RealSense recording", lens.pinhole, len(depths.times), read, fps, bool(colors.times), scale)


def _play(rs: Any, playback: Any, streams: list[tuple[Any, Any]]) -> tuple[_Spool, _Spool]:
    """The depth and the colour. One stream at a time, since playing starts as soon as any sensor does."""
    spools, queue = (_Spool(), _Spool()), rs.frame_queue(4)
    for spool, (sensor, profile) in zip(spools, streams, strict=False):
        sensor.open(profile)
        sensor.start(queue)
        try:
            while True:
                ended = playback.current_status() == rs.playback_status.stopped
                arrived, frame = queue.try_wait_for_frame(100)
                if arrived:
                    spool.add(frame.get_timestamp(), _packed(frame, profile))
                elif ended:
                    break
        finally:
            sensor.stop()
            sensor.close()
    return spools


def _packed(frame: Any, profile: Any) -> bytes:
    """Depth as it is, and colour as a JPEG of the highest quality."""
    data, name = np.asarray(frame.get_data()), profile.format().name
    if name == "z16":
        return data.tobytes()
    image, file = data.view(np.uint8).reshape(profile.height(), profile.width(), -1), io.BytesIO()
    code = TO_RGB[name]
    Image.fromarray(image if code is None else cv2.cvtColor(image, code)).save(file, "JPEG", quality=98, subsampling=0)
    return file.getvalue()


def _lens(profile: Any) -> Lens:
    stated = profile.get_intrinsics()
    camera = Camera(stated.width, stated.height, stated.fx, stated.fy, stated.ppx, stated.ppy)
    return Lens(camera, tuple(stated.coeffs) if "brown_conrady" in stated.model.name else ())


def _color_camera(depth: Any, color: Any) -> ColorCamera:
    motion = depth.get_extrinsics_to(color)
    return ColorCamera(_lens(color), np.reshape(motion.rotation, (3, 3)).T, np.array(motion.translation))
