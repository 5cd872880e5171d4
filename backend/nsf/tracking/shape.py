"""Body shape, joints and clothing, solved together with the poses.

Solved in turn, each frame's translation hides an error in thickness and the unseen side stays wrong. So the poses
are eliminated from one joint system (a Schur complement), and the shape's step allows for how they will respond.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from nsf.core.devices import in_batches
from nsf.geometry.solve import Eliminated, newton_step
from nsf.registration.offsets import by_surfel, offset_jacobian, shared_importance
from nsf.registration.solver import Registration, Residuals
from nsf.registration.state import UNKNOWNS, moved, parent_indices
from nsf.registration.terms.base import RobustScale
from nsf.registration.terms.priors import MotionPrior
from nsf.tracking.settings import TrackingSettings
from nsf.tracking.subject import Subject
from nsf.tracking.track import Track, with_sigmas


def reshape(
    subject: Subject, registration: Registration, track: Track, scale: float, steps: int, settings: TrackingSettings
) -> tuple[Subject, Track]:
    """Solve for the subject and some frames' poses, and then measure the surfels' sigmas."""
    frames, states = track.some(settings.shape_frames)
    schedule, outlined = [RobustScale(scale, 1536)] * steps, registration.with_term(registration.settings.contour)
    subject, states = fit_shape(subject, outlined, frames, states, schedule, still=track.still)
    track = replace(track, states=track.states.index_copy(0, frames, states))
    return replace(subject, model=with_sigmas(registration.with_model(subject.model), track, settings).model), track


def fit_shape(
    subject: Subject, registration: Registration, frames: Tensor, states: Tensor, schedule: Sequence[RobustScale],
    clothes: bool = True, still: bool = False,
) -> tuple[Subject, Tensor]:  # fmt: skip
    """One joint step for each entry of `schedule`. Without `clothes`, the offsets stay, and if `still`, the angles."""
    size = len(subject.unknowns) - (0 if clothes else len(subject.model.surfels))
    # Hidden limbs have only their neighbours in time to go by, and those are not in this system.
    held, prior = MotionPrior.holding_joints(states, 1e-3 if still else 1 / 3), subject.prior[:size, :size]
    importance = shared_importance(registration.observations, states) if clothes else 1.0
    for scale in schedule:
        work = partial(
            _eliminated, subject, registration.with_model(subject.model), frames, states, held, scale, clothes
        )
        *parts, edge, diagonal, gradient = in_batches(work, len(frames), states.device, 6)
        poses, hessian = Eliminated(*parts), torch.zeros_like(prior)
        hessian[:, : edge.shape[2]] = edge.sum(0)
        hessian.diagonal().add_(diagonal.sum(0)).mul_(1.001)
        hessian, gradient = poses.complement(hessian, gradient.sum(0))
        step = newton_step(
            hessian.mul_(importance).add_(prior), importance * gradient + prior @ subject.unknowns[:size]
        )
        states = moved(states, poses.steps(step).view_as(states))
        subject = subject.shaped(subject.unknowns[:size] + step)
    return subject, states


def _eliminated(
    subject: Subject, registration: Registration, frames: Tensor, states: Tensor, held: MotionPrior,
    scale: RobustScale, clothes: bool, batch: slice,
) -> tuple[Tensor, ...]:  # fmt: skip
    """A batch of frames' part in the normal equations of the U shared unknowns, of which D are not offsets.

    The poses as `Eliminated`, then the Hessian's first columns (1, U, D), the rest of its diagonal (1, U), and the
    gradient (1, U).
    """
    residuals = registration.residuals(frames[batch], states[batch], scale)
    by_shape, by_offset, owners = _shape_jacobians(subject, residuals)
    jacobian = torch.cat([residuals.pose_jacobian(states[batch]), by_shape], 2)
    block, slope = residuals.normal_equations(jacobian)
    coupling, edge = block[:, :UNKNOWNS, UNKNOWNS:], block[:, UNKNOWNS:, UNKNOWNS:].sum(0)
    gradient = slope[:, UNKNOWNS:].sum(0)
    diagonal = torch.zeros_like(gradient)
    if clothes:  # A row depends on one offset only, so these terms are sums by surfel.
        mixed = by_surfel(jacobian.mul_(by_offset[..., None]), owners, subject.model)
        terms = torch.stack([by_offset, residuals.errors * residuals.roots], 2) * by_offset[..., None]
        squares, pulls = by_surfel(terms, owners, subject.model).sum(0).unbind(1)
        coupling = torch.cat([coupling, mixed[..., :UNKNOWNS].mT], 2)
        edge = torch.cat([edge, mixed[..., UNKNOWNS:].sum(0)])
        diagonal, gradient = torch.cat([diagonal, squares]), torch.cat([gradient, pulls])
    own, slope = block[:, :UNKNOWNS, :UNKNOWNS], slope[:, :UNKNOWNS]
    registration.add_priors(own, slope, states[batch], held[batch])
    return *Eliminated.of(own, coupling, slope), edge[None], diagonal[None], gradient[None]


def _shape_jacobians(subject: Subject, residuals: Residuals) -> tuple[Tensor, Tensor, Tensor]:
    """Like `pose_jacobian`: (B, R, S + 72) by shape and joints, (B, R) by the row's offset, and that offset's index."""
    owners, pushes, at_rest = offset_jacobian(residuals)
    turns, template, surfels = residuals.posed.bones[..., :3], subject.template, subject.model.surfels
    # Moving a joint under a fixed skin moves what hangs from it only as far as the joint is bent.
    bends = torch.cat([-turns[:, :1], turns[:, parent_indices(turns.device)] - turns[:, 1:]], 1)
    by_joint = (pushes @ bends.transpose(1, 2).flatten(2)) * subject.model.shares[:, 3:][owners]
    by_shape = by_joint @ template.shape_joints.flatten(1).T
    for axis, push in enumerate(at_rest.unbind(2)):
        by_shape.addcmul_(template.shape_vertices[:, surfels.chosen, axis].T.contiguous()[owners], push[..., None])
    by_offset = (at_rest * surfels.directions[surfels.chosen][owners]).sum(2)
    return torch.cat([by_shape, by_joint], 2), by_offset, owners
