"""The metarig from which Rigify generates an avatar's controls."""

from math import cos, radians

import bpy
import numpy as np
from mathutils import Matrix, Vector

from nsf.body.skeleton import CHARACTER, FINGERS

from ..armatures import AIMS, FORWARD
from ..bones import joint_bones
from ..objects import editing_bones, linked
from .parts import LIMBS, PARTS, Limb

LEAST_BEND = radians(8)  # IK needs a limb that is bent the right way at rest. This raises an ankle by 2 mm.
HEEL_WIDTH = 0.07  # Metres.
RIGS = {"pelvis": "spines.basic_spine", "neck": "spines.super_head", "shoulder": "limbs.arm", "hip": "limbs.leg"}
COPIES = {"collar": "shoulder", "hand": "circle", "jaw": "jaw"}  # Single controls, and their widgets.
ROWS = (
    ("Root", "Face"), ("Torso", "Torso (FK)"), ("Fingers", "Fingers (Detail)"),
    *((f"{limb}.L ({mode})", f"{limb}.R ({mode})") for limb in ("Arm", "Leg") for mode in ("IK", "FK")),
)  # fmt: skip
UNUSED = "Tweak"  # A hidden collection, for controls that would stretch the rig where the avatar cannot follow.


def bent_rest(armature: bpy.types.Object) -> dict[str, Matrix]:
    """Each joint's bone in the pose that the controls rest in: the avatar's, with elbows and knees a little bent."""
    bones = joint_bones(armature)
    rest = {joint: armature.data.bones[bones[joint]].matrix_local.copy() for joint in CHARACTER.names if joint in bones}
    for limb in LIMBS.values():
        start, middle, end = (rest[joint].to_translation() for joint in limb.joints[:3])
        upper, lower, along = (middle - start).length, (end - middle).length, (end - start).normalized()
        reach = min((end - start).length, (upper**2 + lower**2 + 2 * upper * lower * cos(LEAST_BEND)) ** 0.5)
        out, depth = FORWARD if limb.is_leg else -FORWARD, (upper**2 - lower**2 + reach**2) / (2 * reach)
        bend = start + depth * along + (out - out.project(along)).normalized() * max(upper**2 - depth**2, 0) ** 0.5
        tip = start + reach * along
        for joint, (head, tail), (new_head, new_tail) in (
            (limb.joints[0], (start, middle), (start, bend)),
            (limb.joints[1], (middle, end), (bend, tip)),
        ):
            swing = (tail - head).rotation_difference(new_tail - new_head)
            rest[joint] = Matrix.LocRotScale(new_head, swing @ rest[joint].to_quaternion(), None)
        for joint in (CHARACTER.names[each] for each in CHARACTER.subtree(CHARACTER[limb.joints[2]])):
            if joint in rest:
                rest[joint].translation += tip - end
    return rest


def new_metarig(armature: bpy.types.Object, rest: dict[str, Matrix], skin: np.ndarray) -> bpy.types.Object:
    """On the `bent_rest` pose. The heels are found among the `skin`'s vertices (V, 3). Rigify must be enabled."""
    metarig, names = linked("NSF metarig", bpy.data.armatures.new("NSF metarig")), joint_bones(armature)
    joints = [joint for joint in rest if joint in PARTS and all(each in rest for each in _digit_of(joint))]
    with editing_bones(metarig) as bones:
        for joint in joints:
            bone = bones.new(PARTS[joint].meta)
            bone.head, bone.tail = (0, 0, 0), (0, armature.data.bones[names[joint]].length, 0)
            bone.matrix = rest[joint]
            if joint != "pelvis":
                parent = CHARACTER.names[CHARACTER.parents[CHARACTER[joint]]]
                bone.parent = bones[PARTS[parent].meta]
                if not _rig_of(joint) or joint == AIMS.get(parent):
                    bone.parent.tail, bone.use_connect = bone.head, not _rig_of(joint)
        for limb in (limb for limb in LIMBS.values() if limb.is_leg):
            _add_heel(bones, limb, rest, skin)
    collections = {name: metarig.data.collections.new(name) for name in (*sum(ROWS, ()), UNUSED)}
    for row, members in enumerate(ROWS, 1):
        for name in members:
            collections[name].rigify_ui_row = row
    for joint in joints:
        _configure(metarig.pose.bones[PARTS[joint].meta], joint, collections)
    return metarig


def _digit_of(joint: str) -> list[str]:
    """A finger that has lost a bone gets no controls."""
    return [joint[:-1] + knuckle for knuckle in "123"] if joint in FINGERS else []


def _rig_of(joint: str) -> str:
    """The type of rig that begins at this joint. Any other bone continues its parent's chain."""
    part = joint.split("_")[-1]
    if joint in FINGERS:
        return "limbs.super_finger" if joint.endswith("1") else ""
    return "basic.super_copy" if part in COPIES else RIGS.get(part, "")


def _add_heel(bones: bpy.types.ArmatureEditBones, leg: Limb, rest: dict[str, Matrix], skin: np.ndarray) -> None:
    ankle, foot = rest[leg.joints[2]].translation, bones[PARTS[leg.joints[2]].meta]
    side = np.sign(ankle.x - rest["pelvis"].translation.x)
    sole = skin[(skin[:, 2] < ankle.z) & (np.abs(skin[:, 0] - ankle.x) < HEEL_WIDTH)]
    middle = Vector((ankle.x, sole[:, 1].max(initial=ankle.y), sole[:, 2].min(initial=ankle.z)))
    heel, across = bones.new(f"heel.02.{leg.label[-1]}"), Vector((side * HEEL_WIDTH / 2, 0, 0))
    heel.head, heel.tail, heel.parent = middle - across, middle + across, foot


def _configure(bone: bpy.types.PoseBone, joint: str, collections: dict[str, bpy.types.BoneCollection]) -> None:
    limb = next((limb.label for limb in LIMBS.values() if joint in limb.joints), "")
    is_finger = joint in FINGERS or joint.endswith("_hand")
    main = f"{limb} (IK)" if limb else "Fingers" if is_finger else "Face" if joint == "jaw" else "Torso"
    collections[main].assign(bone)
    bone.rigify_type, settings = _rig_of(joint), bone.rigify_parameters
    if not bone.rigify_type:
        return
    settings.fk_coll_refs.add().set_collection(collections[f"{limb or 'Torso'} (FK)"])
    settings.tweak_coll_refs.add().set_collection(collections["Fingers (Detail)" if is_finger else UNUSED])
    settings.segments = settings.bbones = settings.pivot_pos = 1
    settings.extra_ik_toe, settings.connect_chain, settings.make_deform = True, joint == "neck", False
    settings.primary_rotation_axis, settings.super_copy_widget_type = "X", COPIES.get(joint.split("_")[-1], "circle")
