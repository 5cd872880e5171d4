"""A face's shape keys, stored for the vertices that they move."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Expressions:
    moved: Tensor
    """(N,) indices of a mesh's vertices."""
    offsets: Tensor
    """(52, N, 3) rest-pose offsets in the order of `ARKIT`, applied before skinning."""

    def add_to(self, vertices: Tensor, weights: Tensor) -> Tensor:
        """Add the keys by `weights` (T, 52) to `vertices` (T, V, 3) in place, and return them."""
        return vertices.index_add_(1, self.moved, torch.tensordot(weights, self.offsets, 1))

    def dense(self, count: int) -> Tensor:
        """(52, V, 3) for a mesh of `count` vertices."""
        return self.offsets.new_zeros(len(self.offsets), count, 3).index_copy_(1, self.moved, self.offsets)
