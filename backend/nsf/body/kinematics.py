"""Rotations and forward kinematics on numpy arrays, batched over any leading dimensions."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nsf.body.skeleton import SMPL, Skeleton
from nsf.body.skinning import pose_bones, transform
from nsf.geometry.rotations import to_axis_angle

X, Y, Z = np.eye(3, dtype=np.float32)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32))


def as_rotations(vectors: np.ndarray) -> Rotation:
    """Axis-angle (..., 3) as one flat stack."""
    return Rotation.from_rotvec(np.array(vectors, np.float64).reshape(-1, 3))


def matrices(vectors: np.ndarray) -> np.ndarray:
    """Axis-angle (..., 3) to (..., 3, 3)."""
    return as_rotations(vectors).as_matrix().astype(np.float32).reshape(*np.shape(vectors), 3)


def axis_angles(rotations: np.ndarray) -> np.ndarray:
    """(..., 3, 3) to axis-angle (..., 3). SciPy's takes longer, and refuses a matrix that has collapsed."""
    return to_axis_angle(_tensor(rotations)).numpy()


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(length(vectors), 1e-12)[..., None]


def turned(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", rotations, vectors)


def swing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The least rotations (..., 3, 3) that take directions `start` to `end`. Opposites turn about x, if they can."""
    start, end = unit(start), unit(end)
    axis = np.cross(start, end)
    angle = np.arctan2(length(axis), dot(start, end))
    spare = np.cross(start, np.where(np.abs(start[..., 2:]) < 0.9, Z, Y))
    return matrices(unit(np.where(length(axis)[..., None] > 1e-6, axis, spare)) * angle[..., None])


def forward(rotations: np.ndarray, pelvis: np.ndarray, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """World rotations (T, 24, 3, 3) and positions (T, 24, 3) of `joints`, from rotations relative to the parent."""
    rest = _tensor(joints[: len(SMPL)])
    bones = pose_bones(_tensor(rotations), _tensor(pelvis), rest)
    return bones[..., :3].contiguous().numpy(), transform(bones, rest).numpy()


def relative(world: np.ndarray, skeleton: Skeleton = SMPL) -> np.ndarray:
    """World rotations (T, J, 3, 3) of a skeleton's first joints as rotations relative to the parent."""
    parents = skeleton.parents[1 : world.shape[1]]
    return np.concatenate([world[:, :1], world[:, parents].swapaxes(-1, -2) @ world[:, 1:]], 1)


def relaxed_pose() -> np.ndarray:
    """Standing with the arms lowered, but clear of the body: (24, 3)."""
    pose = np.zeros((len(SMPL), 3), np.float32)
    for side, sign in (("left", 1), ("right", -1)):
        pose[SMPL[f"{side}_collar"], 2] = -sign * 0.12
        pose[SMPL[f"{side}_shoulder"], 2] = -sign * 1.0
        pose[SMPL[f"{side}_elbow"], 1] = -sign * 0.25
        pose[SMPL[f"{side}_hip"], 2] = sign * 0.04
    return pose
