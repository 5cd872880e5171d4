"""`nsf animate` and `nsf export` on a fitted avatar."""

from pathlib import Path

import numpy as np
import pytest
import trimesh

from export.players import assert_valid, document_of
from motion.test_motion_face import ROWS, text_of
from motion.walking import Style, bvh_text, jump, walk, worst_drift
from nsf import Avatar, animate, load_motion
from nsf.cli import main


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_animate_walks_the_avatar_along_the_floor(avatar_file, tmp_path):
    (tmp_path / "walk.bvh").write_text(bvh_text(walk(seconds=2)[0], Style()))
    assert run("animate", avatar_file, tmp_path / "walk.bvh", "-o", tmp_path / "frames.npz", "--fps", 30) == 0
    with np.load(tmp_path / "frames.npz") as frames:
        assert frames["joints"].shape == (60, len(Avatar.load(avatar_file).joints), 3)
        assert worst_drift(frames["joints"], walk(seconds=2, fps=30)[1]) < 0.005
        assert np.abs(frames["vertices"][..., 1].min(1)).max() < 0.03


def test_what_was_assumed_is_said_and_the_options_settle_it(tmp_path, capsys):
    avatar, motion, output = Path(__file__).parents[1] / "avatar/version2.nsf", tmp_path / "a.npz", tmp_path / "b.npz"
    source, _ = jump(0.4, 30)
    np.savez(motion, poses=np.degrees(source.poses), trans=100 * source.translations)
    heights = []
    for options in ([], ["--unit", "cm", "--angles", "degrees", "--source-fps", 30, "--up", "y"]):
        assert run("animate", avatar, motion, "-o", output, *options) == 0
        said = capsys.readouterr().err
        assert all((word in said) != bool(options) for word in ("--unit", "--angles", "--source-fps"))
        with np.load(output) as frames:
            heights.append(np.ptp(frames["joints"][:, 0, 1]))
    assert heights[0] == pytest.approx(heights[1]) == pytest.approx(0.4, abs=0.06)


def test_animate_plays_the_captured_performance_by_default(avatar_file, tmp_path):
    assert run("animate", avatar_file, "-o", tmp_path / "frames.npz", "--mesh", "body") == 0
    with np.load(tmp_path / "frames.npz") as frames:
        np.testing.assert_allclose(frames["joints"][:, 0], Avatar.load(avatar_file).performance.translations, atol=1e-5)


@pytest.mark.parametrize(("command", "name"), [("animate", "me.glb"), ("export", "me.GLB"), ("export", "me.ply")])
def test_written_files_hold_the_avatars_mesh(avatar_file, tmp_path, command, name):
    assert run(command, avatar_file, "-o", tmp_path / name) == 0
    mesh = trimesh.load(tmp_path / name, force="mesh", process=False)
    assert len(mesh.faces) == len(Avatar.load(avatar_file).rig().faces)


@pytest.mark.parametrize(
    ("output", "message"), [("out.fbx", ".glb or .npz"), ("walk.npz", "also an input"), ("walk.npz/a.glb", "written")]
)
def test_the_output_is_checked_before_any_input_is_opened(tmp_path, capsys, output, message):
    (tmp_path / "walk.npz").write_text("earlier")
    assert run("animate", tmp_path / "absent.nsf", tmp_path / "walk.npz", "-o", tmp_path / output) == 1
    assert message in capsys.readouterr().err and (tmp_path / "walk.npz").read_text() == "earlier"


def test_a_performance_saved_as_bvh_loads_back(avatar_file, tmp_path):
    assert run("animate", avatar_file, "-o", tmp_path / "me.bvh") == 0
    avatar = Avatar.load(avatar_file)
    rig, again = avatar.rig("body"), load_motion(tmp_path / "me.bvh", avatar.joints.numpy())
    assert np.abs(animate(rig, again).joints - animate(rig, avatar.performance).joints).max() < 1e-4


def test_motions_become_clips_with_their_names_and_the_face_take(avatar_file, tmp_path):
    (tmp_path / "take.csv").write_text(text_of(ROWS))
    paths = [tmp_path / name for name in ("walk.bvh", "walk.txt")]
    for path in paths:
        path.write_text(bvh_text(walk(seconds=0.3)[0], Style()))
    options = "--face", tmp_path / "take.csv", "--bones", "unreal", "--keys", 2, "--mesh", "128"
    assert run("animate", avatar_file, *paths, "-o", tmp_path / "me.glb", *options) == 0
    document = document_of(tmp_path / "me.glb")
    assert [clip["name"] for clip in document["animations"]] == ["walk", "walk_2"]
    mesh = document["meshes"][0]
    assert len(mesh["weights"]) <= 55 and mesh["weights"][mesh["extras"]["targetNames"].index("jawOpen")] > 0
    assert_valid(tmp_path / "me.glb")


def test_an_old_avatar_becomes_a_vrm_with_its_licence(tmp_path, capsys):
    avatar, options = Path(__file__).parents[1] / "avatar/version2.nsf", ("--name", "Ada", "--allow", "sharing,profit")
    assert run("export", avatar, "-o", tmp_path / "me.vrm", *options) == 0 and "cannot blink" in capsys.readouterr().err
    meta = document_of(tmp_path / "me.vrm")["extensions"]["VRMC_vrm"]["meta"]
    assert (meta["name"], meta["allowRedistribution"], meta["commercialUsage"]) == ("Ada", True, "personalProfit")
    assert run("export", avatar, "-o", tmp_path / "me.glb", *options) == 1 and "--allow" in capsys.readouterr().err
    assert run("animate", avatar, "a.bvh", "b.bvh", "-o", tmp_path / "me.npz") == 1
    assert "only one motion" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1


def test_a_vrm_has_the_game_mesh_and_an_obj_its_quads(avatar_file, tmp_path):
    assert run("export", avatar_file, "-o", tmp_path / "me.vrm") == 0
    document = document_of(tmp_path / "me.vrm")
    corners = sum(document["accessors"][each["indices"]]["count"] for each in document["meshes"][0]["primitives"])
    assert corners <= 3 * 32_000 and len(document["images"]) >= 2 and len(document["materials"]) == 5
    assert run("export", avatar_file, "-o", tmp_path / "me.obj", "--mesh", "game") == 0
    sides = [line.count(" ") for line in (tmp_path / "me.obj").read_text().splitlines() if line.startswith("f ")]
    assert 3 * (sum(sides) - 2 * len(sides)) == corners and np.mean(sides) > 3.9
    assert_valid(tmp_path / "me.vrm")
