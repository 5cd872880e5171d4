"""The avatar in the scene, and its clothes following every source of pose."""

import bpy
import numpy as np
import pytest
from looking import gap, key_names, vertices
from mathutils import Quaternion, Vector


def baked_vertices(avatar, frames):
    bpy.ops.nsf.bake()
    return np.array([vertices(avatar.body, frame) for frame in frames])


def test_a_fit_leaves_a_textured_skinned_performing_avatar(avatar, fitted):
    image = avatar.body.active_material.node_tree.nodes["NSF Texture"].image
    assert image.packed_file and min(image.size) >= 512
    assert len(avatar.armature.data.bones) == len(avatar.body.vertex_groups) >= 24
    assert avatar.armature.animation_data.action.name == "me performance"
    assert bpy.context.scene.frame_end == 12
    assert avatar.data == fitted.read_bytes()
    heights = vertices(avatar.body, 1)[:, 2]
    assert abs(heights.min()) < 0.06 and 1.5 < heights.max() < 2


def test_blender_shows_the_backends_vertices(moving, truth):
    for frame in (1, 2, 3, 20, 7):
        assert gap(vertices(moving.body, frame), truth[frame - 1]) < 0.1
    moving.body.data.shape_keys.key_blocks["NSF Live"].mute = True
    assert gap(vertices(moving.body), truth[6]) > 0.2, "the clothes must move for any of these tests to show anything"


def test_dragging_a_bone_moves_the_clothes(moving, truth):
    bpy.context.scene.frame_set(9)
    pose = {bone.name: bone.matrix_basis.copy() for bone in moving.armature.pose.bones}
    bpy.context.scene.frame_set(1)
    moving.armature.animation_data_clear()
    for bone in moving.armature.pose.bones:
        bone.matrix_basis = pose[bone.name]
    assert gap(vertices(moving.body), truth[8]) < 0.1


def test_nla_strips_move_the_clothes(moving, truth):
    vertices(moving.body, 2), vertices(moving.body, 3)
    animation = moving.armature.animation_data
    animation.nla_tracks.new().strips.new("later", 11, animation.action)
    animation.action = None
    for frame in (15, 16, 17):
        assert gap(vertices(moving.body, frame), truth[frame - 11]) < 0.1


def test_ik_moves_the_clothes_and_is_baked(moving, truth):
    target = bpy.data.objects.new("Target", None)
    bpy.context.scene.collection.objects.link(target)
    for frame, place in ((1, (0.3, -0.3, 1.1)), (20, (0.5, -0.9, 1.6))):
        target.location = place
        target.keyframe_insert("location", frame=frame)
    constraint = moving.armature.pose.bones["left_elbow"].constraints.new("IK")
    constraint.target, constraint.chain_count = target, 2
    moving.armature.hide_viewport = True
    bpy.context.view_layer.objects.active = moving.body
    live = np.array([vertices(moving.body, frame) for frame in (4, 5, 19)])
    assert gap(live[0], truth[3]) > 50
    assert gap(baked_vertices(moving, (4, 5, 19)), live) < 0.1


def test_bones_point_along_limbs_and_mirror(avatar):
    armature = avatar.armature
    bones = armature.data.bones
    assert (bones["left_elbow"].tail_local - bones["left_wrist"].head_local).length < 1e-6
    armature.animation_data_clear()
    for bone in armature.pose.bones:
        bone.location, bone.rotation_quaternion = Vector(), Quaternion()
    for name in ("hip", "ankle", "shoulder", "elbow"):
        assert bpy.utils.flip_name(f"left_{name}") == f"right_{name}"
        turn = Quaternion((1, 0.2, -0.3, 0.25)).normalized()
        armature.pose.bones[f"left_{name}"].rotation_quaternion = turn
        armature.pose.bones[f"right_{name}"].rotation_quaternion = (turn.w, turn.x, -turn.y, -turn.z)
    bpy.context.view_layer.update()
    for name in ("foot", "wrist"):
        left, right = (armature.pose.bones[f"{side}_{name}"].head for side in ("left", "right"))
        assert (left * Vector((-1, 1, 1)) - right).length < 0.05


def test_avatars_in_one_scene_keep_their_own_poses(moving, truth, fitted, addon):
    bpy.context.scene.cursor.location = (2, 0, 0)
    bpy.ops.nsf.import_avatar(filepath=str(fitted))
    other = addon("scene.avatar").avatar_of(bpy.context.object)
    assert other != moving and len(bpy.data.texts) == 1
    live = vertices(other.body, 5)
    assert gap(vertices(moving.body), truth[4]) < 0.1
    assert gap(baked_vertices(other, [5]), live) < 0.1
    assert (moving.state, other.state) == ("live", "baked")


def test_baking_keeps_the_picture_and_the_users_keys(moving, truth, addon):
    own = moving.body.shape_key_add(name="Smile", from_mix=False)
    own.value = 0
    own.keyframe_insert("value", frame=1)
    assert gap(baked_vertices(moving, range(1, 21)), truth) < 0.1
    assert "NSF Live" not in key_names(moving.body)
    bpy.ops.nsf.go_live()
    assert key_names(moving.body) == ["Basis", "Smile", "NSF Live"]
    (curve,) = addon("scene.curves").channels_of(own.id_data).fcurves
    assert curve.data_path == own.path_from_id("value")
    assert gap(vertices(moving.body, 6), truth[5]) < 0.1


def test_a_new_motion_is_baked_in_place_of_the_old(avatar, motion, truth):
    bpy.ops.nsf.bake()
    bpy.ops.nsf.load_motion(filepath=str(motion), resample=False)
    assert avatar.state == "baked" and gap(vertices(avatar.body, 18), truth[17]) < 0.1
    assert bpy.data.actions["me performance"].use_fake_user


@pytest.mark.parametrize("damage", ["bone", "vertex", "key"])
def test_a_damaged_avatar_is_named_with_its_remedy(moving, session, damage):
    if damage == "bone":
        bpy.ops.object.mode_set(mode="EDIT")
        moving.armature.data.edit_bones.remove(moving.armature.data.edit_bones["left_knee"])
        bpy.ops.object.mode_set(mode="OBJECT")
    elif damage == "vertex":
        moving.body.data.vertices.add(1)
    else:
        moving.body.shape_key_remove(moving.body.data.shape_keys.key_blocks["NSF Live"])
    bpy.context.scene.frame_set(11)
    assert {"bone": "lost the bone of left_knee", "vertex": "Change mesh", "key": "is gone"}[damage] in session.problem
