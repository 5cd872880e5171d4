"""Where one part of the body touches another. Depth cannot tell the two apart there, so neither colour is believed."""

import torch
from torch import Tensor

from nsf.geometry.nearest import nearest_points

_PROBES = 1500  # About 4 cm apart on an adult.
_STRANGERS = 0.22  # Metres between two points in the rest pose, past which they are on different parts.
_TOUCHING, _CLEAR = 0.04, 0.065  # Metres between such points in a shot.


class Contacts:
    """Made once for the rest-pose `vertices` (V, 3)."""

    def __init__(self, vertices: Tensor) -> None:
        self._probes = torch.randperm(len(vertices), generator=torch.Generator().manual_seed(0), device="cpu")[:_PROBES]
        rest = vertices[self._probes]
        self._same_part = (torch.cdist(rest, rest) < _STRANGERS).float()
        self._around = nearest_points(vertices, rest, min(4, len(rest)))

    def freedom(self, posed: Tensor) -> Tensor:
        """(V,): 0 for the vertices that touch another part in the `posed` mesh, rising to 1 for those well clear."""
        probes = posed[self._probes] - posed[0]
        gaps = torch.cdist(probes, probes).add_(self._same_part).amin(1)
        return ((gaps.take(self._around).mean(1) - _TOUCHING) / (_CLEAR - _TOUCHING)).clamp(0, 1)
