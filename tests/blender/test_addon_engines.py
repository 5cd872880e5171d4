"""Exports for game engines: their skeletons, several clips, the game mesh, and VRM."""

import json
import struct

import bpy
import numpy as np
import pytest
from looking import IMPORTERS, gap, nearest, vertices

from nsf.body.face import ARKIT

BLOCKS = ("objects", "meshes", "armatures", "actions", "materials", "images", "texts", "scenes", "shape_keys")


def export(path, **options):
    """Leaves the scene as it was."""

    def state():
        scene, shown = bpy.context.scene, [(each.hide_viewport, each.select_get()) for each in bpy.data.objects]
        return [getattr(bpy.data, kind).keys() for kind in BLOCKS], scene.frame_end, bpy.context.object, shown

    before = state()
    bpy.ops.nsf.export(filepath=str(path), **options)
    assert state() == before


def brought_back(path):
    bpy.data.batch_remove([block for kind in BLOCKS[:6] for block in getattr(bpy.data, kind)])
    IMPORTERS[path.suffix](str(path))
    return {each.name: each for each in bpy.data.objects}


def document(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])


def play(owner, action):
    owner.animation_data.action = action
    owner.animation_data.action_slot = owner.animation_data.action_suitable_slots[0]


def add_sword(avatar):
    bpy.ops.mesh.primitive_cube_add(size=0.1, location=(0.7, -0.1, 1.4))
    sword = bpy.context.object
    sword.name, holding = "Sword", sword.constraints.new("CHILD_OF")
    holding.target, holding.subtarget = avatar.armature, "left_wrist"
    bpy.context.view_layer.objects.active = avatar.body
    return sword


def test_a_mixamo_fbx_has_quads_keys_maps_and_clips_and_plays_a_mixamo_action(avatar, acting, tmp_path):
    bpy.ops.nsf.load_motion(filepath=str(acting[0]), resample=False)
    bpy.data.actions["me performance"].name = "turn"
    sword = vertices(add_sword(avatar), 4)
    wrist = avatar.armature.pose.bones["left_wrist"].head.copy()
    export(tmp_path / "me.fbx", bones="mixamo", mesh="game", clothes="some", key_count=3, clips="actions")
    back = brought_back(tmp_path / "me.fbx")
    armature, body, bones = back["me"], back["me body"], back["me"].pose.bones
    assert back.keys() == {"me", "me body", "Sword"} and "me skin" in body.data.materials
    assert np.mean([len(face.vertices) == 4 for face in body.data.polygons]) > 0.95
    keys = body.data.shape_keys.key_blocks
    assert keys.keys()[1:53] == [*ARKIT] and len(keys) == 57 and not any("NSF" in key.name for key in keys)
    shader = body.data.materials["me skin"].node_tree.nodes["Principled BSDF"]
    assert all(shader.inputs[name].is_linked for name in ("Base Color", "Roughness", "Normal"))
    assert {action.name.split("|")[-1] for action in bpy.data.actions} == {"turn", "acting"}
    play(armature, bpy.data.actions["me|acting"])
    assert gap(vertices(back["Sword"], 3), sword) < 0.1
    assert (armature.matrix_world @ bones["mixamorig:LeftHand"].head - wrist).length < 1e-4

    # As Mixamo's own actions have it: centimetres along the hips' y, and an arm lowered by a turn about x.
    armature.animation_data_clear()
    for bone in bones:
        bone.matrix_basis.identity()
    bones["mixamorig:Hips"].location.y, bones["mixamorig:LeftArm"].rotation_quaternion = -20, (0.707, 0.707, 0, 0)
    bpy.context.view_layer.update()
    hips, arm, elbow = (
        armature.matrix_world @ bones[f"mixamorig:{name}"].head for name in ("Hips", "LeftArm", "LeftForeArm")
    )
    assert (armature.matrix_world @ bones["mixamorig:Hips"].bone.head_local).z - hips.z == pytest.approx(0.2, abs=1e-4)
    assert (arm - elbow).normalized().z > 0.95


def test_a_glb_has_a_clip_with_its_face_for_each_action_with_or_without_controls(
    avatar, acting, motion, truth, tmp_path
):
    bpy.ops.nsf.load_motion(filepath=str(acting[0]), resample=False)
    bpy.ops.nsf.load_motion(filepath=str(motion), resample=False)
    bpy.ops.nsf.add_controls()
    bpy.data.actions["me performance"].nsf_export = False
    avatar.armature.data.bones["head"].name = "Kopf"
    export(tmp_path / "me.glb", clips="actions")
    written = document(tmp_path / "me.glb")
    assert sorted(clip["name"] for clip in written["animations"]) == ["acting", "swing"]
    names = {node["name"] for node in written["nodes"]}
    assert {"me", "me body", "Kopf"} < names and len(names) == 2 + len(avatar.armature.data.bones)
    back = brought_back(tmp_path / "me.glb")
    (body,) = (each for each in back.values() if each.type == "MESH")
    for name, frames in (("acting", acting[1]), ("swing", truth)):
        for owner in (back["me"], body.data.shape_keys):
            play(owner, bpy.data.actions[name])
        points = vertices(body, 4)[::97]
        assert gap(points, nearest(points, frames[4])) < 0.1


def test_unreal_gets_its_root_and_a_pose_at_the_origin(small, tmp_path):
    shown = vertices(small.body, 3)
    small.armature.location.x = 2
    export(tmp_path / "me.fbx", bones="unreal", clothes="none")
    back = brought_back(tmp_path / "me.fbx")
    bones, body = back["Armature"].data.bones, back["version2 body"]
    assert bones[0].name == "root" and bones["pelvis"].parent == bones[0] and not body.data.shape_keys
    assert bpy.data.actions.keys() == ["Armature|version2 performance"]
    arm = back["Armature"].matrix_world.to_3x3() @ (bones["lowerarm_l"].head_local - bones["upperarm_l"].head_local)
    assert arm.normalized().z == pytest.approx(-0.76, abs=0.15)
    assert np.median(np.linalg.norm(vertices(body, 3) - shown, axis=1)) < 0.002 and gap(vertices(body), shown) < 40


def test_a_vrm_has_the_edits_the_name_and_only_the_permissions_given(avatar, tmp_path):
    add_sword(avatar)
    with pytest.raises(RuntimeError, match=r'A VRM file cannot hold the object "Sword"'):
        export(tmp_path / "me.vrm")
    for key in avatar.body.data.shape_keys.key_blocks:
        key.points[0].co.z = 2.5
    export(tmp_path / "me.vrm", mesh="shown", title="Zoë", author="Me", allow={"sharing"}, anyway=True)
    written = document(tmp_path / "me.vrm")
    meta = written["extensions"]["VRMC_vrm"]["meta"]
    assert (meta["name"], meta["authors"], meta["avatarPermission"]) == ("Zoë", ["Me"], "onlyAuthor")
    assert meta["allowRedistribution"]
    places = (
        written["accessors"][each["attributes"]["POSITION"]]
        for mesh in written["meshes"]
        for each in mesh["primitives"]
    )
    assert max(each["max"][1] for each in places) == pytest.approx(2.5, abs=0.05)
