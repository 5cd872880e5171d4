"""An avatar on one particular mesh: all that animating, exporting and Blender need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nsf.body.skinning import pose_bones
from nsf.geometry.rotations import to_matrix


@dataclass(frozen=True)
class Rig:
    """A skinned mesh with shape keys. The rest pose is a T-pose in metres, y up, facing +z, with the floor at 0."""

    joints: Tensor
    """(24, 3)"""
    vertices: Tensor
    """(V, 3)"""
    faces: Tensor
    """(F, 3), counter-clockwise from outside."""
    weights: Tensor
    """(V, 24), at most four of them above 0 in a row."""
    keys: Tensor
    """(K, V, 3) rest-pose offsets, applied before skinning."""
    encoder: Callable[[Tensor], Tensor]
    """Joint rotations (T, 24, 3, 3) to the keys' weights (T, K), each within -1 to 1."""
    uv: Tensor | None = None
    """(F, 3, 2); v = 0 is the bottom row."""
    texture: Tensor | None = None
    """(H, W, 3) sRGB uint8."""

    @torch.no_grad()
    def key_weights(self, poses: Tensor) -> Tensor:
        """(T, K) for axis-angle `poses` (T, 24, 3)."""
        return self.encoder(to_matrix(poses))

    def shaped(self, poses: Tensor) -> Tensor:
        """Vertices (T, V, 3) with the offsets of `poses` (T, 24, 3), before skinning."""
        return torch.addmm(self.vertices.flatten(), self.key_weights(poses), self.keys.flatten(1)).unflatten(1, (-1, 3))

    def posed(self, poses: Tensor, translations: Tensor) -> Tensor:
        """Vertices (T, V, 3) in `poses` (T, 24, 3), with the pelvis at `translations` (T, 3)."""
        bones = pose_bones(to_matrix(poses), translations, self.joints).flatten(2)
        result = self.shaped(poses)
        for vertices, frame in zip(result, bones, strict=True):
            # `skinning.skin`, with vertices along the last axis so that every pass streams through memory.
            matrices, (x, y, z) = (frame.T @ self._weights_by_bone).view(3, 4, -1).unbind(1), vertices.T.contiguous()
            rows = matrices[3].addcmul_(matrices[0], x).addcmul_(matrices[1], y).addcmul_(matrices[2], z)
            torch.stack(rows.unbind(), 1, out=vertices)
        return result

    @cached_property
    def _weights_by_bone(self) -> Tensor:
        return self.weights.T.contiguous()
