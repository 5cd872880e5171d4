"""What a capture says of a drape: how much momentum the cloth has, and where the simulation is wrong.

A camera sees one side, and the spine can bend to explain that. So the poses are eliminated (a Schur complement), and
the cloth moves only along the simulation's components, which carry what one side shows round to the other.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nsf.body.skeleton import SMPL
from nsf.core.devices import constant, in_batches
from nsf.field.cloth.drape import Drape
from nsf.field.cloth.momentum import Momentum, Movement, history
from nsf.field.cloth.regression import KernelRegression, distances, matern
from nsf.field.settings import ClothSettings
from nsf.geometry.solve import conjugate_gradients, inverse_root
from nsf.registration.offsets import offset_jacobian, shared_importance
from nsf.registration.solver import Registration
from nsf.registration.state import UNKNOWNS
from nsf.registration.terms.base import RobustScale
from nsf.registration.terms.priors import MotionPrior

ALIKE = 10  # The simulation errs alike in so many of the measurements that the depth counts as independent.
_TRIED = {
    "settling": ((0.0, 0.25, 0.5, 0.75, 1.0), 0.3),
    "swing": ((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), 0.25),
    "drag": ((0.0, 1.0, 2.0, 4.0, 7.0), 3.0),
    "frequency": ((0.7, 1.0, 1.4, 2.0), 0.5),
}
"""For each number of a `Momentum`: the values that are tried, and the sigma of its prior."""


@dataclass(frozen=True)
class Evidence:
    """Normal equations on the CPU: amounts that are d (F, K) above `amounts` cost d . hessian d + 2 d . gradient."""

    amounts: Tensor
    hessian: Tensor
    gradient: Tensor

    def times(self, change: Tensor) -> Tensor:
        return (self.hessian @ change[..., None])[..., 0]

    def cost(self, amounts: Tensor) -> float:
        """With the best constant added, since that is no matter of momentum."""
        change = amounts - self.amounts
        slope = (self.times(change) + self.gradient).sum(0)
        constant = torch.linalg.solve(self.hessian.sum(0) + torch.eye(len(slope)) / 0.01**2, slope)
        return float((change * (self.times(change) + 2 * self.gradient)).sum() - slope @ constant)


def gather_evidence(
    registration: Registration, frames: Tensor, states: Tensor, components: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """The Hessians (F, 2, K, K) and gradients (F, 2, K) for `components` (K, M, 3) on the surfels, and mirrored."""
    count, held = len(components), MotionPrior.holding_joints(states, 1.0)
    mirrored = components[:, registration.model.surfels.twins] * constant((-1.0, 1.0, 1.0), states.device)
    table = torch.cat([components, mirrored]).permute(1, 2, 0).contiguous()

    def eliminated(batch: slice) -> tuple[Tensor, Tensor]:
        residuals = registration.residuals(frames[batch], states[batch], RobustScale(scale, 1536))
        owners, _, pushes = offset_jacobian(residuals)
        by_amount = (pushes[..., None] * table[owners]).sum(2)
        block, slope = residuals.normal_equations(torch.cat([residuals.pose_jacobian(states[batch]), by_amount], 2))
        own, own_slope = block[:, :UNKNOWNS, :UNKNOWNS], slope[:, :UNKNOWNS]
        registration.add_priors(own, own_slope, states[batch], held[batch])
        root = inverse_root(own)
        coupling = root @ block[:, :UNKNOWNS, UNKNOWNS:]
        hessian = block[:, UNKNOWNS:, UNKNOWNS:] - coupling.mT @ coupling
        gradient = slope[:, UNKNOWNS:] - (coupling.mT @ (root @ own_slope[..., None]))[..., 0]
        return torch.stack([hessian[:, :count, :count], hessian[:, count:, count:]], 1), gradient.unflatten(1, (2, -1))

    hessian, gradient = in_batches(eliminated, len(frames), states.device, 4)
    importance = shared_importance(registration.observations, states)
    return importance * hessian, importance * gradient


def fit_momentum(drape: Drape, movement: Movement, rotations: Tensor, frames: Tensor, evidence: Evidence) -> Momentum:
    """One number after another, under a prior. `rotations` are those of `frames`, which index the `movement`."""
    usual = Momentum(settling=1.0, billow=float(movement.billow()[frames].mean()))

    def cost(momentum: Momentum) -> float:
        amounts = drape.simulate(drape.inputs(rotations, history(movement, momentum)[frames]))
        prior = sum(
            ((getattr(momentum, name) - getattr(usual, name)) / sigma) ** 2 for name, (_, sigma) in _TRIED.items()
        )
        return evidence.cost(amounts) / ALIKE + prior

    best = usual
    for name, (values, _) in _TRIED.items():
        best = min((replace(best, **{name: value}) for value in values), key=cost)
    return best


def fit_corrections(drape: Drape, inputs: Tensor, evidence: Evidence, settings: ClothSettings) -> KernelRegression:
    """The most likely Gaussian process over the `inputs` (F, D) of the `evidence`'s frames."""
    spread = inputs.var(0).sum().sqrt() * 2**0.5 + 0.05
    metric = torch.eye(inputs.shape[1]) / (settings.likeness * spread)
    examples = inputs @ metric
    root = torch.linalg.cholesky(matern(distances(examples, examples)) + 1e-2 * torch.eye(len(inputs)))
    sigmas = settings.doubt * drape.limits / 4
    gradient = evidence.gradient + evidence.times(drape.simulate(inputs) - evidence.amounts)
    diagonal = 1 + root.square().T @ evidence.hessian.diagonal(dim1=1, dim2=2) * sigmas.square()
    white = conjugate_gradients(
        lambda each: each + root.T @ evidence.times(root @ each * sigmas) * sigmas,
        -root.T @ gradient * sigmas,
        lambda left: left / diagonal,
        80,
    )
    return KernelRegression(metric, examples, torch.linalg.solve_triangular(root.T, white * sigmas, upper=True))


def mirror_image(rotations: Tensor, translations: Tensor) -> tuple[Tensor, Tensor]:
    """Of a clip's `rotations` (T, 24, 3, 3) and `translations` (T, 3)."""
    flip = constant((-1.0, 1.0, 1.0), rotations.device)
    return rotations[:, constant(SMPL.mirror, rotations.device)] * flip * flip[:, None], translations * flip
