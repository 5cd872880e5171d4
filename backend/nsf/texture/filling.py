"""Colours for the parts that no frame showed."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from nsf.geometry.mesh import edges, smooth

MID_GREY = 128.0


def fill_unseen(colors: Tensor, known: Tensor, vertices: Tensor, faces: Tensor, mean: Tensor) -> Tensor:
    """`colors` (V, 3), where each vertex that is not `known` (V,) continues the nearest ones along the surface.

    `mean` is the mesh's `neighbour_mean`. Going along the surface keeps a hand's colour off the hip it rests on.
    """
    if not known.any():
        return torch.full_like(colors, MID_GREY)
    pairs = edges(faces)[0]
    lengths = (vertices[pairs[:, 0]] - vertices[pairs[:, 1]]).norm(dim=1) + 1e-6
    graph = coo_array((lengths.numpy(), tuple(pairs.int().T.numpy())), shape=(len(colors), len(colors)))
    sources = known.nonzero()[:, 0].numpy()
    nearest = torch.from_numpy(dijkstra(graph, False, sources, return_predecessors=True, min_only=True)[2]).long()
    # From a blurred copy, or each speck on the rim of a gap would draw a streak across it.
    blurred = smooth(torch.cat([colors, torch.ones_like(colors[:, :1])], 1) * known[:, None], mean, 12)
    rim = blurred[:, :3] / blurred[:, 3:].clamp(min=1e-9)
    guess = torch.where(nearest[:, None] >= 0, rim[nearest.clamp(min=0)], colors[known].mean(0))
    for _ in range(40):
        guess = torch.where(known[:, None], colors, mean @ guess)
    return guess
