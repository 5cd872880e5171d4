import numpy as np
import pytest
import trimesh

from nsf.geometry.loops import boundary_loops, capped, connected_pieces, cut_away, sewn


def cut(sphere, levels):
    faces, pairs, shares, loops = cut_away(sphere.faces, levels, levels < 0)
    ends = sphere.vertices[pairs]
    return np.vstack([sphere.vertices, ends[:, 0] + shares[:, None] * (ends[:, 1] - ends[:, 0])]), faces, loops


def is_solid(vertices, faces):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    return mesh.is_watertight and mesh.is_winding_consistent and mesh.volume > 0


@pytest.mark.parametrize("seed", range(8))
def test_any_cut_leaves_loops_that_caps_close(seed):
    sphere, rng = trimesh.creation.icosphere(3), np.random.default_rng(seed)
    vertices, faces, loops = cut(sphere, np.sin(sphere.vertices @ rng.normal(0, 3, (3, 4))).sum(1) + 1)
    assert sorted(map(sorted, loops)) == sorted(map(sorted, boundary_loops(faces)))
    faces = np.vstack([faces, *map(capped, loops)])
    starts, ends = faces.ravel().tolist(), np.roll(faces, 1, 1).ravel().tolist()
    assert sorted(zip(starts, ends, strict=True)) == sorted(zip(ends, starts, strict=True))
    assert np.abs(np.linalg.norm(vertices, axis=1) - 1).max() < 0.01


@pytest.mark.parametrize("seed", range(8))
def test_two_unlike_halves_are_sewn_into_one_solid(seed):
    rng, halves = np.random.default_rng(seed), []
    for side, level in ((1, 1 + seed % 3), (-1, 3)):
        sphere = trimesh.creation.icosphere(level).apply_transform(
            trimesh.transformations.random_rotation_matrix(rng.random(3))
        )
        halves.append(cut(sphere, side * sphere.vertices[:, 2] - 0.1))
    (top, faces, [loop]), (bottom, other_faces, [other]) = halves
    vertices, other = np.vstack([top, bottom]), other + len(top)
    turns = np.arctan2(*vertices[:, :2].T)
    seam = sewn(loop, turns[loop], other, turns[other])
    faces = np.vstack([faces, other_faces + len(top), seam])
    assert is_solid(vertices, faces) and len(set(connected_pieces(faces, len(vertices))[faces.ravel()])) == 1
    assert np.linalg.norm(vertices[seam] - vertices[np.roll(seam, 1, 1)], axis=2).max() < 0.8
