"""One scene, written in every layout, gives the same points and colours."""

import shutil
import zipfile
from dataclasses import replace
from functools import partial

import capture_writers as write
import numpy as np
import pytest
import tifffile
from capture_layouts import assert_same_scene, scene
from capture_scene import CAMERA, figure, shoot

from nsf.capture.formats.clouds import read_cloud
from nsf.capture.reading import open_capture
from nsf.capture.segmentation.person import find_person
from nsf.geometry.camera import Camera


def as_floats(factor):
    return lambda depth: np.where(depth > 0, depth * factor, np.nan).astype(np.float32)


LAYOUTS = {
    "plain": write.plain,
    "unpadded": partial(write.plain, depth="Depth/{}.png", color="rgb/frame {}.png"),
    "open3d": partial(
        write.plain, color="image/{:06}.jpg", store=partial(write.whole, scale=4000), extra={"depth_scale": 4000}
    ),
    "side by side": partial(write.plain, depth="frame-{:06}.depth.png", color="frame-{:06}.color.jpg"),
    "numbered camera": partial(write.plain, depth="depth/cam1.{}.png", color="color/cam1.{}.jpg"),
    "large colour": partial(write.plain, zoom=2.5),
    "small colour": partial(write.plain, zoom=0.75),
    "tiff": partial(write.plain, depth="depth/{}.tif"),
    "tiff in metres": partial(write.plain, depth="depth/{}.tiff", store=as_floats(1)),
    "exr": partial(write.plain, depth="depth/{}.exr", store=as_floats(1)),
    "npy in metres": partial(write.plain, depth="depth/{}.npy", store=as_floats(1)),
    "npy in millimetres": partial(write.plain, depth="depth/{}.npy", store=as_floats(1000)),
    "tum": write.tum,
    "stray": write.stray,
    "r3d": write.record3d,
    "early r3d": partial(write.record3d, sized=False),
    "record3d export": write.record3d_export,
    "ply": write.ply,
    "pcd": write.pcd,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_scene(tmp_path, layout):
    assert_same_scene(open_capture(LAYOUTS[layout](tmp_path / "Zoë's 1st take", scene()[0])))


def test_tiff_of_doubles(tmp_path):
    write.plain(tmp_path, scene()[0], depth="depth/{}.tif")
    for index, depth in enumerate(scene()[0].depths):
        tifffile.imwrite(tmp_path / f"depth/{index}.tif", depth.astype(float))
    assert_same_scene(open_capture(tmp_path))


def test_unpacked_r3d(tmp_path):
    with zipfile.ZipFile(write.record3d(tmp_path / "take.r3d", scene()[0])) as archive:
        archive.extractall(tmp_path / "take")
    assert_same_scene(open_capture(tmp_path / "take"))


TEXT_CLOUDS = {
    "a.ply": "ply\nformat ascii 1.0\ncomment Zoë\nelement vertex 2\nproperty float x\nproperty float y\n"
    "property double z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\nelement face 1\n"
    "property list uchar int vertex_indices\nend_header\n0.5 -1 2 1 0 1\n0 0.25 3e0 0 1 0\n3 0 1 1\n",
    "a.pcd": "# Zoë\nVERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 2\nHEIGHT 1\n"
    "VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 2\nDATA ascii\n0.5 -1 2 65537\n0 0.25 3e0 256\n",
}


@pytest.mark.parametrize("name", TEXT_CLOUDS)
def test_text_clouds_however_they_were_saved(tmp_path, name):
    for start, space, end in (("", " ", "\n"), ("\ufeff", "\t", "\r\n"), (" ", "  ", " \r"), ("", " ", "\n \n")):
        (tmp_path / name).write_bytes((start + TEXT_CLOUDS[name].replace(" ", space).replace("\n", end)).encode())
        points, colors = read_cloud(tmp_path / name)
        assert (points.tolist(), colors.tolist()) == ([[0.5, -1, 2], [0, 0.25, 3]], [[1, 0, 1], [0, 1, 0]])


def test_clouds_of_the_person_alone_with_y_up_in_millimetres(tmp_path):
    capture = open_capture(write.ply(tmp_path / "clouds", scene(False)[0], (1000, -1000, -1000)))
    assert (capture.camera.fx, capture.camera.fy) == pytest.approx((CAMERA.fx, CAMERA.fy), abs=0.01)
    assert_same_scene(capture, background=False, factors=(1, -1, -1))


@pytest.mark.parametrize("shuffled", [False, True], ids=["in rows", "shuffled"])
@pytest.mark.parametrize("factors", [(-1, -1, 1), (1, 1, 1)], ids=["kinect sdk", "y down"])
def test_clouds_without_a_floor_come_out_upright_and_not_mirrored(tmp_path, factors, shuffled):
    capture = open_capture(write.ply(tmp_path / "clouds", scene(False)[0], factors, shuffled))
    np.testing.assert_allclose(capture.to_recorded, np.diag(factors))
    assert_same_scene(capture, background=False, factors=factors)


def test_the_order_of_a_clouds_points_outweighs_the_shape_of_the_person(tmp_path):
    handstand = [(a * (1, -1, 1) + (0, 1.75, 0), b * (1, -1, 1) + (0, 1.75, 0), radius) for a, b, radius in figure()]
    shot = shoot(handstand, room=[])
    clouds = write.ply(tmp_path / "clouds", write.Take(CAMERA, [shot.depth], [shot.color]), (-1, -1, 1))
    for head in ("auto", "bottom"):
        np.testing.assert_allclose(open_capture(clouds, head=head).to_recorded, np.diag([-1, -1, 1]))


@pytest.mark.parametrize(("writer", "background"), [(write.stray, True), (write.plain, False)])
@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_camera_on_its_side_answers_in_its_own_frame(tmp_path, writer, background, quarters):
    take, camera = scene(background)[0], CAMERA
    for _ in range(quarters):
        camera = Camera(camera.height, camera.width, camera.fy, camera.fx, camera.height - 1 - camera.cy, camera.cx)
    rolled = (
        [np.ascontiguousarray(np.rot90(image, -quarters)) for image in each] for each in (take.depths, take.colors)
    )
    head = "bottom" if quarters == 2 and not background else "auto"
    capture = open_capture(writer(tmp_path, write.Take(camera, *rolled)), head=head)
    assert_same_scene(replace(capture, to_recorded=np.eye(3)), background)
    upright = capture.camera.unproject(capture.frame(0).depth) @ capture.to_recorded.T
    recorded = camera.unproject(np.rot90(take.depths[0], -quarters))
    np.testing.assert_allclose(np.rot90(upright, -quarters), recorded, atol=0.001)


def test_litter_and_missing_frames_shift_nothing(tmp_path):
    take = scene()[0]
    write.plain(tmp_path, take, depth="depth/{}.png", color="color/{}.png")
    for litter in (
        ".DS_Store",
        "depth/._1.png",
        "depth/Thumbs.db",
        "color/._2.png",
        "depth/preview.png",
        "depth/3 copy.png",
    ):
        (tmp_path / litter).write_bytes(b"\0\5\26\7")
    shutil.copytree(tmp_path / "color", tmp_path / "depth_preview")
    (tmp_path / "depth/4.png").unlink()
    (tmp_path / "color/7.png").unlink()
    for chosen in (tmp_path, tmp_path / "depth", tmp_path / "depth/2.png", tmp_path / "intrinsics.json"):
        capture = open_capture(chosen)
        assert len(capture) == 11
        for index, number in enumerate([0, 1, 2, 3, *range(5, 12)]):
            np.testing.assert_allclose(capture.frame(index).depth, take.depths[number], atol=0.0006)
            assert np.array_equal(capture.frame(index).color, None if number == 7 else take.colors[number])


@pytest.mark.parametrize("name", [lambda index: index, lambda index: index // 2], ids=["frame numbers", "counted"])
def test_colour_at_half_the_rate_goes_with_its_own_moment(tmp_path, name):
    take = scene()[0]
    shutil.rmtree(write.plain(tmp_path, take) / "color")
    for index in range(0, 12, 2):
        write.save(tmp_path / f"color/{name(index)}.png", take.colors[index])
    capture = open_capture(tmp_path)
    for index in range(12):
        assert np.array_equal(capture.frame(index).color, None if index % 2 else take.colors[index])


def test_previews_and_camera_paths_beside_oddly_named_folders(tmp_path):
    write.plain(tmp_path, scene()[0], depth="Depth.16bit/{}.png", color="rgb.v2/{}.jpg")
    shutil.copytree(tmp_path / "rgb.v2", tmp_path / "depth_vis")
    (tmp_path / "intrinsics.json").rename(tmp_path / "Depth.16bit/intrinsics.json")
    assert_same_scene(open_capture(tmp_path))
    (tmp_path / "Depth.16bit/intrinsics.json").rename(tmp_path / "camera_primesense.json")
    (tmp_path / "camera_path.json").write_text("{}")
    assert open_capture(tmp_path, depth_scale=0.001).depth_scale == 1000


def test_a_stray_scanner_folder_that_lost_its_video(tmp_path):
    write.save(tmp_path / "depth/000000.png", write.whole(scene()[0].depths[0]))
    np.savetxt(tmp_path / "camera_matrix.csv", scene()[0].matrix(7.5), delimiter=",")
    (tmp_path / "odometry.csv").touch()
    assert vars(open_capture(tmp_path).camera) == pytest.approx(vars(CAMERA))


def test_colour_of_another_view_is_left_out_and_said_so(tmp_path):
    take = scene()[0]
    capture = open_capture(write.plain(tmp_path, replace(take, colors=[photo[:144] for photo in take.colors])))
    assert capture.frame(0).color is None
    assert "256x144" in capture.notes[0]


def test_video_frames_come_in_any_order(tmp_path):
    take = replace(scene()[0], colors=[np.full((192, 256, 3), 20 * index, np.uint8) for index in range(12)])
    capture = open_capture(write.stray(tmp_path, take))
    for index in [*np.random.default_rng(0).permutation(12), 11, 11, 0]:
        assert capture.frame(index).color.mean() == pytest.approx(20 * index, abs=4)


def test_masks_say_who_the_person_is(tmp_path):
    shots = [shoot(figure(turn, (-0.5, 0, -0.8)), figure(turn, (0.4, 0, 0))) for turn in (0, 40)]
    write.plain(tmp_path, write.Take(CAMERA, [shot.depth for shot in shots], [shot.color for shot in shots]))
    for index, shot in enumerate(shots):
        write.save(tmp_path / f"mask/{index:06}.png", shot.person.astype(np.uint8) * (255, 1)[index])
    for view, shot in zip(find_person(open_capture(tmp_path)), shots, strict=True):
        assert view.mask.sum() == pytest.approx(shot.person.sum(), rel=0.02)
