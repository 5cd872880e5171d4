"""Finding SMPL's joints among the bones of another skeleton, by their names and their hierarchy."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from nsf.body.skeleton import FACE_JOINTS, FINGERS, SMPL
from nsf.core.errors import NsfError, Option

# Each joint takes the first of its words that names a free bone. The order of the joints settles the words with two
# meanings: a "shoulder" is the collar only if something else is the upper arm, and likewise "leg" and "foot".
_LIMB_WORDS = {
    "ankle": ("ankle", "foot"),
    "foot": ("toe", "toebase", "toes", "ball", "foot"),
    "knee": ("knee", "shin", "calf", "lowerleg", "lowleg", "leglower", "foreleg", "tibia", "leg"),
    "hip": ("thigh", "upleg", "upperleg", "legupper", "femur", "leg", "hip"),
    "wrist": ("wrist", "hand"),
    "elbow": ("forearm", "lowerarm", "lowarm", "armlower", "elbow", "radius"),
    "shoulder": ("upperarm", "uparm", "armupper", "humerus", "arm", "shldr", "shoulder"),
    "collar": ("collar", "clavicle", "collarbone", "shoulder"),
}
_CENTRE_WORDS = {"neck": ("neck", "necklower", "lowerneck", "necktwist"), "head": ("head",)}
_PELVIS_WORDS = ("pelvis", "hips", "hip")
_FILLERS = {"avg", "base", "bend", "bind", "bip", "bn", "bone", "c", "cc", "def", "j", "jnt", "joint", "org"}
REQUIRED = tuple(name for name in SMPL.names if name.endswith(("hip", "knee", "ankle", "shoulder", "elbow", "wrist")))


def read_bone_map(path: str | Path) -> dict[str, str]:
    """A JSON file that gives bones to joints, such as {"left_knee": "Bone.007"}."""
    try:
        bone_map = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise NsfError(f"is not JSON ({error}).", 'Write it like {"left_knee": "its bone"}.', file=path) from error
    if not isinstance(bone_map, dict) or not all(isinstance(bone, str) for bone in bone_map.values()):
        raise NsfError("is not a bone map.", 'Write it like {"left_knee": "its bone"}.', file=path)
    return bone_map


def match_bones(
    names: Sequence[str], parents: Sequence[int], bone_map: Mapping[str, str] | None = None
) -> dict[str, int]:
    """The bone for each of SMPL's joints that has one. `bone_map` (joint name to bone name) overrides the search."""
    given = _given(names, bone_map or {})
    lines = [lineage(bone, parents) for bone in range(len(names))]
    words = plain_names(names)
    # Of bones that are called the same, the plainest name wins ("LeftHip" over "LHipJoint"), then the highest bone.
    ranked = sorted(range(len(names)), key=lambda bone: (len(_words(names[bone])), len(lines[bone])))
    found = dict(given)

    def find(joint: str, choices: Sequence[str], sides: Sequence[str], below: str = "") -> None:
        free = [bone for bone in ranked if bone not in found.values()]
        if below in found:
            free = [bone for bone in free if found[below] in lines[bone]]
        for choice in choices:
            spellings = {spelling for side in sides for spelling in (side + choice, choice + side)}
            for bone in free:
                if words[bone] in spellings:
                    found.setdefault(joint, bone)

    for side in ("left", "right"):
        for part, choices in _LIMB_WORDS.items():
            find(f"{side}_{part}", choices, (side, side[0]), below=f"{side}_ankle" if part == "foot" else "")
    for joint, choices in _CENTRE_WORDS.items():
        find(joint, choices, ("",))
    if missing := [joint for joint in REQUIRED if joint not in found]:
        spare = [name for bone, name in enumerate(names) if bone not in found.values()]
        raise NsfError(
            f"No bone was recognised as {', '.join(missing)}. Bones not matched: {_listed(spare)}.",
            "Name them in a bone map: see ",
            Option("bone-map"),
            f'. As a JSON file, it reads {{"{missing[0]}": "its bone"}}.',
        )
    return found | _trunk(found, lines, words) | given


def _trunk(found: Mapping[str, int], lines: Sequence[list[int]], words: Sequence[str]) -> dict[str, int]:
    """The pelvis and the spine, whose names vary most: they are the bones from where the legs meet to the arms."""

    def above_both(part: str) -> list[int]:
        return [bone for bone in lines[found[f"left_{part}"]] if bone in lines[found[f"right_{part}"]]]

    to_legs, to_arms = above_both("hip"), above_both("shoulder")
    if not to_legs or not to_arms:
        return {}
    pelvis = found.get("pelvis", next((bone for bone in to_legs[::-1] if words[bone] in _PELVIS_WORDS), to_legs[-1]))
    spine = [pelvis, *(bone for bone in to_arms if bone not in lines[pelvis] and bone != found.get("neck"))]
    trunk = {"pelvis": pelvis} | {f"spine{n}": spine[round(n * (len(spine) - 1) / 3)] for n in (1, 2, 3)}
    above = [line for line in lines if spine[-1] in line[:-1] and words[line[-1]] == "spine"]
    if above and "head" not in found:  # Rigify numbers its spine on through the neck to the head.
        trunk |= {"neck": min(above, key=len)[-1], "head": max(above, key=len)[-1]}
    return trunk


def _given(names: Sequence[str], bone_map: Mapping[str, str]) -> dict[str, int]:
    for joint, bone in bone_map.items():
        if joint not in (*SMPL.names, *FACE_JOINTS, *FINGERS):
            listed = ", ".join((*SMPL.names, *FACE_JOINTS, f"{FINGERS[0]} to {FINGERS[-1]}"))
            raise NsfError(f"The bone map's {joint!r} is not a joint.", f"Its keys are among {listed}.")
        if bone not in names:
            raise NsfError(f"The bone map's {bone!r} is not a bone of this skeleton.", f"Choose from {_listed(names)}.")
    return {joint: list(names).index(bone) for joint, bone in bone_map.items()}


def lineage(bone: int, parents: Sequence[int]) -> list[int]:
    """The bones from the root down to `bone`."""
    line = [bone]
    while parents[line[-1]] >= 0:
        line.append(int(parents[line[-1]]))
        if len(line) > len(parents):
            raise NsfError("The skeleton's bones are their own ancestors.", "Export it again.")
    return line[::-1]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", re.split(r"[:|]", name)[-1])]


def plain_names(names: Sequence[str]) -> list[str]:
    """Names without namespace, case, numbers, and words that most bones share: "Bip01 L Thigh" is "lthigh"."""
    split = [_words(name) for name in names]
    counts = Counter(word for words in split for word in set(words))
    dropped = _FILLERS | {word for word, count in counts.items() if count > 0.7 * len(names)}
    return ["".join(word for word in words if word not in dropped) for words in split]


def _listed(names: Sequence[str], most: int = 40) -> str:
    return (", ".join(names[:most]) or "none") + (f" and {len(names) - most} more" if len(names) > most else "")
