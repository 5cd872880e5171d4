"""A small avatar that can act, and a motion that uses all of it."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from motion.walking import avatar_joints, walk
from nsf.avatar.rig import Rig
from nsf.body.expressions import Expressions
from nsf.body.face import ARKIT, Material
from nsf.body.model import built_in_body
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, TWISTS
from nsf.body.skinning import strongest_weights

KNUCKLES = {"index": 0.03, "middle": 0.01, "ring": -0.01, "pinky": -0.03}


def character_joints():
    joints = np.concatenate([avatar_joints(), np.zeros((len(CHARACTER) - 24, 3), np.float32)])
    for name, offset in zip(FACE_JOINTS, [(0, 0.02, 0.03), (0.03, 0.08, 0.08), (-0.03, 0.08, 0.08)], strict=True):
        joints[CHARACTER[name]] = joints[CHARACTER["head"]] + offset
    for name in FINGERS:
        (side, digit), step = name[:-1].split("_"), int(name[-1]) - 1
        offset = (0.1 + 0.035 * step, 0, KNUCKLES.get(digit, 0) * (1 + step / 8))
        offset = (0.03 + 0.025 * step, -0.01, 0.025 + 0.025 * step) if digit == "thumb" else offset
        joints[CHARACTER[name]] = joints[CHARACTER[f"{side}_wrist"]] + np.multiply(offset, (side == "left" or -1, 1, 1))
    for name, twist in TWISTS.items():
        joints[CHARACTER[name]] = (joints[CHARACTER[twist.parent]] + joints[CHARACTER[twist.end]]) / 2
    return joints


JOINTS = character_joints()


def performance(seconds=0.5, fps=24.0):
    """A walk in which the hands close and twist, the jaw opens, the eyes turn and every face key changes."""
    motion = walk(seconds, fps)[0]
    count, random = len(motion.poses), np.random.default_rng(0)
    ramp = np.linspace(0.1, 1, count, dtype=np.float32)[:, None, None]
    left = random.uniform(-0.15, 0.15, (15, 3)) + np.tile([(0, 0, -1.2), (0, 0, -1.5), (0, 0, -0.9)], (5, 1))
    fingers = ramp * np.concatenate([left, 0.5 * left * (1, -1, -1)]).astype(np.float32)
    motion.poses[:, 20:22] = ramp * [(1.8, 0.2, 0.3), (-1, 0, 0.2)]
    face = ramp * np.float32([(0.3, 0, 0), (0.1, 0.3, 0), (0.1, 0.25, 0)])
    return replace(motion, fingers=fingers, face=face, expressions=ramp[:, 0] * random.random(len(ARKIT), np.float32))


def skeleton_in(poses, translations, joints=JOINTS):
    """World matrices (T, J, 4, 4) of the first joints, by a plain walk over them."""
    world = np.tile(np.eye(4), (*poses.shape[:2], 1, 1))
    for joint, parent in enumerate(CHARACTER.parents[: poses.shape[1]]):
        world[:, joint, :3, :3] = Rotation.from_rotvec(poses[:, joint].astype(float)).as_matrix()
        world[:, joint, :3, 3] = joints[joint] - joints[parent] if joint else translations
        world[:, joint] = world[:, parent] @ world[:, joint] if joint else world[:, joint]
    return world


def places_of(motion, joints=JOINTS):
    return skeleton_in(motion.acting_poses(), motion.translations, joints)[..., :3, 3]


@cache
def acting_rig():
    """The built-in body with a little weight on every joint, keys at a knee and a shoulder, and random face keys."""
    body, joints, random = built_in_body(), torch.from_numpy(JOINTS), torch.Generator().manual_seed(0)
    near = torch.exp(-((torch.cdist(body.vertices, joints[24:]) / 0.07) ** 2))
    weights = strongest_weights(torch.cat([body.weights, near * (near > 0.01)], 1))
    keys = torch.randn(3, *body.vertices.shape, generator=random) * torch.tensor([0.002, 0.01, 0.005])[:, None, None]
    keys *= body.weights[:, [4, 16, 5]].T[..., None]
    moved = torch.nonzero(body.vertices[:, 1] > 1.6)[:, 0]
    corners = body.vertices[body.faces]
    uv = corners[..., :2] / torch.tensor([5.0, 2.0]) + torch.tensor([0.25, 0.0])
    uv[corners[..., 2].mean(1) < 0, :, 0] += 0.5
    x, y, _ = corners.mean(1).T
    materials = ((x.abs() > 0.7) * Material.SKIN + (y > 1.68) * Material.TEETH).byte()
    return Rig(
        joints,
        body.vertices,
        body.faces,
        weights,
        keys,
        lambda turns: turns[:, [4, 16, 5], 1, 2] * 0.7 + 0.2,
        uv,
        torch.full((16, 16, 3), 128, dtype=torch.uint8),
        CHARACTER,
        Expressions(moved, 0.002 * torch.randn(len(ARKIT), len(moved), 3, generator=random)),
        materials,
        materials != Material.TEETH,
    )
