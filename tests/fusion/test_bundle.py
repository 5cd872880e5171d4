"""Photometric bundle adjustment, on exact photos of a patterned body."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from filming import BODY, CAMERA, film, in_color, joint_errors, standing
from nsf.body.skeleton import SMPL
from nsf.body.skinning import skin, transform, weight_on
from nsf.fusion.bundle import adjust_bundle
from nsf.fusion.photos import Photo
from nsf.fusion.settings import BundleSettings
from nsf.geometry.mesh import vertex_normals
from nsf.geometry.pixels import cover, to_bytes
from nsf.registration.state import moved, state_bones

TURN = standing(np.linspace(0, 5.2, 6))
SETTINGS = BundleSettings(rounds=((0.007, 0.03, 0), *[(0.005, 0.02, 2)] * 4), matting_rounds=(1,), fairing=1)
NO_OFFSETS = torch.zeros(len(TURN), *BODY.vertices.shape)


@cache
def photos():
    found, fine = [], CAMERA.resized(2 * CAMERA.width, 2 * CAMERA.height)
    views = in_color(film(TURN), TURN).views
    for view, posed in zip(views, skin(BODY.vertices, BODY.weights, state_bones(TURN, BODY.joints)), strict=True):
        seen = cover(fine.project(posed), BODY.faces, fine.height, fine.width)
        color = to_bytes(seen.image(160 + 60 * (90 * seen.of_vertices(BODY.vertices)).sin(), 20.0)).numpy()
        crop = np.s_[40:250, 60:260]
        parts = {name: getattr(view, name)[crop] for name in ("depth_mm", "mask", "silhouette", "outline")}
        view = replace(view, left=60, top=40, camera=CAMERA.cropped(60, 40, 200, 210), slack=2, **parts)
        found.append(Photo.of(view, color, 2))
    return found


def across(states):
    """Metres across the image between the joints and the truth."""
    found, true = (CAMERA.project(transform(state_bones(each, BODY.joints), BODY.joints)) for each in (states, TURN))
    return ((found - true)[..., :2].norm(dim=2) * true[..., 2] / CAMERA.fx).mean()


def test_poses_that_the_depth_misplaced_are_put_on_the_photos_and_a_still_person_keeps_one_pose():
    torch.manual_seed(0)
    steps = torch.zeros_like(TURN)
    steps[:, 0] = 0.006 * torch.randn(6, 3)
    steps[:, 1] = 0.03 * torch.randn(6, 3)
    steps[:, 1 + SMPL["left_hip"], 2] = 0.03
    start = moved(TURN, steps)
    found = adjust_bundle(BODY, NO_OFFSETS, start, photos(), True, SETTINGS)[1]
    assert across(found) < across(start) / 3
    torch.testing.assert_close(found[1:, 2:], found[:-1, 2:])


def test_a_surface_that_the_depth_fattened_is_brought_back():
    normals, legs = vertex_normals(BODY.vertices, BODY.faces), weight_on(BODY.weights, SMPL.group("legs")) > 0.9
    wide = replace(BODY, vertices=BODY.vertices + 0.007 * normals)
    vertices, found = adjust_bundle(wide, NO_OFFSETS, TURN, photos(), False, SETTINGS)
    assert ((vertices - BODY.vertices) * normals).sum(1)[legs].abs().median() < 0.003
    assert joint_errors(found, TURN).mean() < 0.014
