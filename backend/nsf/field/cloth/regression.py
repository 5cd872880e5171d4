"""Kernel ridge regression, which stands in for the simulation in any pose at the cost of two small products."""

import torch
from torch import Tensor, nn

FLOOR = 1e-10  # Under a squared distance, so that its root stays real.


class KernelRegression(nn.Module):
    """A sum of Matérn kernels of order 3/2. Far from all its examples it gives 0."""

    metric: Tensor
    """(D, D): inputs times this are compared by their distance."""
    examples: Tensor
    """(S, D), after the metric."""
    coefficients: Tensor
    """(S, K)"""

    def __init__(self, metric: Tensor, examples: Tensor, coefficients: Tensor) -> None:
        super().__init__()
        for name, part in (("metric", metric), ("examples", examples), ("coefficients", coefficients)):
            self.register_buffer(name, part)

    def forward(self, inputs: Tensor) -> Tensor:
        """(T, K) for `inputs` (T, D)."""
        return matern(distances(inputs @ self.metric, self.examples)) @ self.coefficients


def distances(some: Tensor, others: Tensor) -> Tensor:
    centre = others[:1]
    some, others = some - centre, others - centre
    squares = torch.addmm(some.square().sum(1, keepdim=True) + others.square().sum(1), some, others.T, alpha=-2)
    return squares.clamp_(min=FLOOR).sqrt_()


def matern(apart: Tensor) -> Tensor:
    return (1 + apart) * (-apart).exp()


def regress(inputs: Tensor, outputs: Tensor, rounds: int = 3, ridge: float = 2e-3) -> KernelRegression:
    """From `inputs` (S, D) to `outputs` (S, K), as a recursive feature machine (Radhakrishnan and others, 2024).

    Each round's metric comes from the mean outer product of the last one's gradients, so inputs count as they matter.
    """
    metric = torch.eye(inputs.shape[1])
    for index in range(rounds):
        metric = metric / (inputs @ metric).var(0).sum().sqrt().clamp(min=1e-6)
        examples = inputs @ metric
        apart = distances(examples, examples)
        root = torch.linalg.cholesky(matern(apart) + ridge * torch.eye(len(inputs)))
        coefficients = torch.cholesky_solve(outputs, root)
        if index < rounds - 1:
            slopes = (-apart[::4]).exp()
            pulled = (slopes @ (coefficients[..., None] * examples[:, None]).flatten(1)).unflatten(
                1, (outputs.shape[1], -1)
            )
            gradients = (pulled - (slopes @ coefficients)[..., None] * examples[::4, None]).flatten(0, 1) @ metric.T
            values, vectors = torch.linalg.eigh(gradients.T @ gradients)
            metric = vectors * values.clamp(min=0) ** 0.3
    return KernelRegression(metric, examples, coefficients)
