"""Rotations for a motion that holds only the positions of SMPL's joints, by analytic inverse kinematics.

Every bone is aimed at its child. That leaves its twist, which comes from the other children of the pelvis and of the
chest, and from the plane in which a knee or an elbow bends. What nothing shows stays as in the rest pose.
"""

import numpy as np
from scipy import ndimage

from nsf.body.clip import check_length, check_numbers
from nsf.body.kinematics import X, Y, axis_angles, dot, length, matrices, swing, turned, unit
from nsf.body.skeleton import SMPL
from nsf.core.errors import NsfError
from nsf.core.notes import note
from nsf.motion.measures import ANKLES, BALLS, ELBOWS, HANDS, HIPS, KNEES, SHOULDERS, leg_length
from nsf.motion.retarget import SkeletonAnimation
from nsf.motion.upright import AXES, choose_up, up_cost

# Centimetres from each joint's parent, on the left side of an average adult as SMPL places the joints. A straight
# back is an S through these, so bones aimed from another skeleton's rest pose would stoop.
_OFFSETS = {
    "pelvis": (0, 0, 0), "spine1": (0, 12, -4), "spine2": (0, 14, 2), "spine3": (0, 6, 1), "neck": (0, 21, -4),
    "head": (0, 9, 5), "hip": (6, -9, -2), "knee": (4, -39, 0), "ankle": (-1, -43, -4), "foot": (4, -6, 13),
    "collar": (8, 11, -2), "shoulder": (12, 4, -1), "elbow": (26, -2, -3), "wrist": (27, 1, -1), "hand": (9, -1, -1),
}  # fmt: skip
_BODY = [joint for joint in range(len(SMPL)) if joint not in HANDS]
_HINGES = dict(zip(HIPS + SHOULDERS, (X, X, -Y, Y), strict=True))  # About which the knee or elbow below bends.
_STRAIGHT, _BENT = np.sin(np.radians([8, 25]))  # A limb shows its plane from the one bend, and fully from the other.
_TWIST_SECONDS = 0.05  # The twist of a nearly straight limb is noisy, and is averaged over this long.
_MOST_STRETCH = 0.25  # Generated bones change their length by a few hundredths. Rotations, read as places, by far more.
_REMEDY = "Give the positions of SMPL's 22 or 24 joints, in its order and not normalised."


def solve_rotations(
    places: np.ndarray, fps: float, joints: np.ndarray, up: str | None, usual: str
) -> SkeletonAnimation:
    """The animation whose joints are at `places` (T, J, 3), in any unit.

    The performer's rest pose is unknown. It is taken to be SMPL's, or the avatar's `joints` if that is more alike.
    `up` names the up axis. None finds it, and favours the `usual` one.
    """
    if places.ndim != 3 or places.shape[2] != 3 or places.shape[1] < len(_BODY):
        raise NsfError(f"Its joints have shape {places.shape}, not (frames, 22 or 24, 3).", _REMEDY)
    check_length(len(places))
    check_numbers(places)
    places = places[:, : len(SMPL) if places.shape[1] == len(SMPL) else len(_BODY)]  # In SMPL-H, fingers come next.
    rest = _rest_pose(places, joints[: len(SMPL)])
    if _is_mirrored(places):
        note("The motion's axes were taken to be left-handed, since its feet point backwards otherwise.")
        places = places * (1 - 2 * X)

    parents = SMPL.parents[: places.shape[1]]
    world = np.empty((*places.shape, 3), np.float32)
    pelvis, chest = (_best_fit(places, rest, SMPL[name]) for name in ("pelvis", "spine3"))
    bend = axis_angles(pelvis.swapaxes(1, 2) @ chest)
    shares = {SMPL["spine1"]: 1 / 3, SMPL["spine2"]: 2 / 3}
    for joint, parent in enumerate(parents):
        children = [child for child, above in enumerate(parents) if above == joint]
        if len(children) > 1:
            world[:, joint] = chest if joint else pelvis
            continue
        turn = pelvis @ matrices(bend * shares[joint]) if joint in shares else world[:, parent]
        for child in children:
            turn = swing(turned(turn, rest[child] - rest[joint]), places[:, child] - places[:, joint]) @ turn
            if joint in _HINGES:
                turn = _twist(turn, places, rest, joint, fps) @ turn
        world[:, joint] = turn
    if up is None:
        whole = places[:, np.where(np.arange(len(SMPL)) < len(parents), np.arange(len(SMPL)), SMPL.parents)]
        up = choose_up({name: up_cost(world, whole, fps, name, usual) for name in AXES}, usual, whole)
    return SkeletonAnimation(
        SMPL.names[: len(parents)], parents, _affine(np.eye(3), rest), _affine(world, places), fps, up
    )


def _affine(rotations: np.ndarray, places: np.ndarray) -> np.ndarray:
    transforms = np.zeros((*places.shape[:-1], 4, 4), np.float32)
    transforms[..., :3, :3], transforms[..., :3, 3], transforms[..., 3, 3] = rotations, places, 1
    return transforms


def _bone_lengths(places: np.ndarray) -> np.ndarray:
    """(..., 21) in leg lengths."""
    bones = places[..., _BODY[1:], :] - places[..., [SMPL.parents[joint] for joint in _BODY[1:]], :]
    return length(bones) / max(leg_length(places), 1e-9)


def _rest_pose(places: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Rest joints (J, 3) at the size of the performer at `places`. Refuses numbers that are no human skeleton."""
    smpl = np.zeros((len(SMPL), 3), np.float32)
    for joint, (name, parent) in enumerate(zip(SMPL.names, SMPL.parents, strict=True)):
        smpl[joint] = smpl[parent] + _OFFSETS[name.split("_")[-1]] * (1 - 2 * X * name.startswith("right"))
    lengths = _bone_lengths(places)
    typical = np.median(lengths, 0)
    rest = min(smpl, joints, key=lambda rest: float(np.abs(_bone_lengths(rest) - typical).sum()))
    stretch = np.median(np.abs(lengths - typical).sum(1))
    if np.abs(_bone_lengths(rest) - typical).max() > 0.25 or stretch >= _MOST_STRETCH * typical.sum():
        raise NsfError("Its joints do not make SMPL's skeleton.", _REMEDY)
    return rest[: places.shape[1]] * (leg_length(places) / leg_length(rest))


def _is_mirrored(places: np.ndarray) -> bool:
    """Whether the toes point back from the shins, if left is where the left hip is."""
    left = unit(places[:, HIPS[0]] - places[:, HIPS[1]])[:, None]
    shins, feet = unit(places[:, KNEES] - places[:, ANKLES]), unit(places[:, BALLS] - places[:, ANKLES])
    return bool(dot(np.cross(left, shins), feet).mean() < -0.3)


def _best_fit(places: np.ndarray, rest: np.ndarray, joint: int) -> np.ndarray:
    """The rotations (T, 3, 3) that best take a joint's children from the `rest` pose to `places`, by Kabsch."""
    children = [child for child, parent in enumerate(SMPL.parents) if parent == joint]
    posed, resting = places[:, children] - places[:, joint, None], rest[children] - rest[joint]
    u, _, vh = np.linalg.svd(posed.swapaxes(1, 2) @ resting)
    u[..., 2] *= np.linalg.det(u @ vh)[:, None]
    return u @ vh


def _twist(turn: np.ndarray, places: np.ndarray, rest: np.ndarray, joint: int, fps: float) -> np.ndarray:
    """The rotations (T, 3, 3) about a thigh or an upper arm that bring its hinge square to the limb's plane.

    Each clue is a complex number: the twist that it asks for, times how sure it is. A straight leg goes by its foot.
    """
    middle, end, tip = SMPL.subtree(joint)[1:4]
    bone, lower = unit(places[:, middle] - places[:, joint]), unit(places[:, end] - places[:, middle])

    def across(direction: np.ndarray, reference: np.ndarray) -> np.ndarray:
        reference = turned(turn, unit(reference))
        reference = reference - bone * dot(reference, bone)[:, None]
        return dot(reference, direction) + 1j * dot(np.cross(reference, direction), bone)

    plane = across(np.cross(bone, lower), _HINGES[joint])
    bent = np.where(dot(bone, lower) < 0, np.minimum(np.abs(plane) / _STRAIGHT, 1), _ramp(np.abs(plane)))
    bent *= (plane.real > -0.5 * np.abs(plane)) | (np.abs(plane) > _BENT)  # Not a joint that is locked backwards.
    otherwise: np.ndarray | float = 1.0
    if middle not in ELBOWS:
        otherwise = 0.1 + across(unit(places[:, tip] - places[:, end]), rest[tip] - rest[end])
    clues = 4 * bent * np.exp(1j * np.angle(plane)) + (1 - bent) * otherwise
    steady = ndimage.gaussian_filter1d(clues, _TWIST_SECONDS * fps, mode="nearest")
    return matrices(bone * np.angle(bent * clues + (1 - bent) * steady)[:, None])


def _ramp(sines: np.ndarray) -> np.ndarray:
    return np.interp(sines, [_STRAIGHT, _BENT], [0, 1])
