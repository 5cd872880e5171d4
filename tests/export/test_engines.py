"""An avatar that can act, as GLB for each engine's skeleton and as VRM, played by three.js and three-vrm."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from export.players import assert_valid, corners_of, document_of, play
from motion.acting import JOINTS, acting_rig, performance
from motion.walking import MIXAMO, walk
from nsf.body.clip import Motion
from nsf.body.engines import BONE_PRESETS, engine_skeleton
from nsf.body.face import ARKIT, ROUGHNESS, Material
from nsf.body.skeleton import CHARACTER, SMPL
from nsf.core.errors import NsfError
from nsf.export.avatars import export_avatar
from nsf.export.vrm_meta import VrmMeta
from nsf.motion.animation import animate
from nsf.motion.bone_names import match_bones

RIG, ACT, WALK = acting_rig(), performance(), walk(0.4, 30)[0]
ACT.poses[:, 22:, 2], ACT.poses[:, 16, 0], ACT.poses[:, 1, 1] = (-0.4, 0.3), 0.9, 0.5
CORNERS = corners_of(RIG)


def nodes_of(path):
    return {node["name"]: node for node in document_of(path)["nodes"]}


def test_three_js_plays_each_clip_on_each_skeleton_as_the_backend_does(tmp_path):
    paths = [tmp_path / f"{bones}.glb" for bones in BONE_PRESETS]
    for path in paths:
        export_avatar(RIG, path, {"act": ACT, "Zoë walks": WALK}, bones=path.stem)
    shots = [("act", ACT, 10), ("Zoë walks", WALK, 5)]
    played = play(tmp_path, *({"file": p, "clip": n, "time": at / m.fps} for p in paths for n, m, at in shots))
    expected = [animate(RIG, motion).vertices[frame, CORNERS] for _, motion, frame in shots]
    for found, wanted in zip(played, expected * len(paths), strict=True):
        assert np.linalg.norm(found - wanted, axis=1).max() < 1e-4
    assert_valid(*paths)


def test_a_glb_has_the_keys_by_name_a_material_for_each_finish_and_the_maps(tmp_path):
    rig, flat = replace(RIG), torch.tensor([128, 128, 255], dtype=torch.uint8).expand(512, 512, 3)
    vars(rig).update(normal_map=flat, roughness_map=flat[:8, :8, 0])
    export_avatar(rig, tmp_path / "me.glb", meta=VrmMeta("Ada"))
    document = document_of(tmp_path / "me.glb")
    assert document["meshes"][0]["extras"]["targetNames"] == [*RIG.key_names, *ARKIT]
    finishes = {each["name"]: each["pbrMetallicRoughness"] for each in document["materials"]}
    assert ["metallicRoughnessTexture" in finishes[f"Ada {kind}"] for kind in ("cloth", "skin", "teeth")] == [1, 1, 0]
    assert finishes["Ada teeth"]["roughnessFactor"] == ROUGHNESS[Material.TEETH]
    assert all("normalTexture" in each for each in document["materials"])
    assert [each["mimeType"] for each in document["images"]] == ["image/png", "image/jpeg", "image/png"]
    assert_valid(tmp_path / "me.glb")


def test_keys_that_are_left_out_keep_their_usual_shape(tmp_path):
    for count in (0, 1):
        export_avatar(RIG, tmp_path / f"{count}.glb", keys=count)
    names = [document_of(tmp_path / f"{count}.glb")["meshes"][0]["extras"]["targetNames"] for count in (0, 1)]
    assert names == [list(ARKIT), [RIG.key_names[1], *ARKIT]]
    export_avatar(RIG, tmp_path / "unreal.glb", bones="unreal")
    *t_posed, a_posed = play(tmp_path, *({"file": tmp_path / f"{name}.glb"} for name in (0, 1, "unreal")))
    np.testing.assert_allclose(t_posed, [RIG.shaped(torch.zeros(1, 24, 3))[0, CORNERS]] * 2, atol=1e-5)
    resting = torch.from_numpy(engine_skeleton("unreal", CHARACTER, JOINTS).rest_pose)[None]
    np.testing.assert_allclose(a_posed, RIG.posed(resting, RIG.joints[:1])[0, CORNERS], atol=1e-5)
    assert a_posed[:, 0].max() < 0.8 * t_posed[0][:, 0].max()


def test_mixamos_skeleton_has_its_names_hierarchy_and_axes(tmp_path):
    export_avatar(RIG, tmp_path / "me.glb", bones="mixamo", keys=0)
    nodes = nodes_of(tmp_path / "me.glb")
    assert {"Root", "mixamorig:RightHandPinky3", *(f"mixamorig:{name}" for name in MIXAMO)} <= nodes.keys()
    assert list(nodes).index("mixamorig:LeftHandIndex1") in nodes["mixamorig:LeftHand"]["children"]
    # Degrees about x, y and z in the parent, as Mixamo's own characters have them to within their build.
    usual = {"Hips": (0, 0, 0), "Head": (0, 0, 0), "LeftUpLeg": (0, 0, 180), "RightUpLeg": (0, 0, 180)}
    usual |= {"LeftFoot": (52, 0, 0), "RightToeBase": (40, 0, 0), "LeftShoulder": (98, 90, 0), "LeftArm": (-8, 0, 0)}
    usual |= {"RightShoulder": (98, -90, 0), "LeftHand": (0, 0, 0), "RightHandMiddle2": (0, 0, 0)}
    for name, angles in usual.items():
        turn = Rotation.from_quat(nodes[f"mixamorig:{name}"].get("rotation", (0, 0, 0, 1)))
        assert np.degrees((turn * Rotation.from_euler("xyz", angles, degrees=True).inv()).magnitude()) < 5, name


def test_unreals_skeleton_rests_as_the_mannequin_and_its_root_travels():
    engine = engine_skeleton("unreal", CHARACTER, JOINTS, fbx=True)
    rest = engine.posed(RIG.bones(torch.from_numpy(engine.rest_pose)[None], RIG.joints[:1]).numpy())[0, :, :3, :3]
    # Degrees about x, y and z in the parent, in the mannequin's FBX file. The right side repeats the left.
    usual = {"pelvis": (0, -90, 0), "spine_02": (0, 0, 14.1), "clavicle_l": (108.7, 61.9, 101.5), "ball_r": (0, 0, -92)}
    usual |= {"clavicle_r": (108.7, 61.9, -78.5), "upperarm_l": (7.7, 40.3, -17), "upperarm_r": (7.7, 40.3, -17)}
    usual |= {"lowerarm_l": (-3.6, -10.4, -30.4), "hand_l": (-76.4, 2.5, -0.4), "hand_r": (-76.4, 2.5, -0.4)}
    for name, angles in usual.items():
        bone = engine.names.index(name)
        turn = Rotation.from_matrix(rest[engine.parents[bone]].T @ rest[bone])
        assert np.degrees((turn * Rotation.from_euler("xyz", angles, degrees=True).inv()).magnitude()) < 3, name
    frames = engine.posed(RIG.bones(RIG.poses_of(WALK), torch.from_numpy(WALK.translations)).numpy())
    np.testing.assert_allclose(frames[:, 0, :3, 3], (WALK.translations - JOINTS[0]) * (1, 0, 1), atol=1e-5)


@pytest.mark.parametrize("bones", BONE_PRESETS)
@pytest.mark.parametrize("skeleton", [SMPL, CHARACTER])
def test_every_presets_bones_are_unique_and_recognised(bones, skeleton):
    engine = engine_skeleton(bones, skeleton, JOINTS[: len(skeleton)])
    assert len(set(engine.names)) == len(engine.names) and np.allclose(np.linalg.det(engine.bind), 1)
    found = match_bones(engine.names, engine.parents)
    assert {name: engine.follows[bone] for name, bone in found.items()} == {
        name: SMPL[name] for name in SMPL.names[:22]
    }


def vrm_pose(path, motion, frame):
    """By the file's own table of humanoid bones, whose nodes have the avatar's names."""
    document = document_of(path)
    turns, pose = Rotation.from_rotvec(motion.acting_poses()[frame]).as_quat(), {}
    for bone, entry in document["extensions"]["VRMC_vrm"]["humanoid"]["humanBones"].items():
        pose[bone] = {"rotation": turns[CHARACTER[document["nodes"][entry["node"]]["name"]]].tolist()}
    pose["hips"]["position"] = (motion.translations[frame] - JOINTS[0]).tolist()
    return pose


def test_three_vrm_poses_twists_blinks_and_looks_as_the_backend_does(tmp_path):
    rig, path = replace(RIG, keys=0 * RIG.keys), tmp_path / "me.vrm"
    export_avatar(rig, path)
    poses, face, weights = ACT.poses[-1:].copy(), np.zeros((1, 3, 3), np.float32), np.zeros((1, 52), np.float32)
    poses[:, 22:], face[0, 0, 0] = 0, 0.3
    weights[0, [ARKIT.index(name) for name in ("eyeBlinkLeft", "eyeBlinkRight", "cheekPuff")]] = 1, 1, 0.5
    acting = Motion(poses, ACT.translations[-1:], 30, ACT.fingers[-1:], face, weights)
    aside = np.float32([[(0, 0, 0), (0, np.pi / 9, 0), (0, np.pi / 9, 0)]])
    looking = Motion(0 * poses, JOINTS[:1], 30, 0 * acting.fingers, aside)
    shots = [
        {"file": path, "pose": vrm_pose(path, acting, 0), "expressions": {"blink": 1, "cheekPuff": 0.5}},
        {"file": path, "gaze": (JOINTS[25:27].mean(0) + np.array([np.tan(np.pi / 9), 0, 1])).tolist()},
    ]
    for found, motion in zip(play(tmp_path, *shots), (acting, looking), strict=True):
        assert np.linalg.norm(found - animate(rig, motion).vertices[0, CORNERS], axis=1).max() < 1e-4
    assert_valid(path)


def with_skirt(rig):
    """A cone of 24 by 7 vertices from the waist to the knees."""
    angles, down = torch.meshgrid(torch.arange(24) * torch.pi / 12, torch.linspace(0, 1, 7), indexing="ij")
    radii = 0.2 + 0.12 * down
    points = torch.stack([radii * angles.sin(), 1 - 0.5 * down, radii * angles.cos()], -1).flatten(0, 1)
    grid = len(rig.vertices) + torch.arange(len(points)).view(24, 7)
    faces = torch.stack([grid[:, :-1], grid[:, 1:], grid.roll(-1, 0)[:, 1:]], -1).flatten(0, 1)
    weights = torch.zeros(len(points), len(CHARACTER))
    weights[:, 0] = 1 - down.flatten()
    weights[torch.arange(len(points)), 1 + (points[:, 0] < 0).long()] = down.flatten()
    vertices = torch.cat([rig.vertices, points])
    parts = {"faces": torch.cat([rig.faces, faces]), "weights": torch.cat([rig.weights, weights])}
    plain = dict.fromkeys(("uv", "texture", "materials", "outer"))
    garment = torch.arange(len(vertices)) >= len(rig.vertices)
    return replace(rig, vertices=vertices, keys=torch.zeros(3, *vertices.shape), garment=garment, **parts, **plain)


def test_a_skirts_spring_bones_hang_still_at_rest_and_lag_behind_a_step(tmp_path):
    rig, path = with_skirt(RIG), tmp_path / "me.vrm"
    export_avatar(rig, path)
    corners, moved = corners_of(rig), {"hips": {"position": [0.1, 0, 0]}}
    shots = ({"pose": pose, "steps": steps} for pose, steps in (({}, 60), (moved, 2), (moved, 240)))
    resting, swinging, settled = (
        each - rig.vertices.numpy()[corners] for each in play(tmp_path, *({"file": path} | shot for shot in shots))
    )
    skirt = rig.garment.numpy()[corners]
    assert np.abs(resting).max() < 1e-3 and np.abs(settled - (0.1, 0, 0)).max() < 2e-3
    assert np.abs(swinging[~skirt] - (0.1, 0, 0)).max() < 1e-4 and swinging[skirt, 0].min() < 0.06
    assert_valid(path)


def test_a_vrm_has_what_its_schemas_require_and_allows_nothing_by_default(tmp_path):
    export_avatar(with_skirt(RIG), tmp_path / "me.vrm")
    document = document_of(tmp_path / "me.vrm")
    assert document["extensionsUsed"] == ["VRMC_node_constraint", "VRMC_springBone", "VRMC_vrm"]
    vrm, springs = (document["extensions"][name] for name in ("VRMC_vrm", "VRMC_springBone"))
    assert vrm["specVersion"] == springs["specVersion"] == "1.0"
    assert len({bone["node"] for bone in vrm["humanoid"]["humanBones"].values()}) == 55
    presets = "happy angry sad relaxed surprised aa ih ou ee oh blink blinkLeft blinkRight lookUp lookDown lookLeft"
    assert all(vrm["expressions"]["preset"][name]["morphTargetBinds"] for name in [*presets.split(), "lookRight"])
    for chain in ([joint["node"] for joint in spring["joints"]] for spring in springs["springs"]):
        assert [document["nodes"][node]["children"] for node in chain[:-1]] == [[node] for node in chain[1:]]
    assert vrm["meta"] == {
        "name": "me",
        "authors": ["unknown"],
        "licenseUrl": "https://vrm.dev/licenses/1.0/",
        "avatarPermission": "onlyAuthor",
        "commercialUsage": "personalNonProfit",
        "modification": "prohibited",
        "creditNotation": "required",
        "allowRedistribution": False,
    } | {
        f"allow{use}Usage": False
        for use in ("ExcessivelyViolent", "ExcessivelySexual", "PoliticalOrReligious", "AntisocialOrHate")
    }
    meta = VrmMeta("Ada", "Zoë", ["everyone", "changes", "sharing-changes"]).to_json("me")
    assert [meta[key] for key in ("name", "authors", "avatarPermission")] == ["Ada", ["Zoë"], "everyone"]
    assert meta["modification"] == "allowModificationRedistribution" and not meta["allowRedistribution"]
    with pytest.raises(NsfError, match="Unknown permission 'all'"):
        VrmMeta(allow=["all"])
