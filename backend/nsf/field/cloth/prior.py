"""The cloth prior: loose clothes simulated in poses of every kind, and reduced to a few shape keys."""

from dataclasses import astuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nsf.body.layers import on_sheet, split_layers
from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.core.devices import CPU
from nsf.field.cloth.drape import Drape, limb_axes, simulated_inputs
from nsf.field.cloth.guard import Guard
from nsf.field.cloth.legs import fit_capsules
from nsf.field.cloth.momentum import MOST_SPIN, MOST_SUPPORT, MOST_TWIST, Momentum
from nsf.field.cloth.particles import bony, make_particles
from nsf.field.cloth.regression import regress
from nsf.field.cloth.solver import make_cloth
from nsf.field.settings import ClothSettings
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_areas
from nsf.geometry.nearest import nearest_points
from nsf.geometry.rotations import to_matrix
from nsf.registration.state import limits

PROBES = 12
HEADROOM = 1.25  # A key's weight reaches 1 this far beyond the strongest that was simulated.
_MOVING = ("hip", "knee", "spine1", "spine2", "spine3", "neck", "head", "collar", "shoulder", "elbow")
_WIDE = {
    "hip": ((-2.1, 0.6), None, (-0.15, 0.55)),
    "knee": ((0, 2.3), None, None),
    "shoulder": (None, None, (-1.35, 1.3)),
}
"""Radians about each axis of a left joint, where all of a range matters and not only what is usual."""


def find_looseness(mesh: Body, sigmas: Tensor, settings: ClothSettings) -> Tensor:
    """(V,) from 0 to 1, by the `sigmas` (V,) with which the depth strays from each vertex. Both sides are alike."""
    floor, twins = sigmas.quantile(0.15), nearest_points(mesh.vertices * torch.tensor([-1, 1, 1]), mesh.vertices)[:, 0]
    sigmas = smooth((sigmas + sigmas[twins])[:, None] / 2, neighbour_mean(mesh.faces, len(sigmas)), 4)[:, 0]
    return ((sigmas - settings.steady * floor) / floor.clamp(min=settings.straying)).clamp(0, 1) * ~bony(mesh)


def simulate_drape(mesh: Body, looseness: Tensor, captured: Tensor, settings: ClothSettings) -> Drape | None:
    """For the carrier `mesh` on the CPU, which was fused from the `captured` poses (T, 24, 3) in the world.

    Tight clothes have none. It draws random numbers.
    """
    areas = vertex_areas(mesh.vertices, mesh.faces).norm(dim=1)
    if areas @ looseness.maximum(on_sheet(mesh)).square() < settings.least_area:
        return None
    particles, usual = make_particles(mesh, looseness, settings), captured.mean(0)
    loose = particles.looseness > 0
    if int(loose.sum()) < PROBES:
        return None
    up = normalize(to_matrix(captured[:, 0])[:, 1].mean(0), dim=0)
    usual[0] = torch.linalg.cross(up, torch.tensor([0.0, 1, 0]))
    cloth = make_cloth(mesh, particles, fit_capsules(split_layers(mesh)[0]), usual, settings)
    heard = _heard_joints(
        mesh.weights[particles.chosen] * particles.looseness[:, None].square(), bool(len(cloth.tables[3]))
    )
    poses, forces = _random_poses(usual, captured, heard, settings.poses), _random_forces(up, settings.poses)
    # Where a link buckles is chance, and would only be noise in the keys.
    near = torch.eye(len(loose)).index_put_(
        tuple(torch.cat([particles.links, particles.links.flip(1)]).T), torch.tensor(settings.smoothing / 6)
    )
    offsets = ((near / near.sum(1, keepdim=True))[loose] @ cloth.drape(poses, forces)).flatten(1)

    # In these units a component's amount is the root mean square of what it moves the loose particles by.
    scale = float(loose.sum().sqrt())
    _, sizes, components = torch.svd_lowrank(offsets / scale, min(settings.keys + 16, *offsets.shape), niter=3)
    left_out = (offsets / scale).square().sum() - sizes.square().cumsum(0)
    components = components[:, : min(int((left_out > len(poses) * settings.precision**2).sum()) + 1, settings.keys)]
    amounts = offsets @ components / scale
    keys = (particles.blend[:, loose] @ (scale * components).view(-1, 3 * components.shape[1])).unflatten(1, (3, -1)).mT
    bounds = HEADROOM * amounts.abs().amax(0) + 1e-4
    moved = ((keys * bounds[:, None]).abs().amax((1, 2)) > 1e-4).nonzero()[:, 0]
    probes = torch.multinomial(particles.looseness + 3 * particles.hanging, PROBES)
    points, weights = pad(cloth.mesh.vertices[probes], (0, 1), value=1.0), cloth.mesh.weights[probes]
    tables = {"moved": moved, "components": keys[moved].half(), "joints": mesh.joints.clone(), "heard": heard}
    tables |= {"probes": (weights[..., None] * points[:, None]).flatten(1), "middle": amounts.mean(0)}
    tables |= {"limits": bounds, "fitted_momentum": torch.tensor(astuple(Momentum()))}
    inputs = simulated_inputs(torch.cat([limb_axes(to_matrix(poses), mesh.joints, heard), forces], 1))
    guard = Guard.of(cloth, keys[particles.chosen], particles.hanging > 0) if particles.hanging.any() else None
    return Drape(tables, regress(inputs, amounts - amounts.mean(0)), guard)


def _heard_joints(weights: Tensor, meets_legs: bool) -> Tensor:
    """Those that carry loose cloth, by its `weights` (N, 24) times its looseness, and hips that can push it."""
    carried = [float(weights[:, SMPL.subtree(joint)].sum()) for joint in range(len(SMPL))]
    kinds = [name.split("_")[-1] for name in SMPL.names]
    heard = [
        kind in _MOVING and (share > 0.3 or (kind == "hip" and meets_legs))
        for kind, share in zip(kinds, carried, strict=True)
    ]
    return torch.tensor([joint for joint, twin in enumerate(SMPL.mirror) if heard[joint] or heard[twin]])


def _random_poses(usual: Tensor, captured: Tensor, heard: Tensor, count: int) -> Tensor:
    """(count, 24, 3). Each limb and the trunk goes its own part of the way from a captured pose to a random one."""
    mean, sigma, least, most = limits(CPU)[:, 1:]
    wild = (mean + sigma * torch.randn(count, *mean.shape)).clamp(least, most)
    signs, twins = torch.tensor([1, -1, -1]), list(SMPL.mirror)
    for name, spans in _WIDE.items():
        for joint, sign in zip(SMPL.pair(name), (signs.abs(), signs), strict=True):
            for axis, span in enumerate(spans):
                if span:
                    wild[:, joint, axis] = sign[axis] * torch.empty(count).uniform_(*span)
    shares = torch.rand(count, 1, 1).expand(-1, len(SMPL), -1).clone()
    for top in (*SMPL.pair("hip"), *SMPL.pair("collar")):
        shares[:, SMPL.subtree(top)] = (2 * torch.rand(count, 1, 1) - 0.3).clamp(0, 1)
    poses = captured[torch.randint(len(captured), (count,))].lerp(wild, shares)
    # People sit, squat and raise their arms with both sides alike.
    rights = torch.tensor([name.startswith("right") for name in SMPL.names])[:, None]
    poses = (poses[:, twins] * signs).where(rights & (torch.rand(count, 1, 1) < 0.35), poses)
    return usual.repeat(count, 1, 1).index_copy_(1, heard, poses[:, heard])


def _random_forces(up: Tensor, count: int) -> Tensor:
    """(count, FORCES). Many are calm, and a few have the person lying down."""
    tilt = torch.randn(count, 3) * torch.tensor([0.7, 0.7, 1]) * (0.1 + 1.1 * torch.rand(count, 1) ** 2)
    spin = MOST_SPIN * (2.5 * torch.rand(count) - 1.5).clamp(min=0).square()
    twist = MOST_TWIST * (2 * torch.rand(count) - 1) * (torch.rand(count) < 0.4)
    support = (torch.rand(count) * (MOST_SUPPORT + 0.3) - 0.3).clamp(min=0)
    calm = torch.rand(count) < 0.4
    tilt, spin, twist = tilt * (1 - 0.7 * calm[:, None]), spin * ~calm, twist * ~calm
    return torch.cat([normalize(tilt - up), torch.stack([spin, twist, support], 1)], 1)
