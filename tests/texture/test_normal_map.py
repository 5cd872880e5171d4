"""The normal map and its tangent frames."""

import torch
from torch.nn.functional import normalize

from nsf.geometry.pixels import sample_texture
from nsf.texture.normal_map import bake_normal_map, corner_frames


def sheet(side, height=lambda x, y: 0 * x):
    x, y = (axis.flatten() for axis in torch.meshgrid(*[torch.linspace(0, 1, side)] * 2, indexing="xy"))
    corner = torch.arange(side * side).view(side, side)[:-1, :-1].flatten()[:, None]
    faces = (corner + torch.tensor([0, 1, side + 1, 0, side + 1, side])).view(-1, 3)
    return torch.stack([x, y, height(x, y)], 1), faces


def test_the_map_gives_back_the_fine_normals_under_turned_and_mirrored_uvs():
    fine = sheet(60, lambda x, y: 0.01 * (20 * x).sin() + 0.01 * (14 * y).cos())
    vertices, faces = sheet(4)
    x, y, _ = vertices[faces].mean(1).unbind(1)
    expected = normalize(torch.stack([-0.2 * (20 * x).cos(), 0.14 * (14 * y).sin(), torch.ones_like(x)], 1))
    for axes in ([[1.0, 0], [0, 1]], [[0.0, 1], [-1, 0]], [[-1.0, 0], [0, 1]]):
        uv = (vertices[faces][..., :2] - 0.5) @ torch.tensor(axes) + 0.5
        red, green, blue = (sample_texture(bake_normal_map(*fine, vertices, faces, uv), uv.mean(1)) / 127.5 - 1).T
        along_u, along_v = torch.nn.functional.pad(torch.tensor(axes).T, (0, 1))
        found = red[:, None] * along_u + green[:, None] * along_v + blue[:, None] * torch.tensor([0, 0, 1])
        assert (found - expected).abs().max() < 0.03


def test_a_mesh_that_is_as_fine_gets_no_map_and_collapsed_uvs_get_unit_tangents():
    vertices, faces = sheet(4)
    uv = torch.zeros(len(faces), 3, 2)
    assert bake_normal_map(vertices, faces, vertices, faces, uv) is None
    assert torch.allclose(corner_frames(vertices, faces, uv)[1][..., :3].norm(dim=2), torch.tensor(1.0))
