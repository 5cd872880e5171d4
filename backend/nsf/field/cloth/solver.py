"""Where cloth comes to rest, by position-based dynamics (PBD) on the CPU. Many poses go at once, one to a vector lane.

All is in the pelvis's frame. Each pose is reached from the usual one in stages, so that legs push the cloth aside.
"""

from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import inverse_3x3, rotate, weight_on
from nsf.core.devices import CPU, in_batches
from nsf.core.kernels import kernel
from nsf.field.cloth.legs import Capsules, skinned
from nsf.field.cloth.momentum import MOST_SPIN
from nsf.field.cloth.particles import Particles
from nsf.field.settings import ClothSettings
from nsf.geometry.rotations import to_matrix

LANES = 64
FALL = 9e-4  # Metres by which gravity moves a particle in a sweep. More would stretch the links.
FASTEST = 0.008  # Metres in a sweep.
HIPS = 0.2  # Metres from the waist to the widest of the hips.
KEPT = 0.92  # Of its velocity, from sweep to sweep. It damps a knee-length pendulum critically.


@dataclass(frozen=True)
class Cloth:
    """A simulation that is ready for any pose."""

    mesh: Body
    """Of the N particles, and then of the backstop behind each: a point that moves with the body, and its normal."""
    normals: Tensor
    """(2 N, 3) at rest."""
    usual: Tensor
    """(24, 3): the pose in which the fusion shape is true to the cloth, with the pelvis as it leans in the world."""
    support: Tensor
    """(N, 3): the share of its weight that folds bear for a particle, along its normal."""
    capsules: Capsules
    tables: tuple[np.ndarray, ...]
    """What `_relax` reads."""
    settings: ClothSettings

    def drape(self, poses: Tensor, forces: Tensor) -> Tensor:
        """Rest-pose offsets (T, N, 3) of the cloth in `poses` (T, 24, 3), under `forces` (T, 6) as in `momentum`."""
        standing = torch.cat([-to_matrix(self.usual[0])[1], torch.tensor([0.0, 0, 1])])
        poses, forces = torch.cat([poses, self.usual[None]]), torch.cat([forces, standing[None]])
        [offsets] = in_batches(lambda some: (self._settled(poses[some], forces[some]),), len(poses), CPU, LANES)
        return offsets[:-1] - offsets[-1]  # The fusion shape has sagged already.

    def _settled(self, poses: Tensor, forces: Tensor) -> Tensor:
        mesh, settings, count = self.mesh, self.settings, len(self.support)
        shares = torch.linspace(0, 1, settings.stages + 1)[1:, None, None, None]
        bones = mesh.bones(pad(self.usual.lerp(poses, shares)[:, :, 1:], (0, 0, 1, 0)), mesh.joints[0])
        (first, _), (last, turns) = (skinned(mesh, to_matrix(each))[:2] for each in (self.usual[None], poses))
        places = _in_lanes(pad(mesh.vertices, (0, 1), value=1.0), mesh.weights, bones)
        places += shares.square() * (last.permute(1, 2, 0) - places[-1])  # What the volume keys add.
        normals = _in_lanes(self.normals[count:], mesh.weights[count:], bones[..., :3])
        ends = self.capsules.posed(bones.flatten(0, 1)).unflatten(0, (len(bones), -1)).permute(0, 2, 3, 4, 1)
        positions = first[0, :count, :, None].repeat(1, 1, len(poses))
        carried, velocities = positions.clone(), torch.zeros_like(positions)
        opened = forces[:, 3] / MOST_SPIN  # It takes a spin to pull the folds open.
        for stage, sweeps in enumerate([settings.sweeps] * (len(bones) - 1) + [settings.settling]):
            anchors, stops = places[stage].split(count)
            positions += anchors - carried
            pull = FALL * (pulls(forces, positions - mesh.joints[0, :, None]) + self.support[..., None] * forces[:, 5])
            arrays = (positions, velocities, anchors, stops, normals[stage], pull, ends[stage], opened)
            carried = anchors
            _relax(*(each.contiguous().numpy() for each in arrays), *self.tables, np.float32(settings.friction), sweeps)
        return rotate(inverse_3x3(turns[:, :count]), positions.permute(2, 0, 1) - last[:, :count])


def _in_lanes(vectors: Tensor, weights: Tensor, bones: Tensor) -> Tensor:
    """`vectors` (N, C) skinned by `bones` (S, T, 24, 3, C), as (S, N, 3, T)."""
    table = (weights[..., None] * vectors[:, None]).flatten(1)
    return (table @ bones.permute(0, 2, 4, 3, 1).reshape(len(bones), table.shape[1], -1)).unflatten(2, (3, -1))


def pulls(forces: Tensor, places: Tensor) -> Tensor:
    """Accelerations (N, 3, T), in g, at `places` (N, 3, T) from the pelvis, for `forces` (T, 6)."""
    (x, _, z), (spin, twist) = places.unbind(1), forces.T[3:5]
    return forces.T[:3] + torch.stack([spin * x - twist * z, 0 * x, spin * z + twist * x], 1)


def make_cloth(mesh: Body, particles: Particles, capsules: Capsules, usual: Tensor, settings: ClothSettings) -> Cloth:
    """Links keep the lengths that they have in the `usual` pose (24, 3)."""
    loose, hanging, both = particles.looseness, particles.hanging, torch.cat([particles.chosen, particles.beneath])
    points = Body.of_one_shape(mesh.vertices[both], mesh.faces[:0], mesh.weights[both], mesh.joints)
    up, (posed, turns, bones) = to_matrix(usual[0])[1], skinned(points, to_matrix(usual[None]))
    (posed, stops), (own, behind) = posed[0].chunk(2), normalize(rotate(turns[0], particles.normals[both])).chunk(2)

    reach = settings.reach * loose.square() + 1.5 * hanging
    tie = FALL / (settings.sag * loose.square() + 10 * hanging).clamp(min=FALL)
    # Round the hips a sheet rests on the body. Further down it slides, and meets the capsules.
    clear = ((posed - stops) * behind).sum(1).clamp(max=settings.margin) - 5 * (hanging - HIPS).clamp(min=0)
    ties = torch.stack([tie, reach, torch.where(hanging > 0, clear, -settings.gap * loose)], 1)
    ends = capsules.posed(bones)[0]
    trunk = weight_on(points.weights[: len(posed)], SMPL.group("arms", "neck")) < 0.2
    parts = ties, *_links(particles, posed, up, settings), *_contacts(particles, posed, trunk, capsules, ends, settings)
    tables = tuple(each.contiguous().numpy() for each in parts)
    support = own * (own @ up * (hanging > 0))[:, None]
    return Cloth(points, particles.normals[both], usual, support, capsules, tables, settings)


def _links(particles: Particles, posed: Tensor, up: Tensor, settings: ClothSettings) -> tuple[Tensor, Tensor]:
    """Each link's upper and lower end (E, 2), and (E, 5): its length, its slack, and its `Fabric`."""
    loose, heights = particles.looseness, posed @ up
    links = particles.links.where(heights[particles.links].diff() < 0, particles.links.flip(1))
    upper, lower = torch.cat([links[(loose[links] > 0).any(1)], particles.threads]).T
    lengths, draped = (posed[upper] - posed[lower]).norm(dim=1), particles.hanging[lower] > 0
    steep = ((heights[upper] - heights[lower]) / lengths).square()
    crumpling, shape, recoil = torch.tensor([astuple(settings.worn), astuple(settings.sheet)])[draped.long()].T
    # Where a hem left no ledge, the tighter clothes below it still do not hold it down.
    recoil = (0.5 + steep * (recoil - 0.5)) * ((loose[lower] > 0.5 * loose[upper]) | (steep < 0.3)) * (loose[upper] > 0)
    fullness = settings.fullness * (particles.straying * particles.hanging / 0.4).clamp(max=1)[lower]
    slack = lengths * ((steep + (1 - steep) * (1 + fullness).square()).sqrt() - 1)
    thread = torch.arange(len(lengths)) >= len(lengths) - len(particles.threads)
    fabric = torch.stack([slack, crumpling, shape, recoil], 1) * ~thread[:, None]
    return torch.stack([upper, lower], 1), torch.cat([lengths[:, None], fabric], 1)


def _contacts(
    particles: Particles, posed: Tensor, trunk: Tensor, capsules: Capsules, ends: Tensor, settings: ClothSettings
) -> tuple[Tensor, Tensor]:
    """The particles and capsules that can meet (C, 2), and the radii (C, 2) at which they do."""
    clear, hips = capsules.clearance(posed, ends)[0], ends[:: len(ends) // 2, 0].repeat_interleave(len(ends) // 2, 0)
    within = (posed[:, None] - hips).norm(dim=2) > (ends[:, 0] - hips).norm(dim=1) - 0.12
    # Trousers move with their leg.
    worn = (particles.hanging > 0) | (trunk & (posed[:, 1] > hips[0, 1] - 0.15) & (particles.looseness > 0))
    contacts = (within & worn[:, None] & (clear < 0.3 + particles.hanging[:, None])).nonzero()
    # A capsule is too thick at the hip, so what lies within it there may stay.
    least = (0.1 + settings.margin) * (particles.hanging[:, None] / HIPS).clamp(max=1).sqrt() - 0.1
    return contacts, capsules.radii[contacts[:, 1]] + clear.maximum(least)[contacts.unbind(1)].clamp(
        max=settings.margin
    )[:, None]


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _relax(
    x: np.ndarray, velocities: np.ndarray, anchors: np.ndarray, stops: np.ndarray, normals: np.ndarray,
    pull: np.ndarray, ends: np.ndarray, opened: np.ndarray, ties: np.ndarray, links: np.ndarray, fabric: np.ndarray,
    contacts: np.ndarray, radii: np.ndarray, friction: float, sweeps: int,
) -> None:  # fmt: skip
    """Gauss-Seidel sweeps on the positions `x` (N, 3, lanes), in place. The last axis of every array is the lanes'."""
    zero, one, tiny, fastest = np.float32(0), np.float32(1), np.float32(1e-10), np.float32(FASTEST)
    lanes = x.shape[2]
    before, move = np.empty_like(x), np.empty((3, lanes), np.float32)
    for _ in range(sweeps):
        for i in range(len(x)):
            for axis in range(3):
                for k in range(lanes):
                    before[i, axis, k] = x[i, axis, k]
                    x[i, axis, k] += np.float32(KEPT) * velocities[i, axis, k] + pull[i, axis, k]
        for link in range(len(links)):
            i, j = links[link, 0], links[link, 1]
            length, slack = fabric[link, 0], fabric[link, 1]
            crumpling, shape, recoil = fabric[link, 2], fabric[link, 3], fabric[link, 4]
            for k in range(lanes):
                a, b, c = x[j, 0, k] - x[i, 0, k], x[j, 1, k] - x[i, 1, k], x[j, 2, k] - x[i, 2, k]
                inverse = one / np.sqrt(a * a + b * b + c * c + tiny)
                excess = (
                    max(one - (length + slack * opened[k]) * inverse, zero)
                    + crumpling * min(one - length * inverse, zero)
                    + shape
                )
                move[0, k] = excess * a - shape * (anchors[j, 0, k] - anchors[i, 0, k])
                move[1, k] = excess * b - shape * (anchors[j, 1, k] - anchors[i, 1, k])
                move[2, k] = excess * c - shape * (anchors[j, 2, k] - anchors[i, 2, k])
            _add(x, i, recoil, move)
            _add(x, j, recoil - one, move)
        for i in range(len(x)):
            tie, reach, clear = ties[i, 0], ties[i, 1], ties[i, 2]
            for k in range(lanes):
                a, b, c = x[i, 0, k] - anchors[i, 0, k], x[i, 1, k] - anchors[i, 1, k], x[i, 2, k] - anchors[i, 2, k]
                back = min(reach / np.sqrt(a * a + b * b + c * c + tiny), one - tie) - one
                u, v, w = x[i, 0, k] - stops[i, 0, k], x[i, 1, k] - stops[i, 1, k], x[i, 2, k] - stops[i, 2, k]
                height = (u + back * a) * normals[i, 0, k] + (v + back * b) * normals[i, 1, k]
                sunk = max(clear - height - (w + back * c) * normals[i, 2, k], zero)
                move[0, k] = back * a + sunk * normals[i, 0, k]
                move[1, k] = back * b + sunk * normals[i, 1, k]
                move[2, k] = back * c + sunk * normals[i, 2, k]
            _add(x, i, one, move)
        for contact in range(len(contacts)):
            i, leg, first, last = contacts[contact, 0], contacts[contact, 1], radii[contact, 0], radii[contact, 1]
            for k in range(lanes):
                a = x[i, 0, k] - ends[leg, 0, 0, k]
                b = x[i, 1, k] - ends[leg, 0, 1, k]
                c = x[i, 2, k] - ends[leg, 0, 2, k]
                u, v = ends[leg, 1, 0, k] - ends[leg, 0, 0, k], ends[leg, 1, 1, k] - ends[leg, 0, 1, k]
                w = ends[leg, 1, 2, k] - ends[leg, 0, 2, k]
                along = min(max((a * u + b * v + c * w) / (u * u + v * v + w * w), zero), one)
                a, b, c = a - along * u, b - along * v, c - along * w
                distance = np.sqrt(a * a + b * b + c * c + tiny)
                sunk = max(first + along * (last - first) - distance, zero)
                u, v, w = x[i, 0, k] - before[i, 0, k], x[i, 1, k] - before[i, 1, k], x[i, 2, k] - before[i, 2, k]
                held, out = min(friction * sunk / np.sqrt(u * u + v * v + w * w + tiny), one), sunk / distance
                out += held * (u * a + v * b + w * c) / (distance * distance)
                move[0, k], move[1, k], move[2, k] = out * a - held * u, out * b - held * v, out * c - held * w
            _add(x, i, one, move)
        for i in range(len(x)):
            for axis in range(3):
                for k in range(lanes):  # A push from a leg must not fling the cloth.
                    velocities[i, axis, k] = min(max(x[i, axis, k] - before[i, axis, k], -fastest), fastest)


@kernel(inline="always")
def _add(x: np.ndarray, particle: int, share: float, move: np.ndarray) -> None:
    for axis in range(3):
        for k in range(x.shape[2]):
            x[particle, axis, k] += share * move[axis, k]
