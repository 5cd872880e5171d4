"""The devices' own recordings, with their lenses and their colour cameras."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import capture_writers as write
import cv2
import numpy as np
import pytest
from capture_layouts import TURNS, assert_same_scene, lens_rays, points_and_colors, scene
from capture_scene import CAMERA, ROOM, Stand, figure, off_the_figure, paint, rays_of, shoot
from scipy.spatial.transform import Rotation

from nsf.capture.lens import Lens
from nsf.capture.reading import open_capture
from nsf.capture.segmentation.person import find_person
from nsf.geometry.camera import Camera

TILT, SHIFT = Rotation.from_euler("x", -6, degrees=True).as_matrix(), np.array([-0.032, -0.002, 0.004])


def assert_on_the_figure(capture, turns):
    views = find_person(capture)
    assert len(views) == len(turns)
    for view, turn in zip(views, turns, strict=True):
        points, colors = points_and_colors(capture, view)
        truth = shoot(figure(turn), rays=rays_of(view.camera))
        errors, pixel = off_the_figure(points, figure(turn)), Stand().distance / view.camera.fx
        assert np.median(errors) < 0.0004
        assert np.mean(errors < 0.002) > 0.97  # These pixels are two or three times as wide as a Kinect's.
        assert np.percentile(errors, 99) < pixel / 3
        assert view.mask.sum() == pytest.approx(truth.person.sum(), rel=0.03)
        assert np.median(np.abs(colors - paint(points))) < 3  # A third of a pixel.


@pytest.mark.parametrize("room", [ROOM, []], ids=["room", "cut out"])
def test_straightening_a_kinects_lens_keeps_points_to_2_mm_up_to_the_outline(room):
    lens = Lens(Camera(640, 576, 504, 504, 330, 333), (0.55, -0.02, 1e-4, -1e-4, -0.003, 0.89, 0.086, -0.014))
    shot = shoot(figure(50), room=room, rays=lens_rays(lens.camera, lens.distortion))
    depth, person = lens.straighten(shot.depth.round(3)), lens.straighten_mask(shot.person)
    errors = off_the_figure(lens.pinhole.unproject(depth)[person], figure(50))
    assert np.percentile(errors, 99.5) < 0.002 and errors.max() < 0.005
    assert person.sum() == pytest.approx(shoot(figure(50), room=[], rays=rays_of(lens.pinhole)).person.sum(), rel=0.005)


def test_kinect_recording_with_distortion_and_a_colour_camera_beside(tmp_path):
    def stated(place, lens, rotation, translation, width, height):
        return {
            "Location": f"CALIBRATION_CameraLocation{place}", "Intrinsics": {"ModelParameters": lens},
            "Rt": {"Rotation": rotation.ravel().tolist(), "Translation": list(translation)},
            "SensorWidth": width, "SensorHeight": height,
        }  # fmt: skip

    cameras = [
        stated(
            "D0",
            [0.51, 0.5, 0.49, 0.495, 0.5, 0.07, 0.004, 0.8, 0.15, 0.02, 0, 0, 2e-3, -1e-3],
            np.eye(3),
            [0] * 3,
            1024,
            1024,
        ),
        stated("PV0", [0.5, 0.51, 0.47, 0.63, 0.1, -0.05, 0, 0, 0, 0, 0, 0, 0, 0], TILT, SHIFT, 4096, 3072),
    ]
    depth_rays = lens_rays(
        Camera(320, 288, 250.88, 253.44, 164.62, 165.5), [0.5, 0.07, -1e-3, 2e-3, 0.004, 0.8, 0.15, 0.02]
    )
    color_rays = lens_rays(Camera(640, 360, 300.8, 302.4, 319.5, 184.3), [0.1, -0.05, 0, 0]) @ TILT
    turns = (0, 50, 100)
    depths = [shoot(figure(turn), rays=depth_rays).depth for turn in turns]
    colors = [shoot(figure(turn), rays=color_rays, origin=-SHIFT @ TILT).color for turn in turns]
    path = write.kinect(tmp_path / "take.mkv", depths, colors, {"CalibrationInformation": {"Cameras": cameras}})
    assert open_capture(path).fps == pytest.approx(30, abs=0.01)
    assert_on_the_figure(open_capture(path), turns)

    path.write_bytes(path.read_bytes()[:-300_000])  # The recorder died in the last depth frame.
    assert_on_the_figure(open_capture(path), turns[:2])


def test_a_kinect_recording_that_was_compressed_again(tmp_path):
    av, take = pytest.importorskip("av"), scene()[0]
    with av.open(str(tmp_path / "take.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 30, width=CAMERA.width, height=CAMERA.height, pix_fmt="gray16le")
        for depth in take.depths[:3]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(write.whole(depth), "gray16le")))
        container.mux(stream.encode())
    capture = open_capture(tmp_path / "take.mkv", intrinsics="170,171,126.3,97.1")
    assert len(capture) == 3
    for index in (2, 0, 1):
        np.testing.assert_allclose(capture.frame(index).depth, take.depths[index], atol=0.0006)


def test_orbbec_recording_with_distortion_and_a_colour_camera_beside(tmp_path):
    depth_lens = Camera(320, 288, 252, 253, 165, 167), [0.5, 0.07, -1e-3, 2e-3, 0.004, 0.8, 0.15, 0.02]
    color_lens, turns = (Camera(480, 360, 330, 331, 242, 176), [0.08, -0.1, 0, 0, 0.04, 0, 0, 0]), (0, 60)
    depths = [shoot(figure(turn), rays=lens_rays(*depth_lens)).depth for turn in turns]
    colors = [shoot(figure(turn), rays=lens_rays(*color_lens) @ TILT, origin=-SHIFT @ TILT).color for turn in turns]
    path = write.orbbec(tmp_path / "take.bag", depths, colors, depth_lens, color_lens, TILT, SHIFT, unit=0.2)
    assert (open_capture(path).fps, open_capture(path).depth_scale) == (30, 5000)
    assert_on_the_figure(open_capture(path), turns)


def test_realsense_recording(tmp_path):
    color_camera = Camera(480, 360, 330, 331, 242, 176)
    rays = rays_of(color_camera) @ TILT
    colors = [shoot(figure(turn), rays=rays, origin=-SHIFT @ TILT).color for turn in TURNS]
    take = replace(scene()[0], colors=colors)
    assert_same_scene(open_capture(write.realsense(tmp_path / "take.db3", take, color_camera, TILT, SHIFT)))


def mosaic(photo, pattern, white):
    """As a sensor sees it: linear, and twice as sensitive to green."""
    linear, raw = (photo / 255) ** 2.2 * (0.55, 1, 0.45) * white, np.zeros(photo.shape[:2], np.uint16)
    for cell, letter in enumerate(pattern):
        raw[cell // 2 :: 2, cell % 2 :: 2] = linear[cell // 2 :: 2, cell % 2 :: 2, "RGB".index(letter)]
    return raw


def grey(photo):
    return cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)


@pytest.mark.parametrize(
    ("layout", "store", "said"),
    [
        ("raw16", partial(mosaic, pattern="GRBG", white=65472), "white balance"),
        ("raw16", partial(mosaic, pattern="BGGR", white=1023), "white balance"),
        ("y8", grey, "grey"),
        ("y16", lambda photo: grey(photo).astype(np.uint16) << 8, "grey"),
        ("raw10", grey, "left out"),
        ("bgra8", lambda photo: cv2.cvtColor(photo, cv2.COLOR_RGB2BGRA), ""),
        ("yuyv", lambda photo: cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_YUYV), ""),
        ("uyvy", lambda photo: cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_UYVY), ""),
    ],
)
def test_realsense_colour_in_each_format(tmp_path, layout, store, said):
    depths, photos = scene()[0].depths[:2], [cv2.blur(photo, (7, 7)) for photo in scene()[0].colors[:2]]
    photos = [cv2.normalize(photo, None, 0, 255, cv2.NORM_MINMAX) for photo in photos]
    take = write.Take(CAMERA, depths, [store(photo) for photo in photos])
    capture = open_capture(write.realsense(tmp_path / "take.db3", take, layout=layout), head="top")
    assert said in "".join(capture.notes) and capture.has_color == (said != "left out")
    if capture.has_color:
        wanted = grey(photos[1])[..., None] if said == "grey" else photos[1]
        assert np.mean(np.abs(capture.frame(1).color - wanted.astype(int))) < (15 if layout == "raw16" else 6)


def test_realsense_bag():
    """The library no longer writes this format. Version 2.56 wrote the file, with `write.realsense` and TILT, SHIFT."""
    pytest.importorskip("rosbags")
    capture = open_capture(Path(__file__).with_name("realsense.bag"))
    assert (len(capture), capture.camera) == (2, Camera(64, 48, 42, 42, 31.5, 23.5))
    for index in (1, 0):
        frame, truth = capture.frame(index), shoot(figure(90 * index), rays=rays_of(capture.camera))
        np.testing.assert_allclose(frame.depth, truth.depth, atol=0.0002)
        assert np.median(np.abs(frame.color - truth.color.astype(int))) < 10


def test_distortion_in_a_folders_intrinsics(tmp_path):
    distortion, turns = [-0.15, 0.03, 0.002, -0.001, 0], (0, 60)
    shots = [shoot(figure(turn), rays=lens_rays(CAMERA, distortion)) for turn in turns]
    take = write.Take(CAMERA, [shot.depth for shot in shots], [shot.color for shot in shots])
    assert_on_the_figure(open_capture(write.plain(tmp_path, take, extra={"coeffs": distortion})), turns)
