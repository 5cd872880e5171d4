"""A person who keeps still while the camera goes round has one pose, which every frame then helps to find."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nsf.geometry.solve import shared_newton_step
from nsf.registration.offsets import LOOKS
from nsf.registration.solver import Registration
from nsf.registration.state import ROOT, moved
from nsf.registration.terms.base import RobustScale
from nsf.tracking.hypotheses import Search
from nsf.tracking.initialise import heading_gaps
from nsf.tracking.track import Track


def shared_pose(registration: Registration, frames: Tensor, states: Tensor, schedule: Sequence[RobustScale]) -> Tensor:
    """`states` with the same joint angles. Each frame's pelvis is eliminated by a Schur complement."""
    angles = states[:, 2:].sort(0).values[len(states) // 2]
    states, looks = torch.cat([states[:, :2], angles.expand_as(states[:, 2:])], 1), min(LOOKS, len(states))
    for scale in schedule:
        hessian, gradient = registration.data_equations(frames, states, scale)
        hessian.diagonal(dim1=1, dim2=2)[:, :ROOT] += registration.settings.damping
        stiffness, slope = torch.zeros_like(hessian[:1]), torch.zeros_like(gradient[:1])
        registration.add_priors(stiffness, slope, states[:1], None)
        hessian[:, ROOT:, ROOT:] += stiffness[:, ROOT:, ROOT:] / looks
        gradient[:, ROOT:] += slope[:, ROOT:] / looks
        states = moved(states, shared_newton_step(hessian, gradient, ROOT).view_as(states))
    return states


def keeps_still(search: Search, track: Track) -> bool:
    """Whether one pose explains frames from all round about as well as their own poses do."""
    (frames, states), scale = track.some(search.settings.still_frames), search.scale
    if len(frames) < 3 or heading_gaps(states).max() < search.settings.distinct_heading:
        return False
    schedule = [RobustScale(multiple * scale) for multiple in (3, 2, 1.5, 1, 1, 1)]
    shared = search.settle(frames, shared_pose(search.registration, frames, states, schedule), None, ())
    own = search.settle(frames, states, None, (1,))
    ratios = (shared.costs / own.costs).sort().values
    return bool(ratios[3 * len(ratios) // 4] < search.settings.still_cost)
