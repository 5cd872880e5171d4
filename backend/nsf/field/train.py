"""Teaching the surface field how the clothes moved with the pose."""

from dataclasses import replace

import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.field.surface import SurfaceField
from nsf.geometry.mesh import neighbour_mean
from nsf.geometry.rotations import to_matrix
from nsf.progress import Progress
from nsf.tracking.deform import Demands, demands
from nsf.tracking.discs import FINE_DISCS, Discs, lay_discs
from nsf.tracking.evidence import Evidence
from nsf.tracking.proxy import Proxy, make_proxy
from nsf.tracking.shape import shared_importance
from nsf.tracking.track import Track, loosened, polish

FRAMES, BATCH, ROUNDS = 200, 16, 2
KEY_SPREAD = 0.15  # Metres; with the slope, how much evidence a key needs before it moves the surface.
KEY_SLOPE = 0.02


def field_proxy(field: SurfaceField, surface: Body, discs: Discs) -> Proxy:
    """The tracker's proxy for a surface whose clothes follow the pose."""
    keys, encoder = field.bake(surface, discs.chosen)
    table = keys.mT.flatten(1)
    return replace(
        make_proxy(surface, discs),
        displace=lambda _, states: (encoder(to_matrix(states[:, 1:])) @ table).unflatten(1, (3, -1)),
    )


def train_field(
    field: SurfaceField, surface: Body, evidence: Evidence, track: Track, steps: int, progress: Progress
) -> Track:
    """Train the field, and in turn track against it. Parameters that need no gradient are left as they are."""
    discs = lay_discs(surface, FINE_DISCS)
    field.decoder.encoder.remember(to_matrix(track.states[track.good, 1:]))
    proxy = loosened(field_proxy(field, surface, discs), evidence, track)
    for index in range(ROUNDS):
        frames = track.some(FRAMES)
        _descend(
            field,
            surface,
            proxy,
            evidence,
            frames,
            track.states[frames],
            steps,
            progress.part(index / ROUNDS, (index + 1) / ROUNDS),
        )
        proxy = loosened(field_proxy(field, surface, discs), evidence, track)
        track = polish(proxy, evidence, track, 0.003, 4)
    return track


def _descend(
    field: SurfaceField,
    surface: Body,
    proxy: Proxy,
    evidence: Evidence,
    frames: Tensor,
    states: Tensor,
    steps: int,
    progress: Progress,
) -> None:
    """Adam on `frames`, with the depth matched once to the field as it stands in `proxy`."""
    discs = proxy.discs
    rotations, places = to_matrix(states[:, 1:]), field.locate(surface, discs.chosen)
    wanted = demands(proxy, evidence, frames, states, 0.004)
    assert proxy.displace
    gradient = wanted.gradient - wanted.times(proxy.displace(frames, states))
    firmness = proxy.firmness().clamp(max=2)
    roughness = discs.roughness(firmness / KEY_SLOPE**2)
    mean = neighbour_mean(field.faces, len(field.vertices))
    looks = 0.7 * len(frames) * shared_importance(evidence, states)

    networks = [part for part in field.decoder.parameters() if part.requires_grad]
    optimiser = torch.optim.Adam(
        [{"params": [field.features], "lr": 0.05}, {"params": networks, "lr": 0.01}], fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    draws = torch.rand(steps, len(frames), device="cpu").argsort(1)[:, :BATCH].to(frames.device)
    for step in progress.over(range(steps)):
        with torch.enable_grad():
            keys = field.keys(places)
            offsets = (field.decoder.encoder(rotations[draws[step]]) @ keys.permute(1, 2, 0).flatten(1)).unflatten(
                1, (3, -1)
            )
        # Both costs are quadratic, so their gradients are written down instead of traced.
        batch = Demands(wanted.curvature[draws[step]], gradient[draws[step]])
        pull = (batch.times(offsets) + batch.gradient) * (looks / len(offsets))
        restraint = torch.addmm(
            firmness[:, None] * keys.flatten(1), roughness, keys.flatten(1), beta=KEY_SPREAD**-2
        ).view_as(keys)
        optimiser.zero_grad()
        torch.autograd.backward([offsets, keys], [pull, restraint])
        optimiser.step()
        schedule.step()
        # Features that no disc reads take after their neighbours.
        field.features.lerp_(mean @ field.features, 0.1 * schedule.get_last_lr()[0] / 0.05)
