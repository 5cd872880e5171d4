"""An avatar's surface in every frame of a motion."""

import numpy as np
import torch

from nsf.errors import NsfError
from nsf.frames import Frames
from nsf.motion.clip import Motion
from nsf.motion.kinematics import forward, matrices
from nsf.progress import SILENT, Progress
from nsf.rig import Rig

MAX_BYTES = 8 << 30
_BATCH = 32  # Frames that share one pass over the shape keys.


def animate(rig: Rig, motion: Motion, progress: Progress = SILENT) -> Frames:
    """Vertices and joints in metres, y up, with the floor at 0."""
    size = len(motion.poses) * rig.vertices.numel() * 4
    if size > MAX_BYTES:
        raise NsfError(
            f"{len(motion.poses):,} frames of {len(rig.vertices):,} vertices take {size / 2**30:.1f} GB, and the limit "
            f"is {MAX_BYTES >> 30} GB. Write a .glb, or choose a lower frame rate or a coarser mesh."
        )
    poses, translations = (rig.vertices.new_tensor(values) for values in (motion.poses, motion.translations))
    vertices = np.empty((len(poses), *rig.vertices.shape), np.float32)
    for start in progress.part(0, 1, "Animating").over(range(0, len(poses), _BATCH)):
        batch = slice(start, start + _BATCH)
        torch.from_numpy(vertices[batch]).copy_(rig.posed(poses[batch], translations[batch]))
    joints = forward(matrices(motion.poses), motion.translations, rig.joints.numpy(force=True))[1]
    uv, texture = (None if values is None else values.numpy(force=True) for values in (rig.uv, rig.texture))
    return Frames(vertices, rig.faces.numpy(force=True), uv, texture, joints)
