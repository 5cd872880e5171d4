"""All frames at once, tied by time and habit: a hidden limb takes the likeliest path between the frames that show it."""

import torch
from torch import Tensor

from nsf.geometry.solve import conjugate_gradients
from nsf.tracking.align import Focus, batches, measure, normal_equations, pose_jacobian
from nsf.tracking.evidence import Evidence
from nsf.tracking.habits import learn_habits
from nsf.tracking.pose import moved, plausibility
from nsf.tracking.proxy import Proxy

LONGEST_STEP = 0.35
GENERIC = 1.0


def smooth_motion(
    proxy: Proxy, evidence: Evidence, states: Tensor, jumps: Tensor, schedule: list[tuple[Focus, float]]
) -> Tensor:
    """One step for each focus and damping in `schedule`. No tie crosses a jump."""
    frames = torch.arange(len(states), device=states.device)
    for focus, damping in schedule:
        blocks = []
        for batch in batches(len(states), states.device):
            rows = measure(proxy, evidence, frames[batch], states[batch], focus)
            blocks.append(normal_equations(pose_jacobian(proxy, states[batch], rows), rows))
        curvature, gradient = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        step = _tied_step(curvature, gradient, states, jumps, damping).view_as(states)
        states = moved(states, step.clamp(-LONGEST_STEP, LONGEST_STEP))
    return states


def _tied_step(curvature: Tensor, gradient: Tensor, states: Tensor, jumps: Tensor, damping: float) -> Tensor:
    habits = learn_habits(states, curvature, jumps)
    _, slope, stiffness = plausibility(states, GENERIC * habits.weights[0][..., None])
    curvature.diagonal(dim1=1, dim2=2).add_(stiffness.flatten(1) + damping)
    inverse = torch.linalg.inv_ex(curvature + habits.blocks()).inverse
    return conjugate_gradients(
        lambda step: (
            (step[:, None] @ curvature)[:, 0] + habits.stiffness([step, step.diff(dim=0), step.diff(n=2, dim=0)])
        ),
        -gradient - slope.flatten(1) - habits.stiffness(habits.values),
        lambda residual: (residual[:, None] @ inverse)[:, 0],
        steps=80,
    )
