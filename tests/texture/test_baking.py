from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.capture.landmarks.matting import signed_distance
from nsf.capture.recording import Capture, Frame
from nsf.capture.view import View
from nsf.export.preview import relaxed_pose
from nsf.geometry.mesh import vertex_normals
from nsf.geometry.pixels import cover, sample_texture
from nsf.geometry.rotations import to_matrix
from nsf.pipeline.painting import choose_shots
from nsf.simulate.figure import sample_figure
from nsf.simulate.filming import Studio
from nsf.simulate.scans import Scan
from nsf.texture.atlas import texture_size, to_texture
from nsf.texture.bake import bake_texture
from nsf.texture.contact import Probes
from nsf.texture.regions import OwnHands, regions_of
from nsf.texture.settings import TextureSettings
from nsf.texture.shots import Shot
from nsf.texture.vertex_colors import bake_vertex_colors

GREEN = (0, 255, 0)


@pytest.fixture(scope="module")
def figure():
    return sample_figure(512)


def film(figure, count=10, color_scale=1, pose=None):
    studio = Studio(240, 320, color_scale=color_scale)
    sensor, shots = studio.virtual_camera(0.6, 1.8), []
    standing = figure.posed((relaxed_pose() if pose is None else pose)[None], figure.joints[:1])[0]
    for frame in range(count):
        vertices = sensor.from_room(standing @ to_matrix(torch.tensor([0, 2 * np.pi * frame / count, 0])).T)
        depth, color = sensor.shoot(Scan(vertices, figure.faces, figure.uv, figure.texture))
        color[np.kron(depth == 0, np.ones((color_scale, color_scale), bool))] = GREEN
        depth = depth[4:, 10:]
        view = View(frame, 10, 4, studio.camera().cropped(10, 4, 230, 316), depth, depth > 0, None)
        shots.append(Shot.of(vertices, view, color, color_scale))
    return shots


@pytest.fixture(scope="module")
def shots(figure):
    return film(figure)


def body_of(figure):
    return Body.of_one_shape(figure.vertices, figure.faces, figure.weights, figure.joints)


def baked(figure, shots, method=bake_texture, **settings):
    """The colour at the middle of each face."""
    texture = method(body_of(figure), figure.uv, shots, TextureSettings(size=512, **settings))
    assert texture.shape == (512, 512, 3) and texture.dtype == torch.uint8
    return sample_texture(texture, figure.uv.mean(1))


def psnr(figure, colors):
    truth = sample_texture(figure.texture, figure.uv.mean(1))
    above_soles = figure.vertices[figure.faces[:, 0], 1] > 0.03
    colors, truth = colors[above_soles], truth[above_soles]
    gain = (colors * truth).sum() / colors.square().sum()
    return -10 * ((gain * colors - truth) / 255).square().mean().log10()


def green_share(colors):
    return (colors[:, 1] - colors[:, ::2].amax(1) > 50).float().mean()


def test_the_texture_comes_back_and_finer_colour_makes_it_better(figure, shots):
    colors = baked(figure, shots)
    assert psnr(figure, colors) > 27
    assert green_share(colors) == 0
    assert psnr(figure, baked(figure, film(figure, color_scale=2))) > psnr(figure, colors)


def test_alignment_undoes_errors_of_tracking(figure, shots):
    offsets = 0.007 * torch.randn(len(shots), 3, generator=torch.Generator().manual_seed(0))
    shaken = [
        replace(shot, vertices=shot.vertices + offset)
        for shot, offset in zip(shots, offsets - offsets.mean(0), strict=True)
    ]
    aligned = psnr(figure, baked(figure, shaken))
    assert aligned > psnr(figure, baked(figure, shaken, flow_blurs=())) + 0.7


def test_badly_registered_colour_leaves_no_background_on_the_person(figure, shots):
    shifted = [replace(shot, photo=np.roll(shot.photo, 2, 1)) for shot in shots]
    assert green_share(baked(figure, shifted)) < 0.003


def test_something_held_in_front_of_the_chest_leaves_no_mark(figure, shots):
    front, patch = shots[0], np.s_[100:120, 100:120]
    depth, color = front.view.depth_mm.copy(), front.photo.copy()
    assert depth[patch].all()
    depth[patch] -= 100
    color[patch] = GREEN
    covered = replace(front, view=replace(front.view, depth_mm=depth), photo=color)
    assert green_share(baked(figure, [covered, *shots[1:]])) == 0


def test_a_lamp_above_and_changes_of_exposure_are_evened_out(figure):
    plain = replace(figure, texture=torch.full_like(figure.texture, 180))
    shots = [
        replace(shot, photo=(shot.photo * (0.85 + 0.15 * np.cos(0.63 * index))).astype(np.uint8))
        for index, shot in enumerate(film(plain))
    ]
    colors = baked(plain, shots)[:, 0]
    up = vertex_normals(figure.vertices, figure.faces)[figure.faces[:, 0], 1]
    trunk = figure.vertices[figure.faces[:, 0], 0].abs() < 0.15
    assert colors.std() / colors.mean() < 0.025
    assert colors[trunk & (up > 0.4)].mean() / colors[trunk & (up < -0.4)].mean() == pytest.approx(1, abs=0.04)


def test_the_back_of_a_person_seen_only_from_the_front_wears_the_same_clothes(figure, shots):
    colors = baked(figure, shots[:1])
    x, y, z = figure.vertices[figure.faces[:, 0]].unbind(1)
    back = (z < -0.06) & (x.abs() < 0.15)
    shirt, trousers = colors[back & (y > 1.05) & (y < 1.2)], colors[back & (y > 0.3) & (y < 0.8)]
    assert (shirt[:, 0] > shirt[:, 2] + 60).all() and (trousers[:, 2] > trousers[:, 0] + 30).all()
    assert green_share(colors) == 0


@pytest.mark.parametrize("method", [bake_texture, bake_vertex_colors])
def test_with_no_usable_shot_the_texture_is_grey(figure, shots, method):
    lost = replace(shots[0], vertices=shots[0].vertices + 1)
    black = Shot.of(shots[1].vertices, shots[1].view, np.zeros((320, 240, 3), np.uint8), 1)
    assert (baked(figure, [lost, black], method).round() == 128).all()


def test_the_papers_vertex_colours_match_and_leave_the_unseen_grey(figure, shots):
    assert psnr(figure, baked(figure, shots, bake_vertex_colors)) > 23
    back = figure.vertices[figure.faces[:, 0], 2] < -0.11
    assert (baked(figure, shots[:1], bake_vertex_colors)[back].round() == 128).float().mean() > 0.95


def hand_on_hip():
    pose = relaxed_pose()
    pose[SMPL["left_shoulder"], 2] = -1.42
    pose[SMPL["left_elbow"]] = 0
    return pose


def test_a_hand_that_rests_on_the_hip_is_touching_and_the_chest_is_not(figure):
    posed = figure.posed(hand_on_hip()[None], figure.joints[:1])[0]
    freedom = Probes(figure.vertices, TextureSettings()).contact(posed).freedom
    x, y, _ = figure.vertices.unbind(1)
    beside_hip = (y - 0.9).abs() < 0.05
    assert freedom[beside_hip & (x > 0.18)].mean() < 0.2
    assert (freedom[beside_hip & (x < 0.03)] == 1).all()
    assert (freedom[(x.abs() < 0.08) & (y > 1.1)] == 1).all()


def repainted(figure, *coats):
    """The figure with each coat's vertices (V,) in its colour."""

    def colors_of(texels):
        colors = sample_texture(figure.texture, texels.of_corners(figure.uv))
        for where, color in coats:
            colors[where[texels.corners].any(1)] = torch.tensor(color).float()
        return colors

    return replace(figure, texture=to_texture(figure.faces, figure.uv, 512, colors_of))


def without_depth(figure, shot, where, outlined):
    camera, view = shot.view.camera, shot.view
    coverage = cover(camera.project(shot.vertices), figure.faces, camera.height, camera.width)
    lost = coverage.image(coverage.of_vertices(where[:, None].float()))[..., 0].numpy() > 0
    outline = signed_distance(view.mask) if outlined else None
    return replace(shot, view=replace(view, depth_mm=view.depth_mm * ~lost, mask=view.mask & ~lost, outline=outline))


def share_of(colors, color):
    return ((colors - torch.tensor(color)).abs().amax(1) < 35).float().mean()


@pytest.mark.parametrize(("color", "outlined"), [((40, 60, 220), True), ((25, 20, 20), False)])
def test_hair_that_returns_no_depth_is_painted(figure, color, outlined):
    hair = figure.vertices[:, 1] > figure.joints[SMPL["head"], 1] + 0.1
    dyed = repainted(figure, (hair, color))
    colors = baked(dyed, [without_depth(figure, shot, hair, outlined) for shot in film(dyed, 5)])
    assert share_of(colors[hair[figure.faces].all(1)], color) > 0.85
    assert green_share(colors) == 0


def test_a_mesh_that_is_too_large_takes_no_background(figure, shots):
    outlined = [replace(shot, view=replace(shot.view, outline=signed_distance(shot.view.mask))) for shot in shots[::2]]
    fat = [
        replace(shot, vertices=shot.vertices + 0.015 * vertex_normals(shot.vertices, figure.faces)) for shot in outlined
    ]
    assert green_share(baked(figure, fat)) == 0


def fingers_of(figure):
    regions = regions_of(body_of(figure))
    return regions.hands.any(1) & (regions.from_wrist > 0.08)


@pytest.mark.parametrize("skin", [(225, 170, 140), (95, 60, 45)])
def test_hands_that_were_never_seen_have_the_skin_of_the_face(figure, skin):
    regions = regions_of(body_of(figure))
    arms = figure.vertices[:, 0].abs() > 0.25
    dressed = repainted(figure, (regions.face, skin), (arms, (40, 60, 220)))
    hidden = arms & (regions.from_wrist < 0.05) | regions.hands.any(1)
    colors = baked(dressed, [without_depth(figure, shot, hidden, False) for shot in film(dressed, 3)])
    assert share_of(colors[fingers_of(figure)[figure.faces].all(1)], skin) > 0.98


def test_gloves_stay_gloves(figure):
    gloved = repainted(figure, (regions_of(body_of(figure)).hands.any(1), (40, 60, 220)))
    colors = baked(gloved, film(gloved, 5, 2))[fingers_of(figure)[figure.faces].all(1)]
    assert (colors[:, 2] > colors[:, 0] + 100).float().mean() > 0.95


def test_a_cuff_that_the_photos_show_as_skin_has_the_sleeves_colour(figure):
    regions, blue = regions_of(body_of(figure)), (40, 60, 220)
    dressed = repainted(figure, (regions.arms.any(1), blue))
    hands = regions.hands.any(1) & (regions.from_wrist > 0.05)  # The mesh's sleeve reaches further than the real one.
    colors = baked(
        dressed, film(dressed, 4, 2), partial(bake_texture, hands=OwnHands(hands, torch.tensor([True, True])))
    )
    cuffs = regions.hands.any(1) & (regions.from_wrist < 0.04)
    assert (colors[:, 2] > colors[:, 0])[cuffs[figure.faces].all(1)].float().mean() > 0.95
    assert (colors[:, 0] > colors[:, 2])[fingers_of(figure)[figure.faces].all(1)].all()


def test_a_hand_in_the_jackets_pocket_is_bare(figure):
    jacket = repainted(figure, (~regions_of(body_of(figure)).face, (40, 60, 220)))
    colors = baked(jacket, film(jacket, 4, 2, hand_on_hip()))
    left = (fingers_of(figure) & (figure.vertices[:, 0] > 0))[figure.faces].all(1)
    assert (colors[left, 0] > colors[left, 2]).float().mean() > 0.95


def with_hand_astray(figure, hand):
    """Shots of a hand on the hip, which the mesh has 4 cm too far forwards."""
    astray = []
    for shot in film(figure, 6, 2, hand_on_hip()):
        forwards = shot.vertices[figure.vertices[:, 2].argmax()] - shot.vertices[figure.vertices[:, 2].argmin()]
        forwards[1] = 0
        astray.append(replace(shot, vertices=shot.vertices + 0.04 * hand[:, None] * forwards / forwards.norm()))
    return astray


def test_parts_that_touch_are_told_apart_by_their_colours(figure):
    arm = figure.vertices[:, 0] > 0.3
    astray = with_hand_astray(repainted(figure, (arm, GREEN)), arm)
    rest = ~arm[figure.faces].any(1) & (figure.vertices[figure.faces[:, 0], 1] < 1.2)
    assert green_share(baked(figure, astray)[rest]) < green_share(baked(figure, astray, foreign_color=1e9)[rest]) / 2


def test_a_hand_that_is_not_where_the_mesh_has_it_swaps_no_colour_with_the_hip(figure):
    hand = regions_of(body_of(figure)).hands[:, 0]
    colors, (x, y, _) = baked(figure, with_hand_astray(figure, hand)), figure.vertices[figure.faces[:, 0]].unbind(1)
    redness = colors[:, 0] - colors[:, 2]
    assert (redness[(fingers_of(figure) & hand)[figure.faces].all(1)] > 20).float().mean() > 0.98
    assert (redness[(x > 0.1) & (y > 0.6) & (y < 0.85)] > 0).float().mean() < 0.002


@pytest.mark.parametrize(("pixel", "size"), [(0.005, 2048), (0.002, 2048), (0.001, 4096), (0.0001, 4096)])
def test_the_size_follows_the_detail_of_the_colour(figure, pixel, size):
    assert texture_size(figure.vertices, figure.faces, figure.uv, [pixel], TextureSettings()) == size


def test_detail_finer_than_the_depth_and_the_mesh_reaches_the_texture(figure, shots):
    front, scale = shots[0], 8
    stripes = 120 + 60 * np.sin(np.arange(len(front.photo) * scale) * 2 * np.pi / 6)  # 6 mm apart on the person.
    photo = np.broadcast_to(stripes[:, None, None], (len(stripes), front.photo.shape[1] * scale, 3)).astype(np.uint8)
    texture = bake_texture(body_of(figure), figure.uv, [replace(front, photo=photo)], TextureSettings())
    assert texture.shape == (4096, 4096, 3)
    x, y, z = figure.vertices[figure.faces[:, 0]].unbind(1)
    chest = (x.abs() < 0.08) & (y > 1.1) & (y < 1.3) & (z > 0.03)
    assert sample_texture(texture[..., :1], figure.uv[chest].mean(1)).std() > 0.9 * stripes.std()


def test_shots_are_frames_with_colour_and_if_possible_an_outline(shots, tmp_path):
    view = shots[0].view

    def read(index):
        return Frame(view.depth_mm, lambda: shots[0].photo if index % 5 == 0 else None)

    capture = Capture(tmp_path, "folder", view.camera, 30, read)
    views = [replace(view, frame=index, outline=view.mask if index == 10 else None) for index in range(30)]
    assert choose_shots(capture, views, list(range(30)), np.zeros(30), 3) == [5, 10, 25]
    assert choose_shots(capture, views, list(range(30)), 1.0 * (np.arange(30) > 20), 3) == [5, 10, 20]
