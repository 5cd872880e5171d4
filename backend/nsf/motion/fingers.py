"""The fingers, jaw and eyes of another skeleton: finding their bones, and laying an avatar's hands on to its own."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from nsf.body.engines import phalanx
from nsf.body.hand_poses import relaxed_hands
from nsf.body.kinematics import axis_angles, length, swing, unit
from nsf.body.skeleton import CHARACTER, DIGITS, FACE_JOINTS, FINGERS, SIDES, SMPL
from nsf.motion.bone_names import lineage, plain_names

ACTING = (*FACE_JOINTS, *FINGERS)

_DIGIT_WORDS = {
    "thumb": "thumb|first",
    "index": "index|pointer|fore|second",
    "middle": "middle|mid|third",
    "ring": "ring|fourth",
    "pinky": "pinky|pinkie|little|small|fifth",
}
_SIDE = "(?:left|right|l|r)?"
_FINGER = re.compile(
    f"{_SIDE}(?:in)?(?:hand)?(?:f|finger)?(?:{'|'.join(f'(?P<{name}>{words})' for name, words in _DIGIT_WORDS.items())}"
    f"|finger)(?:finger)?(?:meta|metacarpal|proximal|intermediate|medial|middle|distal|mc|pp|mp|dp|[a-d])?"
    f"(?:tip|end|nub)?{_SIDE}(?:end)?"
)
_FACE = {
    "jaw": "(?:lower)?jaw(?:root|master)?",
    **{
        joint: f"(?:adj)?(?:(?:{side}|{side[0]})(?:face)?eye(?:smplhf)?|eye(?:{side}|{side[0]}))"
        for side, joint in zip(SIDES, FACE_JOINTS[1:], strict=True)
    },
}
_STAND_INS = {  # Whose curl a finger takes on a hand that lacks it.
    "index": ("middle", "ring", "pinky"),
    "middle": ("ring", "index", "pinky"),
    "ring": ("middle", "pinky", "index"),
    "pinky": ("ring", "middle", "index"),
    "thumb": (),
}
_LAST_CURL = 2 / 3  # Of the curl of the knuckle before it, as the tendons couple them.
_UNMOVED = 0.01  # The change in a rotation matrix, or radians.
_SLIGHT = 0.2  # Fingers that were not captured are often set to a small constant curl.


def match_acting_bones(
    names: Sequence[str], parents: Sequence[int], heads: np.ndarray, found: Mapping[str, int]
) -> dict[str, int]:
    """`found`, from `match_bones`, with the bones of those `ACTING` joints that have one. `heads` (B, 3) are at rest.

    A fingertip's bone is named as the finger's next joint would be, such as "left_index4".
    """
    words, acting, head = plain_names(names), {}, heads[found.get("head", found["left_shoulder"])]
    for joint, pattern in _FACE.items():
        if bones := [bone for bone, word in enumerate(words) if re.fullmatch(pattern, word)]:
            acting[joint] = min(bones, key=lambda bone: length(heads[bone] - head))  # Not a target to look at.
    wrists, elbows = (heads[[found[f"{side}_{part}"] for side in SIDES]] for part in ("wrist", "elbow"))
    digits: dict[tuple[int, str], list[int]] = defaultdict(list)
    for bone, word in enumerate(words):
        if match := _FINGER.fullmatch(word):
            hands = [hand for hand, side in enumerate(SIDES) if found[f"{side}_wrist"] in lineage(bone, parents)]
            hand = hands[0] if hands else int(length(heads[bone] - wrists).argmin())
            number = re.search(r"(?i)finger\D?(\d)", names[bone])
            digit = match.lastgroup or (number[1] if number else "")
            if digit and (hands or length(heads[bone] - wrists[hand]) < length(elbows[hand] - wrists[hand])):
                digits[hand, digit].append(bone)
    for (hand, digit), bones in digits.items():
        if digit.isdecimal():  # The thumb is 0 in 3ds Max, and 1 in Rokoko and MakeHuman.
            digit = [*_DIGIT_WORDS, ""][min(int(digit) - ((hand, "0") not in digits), len(DIGITS))]
        chain = _chain(bones, parents, heads, wrists[hand], digit == "thumb")
        if digit and len(chain) > 1:  # A lone bone, as in CMU's files, holds no captured finger.
            acting |= {f"{SIDES[hand]}_{digit}{place}": bone for place, bone in enumerate(chain[:4], 1)}
    return acting | dict(found)


def _chain(bones: list[int], parents: Sequence[int], heads: np.ndarray, wrist: np.ndarray, thumb: bool) -> list[int]:
    """The longest line of one finger's `bones`, from its knuckle on."""
    lines = [[each for each in lineage(bone, parents) if each in bones] for bone in bones]
    apart = 0.02 * length(heads[bones] - wrist).max()  # A rig may stack a control and a deforming bone in one place.
    lines = [
        [bone for bone, after in pairwise(line) if length(heads[after] - heads[bone]) > apart] + line[-1:]
        for line in lines
    ]
    line = max(lines, key=len)
    in_palm = len(line) > 2 and length(heads[line[0]] - wrist) < length(heads[line[1]] - heads[line[0]])
    return line[1:] if in_palm and not thumb else line


def aim_hands(
    posed: np.ndarray, turns: np.ndarray, heads: np.ndarray, bones: Mapping[str, int], joints: np.ndarray
) -> np.ndarray:
    """World rotations (57, 3, 3) that lay the avatar's palms and fingers as another skeleton holds its own.

    That skeleton's bones have the axes `turns` (B, 3, 3) at `heads` (B, 3), and `posed` (24, 3, 3) puts the avatar's
    limbs there. `joints` (65, 3) are the avatar's, at rest.
    """
    world = np.concatenate([posed, np.empty((len(ACTING), 3, 3), np.float32)])
    for side in SIDES:
        knuckles = [name for digit in ("index", "middle", "ring", "pinky") if (name := f"{side}_{digit}1") in bones]
        if len(knuckles) > 2:
            names = [f"{side}_wrist", *knuckles]
            ours, theirs = _palm(joints[[CHARACTER[n] for n in names]]), _palm(heads[[bones[n] for n in names]])
            if np.linalg.det(theirs) > 0.5:
                world[[SMPL[f"{side}_wrist"], SMPL[f"{side}_hand"]]] = theirs @ ours.T
    for joint, name in enumerate(ACTING, len(SMPL)):
        world[joint] = world[CHARACTER.parents[joint]]
        if name in FINGERS and name in bones and (along := _along(name, turns, heads, bones)) is not None:
            world[joint] = swing(world[joint] @ phalanx(name, CHARACTER, joints), along) @ world[joint]
    return world


def _palm(places: np.ndarray) -> np.ndarray:
    """Axes (3, 3) from a wrist and its knuckles (N, 3)."""
    along = unit(places[1:].mean(0) - places[0])
    normal = unit(np.cross(along, places[1] - places[-1]))
    return np.stack([along, normal, np.cross(along, normal)], 1)


def _along(name: str, turns: np.ndarray, heads: np.ndarray, bones: Mapping[str, int]) -> np.ndarray | None:
    """The direction of a finger's bone. The last has no child to show it, but shares its axes with the one before."""
    bone, (before, after) = bones[name], (bones.get(f"{name[:-1]}{int(name[-1]) + step}") for step in (-1, 1))
    if after is not None:
        return heads[after] - heads[bone]
    if before is None:
        return None
    previous = unit(heads[bone] - heads[before])
    carried = turns[bone] @ turns[before].T @ previous
    return carried if carried @ previous > 0.5 else previous


def acting_parts(
    turns: np.ndarray, offsets: np.ndarray, bones: Mapping[str, int], still: bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A motion's fingers (T, 30, 3) and face (T, 3, 3), or None for those that the skeleton does not move.

    `turns` (1 + T, 57, 3, 3) are the axes of each joint's bone, at rest and then in each frame, and `offsets`
    (57, 3, 3) take those to the joints' world rotations. The fingers of a `still` pose count even if they are at rest.
    """
    parents = list(CHARACTER.parents[len(SMPL) : len(SMPL) + len(ACTING)])
    own = turns[:, parents].swapaxes(-1, -2) @ turns[:, len(SMPL) :]
    held, changing = np.abs(own[1] - own[0]).max((1, 2)), np.ptp(own[1:], axis=0).max((1, 2))
    least = [_SLIGHT if name in FINGERS else _UNMOVED for name in ACTING]
    moved = dict(zip(ACTING, (held > least) | (changing > _UNMOVED), strict=True))
    poses = axis_angles(offsets[parents].swapaxes(-1, -2) @ own[1:] @ offsets[len(SMPL) :])
    face, fingers = poses[:, : len(FACE_JOINTS)], np.tile(relaxed_hands(), (len(poses), 1, 1))
    acted = any(moved[name] or (still and name in bones) for name in FINGERS)
    for index, name in enumerate(FINGERS):
        side, digit = name[:-1].split("_")
        like = next((each for each in (digit, *_STAND_INS[digit]) if f"{side}_{each}1" in bones), None)
        if (source := f"{side}_{like}{name[-1]}") in bones:
            fingers[:, index] = poses[:, ACTING.index(source)]
        elif like:
            fingers[:, index] = fingers[:, index - 1] * (0, 0, _LAST_CURL * (digit != "thumb"))
    return fingers if acted else None, face if any(moved[name] for name in FACE_JOINTS) else None
