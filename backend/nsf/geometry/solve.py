"""Positive definite linear systems, solved without waiting on the device."""

from collections.abc import Callable

import torch
from torch import Tensor


def newton_step(curvature: Tensor, gradient: Tensor) -> Tensor:
    """(..., U) from `curvature` (..., U, U). Where rounding has left that indefinite, the step is 0."""
    root, failed = torch.linalg.cholesky_ex(curvature)
    return torch.where(failed[..., None] == 0, torch.cholesky_solve(-gradient[..., None], root)[..., 0], 0)


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor], target: Tensor, precondition: Callable[[Tensor], Tensor], steps: int
) -> Tensor:
    """Solve `apply(x) = target` for a positive definite `apply`."""
    solution, residual = torch.zeros_like(target), target.clone(memory_format=torch.contiguous_format)
    direction = precondition(residual)
    size = residual.flatten() @ direction.flatten()
    for _ in range(steps):
        applied = apply(direction)
        length = size / (direction.flatten() @ applied.flatten()).clamp(min=1e-30)
        solution.addcmul_(direction, length)
        improved = precondition(residual.addcmul_(applied, -length))
        last, size = size, residual.flatten() @ improved.flatten()
        direction = improved.addcmul_(direction, size / last.clamp(min=1e-30))
    return solution
