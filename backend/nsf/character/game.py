"""The game mesh: the template's quads, wrapped onto the fusion shape by non-rigid ICP."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import cKDTree
from torch import Tensor

from nsf.body.canonical import from_canonical, to_canonical
from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.character.character import Character
from nsf.character.graft import graft
from nsf.character.template import template
from nsf.core.devices import CPU
from nsf.geometry.mesh import interpolate, vertex_areas, vertex_normals
from nsf.geometry.nearest import closest_triangles

STIFFNESS = (100, 30, 10, 4, 2, 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.02)  # Of an edge against a match, in each step.
SLIDING = 0.4  # Below this stiffness the quads have found their places, and move only towards the surface.
NORMALS = 0.03  # Metres that a unit of difference between two normals counts for in matching.
SAMPLES = 40_000


def wrapped_template(surface: Body, character: Character) -> Body:
    """The whole template on the closed `surface`, with the `character`'s parts."""
    device, parts, whole = surface.vertices.device, character.mesh.to(CPU), template().whole
    grafted = graft(surface.to(CPU), character)
    free, quads = len(whole.vertices) - len(parts.vertices), whole.faces[: -len(parts.faces)]
    size = parts.joints[SMPL["head"], 1] / whole.joints[SMPL["head"], 1]
    sized = size * whole.vertices + whole.weights @ (parts.joints - size * whole.joints)
    start, points = to_canonical(replace(whole, vertices=sized, joints=parts.joints)), to_canonical(grafted)
    faces = grafted.faces[: -len(parts.faces)]
    vertices = _wrapped(start, quads, points[-len(parts.vertices) :], points, faces)[:free]
    face, barycentrics = closest_triangles(vertices, points, faces)
    body = from_canonical(vertices, quads, interpolate(grafted.weights, faces[face], barycentrics), parts)
    vertices, weights = torch.cat([body.vertices, parts.vertices]), torch.cat([body.weights, parts.weights])
    return replace(whole, vertices=vertices, weights=weights, joints=parts.joints).to(device)


def _wrapped(start: Tensor, quads: Tensor, pinned: Tensor, points: Tensor, faces: Tensor) -> Tensor:
    """`start` on the surface of `points` and `faces`, with its last vertices at the places `pinned`.

    Matches go both ways, so that a hood or a bun draws the quads over it.
    """
    free, areas = len(start) - len(pinned), vertex_areas(points, faces)[: -len(pinned)].numpy()
    some = np.random.default_rng(0).permutation(len(areas))[:SAMPLES]
    sizes = np.linalg.norm(areas[some], axis=1) + 1e-12
    targets, normals = points.numpy()[some], areas[some] / sizes[:, None]
    described = np.hstack([targets, NORMALS * normals])
    corners = quads.view(-1, 6)[:, [0, 1, 2, 5]].numpy()
    links = sparse.coo_array(
        (np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, 1).ravel())), (len(start),) * 2
    )
    laplacian, tree = sparse.csgraph.laplacian(links + links.T).tocsr()[:free] / 2, cKDTree(described)
    rest, moves = start.numpy().astype(float), np.zeros(start.shape)
    moves[free:], degrees = pinned.numpy() - rest[free:], laplacian.diagonal()[:, None]
    for stiffness in STIFFNESS:
        if stiffness < SLIDING:  # Evening the quads out undoes any that have folded over.
            rest, moves = rest + moves, 0 * moves
            for _ in range(2):
                rest[:free] -= 0.5 * laplacian @ rest / degrees
        now = rest + moves
        own = np.hstack([now, NORMALS * vertex_normals(torch.from_numpy(now), quads).numpy()])[:free]
        forward, back = tree.query(own)[1], cKDTree(own).query(described)[1]
        vertex, target = np.append(np.arange(free), back), np.append(forward, np.arange(len(targets)))
        gaps, across = targets[target] - now[vertex], normals[target]
        heights = (gaps * across).sum(1, keepdims=True) * across
        gaps[:free] = heights[:free]
        if stiffness < SLIDING:
            gaps = heights
        gathered = np.bincount(back, sizes, free)
        weights = np.append(np.ones(free), sizes / np.maximum(gathered, 1e-12).clip(max=3 * np.median(gathered))[back])
        total = np.bincount(vertex, weights)
        pulls = np.stack([np.bincount(vertex, weights * column) for column in (moves[vertex] + gaps).T], 1)
        system = sparse.csc_array(stiffness * laplacian[:, :free] + sparse.diags_array(total))
        moves[:free] = splu(system).solve(pulls - stiffness * laplacian[:, free:] @ moves[free:])
    return torch.from_numpy(rest + moves).float()
