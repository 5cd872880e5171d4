"""Shape keys that pull an armpit taut as the arm rises past where the capture showed it.

Skinning swings the cloth under the arm on an arc about the shoulder, and the looser the cloth, the wider that wing.
Real cloth under tension runs straight. So the arm is raised, a coarse copy of the surface is relaxed as a net whose
threads only pull, and the move that this takes becomes a key.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import blend, inverse_3x3, rotate, skin, weight_on
from nsf.body.volume import volume_keys, volume_weights
from nsf.core.devices import CPU
from nsf.geometry.mesh import interpolate
from nsf.geometry.nearest import closest_triangles, nearest_points
from nsf.geometry.rotations import to_matrix

ELEVATIONS = (0.0, 1.35)  # Radians over the level, at which an arm's keys are made.
ONSET = 0.45  # Radians past the capture over which a key sets in, at least.
CELL = 0.028  # Metres between the net's knots.
REACH = 0.33  # Metres from the shoulder within which cloth gives way.
SLACK = 1.1  # A thread pulls once it is this many times as long as in the capture.
FLESH = 0.008  # Metres that are taken off each move, so that what lies close on the body keeps its shape.
SLIDE = 0.25  # The share of its way along the body that cloth is let go. All of it would distort a print.
# Against a thread's pull: what keeps a knot where it is skinned, and what keeps it with its neighbours.
HOLD, STIFFNESS = 0.0015, 0.03
SLEEVE = 10  # A sleeve holds this many times better, since it is the trunk's cloth that rides up.


@dataclass(frozen=True)
class Armpit:
    """One arm's net of N knots, on the CPU."""

    side: int
    shoulder: Tensor
    knots: Tensor
    """(N, 3)"""
    moves: Tensor
    """(2, N, 3) at rest: the move at the first of `ELEVATIONS`, and what the second adds."""
    shown: float
    """The elevation that the capture stayed under, but for a twentieth of its frames."""

    @staticmethod
    def of(mesh: Body, poses: Tensor, side: int) -> "Armpit":
        """Of a fine `mesh`, and the captured `poses` (T, 24, 3)."""
        mesh, poses, joint = mesh.to(CPU), poses.cpu(), SMPL.pair("shoulder")[side]
        net = _net(mesh, _freedom(mesh.vertices, mesh.joints[joint]) > 0)
        linked = torch.zeros(len(net.vertices), len(net.vertices), device=CPU)
        linked[net.faces, net.faces.roll(1, 1)] = linked[net.faces.roll(1, 1), net.faces] = 1
        volume = volume_keys(net.vertices, net.weights, net.joints)

        def posed(turn: Tensor) -> tuple[Tensor, Tensor]:
            pose = pad(turn[None], (0, 0, joint, len(SMPL) - joint - 1))
            bones = net.bones(pose, net.joints[0])
            keyed = net.vertices + torch.tensordot(volume_weights(to_matrix(pose)[None])[0], volume, 1)
            return skin(keyed, net.weights, bones), inverse_3x3(blend(net.weights, bones))

        captured = posed(poses[:, joint].mean(0))[0]
        lengths = SLACK * torch.maximum(torch.cdist(captured, captured), 0.5 * torch.cdist(net.vertices, net.vertices))
        holds = HOLD * (1 + SLEEVE * weight_on(net.weights, SMPL.subtree(joint)) ** 8)
        holds, moves = holds + (1 - _freedom(net.vertices, net.joints[joint])).square(), []
        for elevation in ELEVATIONS:
            skinned, undo = posed(torch.tensor([0, 0, (1 - 2 * side) * elevation], device=CPU))
            taut = skinned + _relaxed(skinned, linked, lengths, holds)
            face, barycentrics = closest_triangles(skinned, taut, net.faces, 12)
            move = interpolate(taut, net.faces[face], barycentrics).lerp(taut, SLIDE) - skinned
            moves.append(rotate(undo, move * (1 - FLESH / move.norm(dim=1, keepdim=True).clamp(min=FLESH))))
        shown = float(_elevation(to_matrix(poses), side).quantile(0.95))
        return Armpit(side, net.joints[joint], net.vertices, torch.stack([moves[0], moves[1] - moves[0]]), shown)

    def keys(self, mesh: Body) -> Tensor:
        """(2, V, 3) for any mesh of the same surface."""
        vertices, weights = mesh.vertices.cpu(), mesh.weights.cpu()
        freedom = _freedom(vertices, self.shoulder) * (1 - weight_on(weights, mesh.skeleton.group("neck")))
        near = (freedom > 1e-4).nonzero()[:, 0]
        around = nearest_points(vertices[near], self.knots, min(12, len(self.knots)))
        shares = (-(self.knots[around] - vertices[near, None]).square().sum(2) / (0.8 * CELL) ** 2).softmax(1)
        moves = (self.moves[:, around] * (shares * freedom[near, None])[..., None]).sum(2)
        return moves.new_zeros(2, len(vertices), 3).index_copy_(1, near, moves).to(mesh.vertices.device)

    def weights(self, rotations: Tensor) -> Tensor:
        """(T, 2) from 0 to 1, for `rotations` (T, 24, 3, 3). They are 0 up to where the capture had the arm."""
        (level, overhead), raised = ELEVATIONS, _elevation(rotations, self.side)
        first = (raised - self.shown) / max(level - self.shown, ONSET) * (self.shown < level)
        return torch.stack([first, (raised - max(self.shown, level)) / (overhead - level)], 1).clamp(0, 1)


def _elevation(rotations: Tensor, side: int) -> Tensor:
    """(T,) radians by which an upper arm points above its collar's level."""
    return (rotations[:, SMPL.pair("shoulder")[side], 1, 0] * (1 - 2 * side)).clamp(-1, 1).asin()


def _freedom(points: Tensor, shoulder: Tensor) -> Tensor:
    """(N,) from 1 around the shoulder to 0 at the net's rim, and at the middle of the body."""
    margins = torch.minimum(REACH - (points - shoulder).norm(dim=1), shoulder[0].sign() * points[:, 0])
    return (margins / (2 * CELL)).clamp(0, 1)


def _net(mesh: Body, chosen: Tensor) -> Body:
    """The `chosen` (V,) part of a mesh on SMPL's joints, with the vertices of each cell merged."""
    part = replace(mesh, vertices=mesh.vertices[chosen], weights=mesh.weights[chosen]).on_body_joints()
    cells = ((part.vertices - part.vertices.amin(0)) / CELL).long() @ torch.tensor([1, 2**10, 2**20], device=CPU)
    knot = cells.unique(return_inverse=True)[1]
    counts = knot.bincount()[:, None]
    points, weights = (
        each.new_zeros(len(counts), each.shape[1]).index_add_(0, knot, each) / counts
        for each in (part.vertices, part.weights)
    )
    faces = torch.full_like(chosen, -1, dtype=torch.long).masked_scatter_(chosen, knot)[mesh.faces]
    return Body.of_one_shape(points, faces[((faces >= 0) & (faces != faces.roll(1, 1))).all(1)], weights, part.joints)


def _relaxed(skinned: Tensor, linked: Tensor, lengths: Tensor, holds: Tensor) -> Tensor:
    """The moves (N, 3) of knots at `skinned` (N, 3), whose threads `linked` (N, N) pull when over their `lengths`."""

    def laplacian(links: Tensor) -> Tensor:
        return torch.diag(links.sum(1)) - links

    held, moves = STIFFNESS * laplacian(linked) + torch.diag(holds), torch.zeros_like(skinned)
    tension = torch.zeros_like(linked)
    for step in range(4):
        places = skinned + moves
        strain = linked * (1 - lengths / torch.cdist(places, places).clamp(min=1e-6)).clamp(min=0)
        tension = tension.lerp(strain, 1 / (1 + step))
        pull = laplacian(tension)
        moves = torch.cholesky_solve(-pull @ skinned, torch.linalg.cholesky(held + pull))
    return moves
