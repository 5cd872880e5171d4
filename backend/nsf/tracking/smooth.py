"""All frames at once, tied by time: a hidden limb follows the smoothest path between the frames that show it."""

import torch
from torch import Tensor

from nsf.geometry.solve import conjugate_gradients
from nsf.tracking.align import Focus, add_priors, batches, measure, normal_equations, pose_jacobian
from nsf.tracking.evidence import Evidence
from nsf.tracking.pose import difference, moved, ranges
from nsf.tracking.proxy import Proxy


def smooth_motion(proxy: Proxy, evidence: Evidence, states: Tensor, jumps: Tensor, schedule: list[Focus]) -> Tensor:
    """One step for each entry of `schedule`. No tie crosses a jump."""
    frames = torch.arange(len(states), device=states.device)
    for focus in schedule:
        blocks = []
        for batch in batches(len(states), states.device):
            rows = measure(proxy, evidence, frames[batch], states[batch], focus)
            blocks.append(normal_equations(pose_jacobian(proxy, states[batch], rows), rows))
        curvature, gradient = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        add_priors(curvature, gradient, states)
        states = moved(states, _tied_step(curvature, gradient, states, jumps).view_as(states))
    return states


def _tied_step(curvature: Tensor, gradient: Tensor, states: Tensor, jumps: Tensor) -> Tensor:
    accelerations = difference(states[1:], states[:-1]).diff(dim=0)
    tied = ~(jumps[1:-1] | jumps[2:])[:, None, None]
    usual = _usual_accelerations(accelerations, tied)
    ties = (tied / (usual.square() + accelerations.square().mean(2, keepdim=True) / 4)).flatten(1)

    def spread(values: Tensor, middle: float = -2) -> Tensor:
        """The transpose of a second difference."""
        padded = torch.nn.functional.pad(values, (0, 0, 2, 2))
        return (padded[2:] + middle * padded[1:-1] + padded[:-2])[: len(states)]

    inverse = torch.linalg.inv_ex(curvature + torch.diag_embed(spread(ties, 4))).inverse
    return conjugate_gradients(
        lambda step: (step[:, None] @ curvature)[:, 0] + spread(ties * step.diff(n=2, dim=0)),
        -gradient - spread(ties * accelerations.flatten(1)),
        lambda residual: (residual[:, None] @ inverse)[:, 0],
        steps=80,
    )


def _usual_accelerations(accelerations: Tensor, tied: Tensor) -> Tensor:
    """(25, 3) per frame squared. The motion's own pace sets it, so neither the frame rate nor the dance matters."""
    spread = torch.cat(
        [accelerations.new_tensor([[0.1], [0.3]]).expand(2, 3), ranges(tied.device)[1, 2:].clamp(min=0.1)]
    )
    big = spread > 0.5
    relative = torch.where(tied, accelerations / spread, torch.nan)[:, big].abs()
    return spread * (1.5 * relative.nanmedian()).nan_to_num(1.0).clamp(min=0.004)
