"""Intrinsics in each form in which people save or type them."""

import json

import capture_writers as write
import numpy as np
import pytest
from capture_layouts import lens_rays, scene
from capture_scene import CAMERA, figure, off_the_figure, shoot

from nsf.capture.points import oriented_points
from nsf.capture.reading import open_capture
from nsf.capture.segmentation.person import find_person
from nsf.geometry.camera import Camera

FX, FY, CX, CY = CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy
INTRINSICS = {
    "intrinsic.json": json.dumps(
        {"width": 256, "height": 192, "ppx": CX, "ppy": CY, "fx": FX, "fy": FY, "coeffs": [0] * 5}
    ),
    "camera.json": "\ufeff" + json.dumps({"FX": str(FX), "FY": FY, "CX": CX, "CY": CY}),
    "calibration.json": json.dumps({"depth": {"K": [[FX, 0, CX], [0, FY, CY], [0, 0, 1]]}}),
    "rgb_camera.json": json.dumps({"colorIntrinsics": {"fx": FX, "fy": FY, "cx": CX, "cy": CY}, "depth_scale": 1000}),
    "camera_intrinsic.json": json.dumps(
        {"w": 512, "h": 384, "K": [2 * FX, 0, 2 * CX + 0.5, 0, 2 * FY, 2 * CY + 0.5, 0, 0, 1]}
    ),
    "K.txt": f"# K\r\n{FX}\t0\t{CX}\r\n0\t{FY}\t{CY}\r\n0\t0\t1\r\n",
    "intrinsic_depth.txt": f"{FX} 0 {CX} 0\n0 {FY} {CY} 0\n0 0 1 0\n0 0 0 1",
    "intrinsics.txt": f"cx = {CX}\ncy = {CY}\nfx = {FX}\nfy = {FY}",
    "calib.csv": f"sep=;\nMy camera\nCX;CY;FX;FY\npx;px;px;px\n{CX};{CY};{FX};{FY}\n",
}


@pytest.mark.parametrize("name", INTRINSICS)
def test_intrinsics_in_every_form(tmp_path, name):
    write.save(tmp_path / "depth/0.png", write.whole(scene()[0].depths[0]))
    (tmp_path / name).write_text(INTRINSICS[name], "utf-8")
    assert vars(open_capture(tmp_path).camera) == pytest.approx(vars(CAMERA))


def test_a_sensors_name_brings_its_lens_and_its_units(tmp_path):
    """The lens of an Orbbec Femto Bolt, which has the same optics, is written with quite other coefficients."""
    rays = lens_rays(Camera(320, 288, 252.3, 252.3, 165.75, 167.25), [8.69, 4.468, 0, 0, 0.173, 9.017, 7.379, 1.056])
    write.save(tmp_path / "azure/depth/0.png", write.whole(shoot(figure(), rays=rays).depth))
    points = oriented_points(find_person(open_capture(tmp_path / "azure", intrinsics="azure-kinect"))[0])[0]
    assert np.percentile(off_the_figure(points, figure()), 95) < 0.002
    write.save(tmp_path / "tum/depth/0.png", np.full((480, 640), 10_000, np.uint16))
    assert open_capture(tmp_path / "tum", intrinsics="tum-fr3").frame(0).depth[0, 0] == pytest.approx(2)


def test_typed_intrinsics_a_sensor_and_a_scale_override_the_folder(tmp_path):
    write.plain(tmp_path, scene()[0])
    assert open_capture(tmp_path, intrinsics="200, 201, 128, 96").camera == Camera(256, 192, 200, 201, 128, 96)
    assert open_capture(tmp_path, intrinsics="PrimeSense").camera == Camera(256, 192, 210, 210, 127.5, 95.5)
    np.testing.assert_allclose(
        open_capture(tmp_path, depth_scale=2000).frame(0).depth, scene()[0].depths[0] / 2, atol=0.001
    )
