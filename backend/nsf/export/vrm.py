"""VRM 1.0: a GLB that names its humanoid bones, expressions, gaze, twist constraints, spring bones and licence."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsf.body.face import ARKIT
from nsf.body.kinematics import X, swing
from nsf.body.skeleton import FACE_JOINTS, FINGERS, SIDES, TWISTS
from nsf.core.notes import note
from nsf.export.gltf import Morphs, Skin, build_glb
from nsf.export.springs import with_springs
from nsf.export.surface import TexturedMesh
from nsf.export.vrm_meta import VrmMeta

_TRUNK = {"pelvis": "hips", "spine1": "spine", "spine2": "chest", "spine3": "upperChest", "neck": "neck"}
_LIMBS = {"hip": "UpperLeg", "knee": "LowerLeg", "ankle": "Foot", "foot": "Toes", "collar": "Shoulder"}
_LIMBS |= {"shoulder": "UpperArm", "elbow": "LowerArm", "wrist": "Hand", "eye_smplhf": "Eye"}
_LIMBS |= {
    f"{digit}{place}": digit.title().replace("Pinky", "Little") + bone
    for digit in ("index", "middle", "pinky", "ring", "thumb")
    for place, bone in enumerate(
        ("Metacarpal", "Proximal", "Distal") if digit == "thumb" else ("Proximal", "Intermediate", "Distal"), 1
    )
}
_HUMANOID = _TRUNK | {"head": "head", "jaw": "jaw"}
_HUMANOID |= {f"{side}_{joint}": side + bone for side in SIDES for joint, bone in _LIMBS.items()}

# As mixes of ARKit's keys. A name without its side stands for both.
_PRESETS: dict[str, dict[str, float]] = {
    "blink": {"eyeBlink": 1},
    "blinkLeft": {"eyeBlinkLeft": 1},
    "blinkRight": {"eyeBlinkRight": 1},
    "lookUp": {"eyeLookUp": 1},
    "lookDown": {"eyeLookDown": 1},
    "lookLeft": {"eyeLookOutLeft": 1, "eyeLookInRight": 1},
    "lookRight": {"eyeLookInLeft": 1, "eyeLookOutRight": 1},
    "aa": {"jawOpen": 0.6, "mouthLowerDown": 0.2},
    "ih": {"jawOpen": 0.12, "mouthStretch": 0.4, "mouthSmile": 0.25, "mouthLowerDown": 0.3, "mouthUpperUp": 0.2},
    "ou": {"jawOpen": 0.12, "mouthPucker": 0.7, "mouthFunnel": 0.35},
    "ee": {"jawOpen": 0.28, "mouthStretch": 0.35, "mouthSmile": 0.2, "mouthLowerDown": 0.3, "mouthUpperUp": 0.2},
    "oh": {"jawOpen": 0.4, "mouthFunnel": 0.55, "mouthPucker": 0.3},
    "happy": {"mouthSmile": 0.85, "cheekSquint": 0.5, "eyeSquint": 0.3},
    "angry": {"browDown": 1, "noseSneer": 0.5, "eyeSquint": 0.4, "mouthFrown": 0.4, "mouthPress": 0.4},
    "sad": {"browInnerUp": 0.9, "browDown": 0.25, "mouthFrown": 0.8, "mouthShrugLower": 0.35},
    "relaxed": {"mouthSmile": 0.35, "eyeBlink": 0.25, "browInnerUp": 0.15},
    "surprised": {"eyeWide": 0.9, "browInnerUp": 0.8, "browOuterUp": 0.8, "jawOpen": 0.35},
}
_OVERRIDES = {"relaxed": {"overrideBlink": "blend"}}  # Its lids are already part closed.
_GAZE_DEGREES = {"HorizontalInner": 30, "HorizontalOuter": 30, "VerticalDown": 25, "VerticalUp": 15}


def write_vrm(
    path: Path, surface: TexturedMesh, morphs: Morphs, skin: Skin, garment: np.ndarray | None, meta: VrmMeta
) -> None:
    """`skin` has the avatar's own joints, with the world's axes. `garment` (V,) marks the vertices that swing."""
    facts = meta.to_json(path.stem)
    springs = None
    if garment is not None and garment.any():
        skin, springs = with_springs(skin, surface.vertices, garment)
    skin = _with_roll_frames(skin)
    glb = build_glb(surface, morphs=morphs, skin=skin, name=facts["name"])
    nodes = dict(zip(skin.names, glb.lists["skins"][0]["joints"], strict=True))
    bones = _HUMANOID | ({} if FINGERS[0] in nodes else {f"{side}_hand": f"{side}MiddleProximal" for side in SIDES})
    vrm = glb.extensions["VRMC_vrm"] = {
        "specVersion": "1.0",
        "meta": facts,
        "humanoid": {"humanBones": {bone: {"node": nodes[joint]} for joint, bone in bones.items() if joint in nodes}},
        "firstPerson": {"meshAnnotations": [{"node": 0, "type": "auto"}]},
    }
    if ARKIT[0] in (names := list(morphs.names or ())):
        vrm["expressions"] = _expressions(names)
    else:
        note("This avatar has no face that moves, so the VRM cannot blink or speak. Fit it again to give it one.")
    if FACE_JOINTS[1] in nodes:
        left, right, head = (skin.bind[skin.names.index(name), :3, 3] for name in (*FACE_JOINTS[1:], "head"))
        vrm["lookAt"] = {"type": "bone", "offsetFromHeadBone": ((left + right) / 2 - head).tolist()} | {
            f"rangeMap{way}": {"inputMaxValue": most, "outputScale": most} for way, most in _GAZE_DEGREES.items()
        }
    for name in TWISTS.keys() & nodes.keys():
        roll = {"source": nodes[TWISTS[name].source], "rollAxis": "X", "weight": abs(TWISTS[name].share)}
        constraint = {"specVersion": "1.0", "constraint": {"roll": roll}}
        glb.lists["nodes"][nodes[name]]["extensions"] = {"VRMC_node_constraint": constraint}
    if springs:
        glb.extensions["VRMC_springBone"] = springs.to_json(list(nodes.values()))
    glb.write(path)


def _expressions(targets: Sequence[str]) -> dict[str, Any]:
    """VRM's presets, and each ARKit key by its own name, which face trackers call perfect sync."""

    def bound(mix: dict[str, float]) -> dict[str, Any]:
        weights = {key: mix.get(key) or mix.get(key.removesuffix("Left").removesuffix("Right")) for key in ARKIT}
        binds = [{"node": 0, "index": targets.index(key), "weight": w} for key, w in weights.items() if w]
        return {"morphTargetBinds": binds}

    return {
        "preset": {name: bound(mix) | _OVERRIDES.get(name, {}) for name, mix in _PRESETS.items()} | {"neutral": {}},
        "custom": {name: bound({name: 1}) for name in ARKIT},
    }


def _with_roll_frames(skin: Skin) -> Skin:
    """`skin` with each twist joint under a frame of its own, through which a roll constraint turns it as `TWISTS` says.

    The constraint measures the source's roll about the joint's X as it lies in its parent, and has no negative weight.
    So X lies along the source's bone there, and the frame turns that on to the limb, backwards for a negative share.
    """
    names, parents, bind = list(skin.names), list(skin.parents), list(skin.bind.copy())
    heads = dict(zip(names, skin.bind[:, :3, 3], strict=True))
    for name, twist in ((name, twist) for name, twist in TWISTS.items() if name in heads):
        joint, aim = names.index(name), heads[twist.aim] - heads[twist.source]
        frame = bind[joint].copy()
        frame[:3, :3] = swing(aim, np.sign(twist.share) * (heads[twist.end] - heads[twist.parent]))
        bind[joint][:3, :3] = frame[:3, :3] @ swing(X, aim)
        names, parents, bind = [*names, f"{name}_frame"], [*parents, parents[joint]], [*bind, frame]
        parents[joint] = len(names) - 1
    weights = np.pad(skin.weights, ((0, 0), (0, len(names) - len(skin.names))))
    return replace(skin, names=names, parents=parents, bind=np.stack(bind), weights=weights)
