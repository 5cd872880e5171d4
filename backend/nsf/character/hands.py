"""The template's hands on the person's wrists, and how far their sleeves reach."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from nsf.body.kinematics import length, matrices
from nsf.body.model import Body
from nsf.body.skeleton import SMPL, TWISTS
from nsf.character.arms import BONES, MIDDLE, MIRRORS, Arm
from nsf.character.character import Character
from nsf.character.hand_fit import FINE_SCALES, INDEPENDENT, HandFit
from nsf.character.hand_model import LANDMARKS, PLACE, TURN, PosedHands
from nsf.character.hand_terms import LOOSE, HandViews, heights, relief_equations
from nsf.character.joints import twist_joints, with_twists
from nsf.character.template import template

# Of a cuff past the wrist, in lengths of the palm: one that ends sooner leaves the wrist bare, and a longer one is cut
# back, or the thumb would come out through it.
BARE, LONGEST_CUFF = -0.1, 0.45
HAND_LENGTH = 0.121  # From the wrist, as a share of the height of the head's joint.
RELIEF_SIGMAS = (0.003, 0.001)  # Metres by which a palm, and a finger, stray from the fitted shape.
RELIEF_WIDTH, RELIEF_TURN = 0.014, 0.8  # Metres and radians of the surface, over which they do so alike.
CUFF_RADIUS = 0.07  # Metres from the hand's axis within which points tell of its sleeve.


@dataclass(frozen=True)
class Hand:
    arm: Arm
    """In the person's shape."""
    shape: np.ndarray
    """(SHAPES,)"""
    cuff: float
    """Metres by which a sleeve reaches past the wrist, as in `Character.cuffs`."""


def hand_size(joints: Tensor, arm: Arm) -> float:
    """The usual one for a person with these rest `joints`, as a multiple of that of `arm`."""
    return HAND_LENGTH * float(joints[SMPL["head"], 1]) / float(arm.vertices[:, 0].max())


def shaped_hands(arms: list[Arm], fit: HandFit, views: HandViews) -> list[Hand]:
    """The left and the right `arms` as the fit has them."""
    posed, hands = fit.posed(views), []
    relief = _relief(arms, fit, posed, views)
    on_hand = views.likeness if views.colored else heights(posed, views) < LOOSE
    for side, arm in enumerate(arms):
        arm = arm.shaped(fit.shape)
        arm = replace(arm, vertices=arm.vertices + relief[side][:, None] * arm.normals)
        hands.append(Hand(arm, fit.shape, _cuff(fit, views, on_hand, side, float(arm.joints[MIDDLE, 0]))))
    return hands


def _relief(arms: list[Arm], fit: HandFit, posed: PosedHands, views: HandViews) -> list[np.ndarray]:
    """Each arm's offsets (V,) along its normals, for what the shape leaves over: a Gaussian process that both share."""

    def described(arm: Arm) -> tuple[np.ndarray, np.ndarray]:
        places = np.hstack([arm.vertices / RELIEF_WIDTH, arm.normals / RELIEF_TURN])
        return places, np.interp(length(arm.vertices) / arm.joints[MIDDLE, 0], (0.9, 1.25), RELIEF_SIGMAS)

    def covariance(places: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        return np.outer(sigmas, known[1]) * np.exp(-cdist(places, known[0], "sqeuclidean") / 2)

    known = [each[fit.model.samples] for each in described(arms[0])]
    hessian, gradient = relief_equations(fit.model, posed, views, FINE_SCALES[-1])[:, LANDMARKS:]
    share = min(1, 4 * INDEPENDENT / len(views))
    amounts = np.linalg.solve(share * hessian[:, None] * covariance(*known) + np.eye(len(hessian)), -share * gradient)
    return [(covariance(*described(arm)) @ amounts).astype(np.float32) for arm in arms]


def _cuff(fit: HandFit, views: HandViews, on_hand: np.ndarray, side: int, palm: float) -> float:
    """It ends where the points come to be `on_hand` (N, POINTS). `palm` is that hand's length to the knuckles."""
    poses, own = fit.usual[side] + fit.departures, views.sides[:, None] == side
    points = (views.points - poses[:, None, PLACE]) @ views.wrists @ matrices(poses[:, TURN])
    near = own & (views.found > 0) & (length(points[..., 1:]) < CUFF_RADIUS) & (points[..., 0] > -0.5 * palm)
    edges = palm * np.linspace(-0.5, 1, 46)
    # A wide sleeve's slanting rim lies beside a bare wrist, so skin counts double.
    edge = edges[((points[near][:, 0] < edges[:, None]) @ (1 - 3 * on_hand[near])).argmax()]
    if edge < BARE * palm:
        return float(edge) if views.colored and near.any() else 0.0
    return float(np.clip(edge, 0.002, LONGEST_CUFF * palm))


def with_hands(character: Character, surface: Body, hands: list[Hand]) -> Character:
    """The character also takes the `surface`'s 24 joints, and the twist joints between them."""
    mesh, first = character.mesh, len(template().whole.vertices) - len(character.mesh.vertices)
    vertices, joints = mesh.vertices.clone(), torch.cat([surface.joints, mesh.joints[len(SMPL) :]])
    for hand, bones, mirror in zip(hands, BONES, MIRRORS, strict=True):
        own, wrist = hand.arm.indices >= first, joints[bones[1]].clone()
        vertices[hand.arm.indices[own] - first] = wrist + torch.from_numpy(hand.arm.vertices[own] * mirror)
        joints[bones[2:]] = wrist + torch.from_numpy(hand.arm.joints[2:] * mirror)
    cuffs = torch.tensor([hand.cuff for hand in hands], device="cpu")
    joints[-len(TWISTS) :] = twist_joints(joints)
    return replace(character, mesh=with_twists(replace(mesh, vertices=vertices), joints), cuffs=cuffs)
