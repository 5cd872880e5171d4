"""A parametric body: a skinned template and a linear space of shapes."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nsf.body.skeleton import SMPL, Skeleton
from nsf.body.skinning import pose_bones
from nsf.core.devices import constant
from nsf.geometry.rotations import to_matrix

BODY_FILE = Path(__file__).with_name("body.npz")


@dataclass(frozen=True)
class Body:
    """A skinned surface at rest, on a `skeleton` of J joints. Shape coefficients are in standard deviations."""

    vertices: Tensor
    """(V, 3)"""
    faces: Tensor
    """(F, 3)"""
    weights: Tensor
    """(V, J)"""
    joints: Tensor
    """(J, 3)"""
    shape_vertices: Tensor
    """(S, V, 3)"""
    shape_joints: Tensor
    """(S, J, 3)"""
    correctives: Tensor | None = None
    """(207, V, 3): SMPL's rest-pose offsets per entry of (R - I), row by row, for joints 1 to 23."""
    skeleton: Skeleton = SMPL
    original: "Body | None" = None
    """Of a licensed model: its mean shape, on the `CHARACTER` skeleton if it has fingers. It stays on the CPU."""

    @staticmethod
    def of_one_shape(
        vertices: Tensor, faces: Tensor, weights: Tensor, joints: Tensor, skeleton: Skeleton = SMPL
    ) -> "Body":
        """Any skinned surface."""
        return Body(vertices, faces, weights, joints, vertices[None][:0], joints[None][:0], None, skeleton)

    def shaped(self, coefficients: Tensor) -> "Body":
        """The body moved by `coefficients` (S,) through its shape space."""
        return replace(
            self,
            vertices=self.vertices + torch.tensordot(coefficients, self.shape_vertices, 1),
            joints=self.joints + torch.tensordot(coefficients, self.shape_joints, 1),
        )

    def to(self, device: torch.device) -> "Body":
        moved: dict = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **moved)

    def bones(self, poses: Tensor, translations: Tensor) -> Tensor:
        """Rest-to-posed transforms (..., J, 3, 4) for axis-angle `poses` (..., J, 3) and the pelvis's positions."""
        return pose_bones(to_matrix(poses), translations, self.joints, self.skeleton)

    def on_body_joints(self) -> "Body":
        """The same surface on SMPL's joints alone, each of which takes over the further joints that it carries."""
        count = len(SMPL)
        if len(self.skeleton) == count:
            return self
        carriers = constant(self.skeleton.body_joints, self.weights.device)
        weights = self.weights.new_zeros(len(self.weights), count).index_add_(1, carriers, self.weights)
        joints, shape_joints = self.joints[:count], self.shape_joints[:, :count]
        return replace(self, weights=weights, joints=joints, shape_joints=shape_joints, skeleton=SMPL)


def corrective_weights(rotations: Tensor) -> Tensor:
    """The weights (T, 207) of `Body.correctives`, for `rotations` (T, 24, 3, 3)."""
    return (rotations[:, 1:] - torch.eye(3, device=rotations.device)).flatten(1)


@cache
def built_in_body() -> Body:
    """The body that ships with the package, from children to large adults. NOTICE gives its credit."""
    with np.load(BODY_FILE) as file:
        arrays = {name: torch.from_numpy(file[name]) for name in file}
    parts: dict = {name: value.float() if value.is_floating_point() else value.long() for name, value in arrays.items()}
    body = Body(**parts)
    return replace(body, weights=body.weights / body.weights.sum(1, keepdim=True))
