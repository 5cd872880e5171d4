from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from dressing import dress
from nsf import Avatar, NsfError
from nsf.body.face import ARKIT, Material
from nsf.body.layers import join_layers, split_layers
from nsf.body.skeleton import CHARACTER
from nsf.character.levels import Level
from nsf.character.template import template
from nsf.fusion.mesh_kinds import MESH_KINDS
from nsf.geometry.loops import connected_pieces
from nsf.geometry.mesh import face_areas, interpolate
from nsf.geometry.nearest import closest_triangles, nearest_points
from nsf.geometry.pixels import cover, sample_texture
from nsf.texture.atlas import surface_texels


@pytest.fixture(scope="module")
def avatar(avatar_file):
    return Avatar.load(avatar_file)


@pytest.fixture(scope="module")
def rig_on(avatar):
    return cache(avatar.rig)


def skin_of(rig):
    faces = rig.faces.numpy()
    pieces = connected_pieces(faces, len(rig.vertices))
    return trimesh.Trimesh(rig.vertices, faces[pieces[faces[:, 0]] == np.bincount(pieces).argmax()], process=False)


def eye_pixels(rig, blink):
    vertices = rig.shaped(torch.zeros(1, 24, 3), torch.tensor([[blink * (name == "eyeBlinkLeft") for name in ARKIT]]))[
        0
    ]
    x, y, z = ((vertices - rig.joints[CHARACTER["left_eye_smplhf"]]) / 0.001).unbind(1)
    return int(
        (rig.materials[cover(torch.stack([x + 20, 20 - y, 1e4 - z], 1), rig.faces, 40, 40).face] == Material.EYE).sum()
    )


@pytest.mark.parametrize("kind", MESH_KINDS)
def test_every_mesh_is_closed_skinned_textured_and_on_the_same_surface(avatar, rig_on, kind):
    rig, surface = rig_on(kind), avatar.finest.vertices
    assert trimesh.Trimesh(rig.vertices, rig.faces, process=False).is_volume
    assert (rig.vertices - surface[nearest_points(rig.vertices, surface)[:, 0]]).norm(dim=1).quantile(0.95) < 0.012
    assert rig.uv.shape == (len(rig.faces), 3, 2) and (rig.weights > 0).sum(1).max() <= 4
    torch.testing.assert_close(rig.weights.sum(1), torch.ones(len(rig.vertices)))


def test_the_bodys_own_mesh_keeps_its_vertices_and_gets_a_face(rig_on):
    rig = rig_on("body")
    assert len(rig.vertices) == 6890 and rig.expressions.offsets[ARKIT.index("jawOpen")].abs().max() > 0.02


@pytest.mark.parametrize("kind", [*(kind for kind in MESH_KINDS if kind != "body"), "game-8000"])
def test_each_mesh_is_one_closed_skin_with_fingers_and_a_face(rig_on, kind):
    rig = rig_on(kind)
    skin = skin_of(rig)
    assert skin.is_watertight and skin.is_winding_consistent and rig.skeleton == CHARACTER
    assert eye_pixels(rig, 0.0) > 80 and eye_pixels(rig, 1.0) < 5
    for side in ("left", "right"):
        knuckle, bone = rig.joints[CHARACTER[f"{side}_pinky3"]], rig.joints[CHARACTER.pair("wrist")].diff(dim=0)[0]
        assert len(skin.section(bone.numpy(), knuckle.numpy()).discrete) >= 4


def test_the_game_mesh_is_quads_that_lie_on_the_fine_one_and_wear_its_colours(rig_on):
    fine, game = rig_on("256"), rig_on("game")
    pairs = game.faces.view(-1, 2, 3)
    assert game.quads == len(pairs) <= 16_000 and torch.equal(pairs[:, 0, ::2], pairs[:, 1, :2])
    for rig, other in ((game, fine), (fine, game)):
        cloth = rig.materials == Material.CLOTH
        centres = rig.vertices[rig.faces[cloth]].mean(1)
        face, barycentrics = closest_triangles(centres, other.vertices, other.faces, 12)
        assert (interpolate(other.vertices, other.faces[face], barycentrics) - centres).square().sum(
            1
        ).mean() < 0.003**2
        turned = (face_areas(rig.vertices, rig.faces[cloth]) * face_areas(other.vertices, other.faces)[face]).sum(1) < 0
        colors = sample_texture(other.texture, (barycentrics[..., None] * other.uv[face]).sum(1))
        assert turned.float().mean() < 0.01
        assert (sample_texture(rig.texture, rig.uv[cloth].mean(1)) - colors).abs().median() < 3
    assert game.roughness_map.min() < 40 and game.roughness_map.max() > 200


@pytest.mark.parametrize("opening", [0, 12])
def test_a_skirt_or_a_coats_tail_is_quads_too_in_its_own_part_of_the_atlas(avatar, opening):
    sheet = split_layers(dress(opening=opening))[1]
    dressed = replace(avatar, surface=join_layers(avatar.surface, sheet), uv=None, texture=None)
    for triangles in (32_000, 8000):
        rig = dressed.rig(triangles=triangles)
        own = rig.garment[rig.faces[:, 0]]
        assert len(rig.faces) <= triangles and 2 * rig.quads >= own.sum() > 0.1 * len(rig.faces) and own[0]
        areas = [
            face_areas(*mesh).norm(dim=1).sum()
            for mesh in ((rig.vertices, rig.faces[own]), (sheet.vertices, sheet.faces))
        ]
        assert abs(areas[0] / areas[1] - 1) < 0.05 and (torch.linalg.det(rig.uv[own].diff(dim=1)) > 0).all()
        on_garment, on_body = (surface_texels(rig.faces[part], rig.uv[part], 256).pixels for part in (own, ~own))
        assert not torch.isin(on_garment, on_body).any() and eye_pixels(rig, 0.0) > 80 > 5 > eye_pixels(rig, 1.0)


@pytest.mark.parametrize("triangles", [2500, 4001, 8000, 16_000, 32_000])
def test_a_level_of_detail_keeps_the_few_islands_and_a_large_face(triangles):
    level, whole = Level.of(triangles), template()
    assert min(triangles, len(whole.wedges)) - 2 <= len(level.faces) <= triangles
    areas = torch.linalg.det(level.uv.diff(dim=1)) / 2
    assert torch.equal(areas.sign(), torch.linalg.det(whole.uv[whole.wedges[level.kept]].diff(dim=1)).sign())
    assert len(surface_texels(level.faces, level.uv, 512).pixels) > 0.97 * areas.abs().sum() * 512**2
    wedges = level.uv.flatten(0, 1).unique(dim=0, return_inverse=True)[1].view(-1, 3).numpy()
    islands = connected_pieces(wedges, wedges.max() + 1)[wedges[:, 0]]
    sizes = np.sort(np.bincount(islands, areas.abs()))[::-1]
    assert len(sizes) <= 24 and sizes[1] > 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"triangles": 100}, "cannot hold"),
        ({"mesh": "256", "triangles": 8000}, "Only the game"),
        ({"mesh": "game-08000"}, "Unknown"),
    ],
)
def test_levels_that_there_are_not_are_refused(avatar, options, cause):
    with pytest.raises(NsfError, match=cause):
        avatar.rig(**options)


def test_an_older_avatar_says_why_it_has_no_game_mesh():
    with pytest.raises(NsfError, match="Fit it again"):
        Avatar.load(Path(__file__).parents[1] / "avatar/version2.nsf").rig("game")


def test_a_character_that_is_not_on_its_mesh_is_damaged(avatar, tmp_path):
    replace(avatar, grafted=replace(avatar.grafted, faces=avatar.grafted.faces.flip(0))).save(tmp_path / "me.nsf")
    with pytest.raises(NsfError, match="damaged"):
        Avatar.load(tmp_path / "me.nsf")
