"""Fingers, jaw and eyes: in from SMPL-H, SMPL-X and other skeletons, and out again."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from motion.acting import JOINTS, acting_rig, performance, places_of, skeleton_in
from motion.walking import MIXAMO, Style, avatar_joints, bvh_text, names_like, on_the_floor, walk, worst_drift
from nsf.body.engines import bone_names, phalanx
from nsf.body.hand_poses import relaxed_hands
from nsf.body.kinematics import unit
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS
from nsf.core.errors import NsfError
from nsf.core.notes import collected_notes
from nsf.evaluate import evaluate
from nsf.frames_file import Frames, load_frames
from nsf.motion.animation import animate, write_animation
from nsf.motion.armatures import pose_armature
from nsf.motion.loading import load_motion, save_motion
from nsf.motion.retarget import SkeletonAnimation, retarget

ACT = performance()
COUNT = len(ACT.poses)
BODY, FINGER_POSES, FACE = (part.reshape(COUNT, -1) for part in (ACT.poses[:, :22], ACT.fingers, ACT.face))
LEFT, RIGHT = np.split(FINGER_POSES, 2, 1)
PARTS = {"global_orient": BODY[:, :3], "body_pose": BODY[:, 3:]}
LIBRARY_FACE = {"jaw_pose": FACE[:, :3], "leye_pose": FACE[:, 3:6], "reye_pose": FACE[:, 6:]}


def as_matrices(vectors):
    return Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix().reshape(COUNT, -1, 3, 3)


LAYOUTS = {
    "SMPL-H": {"poses": np.hstack([BODY, FINGER_POSES])},
    "SMPL-X": {"poses": np.hstack([BODY, FACE, FINGER_POSES])},
    "degrees": {"poses": np.degrees(np.hstack([BODY, FACE, FINGER_POSES]))},
    "AMASS": PARTS | {"pose_hand": FINGER_POSES, "pose_jaw": FACE[:, :3], "pose_eye": FACE[:, 3:]},
    ".smpl": {"bodyPose": ACT.poses[:, :22], "headPose": ACT.face}
    | {"leftHandPose": ACT.fingers[:, :15], "rightHandPose": ACT.fingers[:, 15:]},
    "smplx": PARTS | LIBRARY_FACE | {"left_hand_pose": LEFT, "right_hand_pose": RIGHT},
    "matrices": PARTS | LIBRARY_FACE | {"left_hand_pose": as_matrices(LEFT), "right_hand_pose": as_matrices(RIGHT)},
}


@pytest.fixture
def load(tmp_path):
    def through_a_file(arrays, **options):
        np.savez(tmp_path / "take.npz", trans=ACT.translations, mocap_framerate=ACT.fps, **arrays)
        return load_motion(tmp_path / "take.npz", JOINTS, up="y", **options)

    return through_a_file


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_fingers_and_the_face(load, layout):
    motion = load(LAYOUTS[layout], fps=48)
    np.testing.assert_allclose(motion.fingers[::2], ACT.fingers, atol=1e-4)
    np.testing.assert_allclose(motion.fingers[1], ACT.fingers[:2].mean(0), atol=1e-4)
    if layout != "SMPL-H":
        np.testing.assert_allclose(motion.face[::2], ACT.face, atol=1e-4)


def test_frames_in_which_the_person_was_not_seen_get_fingers_too(load, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for frame in {*range(COUNT)} - {4, 5}:
        np.savez(folder / f"{frame}.npz", **{name: value[frame] for name, value in LAYOUTS["smplx"].items()})
    np.testing.assert_allclose(load_motion(folder, JOINTS, up="y").fingers, ACT.fingers, atol=1e-4)


def test_hands_that_open_past_straight_are_offsets_from_the_mean_hand(load):
    opened = np.tile([(0, 0, 0.5), (0, 0, 0.6), (0, 0, 0.2)], (COUNT, 5, 1))
    arrays = PARTS | {"left_hand_pose": opened, "right_hand_pose": -opened}
    with collected_notes() as notes:
        assert np.abs(load(arrays).fingers[:, :12, 2]).max() < 0.25
    assert any("relaxed hand" in each and "--zero-hands flat" in each for each in notes)
    for stated in (load(arrays, zero_hands="flat"), load(arrays | {"flat_hand_mean": True})):
        np.testing.assert_allclose(stated.fingers[:, :15], opened, atol=1e-6)


def test_hands_padded_with_zeros_are_relaxed_unless_the_file_is_one_pose(load):
    padded = np.pad(BODY, ((0, 0), (0, 99)))
    for arrays in ({"poses": padded}, PARTS):
        np.testing.assert_array_equal(load(arrays).acting_poses()[0, 27:], relaxed_hands())
    for flat in (load({"poses": padded}, zero_hands="flat"), load({"poses": padded[[0] * COUNT]})):
        assert not flat.acting_poses()[:, 24:].any()


def test_pca_weights_need_the_users_model(load, tmp_path):
    random = np.random.default_rng(0)
    weights, means, bases = random.normal(size=(2, COUNT, 12)), random.random((2, 45)), random.random((2, 45, 45)) / 9
    arrays = PARTS | {"left_hand_pose": weights[0], "right_hand_pose": weights[1]}
    with collected_notes() as notes:
        assert load(arrays).fingers is None
    assert any("PCA" in each and "--hand-model" in each for each in notes)
    model = {"hands_meanl": means[0], "hands_meanr": means[1], "hands_componentsl": bases[0]}
    np.savez(tmp_path / "model.npz", **model, hands_componentsr=bases[1])
    fingers = load(arrays | {"flat_hand_mean": False}, hand_model=tmp_path / "model.npz").fingers
    np.testing.assert_allclose(
        fingers.reshape(COUNT, 90), np.hstack(weights @ bases[:, :12] + means[:, None]), atol=1e-5
    )
    np.savez(tmp_path / "model.npz", **model)
    with pytest.raises(NsfError, match=r"model\.npz: .*PCA basis"):
        load(arrays, hand_model=tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("hands", "message"),
    [(FINGER_POSES[:5], "5 frames"), (FINGER_POSES[:, :60], r"shape \(12, 60\)"), (FINGER_POSES * np.nan, "NaN")],
)
def test_bad_hands_get_one_line(load, hands, message):
    with pytest.raises(NsfError, match=message):
        load(PARTS | {"pose_hand": hands})


@pytest.mark.parametrize(("name", "bones"), [("a.npz", "smpl"), ("a.bvh", "smpl"), ("a.BVH", "mixamo")])
def test_a_saved_motion_loads_back(tmp_path, name, bones):
    poses = ACT.poses + np.random.default_rng(0).normal(0, 0.3, ACT.poses.shape).astype(np.float32)
    poses[3, 16] = np.pi / 2, 0, 0  # Gimbal lock.
    motion = replace(ACT, poses=poses, translations=ACT.translations + np.float32([2, 0.3, -1]), fps=30 / 1.001)
    save_motion(motion, tmp_path / name, JOINTS, bones)
    again = load_motion(tmp_path / name, JOINTS)
    assert again.fps == pytest.approx(motion.fps) and np.abs(places_of(again) - places_of(motion)).max() < 1e-4
    np.testing.assert_allclose(again.face, motion.face, atol=1e-4)
    if name == "a.npz":
        np.testing.assert_array_equal(again.expressions, motion.expressions)
        with np.load(tmp_path / name) as saved:
            folded = Rotation.from_rotvec(poses[:, 22]) * Rotation.from_rotvec(motion.fingers[:, 3])
            np.testing.assert_allclose(saved["poses"].reshape(COUNT, 55, 3)[:, 28], folded.as_rotvec(), atol=1e-4)


def test_a_saved_bvh_is_fitted_to_another_avatar_and_other_suffixes_are_refused(tmp_path):
    save_motion(ACT, tmp_path / "a.bvh", JOINTS)
    child = load_motion(tmp_path / "a.bvh", 0.7 * JOINTS)
    np.testing.assert_allclose(child.fingers, ACT.fingers, atol=0.01)
    assert child.translations[-1, 2] == pytest.approx(0.7 * ACT.translations[-1, 2], rel=0.05)
    save_motion(ACT, tmp_path / "old.bvh", JOINTS[:24])
    np.testing.assert_allclose(load_motion(tmp_path / "old.bvh", JOINTS[:24]).poses, ACT.poses, atol=1e-4)
    with pytest.raises(NsfError, match=r"\.npz or \.bvh"):
        save_motion(ACT, tmp_path / "a.fbx", JOINTS)


WORDS = ("Index", "Middle", "Pinky", "Ring", "Thumb")
NAMINGS = {  # The side's word, then a finger's bone by its digit and its place, from 1. Place 0 is in the palm.
    "Mixamo": lambda side, digit, place: f"mixamorig:{side}Hand{WORDS[digit]}{place}" if place else None,
    "Neuron": lambda side, digit, place: f"{side}Hand{WORDS[digit]}{place}" if place else f"{side}InHand{WORDS[digit]}",
    "Unreal": lambda side, digit, place: f"{WORDS[digit]}_{f'0{place}' if place else 'metacarpal'}_{side[0]}".lower(),
    "Rigify": lambda side, digit, place: (
        f"DEF-{'f_' * (digit < 4)}{WORDS[digit].lower()}.0{place}.{side[0]}"
        if place
        else f"DEF-palm.0{digit}.{side[0]}"
    ),
    "VRoid": lambda side, digit, place: f"J_Bip_{side[0]}_{WORDS[digit].replace('Pinky', 'Little')}{place}",
    "Unity": lambda side, digit, place: (
        f"{side} {WORDS[digit]} {('Proximal', 'Intermediate', 'Distal')[place - 1]}" if place else None
    ),
    "Rokoko": lambda side, digit, place: (
        f"{side}Finger{(2, 3, 5, 4, 1)[digit]}{('Metacarpal', 'Proximal', 'Medial', 'Distal')[place]}"
    ),
    "Biped": lambda side, digit, place: (
        f"Bip01 {side[0]} Finger{(1, 2, 4, 3, 0)[digit]}{place - 1 or ''}" if place else None
    ),
}


def armature(motion, naming="Mixamo"):
    """`motion` on a skeleton in centimetres with z up, random bone axes, and a rest pose of curled hands held low."""
    resting = np.zeros((1, 57, 3))
    resting[0, 16:18, 2], resting[0, 20:22, 0] = (-0.8, 0.8), 0.5
    resting[0, 27:] = [0.4 * unit(np.cross(phalanx(name, CHARACTER, JOINTS), (0, -1, 0))) for name in FINGERS]
    rest = skeleton_in(resting, JOINTS[0])
    frames = np.concatenate([rest, skeleton_in(motion.acting_poses(), motion.translations)])
    names, parents = [*MIXAMO, "Jaw", "LeftEye", "RightEye"], [*CHARACTER.parents[:22], 15, 15, 15]
    columns = [frames[:, joint] for joint in (*range(22), 24, 25, 26)]
    for index, name in enumerate(FINGERS):
        side, digit, place = name.split("_")[0].title(), index % 15 // 3, index % 3 + 1
        wrist = 20 + index // 15
        above = wrist if place == 1 else len(names) - 1
        if place == 1 and digit < 4 and (palm := NAMINGS[naming](side, digit, 0)):
            names, parents, above = [*names, palm], [*parents, wrist], len(names)
            columns.append(frames[:, wrist].copy())
            columns[-1][:, :3, 3] += 0.25 * (frames[:, 27 + index, :3, 3] - frames[:, wrist, :3, 3])
        names, parents = [*names, NAMINGS[naming](side, digit, place)], [*parents, above]
        columns.append(frames[:, 27 + index])
    axes, world = np.tile(np.eye(4), (len(names), 1, 1)), np.eye(4)
    axes[:, :3, :3] = Rotation.random(len(names), random_state=0).as_matrix()
    for bone in range(26, len(names)):  # Along one finger they agree, as they do in a real rig.
        axes[bone] = axes[parents[bone]] if parents[bone] > 24 else axes[bone]
    world[:3, :3] = 100 * Rotation.from_rotvec([np.pi / 2, 0, 0]).as_matrix()
    frames = world @ np.stack(columns, 1) @ axes
    return SkeletonAnimation(names, parents, frames[0], frames[1:], motion.fps, "z")


@pytest.mark.parametrize("naming", NAMINGS)
def test_an_armatures_fingers_point_the_same_way_whatever_its_rest_pose(naming):
    motion = retarget(armature(ACT, naming), JOINTS)
    ours, theirs = (places_of(each)[:, 27:] - places_of(each)[:, [20] * 15 + [21] * 15] for each in (motion, ACT))
    assert np.abs(ours - theirs).max() < 0.001
    np.testing.assert_allclose(motion.fingers, ACT.fingers, atol=0.002)
    np.testing.assert_allclose(motion.face, ACT.face, atol=1e-3)


def test_a_skeleton_without_moving_fingers_gets_relaxed_hands_and_a_mitten_curls_all_four(tmp_path):
    (tmp_path / "walk.bvh").write_text(bvh_text(walk(0.3)[0], Style()))
    assert load_motion(tmp_path / "walk.bvh", JOINTS).fingers is None
    full = armature(ACT)
    names = [name if "Hand" not in name[:-1] or "Index" in name else "other" for name in full.names]
    mitten = retarget(replace(full, names=[*full.names[:22], *names[22:]]), JOINTS)
    assert (mitten.fingers[-1, [1, 4, 7, 10], 2] < -1).all()
    stiff = full.frames.copy()
    for bone in range(22, len(names)):
        stiff[:, bone] = stiff[:, full.parents[bone]] @ np.linalg.inv(full.rest[full.parents[bone]]) @ full.rest[bone]
    still_hands = retarget(replace(full, frames=stiff), JOINTS)
    assert still_hands.fingers is None and still_hands.face is None


def test_relaxed_fingers_straighten_on_the_floor(tmp_path):
    push_up = on_the_floor("push-up")
    np.savez(tmp_path / "take.npz", poses=push_up.poses, trans=push_up.translations)
    motion = load_motion(tmp_path / "take.npz", JOINTS, up="y")
    assert np.abs(motion.fingers).max() < 0.05 and places_of(motion)[:, 27:, 1].min() > -0.01


def test_a_generated_rigify_rig_is_moved_by_its_fk_controls():
    limbs = "thigh,shin,foot,toe,shoulder,upper_arm,forearm,hand"
    names = names_like("spine,spine.001,spine.002,spine.003,neck,head", limbs, "ORG-{}.L", "ORG-{}.R")
    names += names_like("torso,hips,spine_fk.002,spine_fk.003,tweak,target", limbs, "{}_fk.L", "{}_fk.R")
    parents, rest = [*CHARACTER.parents[:22], -1, *np.add(CHARACTER.parents[1:22], 22)], np.tile(np.eye(4), (44, 1, 1))
    rest[:, :3, 3] = np.tile(JOINTS[:22], (2, 1))
    moved = {names[bone] for bone in pose_armature(ACT, JOINTS, names, parents, rest, "y")[0]}
    assert {"torso", "thigh_fk.L", "toe_fk.R", "hand_fk.R"} <= moved and not moved & {"spine", "ORG-thigh.L"}


def test_a_bone_map_names_fingers_too():
    full = armature(ACT)
    names = [name.replace("LeftHandPinky", "Klein") for name in full.names]
    bone_map = {f"left_pinky{place}": f"mixamorig:Klein{place}" for place in (1, 2, 3)}
    mapped = retarget(replace(full, names=names), JOINTS, bone_map=bone_map)
    np.testing.assert_allclose(mapped.fingers, retarget(full, JOINTS).fingers, atol=1e-5)


def test_a_motion_goes_on_to_another_armature():
    target = armature(ACT, "Unreal")
    bones, matrices = pose_armature(ACT, JOINTS, target.names, target.parents, target.rest)
    assert len(bones) == 22 + len(FACE_JOINTS) + len(FINGERS)
    assert all(target.parents[bone] not in bones[index:] for index, bone in enumerate(bones))
    expected = target.frames[:, bones]
    upper = [index for index, bone in enumerate(bones) if bone > 11]
    np.testing.assert_allclose(matrices[:, upper, :3, :3] / 100, expected[:, upper, :3, :3] / 100, atol=0.05)
    assert np.abs(matrices - expected)[..., 3].max() < 4  # Centimetres: its feet are planted anew.


def test_an_armature_of_other_proportions_plants_its_feet_where_it_stands():
    motion, phase = walk(seconds=2)
    rest = np.tile(np.eye(4), (22, 1, 1))
    rest[:, :3, 3] = avatar_joints(0.6, thigh=1.15)[:22] * (-1, 1, -1) + (5, 0, 0)
    bones, matrices = pose_armature(motion, avatar_joints(), MIXAMO, CHARACTER.parents[:22], rest, "y")
    places = matrices[:, np.argsort(bones)][..., :3, 3]
    assert worst_drift(places, phase) < 0.002 and places[:, 7, 1].min() == pytest.approx(rest[7, 1, 3], abs=0.005)
    assert places[0, 0, 0] == pytest.approx(5, abs=0.01) and places[-1, 0, 2] < -0.9
    with pytest.raises(NsfError, match="left_knee"):
        pose_armature(motion, JOINTS, bone_names("unreal", CHARACTER)[:4], CHARACTER.parents[:4], rest[:4])


def test_frames_have_the_fingers_the_face_and_the_outer_faces(tmp_path):
    rig = acting_rig()
    write_animation(rig, ACT, tmp_path / "frames.npz")
    frames, blank = load_frames(tmp_path / "frames.npz"), animate(rig, replace(ACT, expressions=None))
    np.testing.assert_allclose(blank.joints[:, :57], places_of(ACT), atol=1e-5)
    assert blank.joints.shape == (COUNT, 65, 3) and np.array_equal(frames.outer, rig.outer)
    changed = np.abs(frames.vertices - blank.vertices).max((0, 2)) > 1e-4
    assert np.array_equal(np.flatnonzero(changed), rig.expressions.moved)


def test_inner_faces_of_a_result_are_not_scored():
    square = np.float32([[(0, 0, 0), (0.1, 0, 0), (0, 0.1, 0), (0, 0, 0.5), (0.1, 0, 0.5), (0, 0.1, 0.5)]])
    found = Frames(square, np.array([(0, 1, 2), (3, 4, 5)]), outer=np.array([True, False]))
    assert evaluate(found, Frames(square[:, :3], found.faces[:1])).cd_cm < 0.02
