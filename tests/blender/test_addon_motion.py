"""Retargeting from the scene, and everything that leaves Blender as a file."""

import json
import struct

import bpy
import numpy as np
import pytest
from looking import IMPORTERS, gap, key_names, nearest, vertices

MIXAMO = {"pelvis": "Hips", "spine1": "Spine", "spine2": "Spine1", "spine3": "Spine2", "neck": "Neck", "head": "Head"}
LIMBS = {"hip": "UpLeg", "knee": "Leg", "ankle": "Foot", "foot": "ToeBase", "collar": "Shoulder", "shoulder": "Arm"}
LIMBS |= {"elbow": "ForeArm", "wrist": "Hand", "hand": "HandMiddle1"}
MIXAMO |= {f"{side}_{ours}": side.title() + theirs for side in ("left", "right") for ours, theirs in LIMBS.items()}


def limb_directions(armature, frames=(2, 9, 17)):
    found = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        bones = armature.pose.bones
        found += [
            bones[name].vector.normalized() for name in ("left_elbow", "right_shoulder", "left_hip", "right_knee")
        ]
    return np.array(found)


def degrees_between(directions, others):
    return np.degrees(np.arccos((directions * others).sum(1).clip(-1, 1))).mean()


def renamed_copy(avatar, names):
    source = avatar.armature.copy()
    source.data, source.animation_data.action = source.data.copy(), source.animation_data.action.copy()
    bpy.context.scene.collection.objects.link(source)
    for ours, theirs in names.items():
        source.data.bones[ours].name = theirs
    return source


def test_a_mixamo_fbx_is_retargeted(moving, addon, tmp_path):
    expected, select = limb_directions(moving.armature), addon("scene.objects").select_alone
    select(renamed_copy(moving, {ours: f"mixamorig:{theirs}" for ours, theirs in MIXAMO.items()}))
    path = str(tmp_path / "dance.fbx")
    only_its_action = {"bake_anim_use_all_actions": False, "bake_anim_use_nla_strips": False}
    bpy.ops.export_scene.fbx(filepath=path, use_selection=True, global_scale=3, **only_its_action)
    bpy.ops.import_scene.fbx(filepath=path, anim_offset=0)
    bpy.context.scene.nsf.source = bpy.context.selected_objects[0]
    moving.armature.animation_data.action = bpy.data.actions["me performance"]
    select(moving.armature)
    bpy.ops.nsf.retarget()
    assert degrees_between(limb_directions(moving.armature), expected) < 3


def test_unknown_bones_are_named_and_can_be_mapped(moving):
    expected, settings = limb_directions(moving.armature), bpy.context.scene.nsf
    settings.source = renamed_copy(moving, {"left_knee": "Bein", "right_wrist": "Griff", "right_hand": "Finger"})
    with pytest.raises(RuntimeError, match=r"left_knee, right_wrist.*Bein.*Bone map"):
        bpy.ops.nsf.retarget()
    settings.bone_map.left_knee, settings.bone_map.right_wrist = "Bein", "Griff"
    bpy.ops.nsf.retarget()
    assert degrees_between(limb_directions(moving.armature), expected) < 3


def test_a_motion_keeps_its_speed_at_the_scenes_rate(avatar, motion):
    bpy.context.scene.render.fps = 60
    bpy.ops.nsf.load_motion(filepath=str(motion), resample=True)
    assert (bpy.context.scene.render.fps, bpy.context.scene.frame_end) == (60, 39)


def test_a_saved_motion_loads_unchanged(moving, truth, tmp_path):
    bpy.ops.nsf.save_motion(filepath=str(tmp_path / "again"))
    assert np.load(tmp_path / "again.npz")["poses"].shape == (20, 72)
    bpy.ops.nsf.load_motion(filepath=str(tmp_path / "again.npz"))
    assert gap(vertices(moving.body, 13), truth[12]) < 0.1


def test_a_bad_motion_leaves_the_action(moving, tmp_path):
    (tmp_path / "empty.bvh").touch()
    with pytest.raises(RuntimeError, match=r"empty\.bvh"):
        bpy.ops.nsf.load_motion(filepath=str(tmp_path / "empty.bvh"))
    assert moving.armature.animation_data.action.name == "swing"


@pytest.mark.parametrize("suffix", IMPORTERS)
def test_an_export_comes_back_with_skin_keys_and_texture(moving, truth, tmp_path, suffix):
    moving.armature.hide_set(True)
    bpy.context.view_layer.objects.active = moving.body
    bpy.ops.nsf.export(filepath=str(tmp_path / "me"), kind=suffix)
    assert [path.name for path in tmp_path.iterdir()] == [f"me{suffix}"]
    assert key_names(moving.body) == ["Basis", "NSF Live"] and moving.armature.hide_get()
    assert gap(vertices(moving.body, 4), truth[3]) < 0.1

    bpy.data.batch_remove([*bpy.data.objects, *bpy.data.images, *bpy.data.materials, *bpy.data.meshes])
    IMPORTERS[suffix](str(tmp_path / f"me{suffix}"))
    (body,) = (each for each in bpy.data.objects if each.type == "MESH")
    if suffix != ".abc":
        assert body.find_armature() and len(key_names(body)) > 2
        assert sum(min(image.size) >= 256 for image in bpy.data.images) >= 3, "colour, normals and roughness"
    for frame in (3, 16):
        points = vertices(body, frame - (suffix == ".glb"))[::211]  # glTF starts at time 0, and splits UV seams.
        assert gap(points, nearest(points, truth[frame - 1])) < 0.1


def test_a_glb_holds_one_animation_of_bones_and_keys(moving, tmp_path):
    bpy.ops.nsf.export(filepath=str(tmp_path / "me.glb"))
    data = (tmp_path / "me.glb").read_bytes()
    document = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    (animation,), targets = document["animations"], document["meshes"][0]["primitives"][0]["targets"]
    assert sum("sparse" in document["accessors"][target["POSITION"]] for target in targets) > len(targets) / 2
    assert {"rotation", "weights"} <= {channel["target"]["path"] for channel in animation["channels"]}
