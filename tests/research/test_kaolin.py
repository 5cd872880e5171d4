import pytest
import torch
import trimesh

from nsf.geometry.mesh import interpolate
from nsf.geometry.nearest import closest_to_origin, closest_triangles, kaolin_closest_faces


def test_kaolin_finds_triangles_as_close_as_the_built_in_query():
    pytest.importorskip("kaolin.metrics.trianglemesh", exc_type=ImportError)
    ball = trimesh.creation.icosphere(2)
    vertices, faces = torch.tensor(ball.vertices).float(), torch.tensor(ball.faces)
    queries = vertices.repeat(3, 1) + 0.1 * torch.randn(
        3 * len(vertices), 3, generator=torch.Generator().manual_seed(0)
    )
    face, weights = closest_triangles(queries, vertices, faces, candidates=len(faces))
    expected = (interpolate(vertices, faces[face], weights) - queries).norm(dim=1)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    theirs = kaolin_closest_faces(queries.to(device), vertices[faces].to(device)).cpu()
    relative = vertices[faces[theirs]] - queries[:, None]
    found = (closest_to_origin(relative)[..., None] * relative).sum(1).norm(dim=1)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
