"""Exported files, judged by Khronos's validator and by importing them into Blender and trimesh."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from export.players import assert_valid
from motion.walking import positions, walk
from nsf.avatar.rig import Rig
from nsf.body.clip import Motion
from nsf.body.model import built_in_body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import strongest_weights
from nsf.core.errors import NsfError
from nsf.export.avatars import export_avatar
from nsf.export.gltf import CameraPath, Morphs, write_glb
from nsf.export.surface import TexturedMesh, png
from nsf.motion.animation import animate, write_animation

MOTION = walk(seconds=0.5, fps=24)[0]
MOTION.poses[:, 0, 1] = np.linspace(2.5, 4, len(MOTION.poses))
TO_BLENDER = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.fixture(scope="module")
def rig():
    """Keys local to a knee, a shoulder and nothing, and one over the whole body; red above the waist, blue below."""
    body = built_in_body()
    noise = 0.02 * torch.randn(4, *body.vertices.shape, generator=torch.Generator().manual_seed(0))
    weights = strongest_weights(body.weights)
    keys = noise * torch.stack([weights[:, 4], weights[:, 16], 0 * weights[:, 0], weights.sum(1)])[..., None]
    corners = body.vertices[body.faces]
    uv = corners[..., :2] / torch.tensor([5.0, 2.0]) + torch.tensor([0.25, 0.0])
    uv[corners[..., 2].mean(1) < 0, :, 0] += 0.5
    texture = torch.zeros(16, 16, 3, dtype=torch.uint8)
    texture[:8, :, 0] = texture[8:, :, 2] = 255
    return Rig(
        body.joints,
        body.vertices,
        body.faces,
        weights,
        keys,
        lambda turns: turns[:, [4, 16, 1, 2], 1, 2] * 0.7 + 0.2,
        uv,
        texture,
    )


@pytest.fixture
def bpy():
    module = pytest.importorskip("bpy")
    module.ops.wm.read_factory_settings(use_empty=True)
    module.context.scene.render.fps = 24
    return module


def vertices_in_blender(bpy, name, frame):
    bpy.context.scene.frame_set(frame)
    shown = bpy.data.objects[name].evaluated_get(bpy.context.evaluated_depsgraph_get())
    vertices = np.empty((len(shown.data.vertices), 3), np.float32)
    shown.data.vertices.foreach_get("co", vertices.ravel())
    return trimesh.transform_points(vertices, np.array(shown.matrix_world)) @ TO_BLENDER.T


def posed(rig, motion):
    return rig.posed(torch.tensor(motion.poses), torch.tensor(motion.translations)).numpy()


def assert_red_above_blue(vertices, colors):
    assert (colors[vertices[:, 1] > 1.2, :3] == (255, 0, 0)).all()
    assert (colors[(vertices[:, 1] < 0.8) & (vertices[:, 1] > 0.2), :3] == (0, 0, 255)).all()


@pytest.mark.parametrize("kind", ["animated", "still", "one frame", "bare"])
def test_an_avatar_is_valid_gltf(rig, tmp_path, kind):
    bare = replace(rig, uv=None, texture=None, keys=rig.keys[:0], encoder=lambda turns: turns[:, :0, 0, 0])
    motion = {"still": None, "one frame": walk(seconds=1 / 60)[0]}.get(kind, MOTION)
    export_avatar(bare if kind == "bare" else rig, tmp_path / "Zoë 1.glb", motion)
    assert_valid(tmp_path / "Zoë 1.glb")


def test_an_animated_avatar_comes_back_into_blender(rig, bpy, tmp_path):
    export_avatar(rig, tmp_path / "me.glb", MOTION)
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "me.glb"))
    (mesh,) = (shown for shown in bpy.data.objects if shown.find_armature())
    assert {bone.name for bone in mesh.find_armature().data.bones} == set(SMPL.names)
    assert len(mesh.data.shape_keys.key_blocks) == 6 and tuple(bpy.data.images[0].size) == (16, 16)
    assert rig.key_weights(torch.tensor(MOTION.poses)).min() < -0.1
    for frame, expected in enumerate(posed(rig, MOTION)):
        np.testing.assert_allclose(vertices_in_blender(bpy, mesh.name, frame)[: len(expected)], expected, atol=2e-5)


def test_local_keys_take_little_room(rig, tmp_path):
    export_avatar(rig, tmp_path / "local.glb")
    export_avatar(replace(rig, keys=rig.keys + 0.01), tmp_path / "dense.glb")
    saved = (tmp_path / "dense.glb").stat().st_size - (tmp_path / "local.glb").stat().st_size
    assert saved > 0.6 * rig.keys.numel() * 4


@pytest.mark.parametrize("suffix", ["glb", "obj", "ply"])
def test_still_files_hold_the_t_pose_and_its_colours(rig, tmp_path, suffix):
    export_avatar(rig, tmp_path / f"my avatar.{suffix}")
    mesh = trimesh.load(tmp_path / f"my avatar.{suffix}", force="mesh", process=False)
    expected = rig.vertices if suffix == "glb" else rig.shaped(torch.zeros(1, 24, 3))[0]
    np.testing.assert_allclose(mesh.triangles, expected[rig.faces], atol=1e-5)
    colors = mesh.visual.vertex_colors if suffix == "ply" else mesh.visual.to_color().vertex_colors
    assert_red_above_blue(mesh.vertices, colors)


def test_side_files_replace_only_their_own_earlier_versions(rig, tmp_path):
    def texture_of(name):
        return np.array(trimesh.load_mesh(tmp_path / name).visual.material.image.convert("RGB"))

    for name in ("my_model.mtl", "my_model_texture.png"):
        (tmp_path / name).write_text("mine")
    for shade, name in enumerate(["my model.obj", "my_model.obj"] * 2):
        export_avatar(replace(rig, texture=torch.full_like(rig.texture, shade)), tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 8
    assert (texture_of("my model.obj") == 2).all() and (texture_of("my_model.obj") == 3).all()

    edited = [tmp_path / name for name in ("my_model_2.mtl", "my_model_texture_2.png")]
    edited[0].write_bytes(edited[0].read_bytes().replace(b"Ks 0 0 0", b"Ks 1 1 1"))
    edited[1].write_bytes(png(rig.texture.numpy()))
    kept = {path: path.read_bytes() for path in [*edited, tmp_path / "my_model.mtl", tmp_path / "my_model_texture.png"]}
    export_avatar(rig, tmp_path / "my model.obj")
    assert kept == {path: path.read_bytes() for path in kept} and list(kept.values())[2:] == [b"mine"] * 2
    np.testing.assert_array_equal(texture_of("my model.obj"), rig.texture)


@pytest.mark.parametrize("orthographic", [True, False])
def test_a_sheet_with_morphs_and_a_camera(bpy, tmp_path, orthographic):
    random, path = np.random.default_rng(0), tmp_path / "sheet.glb"
    vertices, faces = random.normal(size=(5, 3)), np.array([[0, 1, 2], [2, 1, 3], [2, 3, 4]])
    morphs = Morphs(random.normal(size=(2, 5, 3)), random.uniform(-2, 2, (6, 2)))
    camera = CameraPath(
        Rotation.random(6, random_state=0).as_matrix(), random.normal(size=(6, 3)), 1.5, 0.8, orthographic
    )
    write_glb(path, TexturedMesh(vertices, faces), morphs=morphs, camera=camera, fps=24, name="sheet")
    bpy.ops.import_scene.gltf(filepath=str(path))
    for frame, weights in enumerate(morphs.weights):
        expected = vertices + np.tensordot(weights, morphs.offsets, 1)
        np.testing.assert_allclose(vertices_in_blender(bpy, "sheet", frame), expected, atol=1e-5)
        placed = TO_BLENDER @ np.array(bpy.data.objects["Camera"].matrix_world)[:3]
        np.testing.assert_allclose(
            placed, np.column_stack([camera.rotations[frame], camera.positions[frame]]), atol=1e-5
        )
    assert_valid(path)


def test_a_failed_export_leaves_the_old_file(rig, tmp_path):
    (tmp_path / "me.glb").write_text("earlier")
    with pytest.raises(NsfError, match="NaN"):
        export_avatar(replace(rig, keys=rig.keys * torch.nan), tmp_path / "me.glb")
    with pytest.raises(NsfError, match=r"\.glb"):
        export_avatar(rig, tmp_path / "me.obj", MOTION)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_animate_gives_every_frame_with_joints(rig):
    motion = walk(seconds=1.5, fps=24)[0]
    frames = animate(rig, motion)
    np.testing.assert_allclose(frames.vertices, posed(rig, motion), atol=1e-6)
    np.testing.assert_allclose(frames.joints, positions(motion, rig.joints.numpy()), atol=1e-5)
    assert frames.uv.shape == (len(frames.faces), 3, 2) and frames.texture.dtype == np.uint8
    with pytest.raises(NsfError, match=r"limit is 8 GB"):
        animate(
            replace(rig, vertices=torch.zeros(90_000, 3)),
            Motion(np.zeros((100_000, 24, 3), np.float32), np.zeros((100_000, 3), np.float32), 30),
        )


@pytest.mark.parametrize("fps", [1, 24, 100])
def test_frames_written_in_batches_are_those_made_in_memory(rig, tmp_path, fps):
    motion = MOTION.resampled(fps)
    write_animation(rig, motion, tmp_path / "frames.npz")
    expected = {name: array for name, array in vars(animate(rig, motion)).items() if array is not None}
    with np.load(tmp_path / "frames.npz") as written:
        assert set(written) == set(expected)
        for name, array in expected.items():
            assert written[name].dtype == array.dtype
            np.testing.assert_allclose(written[name], array, atol=1e-6)
