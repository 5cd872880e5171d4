"""A licensed model's own mesh in a character: it keeps its own hands, and its face follows the fitted one."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import pad

from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, SIDES, SMPL
from nsf.body.skinning import strongest_weights, weight_on
from nsf.character.arms import BONES, MIRRORS, Arm, template_arms
from nsf.character.character import Character
from nsf.character.joints import with_twists
from nsf.geometry.mesh import interpolate
from nsf.geometry.nearest import closest_triangles

JOIN = (-0.04, 0.0)  # Metres past the wrist over which the fitted forearm passes into the model's hand.
ON_FACE = 0.025  # Metres from the fitted face, within which a vertex of the head belongs to it.


def with_fingers(model: Body) -> Body:
    """On the `CHARACTER` skeleton. Plain SMPL has no fingers' joints or weights, and gets the template's."""
    if model.skeleton == CHARACTER:
        return model
    joints, weights = model.joints[list(CHARACTER.body_joints)], pad(model.weights, (0, len(CHARACTER) - len(SMPL)))
    for plain, bones, mirror in zip(template_arms(), BONES, torch.from_numpy(MIRRORS), strict=True):
        own = weight_on(model.weights, SMPL.subtree(bones[1])) > 0.5
        points = (model.vertices[own] - joints[bones[1]]) * mirror
        size, faces = float(points[:, 0].max()) / float(plain.vertices[:, 0].max()), torch.from_numpy(plain.faces)
        face, barycentrics = closest_triangles(points / size, torch.from_numpy(plain.vertices), faces)
        found = interpolate(torch.from_numpy(plain.weights), faces[face], barycentrics)
        weights[own] = torch.zeros_like(weights[own]).index_copy(1, torch.tensor(bones, device="cpu"), found)
        joints[bones[2:]] = joints[bones[1]] + size * torch.from_numpy(plain.joints[2:]) * mirror
    return Body.of_one_shape(model.vertices, model.faces, weights, joints, CHARACTER)


def with_own_hands(body: Body, model: Body, shape: np.ndarray, character: Character) -> tuple[Body, Character]:
    """The fitted `body` with the hands of its `model`, in the fitted `shape`, and the character linked to that."""
    joints, vertices = character.mesh.joints, body.vertices.clone()
    weights = pad(body.weights, (0, len(CHARACTER) - len(SMPL)))
    for side in range(len(SIDES)):
        arm = Arm.of(model, side)
        share, own = torch.from_numpy(np.interp(arm.vertices[:, :1], JOIN, (0, 1))).float(), arm.indices
        placed = joints[BONES[side][1]] + torch.from_numpy(arm.shaped(shape).vertices * MIRRORS[side])
        vertices[own], weights[own] = vertices[own].lerp(placed, share), weights[own].lerp(model.weights[own], share)
    body = with_twists(replace(body, vertices=vertices, weights=strongest_weights(weights)), joints)

    parts, near = character.mesh, (weight_on(body.weights, CHARACTER.group("neck", "hands")) > 0.2).nonzero()[:, 0]
    faces = parts.faces[character.outer]
    face, barycentrics = closest_triangles(body.vertices[near], parts.vertices, faces, 12)
    apart = (interpolate(parts.vertices, faces[face], barycentrics) - body.vertices[near]).norm(dim=1)
    on_face = (apart < ON_FACE) & ((torch.isin(faces[face], character.face_rim) * barycentrics).sum(1) < 0.5)
    kept = on_face | (faces[face, 0] >= character.head.stop)
    return body, replace(
        character, linked=near[kept], link_corners=faces[face][kept], link_barycentrics=barycentrics[kept]
    )
