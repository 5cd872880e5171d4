"""Linear systems too large to factorise."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor], target: Tensor, precondition: Callable[[Tensor], Tensor], steps: int
) -> Tensor:
    """Solve `apply(x) = target` for a positive definite `apply`. A fixed number of steps never waits on the device."""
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
