"""Loose clothes in poses and motions that no capture showed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import nsf
from dressing import BODY, draped, dressed_avatar
from nsf.avatar.rig import Rig
from nsf.body.clip import Motion
from nsf.body.layers import covered, split_layers
from nsf.body.skeleton import SMPL
from nsf.body.skinning import weight_on
from nsf.cli import main
from nsf.field.cloth.capture import Evidence, fit_corrections, fit_momentum
from nsf.field.cloth.momentum import WINDOW, Momentum, history
from nsf.field.cloth.prior import find_looseness
from nsf.field.settings import ClothSettings
from nsf.fusion.meshes import remesh
from nsf.geometry.mesh import edges, face_areas, on_border
from nsf.geometry.raster import rasterize
from nsf.geometry.rotations import to_axis_angle, to_matrix
from nsf.motion.animation import animate
from nsf.simulate.moves import walk

LEGS = {
    "kick": {"left_hip": (-90, 0, 5), "left_knee": (10, 0, 0)},
    "knee": {"right_hip": (-70, 0, -5), "right_knee": (80, 0, 0)},
    "lunge": {"left_hip": (-60, 0, 5), "left_knee": (60, 0, 0), "right_hip": (25, 0, -5)},
    "squat": {"pelvis": (20, 0, 0), "left_hip": (-100, 0, 14), "right_hip": (-100, 0, -14), "knee": (110, 0, 0)},
    "sit": {"hip": (-90, 0, 0), "knee": (90, 0, 0)},
}


@pytest.fixture(scope="module")
def avatar(once):
    return once("dressed", lambda _: dressed_avatar())


@pytest.fixture(scope="module")
def rig(avatar):
    return avatar.rig()


def pose(**degrees):
    angles = torch.zeros(1, 24, 3)
    for name, values in degrees.items():
        angles[0, SMPL[name] if name in SMPL.names else SMPL.pair(name)] = torch.tensor(values) * (torch.pi / 180)
    return angles


def posed(rig, angles):
    return rig.posed(angles, rig.joints[:1])[0]


def hem_of(rig):
    return on_border(rig.faces, len(rig.vertices)) & (rig.vertices[:, 1] < 0.6)


def spin(rig, turns, fps=30):
    """A second and a half of so many turns a second, then two and a half of standing."""
    poses = np.zeros((4 * fps, 24, 3), np.float32)
    poses[:, 0, 1] = (2 * np.pi * turns * np.minimum(np.arange(4 * fps) / fps, 1.5) + np.pi) % (2 * np.pi) - np.pi
    return Motion(poses, np.tile(rig.joints[0].numpy(), (4 * fps, 1)), fps)


@pytest.mark.parametrize("name", LEGS)
def test_no_leg_comes_through_a_skirt_which_keeps_its_length(avatar, rig, name):
    body, sheet = split_layers(avatar.surface)
    legs = (covered(body, sheet)[0] & (body.vertices[:, 1] < 0.93))[body.faces].all(1)

    def through(rig):
        """Square centimetres, from all round, in which a leg shows just in front of the outside of the cloth."""
        views = to_matrix(torch.tensor([[0.5, 0, 0]])) @ to_matrix(
            torch.arange(8)[:, None] * torch.tensor([0, 0.785, 0])
        )
        corners = (posed(rig, pose(**LEGS[name])) - rig.joints[0]) @ views.mT * torch.tensor([100, -100, -1])
        corners, cloth = corners + torch.tensor([90, 90, 9]), rig.faces[len(body.faces) :]
        (flesh, face), (behind, fold) = (rasterize(corners, faces, 180, 180) for faces in (body.faces, cloth))
        outside = face_areas(corners, cloth)[..., 2].gather(1, fold.flatten(1).clamp(min=0).long()).view_as(fold) < 0
        return int((legs[face.long()] & outside & (behind > flesh) & (behind < flesh + 0.03)).sum())

    assert through(rig) < 25 and through(replace(rig, keys=0 * rig.keys)) > 100
    pairs, cloth = edges(sheet.faces)[0], posed(rig, pose(**LEGS[name]))[rig.garment]
    stretch = cloth[pairs].diff(dim=1).norm(dim=2) / sheet.vertices[pairs].diff(dim=1).norm(dim=2)
    assert stretch.quantile(0.9) < 1.35


def test_a_skirt_hangs_down_when_the_person_leans_whichever_way_they_face(rig):
    bow = pose(pelvis=(0, 0, 30))
    draped, skinned = (posed(each, bow)[hem_of(rig), 0].mean() for each in (rig, replace(rig, keys=0 * rig.keys)))
    assert draped < skinned - 0.015
    turned = bow.clone()
    turned[0, 0] = to_axis_angle(to_matrix(torch.tensor([0, 2.0, 0])) @ to_matrix(bow[0, 0]))
    torch.testing.assert_close(rig.key_weights(turned), rig.key_weights(bow), atol=2e-3, rtol=0)


def test_only_the_cloth_moves_and_its_keys_are_few_named_and_bounded(rig):
    drape = [name.startswith("drape") for name in rig.key_names]
    assert 0 < sum(drape) <= 32 and len(set(rig.key_names)) == len(rig.keys)
    assert not rig.keys[drape][:, weight_on(rig.weights, SMPL.group("arms", "neck", "feet")) > 0.1].any()
    wild = Motion(*(3 * np.random.default_rng(0).normal(size=size).astype("f4") for size in ((50, 24, 3), (50, 3))), 30)
    assert rig.weights_of(wild).abs().max() <= 1 + 1e-5


def test_a_spin_flares_the_hem_by_the_slider_and_then_it_comes_to_rest(rig):
    def radii(momentum, fps=30):
        motion, swinging = spin(rig, 2, fps), replace(rig, momentum=momentum)
        weights = swinging.weights_of(motion)
        hem = rig.vertices[hem_of(rig)] + torch.tensordot(weights, rig.keys[:, hem_of(rig)], 1)
        torch.testing.assert_close(
            weights[-1:], rig.key_weights(torch.from_numpy(motion.poses[-1:])), atol=1e-3, rtol=0
        )
        return hem[..., ::2].norm(dim=2).mean(1)

    none, little, full = radii(0), radii(0.2), radii(1)
    assert none.diff().abs().max() < 1e-3
    assert none[44] + 0.02 < little[44] < full[44] - 0.01 and full[44] > none[44] + 0.05
    assert full[48] > none[48] + 0.02, "it lags"
    assert radii(1, 60)[88] == pytest.approx(float(full[44]), abs=0.005)


def test_a_frame_depends_only_on_the_window_before_it(rig):
    motion = walk(90, BODY.joints.numpy())
    whole, first = rig.weights_of(motion), 70 - int(WINDOW * motion.fps) - 1
    alone = rig.weights_of(motion.at(np.arange(first, 71)))
    torch.testing.assert_close(alone[-1], whole[70], atol=1e-3, rtol=0)
    assert (whole - rig.key_weights(torch.from_numpy(motion.poses))).abs().max() > 0.02


def test_a_cut_in_the_animation_does_not_fling_the_cloth(rig):
    motion = spin(rig, 0)
    motion.translations[30:, 0] += 5
    assert rig.weights_of(motion).diff(dim=0).abs().max() < 1e-3


def test_the_file_and_the_command_keep_the_momentum(avatar, rig, tmp_path):
    motion = walk(20, BODY.joints.numpy())
    replace(avatar, performance=motion).save(tmp_path / "me.nsf")
    for amount in (0, 1.5):
        assert not main(["animate", str(tmp_path / "me.nsf"), "-o", str(tmp_path / "a.npz"), "--momentum", str(amount)])
        expected = animate(replace(rig, momentum=amount), motion).vertices
        np.testing.assert_allclose(np.load(tmp_path / "a.npz")["vertices"], expected, atol=1e-4)
    assert np.abs(expected - animate(replace(rig, momentum=0), motion).vertices).max() > 0.01


@pytest.mark.parametrize("name", ["moved", "heard", "components", "fitted_momentum", "guard.margins"])
def test_a_damaged_drape_is_refused_when_the_file_is_opened(avatar, tmp_path, name):
    avatar.save(path := tmp_path / "me.nsf")
    arrays = load_file(path)
    part = arrays[f"field.drape.{name}"]
    arrays[f"field.drape.{name}"] = (
        part + 10**6 if name in ("moved", "heard") else part[:, 1:].clone() if part.dim() > 1 else -part
    )
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    save_file(arrays, tmp_path / "damaged.nsf", metadata)
    with pytest.raises(nsf.NsfError, match="damaged"):
        nsf.Avatar.load(tmp_path / "damaged.nsf")


def test_the_capture_decides_the_momentum_and_corrects_the_simulation(avatar):
    drape, motion, frames = avatar.field.drape, walk(60, BODY.joints.numpy()), torch.arange(60)
    rotations = to_matrix(torch.from_numpy(motion.poses))
    movement = drape.movement(rotations, torch.from_numpy(motion.translations), motion.fps)
    true = Momentum(swing=0.5, settling=0.25, billow=float(movement.billow().mean()))
    inputs = drape.inputs(rotations, history(movement, true))
    seen = Evidence(drape.simulate(inputs), 1e7 * torch.eye(drape.count).repeat(60, 1, 1), torch.zeros(60, drape.count))
    found = fit_momentum(drape, movement, rotations, frames, seen)
    assert found.settling <= 0.5 and found.swing == 0.5
    extra = 0.01 * torch.sin(frames / 5)[:, None] * torch.eye(drape.count)[0]
    corrections = fit_corrections(drape, inputs, replace(seen, amounts=seen.amounts + extra), ClothSettings())
    assert (corrections(inputs) - extra).norm() < 0.2 * extra.norm()
    assert corrections(drape.inputs(to_matrix(pose(**LEGS["sit"])))).abs().max() < 0.002


def test_a_shirt_that_strays_rises_with_the_arms_and_a_tight_one_gets_no_keys():
    mesh = remesh(BODY, BODY, "128")
    x, y, _ = mesh.vertices.T
    shirt, sigmas = (y > 0.98) & (y < 1.42) & (x.abs() < 0.3), torch.full_like(y, 0.003)
    assert draped(mesh, find_looseness(mesh, sigmas, ClothSettings())).drape is None
    rig = Rig.of(mesh, draped(mesh, find_looseness(mesh, sigmas + 0.012 * shirt, ClothSettings()), 191))
    sides = shirt & (y < 1.08) & (x.abs() > 0.1)
    down, up = (
        posed(rig, pose(left_shoulder=(0, 0, z), right_shoulder=(0, 0, -z)))[sides, 1].mean() for z in (-50, 60)
    )
    assert up > down + 0.01
