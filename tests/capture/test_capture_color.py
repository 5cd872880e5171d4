"""What the colour adds to the depth, with the real models, on the sample figure."""

from dataclasses import replace

import capture_scene
import cv2
import numpy as np
import pytest
from capture_people import CAMERA, SEATED, film, misaligned, recording, smoothed, somebody, turn_of, without_depth
from capture_scene import whole_image

from nsf.body.skeleton import SMPL
from nsf.capture.alignment import ColorAlignment
from nsf.capture.landmarks.body import LANDMARK
from nsf.capture.photos import aligned_photo, face_keypoints, hand_keypoints
from nsf.capture.segmentation.person import find_person
from nsf.capture.segmentation.upright import find_turn, turned
from nsf.capture.view import EMPTY, EMPTY_RAY, PERSON, UNKNOWN
from nsf.core.errors import NsfError
from nsf.core.notes import collected_notes

TOP = float(somebody()[0].vertices[:, 1].max())


def whole(view, image):
    return whole_image(view, image, CAMERA)


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


def assert_follows(takes, least=0.95, **facts):
    views = find_person(recording(takes, **facts))
    assert [view.frame for view in views] == list(range(len(takes)))
    for view, take in zip(views, takes, strict=True):
        assert overlap(whole(view, view.silhouette == PERSON), take.person) > least
        assert not view.depth_mm[(view.silhouette == PERSON) & ~view.mask].any()
        assert (view.silhouette[view.mask] == PERSON).all()
    return views


def test_good_depth_and_colour_are_left_as_they_are_and_gain_keypoints():
    takes = turn_of()
    with collected_notes() as notes:
        views = assert_follows(takes, 0.98)
    assert not notes
    for view, plain in zip(views, find_person(recording(takes, color=False)), strict=True):
        assert view.alignment == ColorAlignment() and plain.keypoints is None
        assert overlap(whole(view, view.mask), whole(plain, plain.mask)) > 0.995
        assert np.mean((view.outline < 0) == (view.silhouette == PERSON)) > 0.999
    front = views[0]
    for name in ("left_hip", "right_knee", "left_ankle", "right_shoulder"):
        found = front.keypoints.pixels[LANDMARK[name]] + (front.left, front.top)
        assert np.linalg.norm(found - takes[0].joints[SMPL[name]]) < 9
        assert front.keypoints.confidence[LANDMARK[name]] > 0.8


@pytest.mark.parametrize("room", [True, False], ids=["room", "cut out"])
def test_hair_without_depth_is_the_person_and_never_empty(room):
    takes, hair = zip(*(without_depth(take, TOP - 0.13, 9) for take in turn_of(room=room)), strict=True)
    for view, lost in zip(assert_follows(takes), hair, strict=True):
        assert whole(view, (view.silhouette == PERSON) & (view.depth_mm == 0))[lost].mean() > 0.9


def test_black_trousers_are_the_person():
    takes, legs = zip(*(without_depth(take, 0, 0.95) for take in turn_of()), strict=True)
    for view, lost in zip(assert_follows(takes, 0.88, scale_is_assumed=True), legs, strict=True):
        assert whole(view, view.silhouette == PERSON)[lost].mean() > 0.88


@pytest.mark.parametrize("heights", [(TOP - 0.2, 9), (0, 0.95)], ids=["hair", "trousers"])
def test_without_colour_holes_in_a_room_are_unknown_and_within_the_view(heights):
    takes, holes = zip(*(without_depth(take, *heights) for take in turn_of()), strict=True)
    for view, lost in zip(find_person(recording(takes, color=False)), holes, strict=True):
        assert whole(view, view.depth_mm == 0)[lost].mean() > 0.98


def test_without_colour_a_ragged_head_in_a_cut_out_is_not_cut_flat_and_a_whole_one_keeps_its_outline():
    whole_heads, random = turn_of(room=False), np.random.default_rng(0)
    ragged = []
    for take in whole_heads:
        hairline = TOP - 0.12 + 0.35 * cv2.GaussianBlur(random.normal(size=take.depth.shape), (0, 0), 2)
        ragged.append(without_depth(take, hairline, 9))
    takes, hair = zip(*ragged, strict=True)
    for view, lost in zip(find_person(recording(takes, color=False)), hair, strict=True):
        assert whole(view, view.depth_mm == 0)[lost].mean() > 0.98
    clouds = [replace(take, color=take.color * (take.depth > 0)[..., None]) for take in takes]
    for view, lost in zip(find_person(recording(clouds)), hair, strict=True):  # Their colour has lost it too.
        assert whole(view, view.silhouette != EMPTY)[lost].mean() > 0.95
    for view in find_person(recording(whole_heads, color=False)):
        assert np.mean(view.depth_mm[~view.mask] == EMPTY_RAY) > 0.99


@pytest.mark.parametrize(("zoom", "shift"), [(1, (3, -2)), (0.9, (14, 6)), (1.25, (-6, 0)), (1.03, (0, 0))])
def test_colour_that_is_offset_and_zoomed_is_put_back(zoom, shift):
    takes = turn_of(distance=2.3)
    moved = [misaligned(take, zoom, shift) for take in takes]
    with collected_notes() as notes:
        views = assert_follows(moved)
    assert ("pixels off" if any(shift) else "magnified") in notes[0]
    for view, take in zip(views, takes, strict=True):
        truth = (zoom - 1) * (take.joints - (CAMERA.cx, CAMERA.cy)) + shift
        assert np.abs(view.alignment.shift(take.joints) - truth).max() < 1
        assert np.abs(aligned_photo(recording(moved), view) - take.color.astype(int))[take.person].mean() < 12


def test_each_of_several_cameras_has_its_own_offset():
    shifts = np.random.default_rng(1).uniform(-4, 4, (8, 2))
    views = assert_follows([misaligned(take, 1, shift) for take, shift in zip(turn_of(), shifts, strict=True)])
    np.testing.assert_allclose([view.alignment.offset for view in views], shifts, atol=0.7)


@pytest.mark.parametrize("delay", [2, -1])
def test_colour_that_is_late_or_early_is_put_back(delay):
    takes = turn_of(24)
    capture = recording([replace(take, color=takes[(index - delay) % 24].color) for index, take in enumerate(takes)])
    views = find_person(capture)
    assert len(views) == 24 and {view.alignment.delay for view in views} == {delay}
    assert np.array_equal(aligned_photo(capture, views[9]), takes[9].color)
    assert aligned_photo(capture, views[-1 if delay > 0 else 0]) is None
    stepped = find_person(capture, frames=range(1, 22, 3))
    assert len(stepped) == 7 and all(view.alignment.delay == delay and view.keypoints for view in stepped)


def test_hair_and_soles_without_depth_do_not_pass_for_a_zoom():
    random, takes = np.random.default_rng(0), []
    for take in turn_of(room=False):
        wobble = (cv2.resize(random.normal(0, 1.2, (24, 26)), (320, 288)) for _ in range(2))
        y, x = (np.float32(each) for each in np.indices((288, 320)) + list(wobble))
        kept = (take.height > 0.05) & (take.height < TOP - 0.05)
        takes.append(replace(take, depth=cv2.remap(take.depth * kept, x, y, cv2.INTER_NEAREST)))
    assert find_person(recording(takes))[0].alignment.zoom == 1


def test_a_long_take_with_good_depth_has_its_colour_read_in_few_frames():
    takes = [take for take in turn_of(24) for _ in range(5)][:110]
    views = find_person(recording(takes))
    assert len(views) == len(takes)
    assert 50 <= sum(view.keypoints is not None for view in views) < 70


def test_smooth_depth_that_flows_into_the_furniture():
    takes = [smoothed(film(somebody(turn, (-0.85, -1.0)), scale=2, distance=1.6)) for turn in range(0, 360, 60)]
    for view, take in zip(assert_follows(takes, 0.85), takes, strict=True):
        assert take.person[whole(view, view.mask)].mean() > 0.96


@pytest.mark.parametrize("posed", [True, False])
def test_a_table_that_passes_for_the_floor_takes_no_legs(posed):
    takes, drop = turn_of()[::2], 0.3
    rays = CAMERA.unproject(np.ones_like(takes[0].depth))[..., 1]
    table = ~takes[0].person & (rays > drop / 2)
    depth = np.where(table, drop / rays, takes[0].depth * (takes[0].height > 0.1)).astype(np.float32)
    pose = np.array([[1, 0, 0, 0], [0, -1, 0, 1], [0, 0, -1, 2.3], [0, 0, 0, 1]])
    views = find_person(
        recording([replace(takes[0], depth=depth), *takes[1:]], camera_poses=np.array([pose] * 4) if posed else None)
    )
    assert whole(views[0], views[0].mask)[takes[0].person & (depth > 0)].mean() > 0.9
    assert views[0].floor == pytest.approx([0, -1, 0, 1], abs=0.02) if posed else views[0].floor is None


def test_one_of_two_who_touch():
    takes = [
        film(somebody(turn, arms=70), somebody(10, (0.45, -0.1), 0.95, True, arms=70)) for turn in range(0, 360, 45)
    ]
    for view, take in zip(assert_follows(takes, 0.8), takes, strict=True):
        assert take.person[whole(view, view.mask)].mean() > 0.9


def test_seated_onlookers_are_passed_over_and_one_in_front_leaves_unknown_what_they_hide():
    def onlookers(turn):
        return [somebody(turn / 9, at, dyed=True, bent=SEATED, arms=75) for at in ((0.5, 0.6), (-0.9, -0.4))]

    takes = [film(somebody(turn), *onlookers(turn)) for turn in range(0, 360, 45)]
    views = assert_follows(takes, 0.9)
    for view, take in zip(views, takes, strict=True):
        hiding = whole(view, np.ones_like(view.mask)) & ~take.person & (take.depth < 1.9) & (take.height > 0.1)
        assert not (whole(view, view.silhouette == EMPTY) & hiding).any()
    assert (views[0].silhouette == UNKNOWN).any()


def test_without_colour_one_who_stands_in_the_middle_is_preferred_to_a_nearer_onlooker():
    takes = [film(somebody(turn), somebody(turn / 9, (0.5, 0.6), bent=SEATED, arms=75)) for turn in range(0, 360, 45)]
    for view, take in zip(find_person(recording(takes, color=False)), takes, strict=True):
        assert take.person[whole(view, view.mask)].mean() > 0.8


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_up_is_told_from_down_without_a_floor(quarters):
    assert find_turn(turned(recording(turn_of(room=False)), quarters)) == 4 - quarters


def test_two_people_in_turn_are_refused_and_each_can_be_chosen():
    other = [film(somebody(turn, size=0.92, dyed=True)) for turn in range(0, 360, 45)]
    capture = recording([*turn_of(), *other])
    with pytest.raises(NsfError, match=r"two people in turn.*--frames 0-7 or --frames 8-15"):
        find_person(capture)
    assert len(find_person(capture, frames=range(8, 16))) == 8
    with collected_notes() as notes:
        assert [view.frame for view in find_person(recording([*other[:4], *turn_of(24)]))] == list(range(4, 28))
    assert notes == ["Frames 0-3 show another person, and are left out."]


def test_two_people_in_turn_without_colour_are_told_by_their_height():
    other = [film(somebody(turn, size=0.92)) for turn in range(0, 360, 90)]
    with pytest.raises(NsfError, match=r"two people in turn.*--frames 0-23 or --frames 24-43"):
        find_person(recording([*turn_of(24), *other * 5], color=False))
    with pytest.raises(NsfError, match=r"two people in turn.*--frames 0-7 or --frames 8-11"):
        find_person(recording([*turn_of(), *other], color=False))


def test_without_colour_raised_arms_or_hair_without_depth_are_no_second_person():
    raised = [film(somebody(turn, arms=-75), distance=2.6) for turn in range(0, 360, 90)]
    hairless = [without_depth(take, TOP - 0.12, 3)[0] for take in turn_of()[3:7]]
    for takes in ([*turn_of(4, distance=2.6), *raised], [*turn_of(), *hairless]):
        assert len(find_person(recording(takes, color=False))) == len(takes)


@pytest.mark.parametrize("color", [True, False])
@pytest.mark.parametrize("distance", [0.8, 1.1])
def test_from_the_waist_up_the_depth_scale_is_not_blamed(color, distance):
    takes = turn_of(distance=distance, elevation=1.4)
    takes = [replace(take, depth=take.depth * (np.arange(CAMERA.height) < 283)[:, None]) for take in takes]
    assert len(find_person(recording(takes, color, scale_is_assumed=True))) == 8


@pytest.mark.parametrize(("factor", "scale"), [(10, 10000), (0.2, 200), (0.5, 500)])
def test_colour_does_not_hide_a_wrong_depth_scale(factor, scale):
    takes = [replace(take, depth=take.depth * np.float32(factor)) for take in turn_of()[::3]]
    with pytest.raises(NsfError, match=rf"--depth-scale {scale}\."):
        find_person(recording(takes, scale_is_assumed=True))


def test_a_picture_of_a_person_on_a_wall_is_nobody():
    wall = film(somebody(at=(30, 0))).depth
    with pytest.raises(NsfError, match="nobody"):
        find_person(recording([replace(take, depth=wall) for take in turn_of()[:2]]))


def test_camouflage_that_misleads_the_model_spoils_no_good_depth():
    shots = [capture_scene.shoot(capture_scene.figure(turn)) for turn in range(0, 360, 45)]
    views = find_person(capture_scene.capture_of(shots, color=True))
    assert len(views) == len(shots)
    for view, shot in zip(views, shots, strict=True):
        assert view.alignment == ColorAlignment()
        assert overlap(whole_image(view, view.mask), shot.person) > 0.95


def test_the_face_and_the_hands_have_landmarks():
    take = film(somebody(arms=60, bent={"left_elbow": (90, 0, 0)}), scale=4)
    capture = recording([take])
    [view] = find_person(capture)
    photo, body = aligned_photo(capture, view), view.keypoints.pixels
    face = face_keypoints(photo, CAMERA, view)
    assert face.pixels.shape == (468, 2) and np.linalg.norm(face.pixels[1] - body[LANDMARK["nose"]]) < 4
    assert 0.06 < np.linalg.norm(face.relative[33] - face.relative[263]) < 0.12
    hand = hand_keypoints(photo, CAMERA, view, "left")
    assert hand.pixels.shape == (21, 2) and np.linalg.norm(hand.pixels[0] - body[LANDMARK["left_wrist"]]) < 5
    assert np.mean(view.outline[tuple(hand.pixels.round().astype(int).T[::-1])] < 1.5) > 0.9
    blank = np.zeros_like(photo)
    assert face_keypoints(blank, CAMERA, view) is None and hand_keypoints(blank, CAMERA, view, "left") is None
