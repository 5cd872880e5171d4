"""Generating the controls, tying the avatar's bones to them, and taking them away."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

import addon_utils
import bpy
import numpy as np
from mathutils import Matrix, Vector

from nsf.core.errors import NsfError
from nsf.core.notes import note

from ..armatures import FORWARD
from ..bones import CONTROLS, controls_of, joint_bones
from ..objects import changed, editing_bones, reparent, select_alone
from .metarig import UNUSED, bent_rest, new_metarig
from .parts import EYES, LIMBS, LOOK, LOOK_PARENT, PARTS, follower

GAZE = 0.6  # Metres from the eyes to their target.
COLORS = {"(IK)": "THEME01", "(FK)": "THEME03", "(Detail)": "THEME04", "Root": "THEME06"}
ROOT_SPACE = 1  # Among the parents that Rigify offers a control.


def add_controls(armature: bpy.types.Object, skin: np.ndarray) -> bpy.types.Object:
    """At rest and in IK, for the avatar with these vertices (V, 3). Call it in Object Mode."""
    _untie(armature)
    rest = bent_rest(armature)
    rig = _generated(armature, rest, skin)
    rig.parent, rig[CONTROLS], rig.show_in_front = armature, True, True
    joints = [joint for joint in rest if joint in EYES or (joint in PARTS and PARTS[joint].leader in rig.data.bones)]
    with editing_bones(rig) as bones:
        for joint in joints:
            _new_bone(bones, follower(joint), rest[joint], "head" if joint in EYES else PARTS[joint].leader)
        if eyes := [joint for joint in EYES if joint in rest]:
            places = {EYES[joint]: rest[joint].translation + GAZE * FORWARD for joint in eyes}
            middle = Matrix.Translation(sum(places.values(), Vector()) / len(places))
            _new_bone(bones, LOOK_PARENT, middle, "")
            _new_bone(bones, LOOK, middle, LOOK_PARENT).length = 0.07
            for name, place in places.items():
                _new_bone(bones, name, Matrix.Translation(place), LOOK)
    _aim_eyes(rig, eyes)
    _tune(rig)
    names = joint_bones(armature)
    for joint in joints:
        tie = armature.pose.bones[names[joint]].constraints.new(
            "COPY_ROTATION" if joint != "pelvis" else "COPY_TRANSFORMS"
        )
        tie.name, tie.target, tie.subtarget = CONTROLS, rig, follower(joint)
    return rig


def remove_controls(armature: bpy.types.Object) -> None:
    """Their actions stay in the file, and suit the controls that are added next. Their children stay where they are."""
    rig = controls_of(armature)
    _untie(armature)
    if rig is None or any(controls_of(each) == rig for each in bpy.data.objects if each.type == "ARMATURE"):
        return
    if rig.animation_data and rig.animation_data.action:
        rig.animation_data.action.use_fake_user = True
    _hand_over_children(rig, armature)
    shapes = {bone.custom_shape for bone in rig.pose.bones if bone.custom_shape}
    blocks = [rig, *(each for each in (rig.data, rig.get("rig_ui")) if each and each.users <= 1 + each.use_fake_user)]
    bpy.data.batch_remove(blocks)
    used = {bone.custom_shape for each in bpy.data.objects if each.pose for bone in each.pose.bones}
    widgets = [each for each in shapes - used if each.name.startswith("WGT-")]
    meshes, homes = {each.data for each in widgets}, {home for each in widgets for home in each.users_collection}
    bpy.data.batch_remove(widgets)
    homes = {home for home in homes if home.name.startswith("WGTS_") and not home.all_objects}
    bpy.data.batch_remove([*homes, *(mesh for mesh in meshes if not mesh.users)])


@contextmanager
def untied(armature: bpy.types.Object) -> Iterator[None]:
    """Within the block the bones play their own action."""
    with ExitStack() as stack:
        for tie in filter(None, (bone.constraints.get(CONTROLS) for bone in armature.pose.bones)):
            stack.enter_context(changed(tie, enabled=False))
        yield


def _untie(armature: bpy.types.Object) -> None:
    for bone in armature.pose.bones:
        if tie := bone.constraints.get(CONTROLS):
            bone.constraints.remove(tie)


def _hand_over_children(rig: bpy.types.Object, armature: bpy.types.Object) -> None:
    """A prop on a control goes to the bone that the control moved."""
    joints = {
        name: joint for joint, part in PARTS.items() for name in (*part[1:], f"DEF-{part.meta}", f"ORG-{part.meta}")
    }
    joints |= {name: joint for limb in LIMBS.values() for name, joint in zip(limb.ends, limb.joints[2:], strict=True)}
    for child in rig.children:
        world, bone = child.matrix_world.copy(), joint_bones(armature).get(joints.get(child.parent_bone, ""), "")
        reparent(child, armature, bone, world)


def _generated(armature: bpy.types.Object, rest: dict[str, Matrix], skin: np.ndarray) -> bpy.types.Object:
    if not addon_utils.check("rigify")[1]:
        if not addon_utils.enable("rigify", default_set=True):
            raise NsfError("This Blender has no Rigify.", "Use a build from blender.org, which comes with it.")
        note("Rigify was switched on in the preferences.")
    from rigify.generate import generate_rig

    layer, earlier = bpy.context.view_layer, set(bpy.data.armatures)
    with changed(layer, active_layer_collection=layer.layer_collection):
        metarig = new_metarig(armature, rest, skin)
        metarig.data.rigify_rig_basename = f"{armature.name} controls"
        # Or Rigify would share, and rename, the widgets of an earlier rig of this name.
        widgets = metarig.data.rigify_widgets_collection = bpy.data.collections.new(f"WGTS_{armature.name}")
        bpy.context.scene.collection.children.link(widgets)
        with redirect_stdout(io.StringIO()):  # The time of each of its steps.
            generate_rig(bpy.context, metarig)
    widgets.hide_viewport = widgets.hide_render = True
    rig = metarig.data.rigify_target_rig
    rig["rig_ui"].use_module = False  # Opening the file must run no script, nor ask to.
    bpy.data.batch_remove([metarig, *set(bpy.data.armatures) - earlier - {rig.data}])  # Rigify leaves a copy.
    select_alone(rig)
    return rig


def _new_bone(bones: bpy.types.ArmatureEditBones, name: str, matrix: Matrix, parent: str) -> bpy.types.EditBone:
    bone = bones.new(name)
    bone.head, bone.tail, bone.use_deform = (0, 0, 0), (0, 0.02, 0), False
    bone.matrix, bone.parent = matrix, bones.get(parent)
    bones.id_data.collections_all["MCH" if name.startswith("MCH") else "Face"].assign(bone)
    return bone


def _aim_eyes(rig: bpy.types.Object, eyes: list[str]) -> None:
    bones = rig.pose.bones
    for joint in eyes:
        aim = bones[follower(joint)].constraints.new("DAMPED_TRACK")
        aim.target, aim.subtarget = rig, EYES[joint]
    if eyes:
        carrier = bones[LOOK_PARENT].constraints.new("ARMATURE").targets.new()
        carrier.target, carrier.subtarget = rig, "head"
        for bone in (bones[LOOK], *bones[LOOK].children):
            bone.custom_shape, bone.custom_shape_translation = bones["neck"].custom_shape, (0, -bone.length / 2, 0)


def _tune(rig: bpy.types.Object) -> None:
    """Leave free only what the avatar follows: it turns at its joints, and does not stretch."""
    bones, unused = rig.pose.bones, rig.data.collections_all[UNUSED]
    movable = {
        "root",
        "torso",
        LOOK,
        *EYES.values(),
        *(name for limb in LIMBS.values() for name in (limb.pole, limb.ends[0])),
    }
    for bone in bones:
        bone.ik_stretch, bone.lock_location = 0, (bone.name not in movable,) * 3
        if bone.name != "root" and "_master" not in bone.name:
            bone.lock_scale = True, True, True
        if bone.name.startswith(("f_", "thumb")) and bone.name.endswith(".001"):  # A fingertip.
            for collection in bone.bone.collections[:]:
                collection.unassign(bone)
            unused.assign(bone)
        home = "".join(collection.name for collection in bone.bone.collections)
        bone.bone.color.palette = next((color for end, color in COLORS.items() if home.endswith(end)), "THEME09")
    bones["torso"]["neck_follow"] = bones["torso"]["head_follow"] = 1.0
    for limb in LIMBS.values():
        settings = bones[limb.settings]
        settings["pole_vector"], settings["pole_parent"], settings["IK_Stretch"] = True, ROOT_SPACE, 0.0
