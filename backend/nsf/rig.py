"""An avatar on one particular mesh: all that animating, exporting and Blender need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nsf.body.playback import KeyTable, Skin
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
        return self._keys.mix(self.key_weights(poses)).add_(self.vertices)

    def posed(self, poses: Tensor, translations: Tensor) -> Tensor:
        """Vertices (T, V, 3) in `poses` (T, 24, 3), with the pelvis at `translations` (T, 3)."""
        vertices = self.shaped(poses)
        self._skin.pose(vertices, pose_bones(to_matrix(poses), translations, self.joints))
        return vertices

    @cached_property
    def _keys(self) -> KeyTable:
        return KeyTable(self.keys)

    @cached_property
    def _skin(self) -> Skin:
        return Skin(self.weights)
