"""How this person moves, learned from the limbs that were seen, to guess the limbs that were not.

Joint angles are taken for a smooth Gaussian process (Matern 3/2). Its density is a sum of three quadratic forms, in
the angles, their velocities and their accelerations, and the three covariances say which joints move together.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from nsf.body.skeleton import MIRRORED
from nsf.tracking.pose import UNKNOWNS, difference, ranges

SEEN = 0.08  # Radians of doubt at which an angle counts as half seen.
MIRROR = 0.25  # What one side does says this much about what the other side may do.
SHRINK = 0.3  # The share of each angle's variance that no other angle explains, at the least.
TRUST = 0.3  # People are jerkier than a Gaussian process, so the depth must overrule it easily.
NOVELTY = 0.15  # In the generic spread of a joint, how far it strays from habit even if it never moved.


@dataclass(frozen=True)
class Habits:
    """Each list holds the terms for angles, velocities and accelerations."""

    values: list[Tensor]
    """(T - order, 75), the angles less their mean."""
    precisions: list[Tensor]
    """(75, 75)"""
    weights: list[Tensor]
    """(T - order, 1): 0 across a jump, and small where the motion breaks the habit."""

    def stiffness(self, differences: list[Tensor]) -> Tensor:
        """Half the gradient (T, 75) of the cost of `differences`, which are shaped like `values`."""
        total = None
        for values, precision, weights in reversed(list(zip(differences, self.precisions, self.weights, strict=True))):
            own = weights * (values @ precision)
            total = own if total is None else own - torch.nn.functional.pad(total, (0, 0, 1, 1)).diff(dim=0)[: len(own)]
        assert total is not None
        return total

    def blocks(self) -> Tensor:
        """(T, 75, 75): the curvature's diagonal blocks."""
        count, parts = len(self.weights[0]), []
        for weights, squares in zip(self.weights, ([1], [1, 1], [1, 4, 1]), strict=True):
            shifted = [
                square * torch.nn.functional.pad(weights, (0, 0, lag, 2))[:count] for lag, square in enumerate(squares)
            ]
            parts.append(torch.stack(shifted).sum(0))
        return torch.tensordot(torch.cat(parts, 1), torch.stack(self.precisions), 1)


def learn_habits(states: Tensor, curvature: Tensor, jumps: Tensor) -> Habits:
    """`curvature` (T, 75, 75) is the depth's, and says which angles each frame pins down."""
    usual, spread = (row.flatten() for row in ranges(states.device)[:2])
    doubt = torch.linalg.inv_ex(curvature + torch.diag(spread**-2 + 1)).inverse.diagonal(dim1=1, dim2=2)
    seen = 1 / (1 + (doubt / torch.minimum(spread / 2, spread.new_tensor(SEEN)) ** 2).square())
    free = torch.arange(UNKNOWNS, device=states.device) < 6
    spread = torch.where(free, 0.2, spread)

    angles = states.flatten(1) * ~free
    mean = ((seen * angles).sum(0) + MIRROR * _mirrored((seen * angles).sum(0)) + 0.2 * usual) / (
        seen.sum(0) + MIRROR * _mirrored(seen.sum(0)).abs() + 0.2
    )
    velocities, follows = difference(states[1:], states[:-1]).flatten(1), ~jumps[1:, None]
    values = [angles - mean, velocities, velocities.diff(dim=0)]
    tied = [torch.ones_like(jumps[:, None]), follows, follows[1:] & follows[:-1]]
    known = [seen, torch.minimum(seen[1:], seen[:-1]), torch.minimum(seen[2:], seen[:-2])]
    sizes = [
        ((each / spread).square() * weight * ties).sum() / (weight * ties).sum().clamp(min=1e-3) + 1e-6
        for each, weight, ties in zip(values, known, tied, strict=True)
    ]
    memory = (sizes[0] / sizes[1]).sqrt().clamp(1, 30)  # Frames over which a pose changes.
    alone = torch.nn.functional.pad(~follows, (0, 0, 0, 1), value=True) & jumps[:, None]
    shares = [torch.where(alone, 1, TRUST / (4 * memory)), TRUST / (2 * memory), TRUST * 2 / 3]

    precisions, weights = [], []
    for order, each in enumerate(values):
        floor = spread.square() * (NOVELTY**2 if order == 0 else 0.15 * sizes[order])
        precision = _precision(each, known[order] * tied[order], floor)
        precision = precision * (~free * ~free[:, None] if order == 0 else 1)
        surprise = ((each @ precision) * each).mean(1, keepdim=True)
        precisions.append(precision)
        weights.append(shares[order] * tied[order] / (1 + (surprise / 3).square()).sqrt())
    return Habits(values, precisions, weights)


def _precision(values: Tensor, known: Tensor, floor: Tensor) -> Tensor:
    """The inverse covariance of `values` (T, 75), each pair of columns from the rows in which both are `known`."""
    order, signs = _mirror(values.device)
    sums, counts = (known * values).T @ (known * values), known.T @ known
    twin = (signs != 0) * (signs != 0)[:, None]
    sums = sums + MIRROR * sums[order][:, order] * signs * signs[:, None]
    covariance = sums / (counts + MIRROR * counts[order][:, order] * twin + 1e-3)
    scales = (covariance.diagonal() + floor).sqrt()
    strengths, axes = torch.linalg.eigh((covariance + torch.diag(floor)) / scales / scales[:, None])
    axes = axes / scales[:, None]
    return (axes / ((1 - SHRINK) * strengths.clamp(min=0) + SHRINK)) @ axes.T


def _mirrored(values: Tensor) -> Tensor:
    order, signs = _mirror(values.device)
    return values[order] * signs


@cache
def _mirror(device: torch.device) -> tuple[Tensor, Tensor]:
    """Each unknown's twin on the other side, and the sign between them; 0 for the pelvis, which has none."""
    rows = torch.tensor([0, *(1 + joint for joint in MIRRORED)], device=device)
    signs = torch.tensor([[0.0] * 3] * 2 + [[1, -1, -1]] * (len(rows) - 2), device=device)
    return (3 * rows[:, None] + torch.arange(3, device=device)).flatten(), signs.flatten()
