"""The template's hands on the person's wrists."""

from dataclasses import replace

from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, SIDES, SMPL, TWISTS
from nsf.character.character import Character
from nsf.character.joints import twist_joints
from nsf.character.template import template


def with_hands(character: Character, surface: Body) -> Character:
    """At the size of the tracked body's. The character has the `surface`'s 24 joints already."""
    mesh, plain = character.mesh, template().character.mesh
    vertices, joints = mesh.vertices.clone(), mesh.joints.clone()
    for side, sign in zip(SIDES, (1, -1), strict=True):
        wrist, knuckle = SMPL[f"{side}_wrist"], SMPL[f"{side}_hand"]
        size = (surface.joints[knuckle] - surface.joints[wrist]).norm() / (
            plain.joints[knuckle] - plain.joints[wrist]
        ).norm()
        own, fingers = sign * plain.vertices[:, 0] > 0, CHARACTER.subtree(wrist)[2:]
        own[character.head] = False
        vertices[own] = joints[wrist] + size * (plain.vertices[own] - plain.joints[wrist])
        joints[fingers] = joints[wrist] + size * (plain.joints[fingers] - plain.joints[wrist])
    joints[-len(TWISTS) :] = twist_joints(joints)
    return replace(character, mesh=replace(mesh, vertices=vertices, joints=joints))
