"""The template's hands on the person's wrists."""

from dataclasses import replace

import torch

from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, SIDES, SMPL
from nsf.character.character import Character


def with_hands(character: Character, surface: Body) -> Character:
    """At the size of the tracked body's. The character also takes the `surface`'s 24 joints."""
    mesh = character.mesh
    vertices, joints = mesh.vertices.clone(), torch.cat([surface.joints, mesh.joints[len(SMPL) :]])
    for side, sign in zip(SIDES, (1, -1), strict=True):
        wrist, knuckle = SMPL[f"{side}_wrist"], SMPL[f"{side}_hand"]
        size = (joints[knuckle] - joints[wrist]).norm() / (mesh.joints[knuckle] - mesh.joints[wrist]).norm()
        own, fingers = sign * mesh.vertices[:, 0] > 0, CHARACTER.subtree(wrist)[2:]
        own[character.head] = False
        vertices[own] = joints[wrist] + size * (mesh.vertices[own] - mesh.joints[wrist])
        joints[fingers] = joints[wrist] + size * (mesh.joints[fingers] - mesh.joints[wrist])
    return replace(character, mesh=replace(mesh, vertices=vertices, joints=joints))
