"""Axis-angle vectors (radians) and rotation matrices, batched over any leading dimensions."""

import torch
from torch import Tensor


def cross_matrix(vectors: Tensor) -> Tensor:
    """The matrices (..., 3, 3) with `cross_matrix(a) @ b == cross(a, b)`."""
    x, y, z = vectors.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))


def to_matrix(axis_angles: Tensor) -> Tensor:
    """(..., 3) to (..., 3, 3)."""
    angle = (axis_angles.square().sum(-1) + 1e-16).sqrt()[..., None, None]
    cross = cross_matrix(axis_angles)
    identity = torch.eye(3, dtype=cross.dtype, device=cross.device)
    return identity + angle.sin() / angle * cross + 2 * ((angle / 2).sin() / angle).square() * (cross @ cross)


def to_axis_angle(matrices: Tensor) -> Tensor:
    """(..., 3, 3) to (..., 3), with angles up to pi. Goes through the best-conditioned of four quaternion forms."""
    transposed = matrices.transpose(-1, -2)
    trace = matrices.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    skew = matrices - transposed
    axis = torch.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)
    symmetric = matrices + transposed + (1 - trace) * torch.eye(3, dtype=matrices.dtype, device=matrices.device)
    forms = torch.cat([torch.cat([symmetric, axis[..., None]], -1), torch.cat([axis[..., None, :], 1 + trace], -1)], -2)
    best = forms.diagonal(dim1=-2, dim2=-1).argmax(-1)
    vector, scalar = forms.take_along_dim(best[..., None, None], -2)[..., 0, :].split([3, 1], -1)
    length = vector.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return vector * (2 * torch.atan2(length, scalar.abs()) / length).copysign(scalar)
