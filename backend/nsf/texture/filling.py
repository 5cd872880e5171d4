"""Colours for the parts that no frame showed."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from nsf.geometry.mesh import edges, smooth
from nsf.geometry.nearest import nearest_points
from nsf.texture.lighting import DARK
from nsf.texture.settings import TextureSettings

MID_GREY = 128.0


def fill_unseen(
    colors: Tensor, known: Tensor, vertices: Tensor, faces: Tensor, mean: Tensor, settings: TextureSettings
) -> Tensor:
    """`colors` (V, 3), where each vertex that is not `known` (V,) continues the nearest ones along the surface.

    `mean` is the mesh's `neighbour_mean`. Going along the surface keeps a hand's colour off the hip it rests on.
    """
    if not known.any():
        return torch.full_like(colors, MID_GREY)
    pairs = edges(faces)[0]
    lengths = (vertices[pairs[:, 0]] - vertices[pairs[:, 1]]).norm(dim=1) + 1e-6
    graph = coo_array((lengths.numpy(), tuple(pairs.int().T.numpy())), shape=(len(colors), len(colors)))
    sources = known.nonzero()[:, 0].numpy()
    distance, _, nearest = map(
        torch.from_numpy, dijkstra(graph, False, sources, return_predecessors=True, min_only=True)
    )
    adrift = (nearest < 0).nonzero()[:, 0]  # On pieces of the mesh that were not seen at all.
    nearest[adrift] = torch.from_numpy(sources)[nearest_points(vertices[adrift], vertices[known])[:, 0]].int()
    # From blurred copies, or each speck on the rim of a gap would draw a streak across it.
    fineness = 1 / float(lengths.median()) ** 2
    # As logarithms, or a bright trim, such as the edge of a sole, would outshine the rest of the rim.
    near = smooth(torch.cat([(colors + DARK).log(), torch.ones_like(colors[:, :1])], 1) * known[:, None], mean, 8)
    far = smooth(near, mean, min(round(3 * settings.gap_rim**2 * fineness), 200))
    near, far = (blurred[nearest, :3] / blurred[nearest, 3:] for blurred in (near, far))
    guess = near.lerp(far, (distance.float()[:, None] / (settings.gap_rim / 2)).clamp(max=1))
    guess = guess.exp() - DARK
    for _ in range(20):
        guess = torch.where(known[:, None], colors, mean @ guess)
    return guess
