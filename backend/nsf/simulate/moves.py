"""The sample figure's two motions: the turn that is captured, and a walk for the fitted avatar."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from nsf.body.clip import Motion
from nsf.body.face import ARKIT
from nsf.body.hand_poses import ANGLES, finger_rotations
from nsf.body.skeleton import SMPL
from nsf.body.skinning import pose_bones, transform
from nsf.geometry.rotations import to_matrix

FPS = 30.0
_SIDES = (("left", 1), ("right", -1))
_STRIDE_SECONDS, _BLINK_SECONDS = 1.15, 1.9
# Degrees about x of hip, knee and ankle, at each tenth of a stride from the heel's strike.
_STRIDE = [
    (-23, 3, 2), (-20, 14, 2), (-12, 13, -3), (-3, 7, -6), (6, 5, -9),
    (13, 10, -9), (9, 35, 10), (-10, 60, 9), (-24, 50, -2), (-26, 16, -1),
]  # fmt: skip


def guided_turn(frames: int, joints: np.ndarray) -> Motion:
    """What users are asked to do: stand with the arms out, then step once round while gently moving them."""
    time, angles = np.arange(frames) / frames, np.zeros((frames, len(SMPL), 3))
    started = _ease(time / 0.1)

    def sway(cycles: float, phase: float = 0) -> np.ndarray:
        return started * np.sin(2 * np.pi * (cycles * time + phase))

    angles[:, 0, 1] = 360 * (0.6 * time + 0.4 * _ease(time))
    for side, sign in _SIDES:
        lift, offset = np.maximum(sign * sway(5), 0) ** 2, 0.2 * sign
        angles[:, SMPL[f"{side}_hip"], ::2] = np.c_[-24 * lift, sign * (2.5 + sway(2))]
        angles[:, SMPL[f"{side}_knee"], 0] = 42 * lift
        angles[:, SMPL[f"{side}_ankle"], 0] = -14 * lift
        angles[:, SMPL[f"{side}_collar"], 2] = sign * (-5 + 3 * sway(2.3, offset))
        angles[:, SMPL[f"{side}_shoulder"], 1:] = sign * np.c_[14 * sway(1.7, offset) - 5, 16 * sway(2.3, offset) - 46]
        angles[:, SMPL[f"{side}_elbow"], 1] = -sign * (12 + 16 * (started + sway(2.8, -offset)))
    for name in ("spine1", "spine2", "neck"):
        angles[:, SMPL[name]] = np.c_[2 * sway(1.5), 5 * sway(3), 1.5 * sway(5)]
    poses = _axis_angles(angles)
    heights = -_soles(poses, joints)[..., 1].min(1)
    return Motion(poses, np.c_[0.03 * sway(1), heights, 0.04 * sway(1.5)].astype(np.float32), FPS)


def walk(frames: int, joints: np.ndarray) -> Motion:
    """A stroll along a gentle curve, with a smile and a wave of the right hand and its fingers on the way."""
    seconds, angles = np.arange(frames) / FPS, np.zeros((frames, len(SMPL), 3))
    phase = seconds / _STRIDE_SECONDS
    stride = CubicSpline(np.linspace(0, 1, 11), _STRIDE + _STRIDE[:1], bc_type="periodic")
    swing, roll = np.cos(2 * np.pi * phase), np.sin(2 * np.pi * phase)
    angles[:, 0] = np.c_[1 + 0 * roll, -24 * np.sin(0.6 * seconds) - 5 * swing, 2 * roll]
    for side, sign in _SIDES:
        legs = [SMPL[f"{side}_{name}"] for name in ("hip", "knee", "ankle")]
        angles[:, legs, 0] = stride(phase + (1 - sign) / 4)
        angles[:, legs[0], 1:] = np.c_[5 * swing + 4 * sign, -2 * roll - 1.5 * sign]
        angles[:, SMPL[f"{side}_collar"], 2] = -8 * sign
        angles[:, SMPL[f"{side}_shoulder"], ::2] = np.c_[2 + 17 * sign * swing, np.full(frames, -67 * sign)]
        angles[:, SMPL[f"{side}_elbow"], 1] = -sign * (20 - 10 * sign * swing)
    angles[:, [SMPL["spine1"], SMPL["spine2"]]] = np.c_[0 * roll, 4.5 * swing, -1.2 * roll][:, None]
    angles[:, SMPL["neck"], 1] = -4 * swing
    waving = (_ease((seconds - 1.0) / 0.6) * _ease((3.6 - seconds) / 0.7))[:, None]
    for name, raised in (
        ("right_collar", np.array([0, 0, -2])),
        ("right_shoulder", np.array([0, 25, 22])),
        ("right_elbow", np.c_[0 * roll - 50, 0 * roll, 15 * np.sin(11 * seconds) - 98]),
        ("right_wrist", np.array([-35, 0, 0])),
    ):
        angles[:, SMPL[name]] += waving * (raised - angles[:, SMPL[name]])
    poses = _axis_angles(angles)
    # The body goes wherever keeps the lowest part of a sole still.
    soles = _soles(poses, joints)
    planted = softmax(-(soles[1:, :, 1] + soles[:-1, :, 1]) / 0.008, axis=1)
    path = np.cumsum(np.r_[np.zeros((1, 3)), -(planted[..., None] * np.diff(soles, axis=0)).sum(1)], 0)
    path[:, 1] = -soles[..., 1].min(1)
    path = gaussian_filter1d(path, 0.7, axis=0, mode="nearest").astype(np.float32)
    return Motion(poses, path, FPS, _waving_fingers(seconds, waving), expressions=_greeting(seconds, waving))


def _waving_fingers(seconds: np.ndarray, waving: np.ndarray) -> np.ndarray:
    """(T, 30, 3). As far as it is `waving` (T, 1), the right hand opens, and its fingers dip one after the other."""
    angles = np.tile(ANGLES["relaxed"], (len(seconds), 2, 1, 1))
    dips = np.maximum(np.sin(9 * seconds[:, None] + np.array([0, 0.5, 1.5, 1.0, 0])), 0) * (1, 1, 1, 1, 0)
    opened = ANGLES["spread"] + dips[..., None] * (0, 0.7, 0.8, 0.4)
    angles[:, 1] += waving[..., None] * (opened - angles[:, 1])
    return finger_rotations(angles)


def _greeting(seconds: np.ndarray, waving: np.ndarray) -> np.ndarray:
    """(T, 52): blinks, and a smile that goes with the wave."""
    weights, since = np.zeros((len(seconds), len(ARKIT)), np.float32), seconds % _BLINK_SECONDS
    for name, amount in (
        ("eyeBlink", _ease(since / 0.1) * _ease((0.3 - since) / 0.15)),
        ("mouthSmile", 0.6 * waving[:, 0]),
    ):
        weights[:, [ARKIT.index(name + side) for side in ("Left", "Right")]] = amount[:, None]
    return weights


def _ease(share: np.ndarray) -> np.ndarray:
    return (1 - np.cos(np.pi * share.clip(0, 1))) / 2


def _axis_angles(degrees: np.ndarray) -> np.ndarray:
    """(T, 24, 3) from angles about x, y and z. Each joint turns about z, then x, then y; the elbows about x first."""
    poses = (
        Rotation.from_euler("zxy", degrees[..., [2, 0, 1]].reshape(-1, 3), degrees=True)
        .as_rotvec()
        .reshape(degrees.shape)
    )
    for side, _ in _SIDES:
        elbow = SMPL[f"{side}_elbow"]
        poses[:, elbow] = Rotation.from_euler("xyz", degrees[:, elbow], degrees=True).as_rotvec()
    return poses.astype(np.float32)


def _soles(poses: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Heels and toes (T, 4, 3), with the pelvis at the origin."""
    rest = torch.from_numpy(joints[: len(SMPL)].astype(np.float32))
    bones = pose_bones(to_matrix(torch.from_numpy(poses)), rest.new_zeros(len(poses), 3), rest)
    ankles, feet = (SMPL.pair(name) for name in ("ankle", "foot"))
    points = torch.cat(
        [rest[ankles] - rest.new_tensor([0, 0, 0.04]), rest[feet] + rest.new_tensor([0, 0, 0.045])]
    ) * rest.new_tensor([1, 0, 1])
    return transform(bones[:, ankles + ankles], points).numpy()
