"""Between the library's frame (y up, facing +z) and the pipe's (z up, facing -y)."""

from dataclasses import replace

import numpy as np

from nsf.body.clip import Motion
from nsf.body.hand_poses import relaxed_hands
from nsf.body.kinematics import axis_angles
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, SMPL
from nsf.export.surface import png
from nsf.protocol.common import Surface
from nsf.protocol.motions import Acting, Clip

Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)


def z_up(vectors: np.ndarray) -> np.ndarray:
    """Points, offsets or axis-angle rotations (..., 3), from the library's frame."""
    return (vectors.reshape(-1, 3).astype(np.float32, copy=False) @ Z_UP.T).reshape(vectors.shape)


def y_up(vectors: np.ndarray) -> np.ndarray:
    return vectors.astype(np.float32, copy=False) @ Z_UP


def y_up_rotations(matrices: np.ndarray) -> np.ndarray:
    return Z_UP.T @ matrices.astype(np.float32, copy=False) @ Z_UP


def to_surface(
    vertices: np.ndarray, faces: np.ndarray, uv: np.ndarray | None = None, texture: np.ndarray | None = None
) -> Surface:
    return Surface(
        z_up(vertices),
        faces.astype(np.int32),
        None if uv is None else uv.astype(np.float32),
        None if texture is None else png(texture),
    )


def to_clip(motion: Motion, acts: bool) -> Clip:
    """For an avatar that `acts`, with the fingers and the face."""
    expressions = None if motion.expressions is None or not acts else motion.expressions.astype(np.float32)
    poses = motion.acting_poses() if acts else motion.poses
    return Clip(z_up(poses), z_up(motion.translations), float(motion.fps), expressions)


def to_motion(acting: Acting) -> Motion:
    poses = axis_angles(y_up_rotations(acting.rotations))
    motion = Motion(poses[:, : len(SMPL)], y_up(acting.pelvis), acting.fps, expressions=acting.expressions)
    if not can_act(acting.joints):
        return motion
    face, fingers = (poses[:, [CHARACTER[name] for name in names]] for names in (FACE_JOINTS, FINGERS))
    # A motion that never had them goes out as it came in, in SMPL's layout.
    is_still, is_relaxed = np.allclose(face, 0, atol=1e-4), np.allclose(fingers, relaxed_hands(), atol=1e-4)
    return replace(motion, face=None if is_still else face, fingers=None if is_relaxed else fingers)


def can_act(joints: np.ndarray) -> bool:
    """Whether the rest `joints` (J, 3) of a request are `CHARACTER`'s."""
    return len(joints) == len(CHARACTER)
