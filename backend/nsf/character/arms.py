"""The template's hand and the end of its forearm, as a left one, in metres from the wrist."""

from dataclasses import dataclass, replace

import numpy as np

from nsf.body.kinematics import length, swing, turned
from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, FINGERS, SIDES
from nsf.character.template import template
from nsf.geometry.mesh import vertex_normals

BONES = tuple(
    [CHARACTER[name] for name in (f"{side}_elbow", f"{side}_wrist", *(each for each in FINGERS if side in each))]
    for side in SIDES
)
"""Each side's 17: the forearm, the wrist, and three for each digit."""
MIRRORS = np.array([[1, 1, 1], [-1, 1, 1]], np.float32)
MIDDLE = BONES[0].index(CHARACTER["left_middle1"])
SHAPES = 10
STUB = 0.1  # Metres of forearm.


@dataclass(frozen=True)
class Arm:
    indices: np.ndarray
    """(V,) of the vertices in the mesh that it was taken from."""
    vertices: np.ndarray
    normals: np.ndarray
    faces: np.ndarray
    weights: np.ndarray
    """(V, 17) on the `BONES`."""
    joints: np.ndarray
    """(17, 3), of which the first two are 0."""

    @staticmethod
    def of(body: Body, side: int) -> "Arm":
        """From a `body` on the `CHARACTER` skeleton, on the CPU."""
        wrist, mirror = body.joints[BONES[side][1]], MIRRORS[side]
        vertices, joints = ((each - wrist).numpy() * mirror for each in (body.vertices, body.joints[BONES[side]]))
        weights, normals = body.weights[:, BONES[side]].numpy(), vertex_normals(body.vertices, body.faces).numpy()
        weights[:, 0] += (
            body.weights[:, [CHARACTER[f"{SIDES[side]}_forearm_twist{each}"] for each in (1, 2)]].sum(1).numpy()
        )
        own, faces, joints[0] = (vertices[:, 0] > -STUB) & (weights.sum(1) > 0.5), body.faces.numpy(), 0
        faces = (np.cumsum(own) - 1)[faces[own[faces].all(1)]][:, :: 1 - 2 * side].copy()
        weights = weights[own] / weights[own].sum(1, keepdims=True)
        return Arm(np.flatnonzero(own), vertices[own], normals[own] * mirror, faces, weights, joints)

    def shape_basis(self, points: np.ndarray, normals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(1 + SHAPES, N, 3): `points` (N, 3) with skinning `weights`, and how each way of differing moves them.

        Those are the size, the fingers' length, the breadth, centimetres of flesh, the wrist's girth, and each digit.
        """
        palms = points[:, :1] / self.joints[MIDDLE, 0]
        fleshy = np.interp(length(points) / self.joints[MIDDLE, 0], (0.7, 1.2), (0.01, 0.004))[:, None]
        longer, girth = (palms - 0.93).clip(0) * self.joints[MIDDLE], np.interp(palms, (0, 0.4), (1, 0)) * (0, 1, 1)
        digits = weights[:, 2:].reshape(-1, 5, 3).sum(2).T[..., None] * (points - self.joints[2::3, None])
        return np.stack([points, points, longer, points * (0, 0, 1), fleshy * normals, girth * points, *digits])

    def shaped(self, shape: np.ndarray) -> "Arm":
        vertices, joints = (
            np.tensordot(np.append(1, shape), self.shape_basis(*each), 1).astype(np.float32)
            for each in ((self.vertices, self.normals, self.weights), (self.joints, 0 * self.joints, np.eye(17)))
        )
        return replace(self, vertices=vertices, joints=joints)

    def on_joints(self, joints: np.ndarray) -> "Arm":
        """Warped onto another hand's `joints` (17, 3)."""
        size = length(joints[MIDDLE]) / length(self.joints[MIDDLE])
        vertices, own, palm = size * self.vertices, size * self.joints, [1, *range(2, 17, 3)]
        before, after = (
            np.diff(each[2:].reshape(5, 3, 3), axis=1)[:, [0, 1, 1]].reshape(15, 3) for each in (own, joints)
        )
        levers = vertices[:, None] - own[2:]
        stretches = (levers * before).sum(2) / length(before) ** 2 * (length(after) / length(before) - 1)
        by_digits = joints[2:] + turned(swing(before, after), levers + stretches[..., None] * before)
        pulls = (length(vertices[:, None] - own[palm]) + 1e-3) ** -3 * np.append(4, np.ones(5))
        by_palm = vertices + pulls @ (joints - own)[palm] / pulls.sum(1, keepdims=True)
        moved = self.weights[:, :1] * vertices + self.weights[:, 1:2] * by_palm
        moved += (self.weights[:, 2:, None] * by_digits).sum(1)
        return replace(self, vertices=moved.astype(np.float32), joints=joints)


def template_arms(like: Body | None = None) -> list[Arm]:
    """The left and the right, on the finger joints of a body that they are to be `like`."""
    arms = [Arm.of(template().whole, side) for side in range(len(SIDES))]
    return arms if like is None else [arm.on_joints(Arm.of(like, side).joints) for side, arm in enumerate(arms)]
