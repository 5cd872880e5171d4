"""A rig's surface brought onto each frame's own depth."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.avatar.rig import Rig
from nsf.core.devices import in_batches, upload
from nsf.geometry.mesh import neighbour_mean
from nsf.registration.solver import Registration
from nsf.tracking.detail import with_detail
from nsf.tracking.nonrigid import deform
from nsf.tracking.repeats import describe, find_repeats
from nsf.tracking.settings import TrackingSettings
from nsf.tracking.track import Track
from nsf.tracking.untangle import surfel_faces, untangle

FRAMES_AT_ONCE = 200  # Solved together, so that each can borrow from like moments among them.
SURFACES_AT_ONCE = 32  # Held as whole meshes.


def refined_surfaces(
    rig: Rig, registration: Registration, track: Track, frames: Sequence[int], settings: TrackingSettings
) -> Iterator[Tensor]:
    """The vertices (V, 3) in each of `frames`, on the host. The model's surfels must be vertices of `rig`."""
    model, observations, device = registration.model, registration.observations, rig.vertices.device
    closed = rig.faces if rig.garment is None else rig.faces[~rig.garment[rig.faces[:, 0]]]
    mean, coarse = neighbour_mean(rig.faces, len(rig.vertices)), surfel_faces(model.surfels, closed)

    def surfaces(listed: Sequence[int], offsets: Tensor, batch: slice) -> tuple[Tensor]:
        some, offsets = upload(listed[batch], device), offsets[batch]
        states = track.states[some]
        positions, normals, _ = model.pose(model.bones(states), offsets + model.offsets(some, states))
        moves = torch.stack([offsets.mT, untangle(model, coarse, positions.mT, normals.mT)]).permute(2, 0, 1, 3)
        at_rest, as_posed = model.surfels.to_vertices(moves.flatten(1)).view(-1, *moves.shape[1:]).movedim(0, 2)
        shaped = rig.shaped(states[:, 1:], history=track.history_at(some))
        posed = rig.skin(shaped.add_(at_rest), states[:, 1:], states[:, 0]).add_(as_posed)
        views = [observations.views[frame] for frame in listed[batch]]
        return (with_detail(posed, rig.faces, mean, views, observations.noise),)

    for start in range(0, len(frames), FRAMES_AT_ONCE):
        listed = frames[start : start + FRAMES_AT_ONCE]
        some = upload(listed, device)
        states, tied = track.states[some], (some.diff() == 1) & ~upload(track.discontinuities, device)[some[1:]]
        repeats = find_repeats(describe(states, torch.ones_like(states).flatten(1), pad(~tied, (1, 0), value=True)))
        offsets = deform(registration, some, states, tied, settings.refining_scales, settings, repeats)
        for first in range(0, len(listed), SURFACES_AT_ONCE):
            part = slice(first, first + SURFACES_AT_ONCE)
            work = partial(surfaces, listed[part], offsets[part])
            yield from in_batches(work, len(listed[part]), device, 1)[0].cpu()
