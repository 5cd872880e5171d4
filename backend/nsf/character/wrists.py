"""The fusion shape brought to the fitted hands. Depth alone takes a fist for a wrist, and a cuff for a hand."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import skin, strongest_weights, unskin, weight_on
from nsf.character.arms import MIDDLE, MIRRORS, Arm
from nsf.character.character import Character
from nsf.character.hands import Hand
from nsf.core.devices import CPU
from nsf.geometry.mesh import interpolate
from nsf.geometry.nearest import closest_triangles

BENDING = (-0.017, 0.039)  # Metres past the wrist over which skin passes from forearm to hand, as the template's does.
RADIUS = 0.028  # Of a wrist. A wider sleeve bends over a longer stretch.
BLEND = 0.05  # Metres of forearm over which the surface comes onto the hand's.
SNUG = 0.01  # Metres. Without colour, what lies further from the hand's wrist all round is taken for a sleeve.
CLEARANCE, WIDEST = 0.003, 0.025  # Metres between a cuff and the hand in it. More is what is left of a fused thumb.
_ARMS = list(zip(*(SMPL.pair(name) for name in ("elbow", "wrist", "hand")), strict=True))


def moved_wrists(joints: Tensor, places: Tensor, hands: list[Hand]) -> Tensor:
    """SMPL's `joints` (24, 3), with the wrists moved by `places` (2, 3) and the hand joints at the middle knuckles."""
    joints = joints.clone()
    for (_, wrist, knuckle), place, hand, mirror in zip(_ARMS, places, hands, torch.from_numpy(MIRRORS), strict=True):
        joints[wrist] += place * mirror
        joints[knuckle] = joints[wrist] + torch.from_numpy(hand.arm.joints[MIDDLE]) * mirror
    return joints


def rehung(surface: Body, joints: Tensor, before: Tensor, after: Tensor) -> Body:
    """The `surface` on other `joints`, so that it is the same in the pose `after` (24, 3) as it was `before`."""
    hands, weights = torch.zeros_like(before[:, :1]), surface.weights.clone()
    hands[SMPL.group("hands")] = 1
    posed = skin(surface.vertices, surface.weights, surface.bones(hands * before, joints[0]))
    bones = replace(surface, joints=joints).bones(hands * after, joints[0])
    for elbow, wrist, knuckle in _ARMS:
        forwards = normalize(joints[wrist] - joints[elbow], dim=0)
        forwards = normalize(
            forwards + normalize(bones[wrist, :, :3] @ (joints[knuckle] - joints[wrist]), dim=0), dim=0
        )
        along = (posed - joints[wrist]) @ forwards
        widths = (torch.linalg.cross(posed - joints[wrist], forwards[None]).norm(dim=1) / RADIUS).clamp(1, 3)
        whole, share = weight_on(weights, (elbow, wrist, knuckle)), _ramp(along / widths, *BENDING)
        on_fingers = weights[:, knuckle] / (weights[:, wrist] + weights[:, knuckle] + 1e-6)
        weights[:, elbow], weights[:, knuckle] = whole * (1 - share), whole * share * on_fingers
        weights[:, wrist] = whole * share * (1 - on_fingers)
    return Body.of_one_shape(unskin(posed, weights, bones), surface.faces, strongest_weights(weights), joints)


def stretched(body: Body, joints: Tensor) -> Body:
    """The `body`'s own mesh, with its forearms reaching to the wrists among these `joints`."""
    vertices = body.vertices.clone()
    for elbow, wrist, _ in _ARMS:
        forearm = body.joints[wrist] - body.joints[elbow]
        along = ((vertices - body.joints[elbow]) @ forearm / forearm.square().sum()).clamp(0, 1)
        vertices += (along * weight_on(body.weights, SMPL.subtree(elbow)))[:, None] * (
            joints[wrist] - body.joints[wrist]
        )
    return replace(body, vertices=vertices, joints=joints)


def around_hands(mesh: Body, character: Character) -> Body:
    """A `mesh` of the fusion shape, whose bare wrists take the hands' section and whose sleeves give them room."""
    device, mesh, character = mesh.vertices.device, mesh.to(CPU), character.to(CPU)
    vertices, rims = mesh.vertices.clone(), (character.left_rim, character.right_rim)
    for side, ((elbow, wrist, _), edge) in enumerate(zip(_ARMS, character.cuffs.tolist(), strict=True)):
        cuff, start = max(edge, 0), max(edge - 0.01, -BLEND) if edge < 0 else -BLEND
        mirror, rim = torch.from_numpy(MIRRORS[side]), character.mesh.vertices[rims[side]]
        local, rim = ((each - mesh.joints[wrist]) * mirror for each in (vertices, rim))
        near = (local[:, 0] > start) & (local[:, 0] < cuff + BLEND)
        near = (near & (weight_on(mesh.weights, mesh.skeleton.subtree(elbow)) > 0.5)).nonzero()[:, 0]
        along, (outwards, gaps) = local[near, 0], _from_rim(local[near], rim)
        if edge < 0 or (edge == 0 and gaps[(along > -0.02) & (along < 0)].median() < SNUG):
            moves = -gaps
        else:
            gaps = gaps.where(along < rim[:, 0].max(), _from_hand(local[near], Arm.of(character.mesh, side), cuff))
            moves = (CLEARANCE - gaps).clamp(min=0) - (gaps - WIDEST).clamp(min=0) * _ramp(along, -0.04, 0.025)
        shares = _ramp(along, start, -0.008) * _ramp(along - cuff, BLEND, BLEND / 4)
        vertices[near, 1:] += (shares * moves)[:, None] * outwards
    return replace(mesh, vertices=vertices).to(device)


def _from_rim(points: Tensor, rim: Tensor) -> tuple[Tensor, Tensor]:
    """Across the arm: the direction (N, 2) in which `points` (N, 3) lie, and how far (N,) outside the `rim` (R, 3)."""
    points, rim = (torch.view_as_complex(each[:, 1:] - rim[:, 1:].mean(0)) for each in (points, rim))
    radii = np.interp(points.angle().numpy(), rim.angle().numpy(), rim.abs().numpy(), period=2 * np.pi)
    return torch.view_as_real(points.sgn()), points.abs() - torch.from_numpy(radii).float()


def _from_hand(points: Tensor, arm: Arm, reach: float) -> Tensor:
    """The signed distances (N,) of `points` (N, 3) from the part of the hand that a cuff of this `reach` covers."""
    vertices, normals = torch.from_numpy(arm.vertices), torch.from_numpy(arm.normals)
    faces = torch.from_numpy(arm.faces[arm.vertices[arm.faces[:, 0], 0] < reach + BLEND / 2])
    face, barycentrics = closest_triangles(points, vertices, faces, 12)
    apart = points - interpolate(vertices, faces[face], barycentrics)
    return apart.norm(dim=1).copysign((apart * interpolate(normals, faces[face], barycentrics)).sum(1))


def _ramp(values: Tensor, none: float, full: float) -> Tensor:
    share = ((values - none) / (full - none)).clamp(0, 1)
    return share.square() * (3 - 2 * share)
