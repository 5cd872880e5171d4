"""An avatar's skeleton as game engines expect it: their bone names, hierarchy, bone axes and rest pose.

Blender imports this module, so it needs only NumPy. The world is y up, facing +z, with the left hand towards +x.
"""

import re
from dataclasses import dataclass

import numpy as np

from nsf.body.skeleton import FINGERS, Skeleton
from nsf.core.errors import NsfError, Option

BONE_PRESETS = ("smpl", "mixamo", "unreal")

Direction = tuple[float, float, float]
_LEFT, _UP, _DOWN, _AHEAD, _BACK = (1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)

# By joint, without its side: the bone's name, then on the left side its Y and its Z. No Y aims it along the finger.
_MIXAMO: dict[str, tuple[str, Direction | None, Direction]] = {
    "pelvis": ("Hips", _UP, _AHEAD),
    "spine1": ("Spine", _UP, _AHEAD),
    "spine2": ("Spine1", _UP, _AHEAD),
    "spine3": ("Spine2", _UP, _AHEAD),
    "neck": ("Neck", _UP, _AHEAD),
    "head": ("Head", _UP, _AHEAD),
    "jaw": ("Jaw", _UP, _AHEAD),
    "eye_smplhf": ("Eye", _UP, _AHEAD),
    "hip": ("UpLeg", _DOWN, _AHEAD),
    "thigh_twist": ("UpLegTwist", _DOWN, _AHEAD),
    "knee": ("Leg", _DOWN, _AHEAD),
    "ankle": ("Foot", (0, -0.6, 0.8), _UP),
    "foot": ("ToeBase", _AHEAD, _UP),
    "collar": ("Shoulder", (1, -0.15, 0), _DOWN),
    "shoulder": ("Arm", _LEFT, _DOWN),
    "upper_arm_twist": ("ArmTwist", _LEFT, _DOWN),
    "elbow": ("ForeArm", _LEFT, _DOWN),
    "forearm_twist1": ("ForeArmTwist1", _LEFT, _DOWN),
    "forearm_twist2": ("ForeArmTwist2", _LEFT, _DOWN),
    "wrist": ("Hand", _LEFT, _DOWN),
    "hand": ("HandPalm", _LEFT, _DOWN),
    **{name[5:]: (f"Hand{name[5:].title()}", None, _DOWN) for name in FINGERS[:15]},
}
# The same for the mannequin, with its X and its Y. Trunk and collars lean as its own do when it stands straight.
_UNREAL: dict[str, tuple[str, Direction | None, Direction]] = {
    "pelvis": ("pelvis", _UP, _BACK),
    "spine1": ("spine_01", (0, 0.99, 0.13), _BACK),
    "spine2": ("spine_02", (0, 0.99, -0.12), _BACK),
    "spine3": ("spine_03", (0, 0.99, -0.16), _BACK),
    "neck": ("neck_01", (0, 0.97, 0.24), _BACK),
    "head": ("head", _UP, _BACK),
    "jaw": ("jaw", _UP, _BACK),
    "eye_smplhf": ("eye", _UP, _BACK),
    "hip": ("thigh", _UP, _BACK),
    "thigh_twist": ("thigh_twist_01", _UP, _BACK),
    "knee": ("calf", _UP, _BACK),
    "ankle": ("foot", _UP, _BACK),
    "foot": ("ball", _AHEAD, _UP),
    "collar": ("clavicle", (0.88, -0.17, -0.44), (-0.45, 0, -0.89)),
    "shoulder": ("upperarm", _LEFT, _BACK),
    "upper_arm_twist": ("upperarm_twist_01", _LEFT, _BACK),
    "elbow": ("lowerarm", _LEFT, _BACK),
    "forearm_twist1": ("lowerarm_twist_02", _LEFT, _BACK),
    "forearm_twist2": ("lowerarm_twist_01", _LEFT, _BACK),
    "wrist": ("hand", _LEFT, _DOWN),
    "hand": ("palm", _LEFT, _DOWN),
    **{
        name[5:]: (f"{name[5:-1]}_0{name[-1]}", None, (0.57, -0.19, -0.8) if "thumb" in name else _DOWN)
        for name in FINGERS[:15]
    },
}
_A_POSE = {  # X and Y of the mannequin's left arm at rest.
    "shoulder": ((0.645, -0.761, -0.073), (-0.068, 0.037, -0.997)),
    "elbow": ((0.718, -0.547, 0.429), (0.226, -0.4, -0.888)),
    "wrist": ((0.687, -0.576, 0.442), (-0.614, -0.786, -0.069)),
}
_MIRROR = np.diag([-1.0, 1, 1])
# Unreal swaps a glTF bone's Y and Z, but negates an FBX bone's Y.
_FBX_TO_GLTF = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


@dataclass(frozen=True)
class EngineSkeleton:
    """A bone for each of an avatar's joints, in their order, after the root bone if there is one."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    follows: tuple[int, ...]
    """Each bone's joint, or -1 for the root bone."""
    bind: np.ndarray
    """(B, 4, 4) from each bone's own axes, with its head at 0, to the world, in the avatar's T-pose."""
    rest_pose: np.ndarray
    """(J, 3): the pose in which the engine's own skeleton rests."""
    root_motion: bool = False
    """The root bone travels along the floor under the pelvis."""

    def posed(self, transforms: np.ndarray) -> np.ndarray:
        """The bones' matrices (T, B, 4, 4), for the joints' rest-to-posed `transforms` (T, J, 3, 4)."""
        world, first = np.tile(self.bind, (len(transforms), 1, 1, 1)), self.follows.index(0)
        world[:, first:, :3] = transforms @ self.bind[first:]
        if self.root_motion:
            world[:, 0, [0, 2], 3] += world[:, first, [0, 2], 3] - self.bind[first, [0, 2], 3]
        return world


def check_bone_preset(preset: str) -> None:
    if preset not in BONE_PRESETS:
        listed = ", ".join(BONE_PRESETS)
        raise NsfError(f"Unknown bones {preset!r}.", f"Give one of {listed} as ", Option("bones"), ".")


def bone_names(preset: str, skeleton: Skeleton) -> list[str]:
    """The name of each joint's bone. A joint that the engine does not know keeps its own."""
    check_bone_preset(preset)
    names = []
    for name in skeleton.names:
        side, part = _split(name)
        if part == "hand" and FINGERS[0] not in skeleton.names:  # It carries all four fingers.
            part = "middle1"
        if preset == "mixamo" and part in _MIXAMO:
            name = f"mixamorig:{side.title()}{_MIXAMO[part][0]}"
        elif preset == "unreal" and part in _UNREAL:
            name = _UNREAL[part][0] + (side and f"_{side[0]}")
        names.append(name)
    return names


def engine_skeleton(preset: str, skeleton: Skeleton, joints: np.ndarray, fbx: bool = False) -> EngineSkeleton:
    """The bones of one of `BONE_PRESETS` on rest `joints` (J, 3), with the axes that a glTF or an `fbx` file needs."""
    names, count = bone_names(preset, skeleton), len(skeleton)
    bind, rest_pose = np.tile(np.eye(4, dtype=np.float32), (count + 1, 1, 1)), np.zeros((count, 3), np.float32)
    bind[1:, :3, 3] = joints
    if preset == "smpl":
        return EngineSkeleton(tuple(names), skeleton.parents, tuple(range(count)), bind[1:], rest_pose)
    unreal, parents = preset == "unreal", list(skeleton.parents)
    turned = np.tile(np.eye(3), (count, 1, 1))
    for joint, (side, part) in enumerate(map(_split, skeleton.names)):
        parent = parents[joint]
        _, along, across = (_UNREAL if unreal else _MIXAMO).get(part, ("", _UP, _AHEAD))
        if along is None:
            along = tuple(phalanx(skeleton.names[joint], skeleton, joints) * (-1 if side == "right" else 1, 1, 1))
        axes = bind[joint + 1, :3, :3] = _axes(along, across, side, unreal)
        turned[joint] = turned[parent]
        if unreal and part in _A_POSE:
            turned[joint] = _axes(*_A_POSE[part], side, unreal) @ axes.T
            rest_pose[joint] = _axis_angle(turned[parent].T @ turned[joint])
        if parent in skeleton.pair("hand"):  # Engines' fingers hang from the wrist.
            parents[joint] = parents[parent]
    if unreal:
        bind[0, :3, :3] = _FBX_TO_GLTF.T  # Its root has z up.
        bind[:, :3, :3] = bind[:, :3, :3] @ (np.eye(3) if fbx else _FBX_TO_GLTF)
    names, parents = ["root" if unreal else "Root", *names], [-1, *(parent + 1 for parent in parents)]
    return EngineSkeleton(tuple(names), tuple(parents), tuple(range(-1, count)), bind, rest_pose, root_motion=unreal)


def phalanx(name: str, skeleton: Skeleton, joints: np.ndarray) -> np.ndarray:
    """The vector (3,) along a finger joint's bone at rest. The last goes on as the one before it."""
    start = skeleton[name] - name.endswith("3")
    return joints[start + 1] - joints[start]


def _split(name: str) -> tuple[str, str]:
    """The side, which may be empty, and the rest."""
    match = re.fullmatch("(left|right)_(.*)", name)
    return (match[1], match[2]) if match else ("", name)


def _axes(along: Direction, across: Direction, side: str, unreal: bool) -> np.ndarray:
    first = np.divide(along, np.linalg.norm(along))
    third = np.cross(first, across)
    third /= np.linalg.norm(third)
    axes = np.stack([first, np.cross(third, first), third], 1)
    axes = axes if unreal else np.roll(axes, 1, 1)
    if side != "right":
        return axes
    return -_MIRROR @ axes if unreal else _MIRROR @ axes @ _MIRROR


def _axis_angle(turn: np.ndarray) -> np.ndarray:
    """For a turn well short of half a circle."""
    sines = (turn - turn.T)[[2, 0, 1], [1, 2, 0]] / 2
    return sines / np.sinc(np.arctan2(np.linalg.norm(sines), (np.trace(turn) - 1) / 2) / np.pi)
