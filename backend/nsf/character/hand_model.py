"""An `Arm` as an articulated model of a few hundred points. A right hand is fitted as its mirror.

It is small, so it is NumPy on any device. A pose has 26 numbers: the wrist's place, an axis-angle turn of the wrist,
and the 20 angles of `body.hand_poses`.
"""

from dataclasses import dataclass

import numpy as np

from nsf.body.hand_poses import AXES, KNUCKLES
from nsf.body.kinematics import matrices
from nsf.body.skeleton import CHARACTER, DIGITS
from nsf.character.arms import BONES, MIDDLE, SHAPES, Arm

PLACE, TURN, ANGLES = slice(0, 3), slice(3, 6), slice(6, 26)
POSE = 26
LANDMARKS = 21
SAMPLES = 360  # About 12 mm apart.
# Metres along the hand from a joint to MediaPipe's landmark: at the wrist, the knuckles, and the tips of the mesh.
_AT_WRIST, _AT_KNUCKLE, _AT_TIP = 0.002, -0.008, -0.003
_JOINT_OF_ANGLE = np.array([2 + 3 * digit + knuckle for digit in range(5) for knuckle in KNUCKLES])


@dataclass(frozen=True)
class PosedHands:
    """N hands with M points each, of which the first are MediaPipe's landmarks."""

    points: np.ndarray
    """(N, M, 3)"""
    normals: np.ndarray
    by_shape: np.ndarray
    """(N, M, 3, SHAPES)"""
    screws: np.ndarray
    """(N, 6, 23): for each turn and angle, its axis and the velocity that it gives the origin."""


@dataclass(frozen=True)
class HandModel:
    samples: np.ndarray
    """(M - 21,) the arm's vertices that follow the landmarks among the M points."""
    weights: np.ndarray
    """(M, 17) on the `BONES`."""
    shares: np.ndarray
    """(M, 23): how far each turn and angle carries each point."""
    sleeved: np.ndarray
    """(M,) from 0 to 1: that a sleeve may cover each."""
    joints: np.ndarray
    """(1 + SHAPES, 17, 3)"""
    skinned: np.ndarray
    """(17 * 3, (2 + SHAPES) * M): multiplied by the bones' rotations, this turns the shapes and the normals."""

    @staticmethod
    def of(arm: Arm) -> "HandModel":
        vertices, normals, weights, joints = arm.vertices, arm.normals, arm.weights, arm.joints
        marks, bones = [np.array([_AT_WRIST, 0, 0])], [1]
        for digit in ("thumb", "index", "middle", "ring", "pinky"):
            first = 2 + 3 * DIGITS.index(digit)
            last = vertices[weights[:, first + 2] > 0.9] - joints[first + 2]
            tip = last[np.linalg.norm(last, axis=1).argmax()]
            marks += [joints[first] + (_AT_KNUCKLE, 0, 0), *joints[first + 1 : first + 3]]
            marks.append(joints[first + 2] + tip * (1 + _AT_TIP / np.linalg.norm(tip)))
            bones += [1, first, first + 1, first + 2]
        chosen, distances = [0], np.full(len(vertices), np.inf)
        while len(chosen) < SAMPLES:  # Each is the farthest from those before.
            distances = np.minimum(distances, np.square(vertices - vertices[chosen[-1]]).sum(1))
            chosen.append(int(distances.argmax()))
        points, normals = np.vstack([marks, vertices[chosen]]), np.vstack([np.zeros((LANDMARKS, 3)), normals[chosen]])
        weights = np.vstack([np.eye(17)[bones], weights[chosen]])
        carried = [
            [bone in CHARACTER.subtree(BONES[0][joint]) for joint in (1, 1, 1, *_JOINT_OF_ANGLE)] for bone in BONES[0]
        ]
        skinned = np.einsum(
            "mb,smi->bism", weights, np.vstack([arm.shape_basis(points, normals, weights), normals[None]])
        )
        sleeved = np.interp(points[:, 0] / joints[MIDDLE, 0], (0.3, 0.7), (1, 0))
        bases, shares = arm.shape_basis(joints, 0 * joints, np.eye(17)), weights @ np.array(carried)
        parts = weights, shares, sleeved, bases, skinned.reshape(17 * 3, -1)
        return HandModel(np.array(chosen), *(np.ascontiguousarray(each, np.float32) for each in parts))

    def posed(self, poses: np.ndarray, wrists: np.ndarray, shape: np.ndarray) -> PosedHands:
        """For `poses` (N, 26), whose turns follow the rotations `wrists` (N, 3, 3), and one `shape` (SHAPES,)."""
        count, amounts = len(poses), np.append(1, shape).astype(np.float32)
        turns = poses[:, ANGLES].reshape(-1, 5, 4, 1) * AXES
        turns = np.concatenate([turns[:, :, :2].sum(2, keepdims=True), turns[:, :, 2:]], 2).reshape(count, 15, 3)
        turns = np.concatenate([poses[:, None, TURN], turns], 1)
        world, above = np.empty((2, count, 17, 3, 3), np.float32)
        world[:, 0], world[:, 1:], above[:, :2] = np.eye(3), matrices(turns), wrists[:, None]
        world[:, 1] = wrists @ world[:, 1]
        rest = self.joints.transpose(1, 2, 0)
        pivots = np.zeros((count, *rest.shape), np.float32)
        for knuckle in range(3):
            own, parent = np.arange(2 + knuckle, 17, 3), np.arange(1 + knuckle, 16, 3) if knuckle else np.ones(5, int)
            above[:, own] = world[:, parent]
            pivots[:, own] = pivots[:, parent] + world[:, parent] @ (rest[own] - rest[parent])
            world[:, own] = world[:, parent] @ world[:, own]
        turned = (world.transpose(0, 2, 1, 3).reshape(3 * count, -1) @ self.skinned).reshape(count, 3, 2 + SHAPES, -1)
        shifts = (pivots - world @ rest).transpose(0, 2, 3, 1).reshape(-1, 17) @ self.weights.T
        shapes = turned[:, :, :-1] + shifts.reshape(count, 3, 1 + SHAPES, -1)
        points = (amounts @ shapes).swapaxes(1, 2) + poses[:, None, PLACE]
        rates = above[:, 1:] @ _left_jacobians(turns)
        axes = (rates[:, _JOINT_OF_ANGLE - 1] @ AXES.reshape(-1, 3, 1))[..., 0]
        axes = np.concatenate([rates[:, 0].swapaxes(1, 2), axes], 1)
        centres = (pivots @ amounts)[:, [1, 1, 1, *_JOINT_OF_ANGLE]] + poses[:, None, PLACE]
        screws = np.concatenate([axes, np.cross(centres, axes)], 2).swapaxes(1, 2)
        return PosedHands(points, turned[:, :, -1].swapaxes(1, 2), shapes[:, :, 1:].transpose(0, 3, 1, 2), screws)

    def jacobian(self, posed: PosedHands, owners: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(N, R, 26 + SHAPES): how fast the points `owners` (N, R) move along `directions` (N, R, 3)."""
        rows = np.arange(len(owners))[:, None], owners
        by_turn = np.concatenate([np.cross(posed.points[rows], directions), directions], 2) @ posed.screws
        by_shape = np.einsum("nri,nris->nrs", directions, posed.by_shape[rows])
        return np.concatenate([directions, by_turn * self.shares[owners], by_shape], 2)


def _left_jacobians(turns: np.ndarray) -> np.ndarray:
    """(..., 3, 3): from a change of axis-angle `turns` (..., 3) to the rotation that it adds, in the parent's axes."""
    angle = np.linalg.norm(turns, axis=-1)[..., None, None].clip(1e-2)
    cross, identity = np.cross(np.eye(3, dtype=np.float32), turns[..., None, :]), np.eye(3, dtype=np.float32)
    return identity + (1 - np.cos(angle)) / angle**2 * cross + (angle - np.sin(angle)) / angle**3 * (cross @ cross)
