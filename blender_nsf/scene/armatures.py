"""Building an avatar's armature: tails, rolls, collections, colours, and twist bones that follow their limbs."""

from math import pi

import bpy
import numpy as np
from mathutils import Vector

from nsf.body.hand_poses import AXES, MIRROR
from nsf.body.skeleton import DIGITS, FACE_JOINTS, FINGERS, SIDES, TWISTS, Twist
from nsf.protocol.avatars import Bones

from .bones import JOINT
from .objects import editing_bones, linked

FORWARD, UP = Vector((0, -1, 0)), Vector((0, 0, 1))
AIMS = {"pelvis": "spine1", "spine3": "neck"}  # The child that a bone with several points at.
TIPS = {
    "head": UP * 0.2,
    "jaw": FORWARD * 0.08 - UP * 0.04,
    **dict.fromkeys(("left_foot", "right_foot"), FORWARD * 0.06),
    **dict.fromkeys(FACE_JOINTS[1:], FORWARD * 0.025),
}
SHORTEST = 1e-3  # Metres.
COLLECTIONS = {"Face": FACE_JOINTS, "Fingers": FINGERS, "Twist": tuple(TWISTS)}
COLORS = {"left": "THEME04", "right": "THEME01"}  # Blue and red, and yellow between them.


def new_armature(name: str, skeleton: Bones, joints: np.ndarray) -> bpy.types.Object:
    """Bones from `joints` (J, 3) along the limbs, rolled alike on both sides. Call it in Object Mode."""
    armature = linked(name, bpy.data.armatures.new(name))
    armature.show_in_front, armature.data.display_type = True, "STICK"
    heads = dict(zip(skeleton.names, map(Vector, joints), strict=True))
    with editing_bones(armature) as edit_bones:
        bones = [edit_bones.new(name) for name in skeleton.names]
        for joint, (bone, parent) in enumerate(zip(bones, skeleton.parents, strict=True)):
            bone[JOINT], bone.head = bone.name, heads[bone.name]
            bone.tail = _tail(skeleton, joint, heads)
            if bone.length < SHORTEST:  # Two joints in one place. Blender would delete the bone.
                bone.tail = bone.head + (bones[parent].vector.normalized() if parent >= 0 else UP) * 0.08
            bone.align_roll(_bends_towards(bone.name, bone.vector))
            if parent >= 0:
                bone.parent, bone.use_connect = bones[parent], bones[parent].tail == bone.head
    for bone in armature.pose.bones:
        bone.lock_location = (bone.parent is not None,) * 3
        _dress(armature.data, bone.bone)
        if bone.name in TWISTS:
            _follow_limb(bone, TWISTS[bone.name])
    return armature


def _tail(skeleton: Bones, joint: int, heads: dict[str, Vector]) -> Vector:
    name = skeleton.names[joint]
    if name in TIPS:
        return heads[name] + TIPS[name]
    if name in TWISTS:
        return heads[name] + (heads[TWISTS[name].end] - heads[TWISTS[name].parent]) / 4
    if joint in skeleton.parents and not name.endswith("_hand"):
        return heads[AIMS.get(name) or skeleton.names[skeleton.parents.index(joint)]]
    onward = heads[name] - heads[skeleton.names[skeleton.parents[joint]]]
    return heads[name] + (0.9 * onward if name in FINGERS else onward.normalized() * 0.08)


def from_y_up(vector: np.ndarray) -> Vector:
    """From the library's frame."""
    return Vector((vector[0], -vector[2], vector[1]))


def _bends_towards(name: str, along: Vector) -> Vector:
    """Where a bone's z axis points, so that a turn about its x axis curls a finger, and opens the jaw."""
    if name in FINGERS:
        hinge = AXES[FINGERS.index(name) // 3 % len(DIGITS), -1]
        return from_y_up(hinge if name.startswith("left") else hinge * MIRROR).cross(along)
    if name == "jaw":
        return -UP
    return UP if name.endswith(("ankle", "foot")) or name in FACE_JOINTS else FORWARD


def _dress(data: bpy.types.Armature, bone: bpy.types.Bone) -> None:
    name = next((name for name, joints in COLLECTIONS.items() if bone.name in joints), "Body")
    collection = data.collections.get(name) or data.collections.new(name)
    collection.assign(bone)
    collection.is_visible = name != "Twist"
    bone.color.palette = next((COLORS[side] for side in SIDES if bone.name.startswith(side)), "THEME09")


def _follow_limb(bone: bpy.types.PoseBone, twist: Twist) -> None:
    """As `nsf.body.twist` has it. A constraint runs no script, and outlives Clear Animation Data."""
    roll = bone.constraints.new("TRANSFORM")
    roll.name, roll.target, roll.subtarget = "Twist", bone.id_data, twist.source
    roll.target_space = roll.owner_space = "LOCAL"
    roll.map_from = roll.map_to = "ROTATION"
    roll.from_rotation_mode, roll.mix_mode_rot = "SWING_TWIST_Y", "AFTER"
    roll.from_min_y_rot, roll.from_max_y_rot = -pi, pi
    roll.to_min_y_rot, roll.to_max_y_rot = -pi * twist.share, pi * twist.share
