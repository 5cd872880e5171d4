"""A motion as BVH on the avatar's own skeleton, and such a file back as the same motion."""

import warnings
from pathlib import Path

import numpy as np
import torch

from nsf.body.clip import Motion
from nsf.body.engines import BONE_PRESETS, bone_names
from nsf.body.kinematics import Y, Z, as_rotations, axis_angles, relative
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, SMPL, Skeleton
from nsf.body.twist import twist_poses
from nsf.core.files import replacing
from nsf.core.notes import note
from nsf.motion.retarget import SkeletonAnimation

_PER_METRE = 100
_ORDER = "ZXY"
_TIPS = {"head": 0.18 * Y} | dict.fromkeys((*FACE_JOINTS, "left_foot", "right_foot"), 0.05 * Z)


def write_bvh(motion: Motion, path: Path, joints: np.ndarray, bones: str = "smpl") -> None:
    """Centimetres, y up, with the T-pose of `joints` (J, 3) as the zero pose and the names of the preset `bones`."""
    skeleton = CHARACTER if len(joints) == len(CHARACTER) else SMPL
    lines, order = ["HIERARCHY"], list[int]()
    _describe(0, skeleton, bone_names(bones, skeleton), joints, lines, order)
    lines += ["MOTION", f"Frames: {len(motion.poses)}", f"Frame Time: {1 / motion.fps:.10f}"]
    poses = motion.poses
    if skeleton is CHARACTER:
        poses = motion.acting_poses()
        poses = np.concatenate([poses, twist_poses(torch.tensor(poses), torch.tensor(joints), skeleton)], 1)
    with warnings.catch_warnings(action="ignore"):  # In gimbal lock the angles are still right.
        angles = as_rotations(poses[:, order]).as_euler(_ORDER, degrees=True).reshape(len(poses), -1)
    values = np.hstack([_PER_METRE * motion.translations, np.unwrap(angles, period=360, axis=0)])
    with replacing(path) as file:
        np.savetxt(file, values.round(4) + 0, "%.4f", header="\n".join(lines), comments="")
    if motion.expressions is not None and motion.expressions.any():
        note("BVH holds bones only, so the face's shape keys are not in the file. A .npz or a .glb keeps them.")


def _describe(
    joint: int,
    skeleton: Skeleton,
    names: list[str],
    joints: np.ndarray,
    lines: list[str],
    order: list[int],
    depth: int = 0,
) -> None:
    """Append the joint and all below it to the hierarchy's `lines`, and to the `order` of the channels."""
    pad, channels = "\t" * depth, " ".join(f"{axis}rotation" for axis in _ORDER)
    # Readers disagree on whether the root's position adds to its offset, so it has none.
    offset = joints[joint] - joints[max(skeleton.parents[joint], 0)]
    channels = f"3 {channels}" if joint else f"6 Xposition Yposition Zposition {channels}"
    lines += [f"{pad}{'JOINT' if joint else 'ROOT'} {names[joint]}", f"{pad}{{", f"{pad}\t{_offset(offset)}"]
    lines.append(f"{pad}\tCHANNELS {channels}")
    order.append(joint)
    for child in (child for child, parent in enumerate(skeleton.parents) if parent == joint):
        _describe(child, skeleton, names, joints, lines, order, depth + 1)
    if joint not in skeleton.parents:
        tip = _TIPS.get(skeleton.names[joint], 0.8 * offset if "twist" not in skeleton.names[joint] else 0.02 * Z)
        lines += [f"{pad}\tEnd Site", f"{pad}\t{{", f"{pad}\t\t{_offset(tip)}", f"{pad}\t}}"]
    lines.append(f"{pad}}}")


def _offset(metres: np.ndarray) -> str:
    return "OFFSET {:.4f} {:.4f} {:.4f}".format(*_PER_METRE * metres)


def as_saved(animation: SkeletonAnimation, joints: np.ndarray) -> Motion | None:
    """The motion that `write_bvh` wrote for these `joints`, or None if the `animation` is on another skeleton."""
    for names in (bone_names(preset, skeleton) for preset in BONE_PRESETS for skeleton in (CHARACTER, SMPL)):
        if sorted(names) != sorted(animation.names):
            continue
        bones = [animation.names.index(name) for name in names][: len(SMPL) + len(FACE_JOINTS) + len(FINGERS)]
        heads = animation.rest[bones[: len(SMPL)], :3, 3] / _PER_METRE
        if np.allclose(heads, joints[: len(SMPL)] - joints[0], atol=1e-4):
            poses = axis_angles(relative(animation.frames[:, bones, :3, :3], CHARACTER))
            body, face, fingers = np.split(poses, [len(SMPL), len(SMPL) + len(FACE_JOINTS)], 1)
            acting = (fingers, face if np.abs(face).max() > 1e-5 else None) if fingers.size else ()
            return Motion(body, animation.frames[:, bones[0], :3, 3] / _PER_METRE, animation.fps, *acting)
    return None
