"""Making a fitted face whole: it takes on the fusion shape towards its rim, and its lids lie on round eyeballs."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import normalize, pad

from nsf.body.face import ARKIT, Material
from nsf.body.skeleton import CHARACTER, FACE_JOINTS
from nsf.body.skinning import strongest_weights
from nsf.character.character import Character
from nsf.character.face import FusedHead, off_features
from nsf.character.landmarks import INNER_LIPS, LEFT_EYE, RIGHT_EYE
from nsf.character.settings import FaceSettings
from nsf.character.template import template
from nsf.geometry.mesh import edges, vertex_areas

_PINNED = 1e3  # Against an edge's weight of 1.
_PRESSED = 0.0012  # Metres by which the template's lips must close for no teeth to show between them.
_LID = 1.04  # Of the eyeball's radius: how near its centre a lid may come.


def joined_face(
    character: Character, fused: FusedHead, usual: np.ndarray, follows: bool, settings: FaceSettings
) -> Character:
    """The rim goes onto the fusion shape, which shows the `usual` (52,) expression.

    If it `follows` that, so does the skin away from the features, with any beard or fringe.
    """
    mesh, head, rim = character.mesh, character.head, character.face_rim.numpy()
    faces = mesh.faces[(character.materials == Material.SKIN) & (mesh.faces[:, 0] < head.stop)]
    vertices, areas = mesh.vertices[head].numpy(), vertex_areas(mesh.vertices, faces)[head].numpy()
    sizes = np.linalg.norm(areas, axis=1)
    skin, pinned = sizes > 0, _PINNED * np.isin(np.arange(head.stop), rim)
    pairs = edges(faces)[0].numpy()
    laplacian = sparse.csgraph.laplacian(
        sparse.coo_array((np.ones(pairs.size), np.r_[pairs, pairs[:, ::-1]].T), (head.stop,) * 2)
    )
    # What lies inside the head goes with the skin over it.
    under = np.flatnonzero(skin)[cKDTree(vertices[skin]).query(vertices)[1]]

    def diffused(weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return splu(sparse.csc_array(laplacian + sparse.diags_array(weights + 1e-9))).solve(weights[:, None] * wanted)[
            under
        ]

    beside_rim = diffused(pinned + sizes / settings.rim_width**2, pinned[:, None] / _PINNED)
    beside_rim[rim] = 1
    expressions = character.expressions * torch.from_numpy(1 - beside_rim).float()
    free = off_features(character, settings)
    worn, moves = vertices + np.tensordot(usual, expressions.numpy(), 1), np.zeros_like(vertices)
    for _ in range(4):
        points = worn + moves
        points[rim] = (np.roll(points[rim], 1, 0) + 2 * points[rim] + np.roll(points[rim], -1, 0)) / 4
        heights, normals = fused.heights(points)
        trust = follows * free * (2 * (normals * areas).sum(1) / (sizes + 1e-12)).clip(0, 1)
        wanted = points - heights[:, None] * normals - worn
        weights = pinned + sizes / settings.follow_width**2 * (trust + 4 * (1 - free) ** 2)
        moves = diffused(
            weights, wanted * ((pinned + sizes / settings.follow_width**2 * trust) / (weights + 1e-9))[:, None]
        )

    moved, weights = mesh.vertices.clone(), mesh.weights.clone()
    moved[head] += torch.from_numpy(moves).float()
    rigid = character.made_of(Material.EYE, Material.TEETH)[head, None]
    outside = pad(fused.weights(moved[head].numpy()), (0, len(CHARACTER) - 24))
    weights[head] = strongest_weights(weights[head].lerp(outside, torch.from_numpy(beside_rim).float() * ~rigid))
    mesh = replace(mesh, vertices=moved, weights=weights)
    joined = replace(character, mesh=mesh, expressions=character.expressions.where(rigid, expressions))
    return _with_round_eyes(_with_teeth_placed(_with_lips_closed(joined)))


def _with_lips_closed(character: Character) -> Character:
    closing, vertices = character.expressions[ARKIT.index("mouthClose")], character.mesh.vertices.clone()
    gaps, usual, closings = (
        _openings(character, each, INNER_LIPS)[2:-2] for each in (vertices, template().character.mesh.vertices, closing)
    )
    vertices[character.head] += closing * ((gaps - usual + _PRESSED) / -closings).max()
    return replace(character, mesh=replace(character.mesh, vertices=vertices))


def _with_teeth_placed(character: Character) -> Character:
    """The teeth bite where the lips meet, as the template's do, so that an open mouth shows them."""
    teeth, vertices = character.made_of(Material.TEETH), character.mesh.vertices.clone()
    own, usual = (
        each[teeth, 1].mean() - character.at_landmarks(each)[list(INNER_LIPS[5::10]), 1].mean()
        for each in (vertices, template().character.mesh.vertices)
    )
    vertices[teeth, 1] += usual - own
    return replace(character, mesh=replace(character.mesh, vertices=vertices))


def _openings(character: Character, vertices: Tensor, loop: tuple[int, ...]) -> Tensor:
    """The heights of a `loop` of landmarks, between its two corners."""
    heights = character.at_landmarks(vertices)[list(loop), 1]
    return heights[1 : len(loop) // 2] - heights[len(loop) // 2 + 1 :].flip(0)


def _with_round_eyes(character: Character) -> Character:
    """The eyeballs as spheres, the lids outside them in every expression, and a blink that closes these lids."""
    plain, mesh, head = template().character, character.mesh, character.head
    vertices, joints, keys = mesh.vertices.clone(), mesh.joints.clone(), character.expressions.clone()
    skin = character.made_of(Material.SKIN)[head]
    for side, name, lids in zip(("Left", "Right"), FACE_JOINTS[1:], (LEFT_EYE, RIGHT_EYE), strict=True):
        joint, blink = CHARACTER[name], ARKIT.index(f"eyeBlink{side}")
        ball, usual = plain.mesh.weights[:, joint] > 0.99, plain.mesh.vertices - plain.mesh.joints[joint]
        centre = vertices[ball].mean(0)
        radius, usual_radius = (each.norm(dim=1).mean() for each in (vertices[ball] - centre, usual[ball]))
        own_lids, usual_lids = (character.at_landmarks(each)[list(lids), :2].mean(0) for each in (vertices, usual))
        centre[:2] = own_lids - usual_lids  # So that it looks straight out from between them.
        joints[joint] = centre
        vertices[ball] = centre + usual[ball] * radius / usual_radius
        keys[:, ball[head]] = plain.expressions[:, ball[head]] * radius / usual_radius

        opening, closing = (_openings(character, each, lids)[1:-1] for each in (vertices, keys[blink]))
        keys[blink] *= 1.05 * (opening / -closing).max().clamp(0.3, 2)

        near = (skin & (usual[head].norm(dim=1) < 2 * usual_radius)).nonzero()[:, 0]
        shapes = pad(keys[:, near], (0, 0, 0, 0, 1, 0)) + vertices[near] - centre
        least = (pad(plain.expressions[:, near], (0, 0, 0, 0, 1, 0)) + usual[near]).norm(dim=2) / usual_radius
        shapes = normalize(shapes, dim=2) * shapes.norm(dim=2).maximum(radius * least.clamp(max=_LID))[..., None]
        moving = keys[:, near].any(2, keepdim=True)
        vertices[near], keys[:, near] = centre + shapes[0], (shapes[1:] - shapes[0]) * moving
    return replace(character, mesh=replace(mesh, vertices=vertices, joints=joints), expressions=keys)
