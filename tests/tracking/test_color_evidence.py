"""Outlines and keypoints in the solver, and the person who keeps still."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, pad

from filming import BODY, CAMERA, against, film, in_color, joint_errors, standing
from nsf.body.skeleton import SMPL
from nsf.body.skinning import rotate, transform, weight_on
from nsf.capture.landmarks.body import LANDMARK
from nsf.capture.recording import Capture
from nsf.fusion.outline import on_outlines
from nsf.fusion.settings import FusionSettings
from nsf.geometry.mesh import vertex_normals
from nsf.geometry.rotations import to_matrix
from nsf.pipeline.world import performance, with_rest_pose
from nsf.registration.observations import gather_observations
from nsf.registration.state import moved, state_bones
from nsf.registration.terms.base import RobustScale
from nsf.registration.terms.contour import Contour
from nsf.tracking.hypotheses import Search
from nsf.tracking.initialise import initialise
from nsf.tracking.nonrigid import shared_offsets
from nsf.tracking.settings import TrackingSettings
from nsf.tracking.smooth import smoothed
from nsf.tracking.still import keeps_still
from nsf.tracking.track import Track

SETTINGS, TURN = TrackingSettings(), standing(np.linspace(0, 5.5, 8))


def stills(registration, states):
    return Track.of(registration.observations, states, [True] * len(states))


def with_hair(thickness):
    crown = ((BODY.vertices[:, 1] - BODY.vertices[:, 1].max() + 0.1) / 0.04).clamp(0, 1)
    outwards = normalize(BODY.vertices - BODY.joints[SMPL["head"]] - torch.tensor([0, 0.05, 0]), dim=1)
    return replace(BODY, vertices=BODY.vertices + thickness * crown[:, None] * outwards)


def test_exact_depth_needs_no_contour():
    assert not any(in_color(film(TURN[:2]), TURN[:2]).outlined)


def test_hair_without_depth_is_grown_from_the_outline():
    hairy = with_hair(0.04)
    registration = against(in_color(film(TURN, hairy), TURN, dark=lambda rows: rows[:22])).with_term(Contour())
    offsets = shared_offsets(registration, stills(registration, TURN), SETTINGS)
    grown = BODY.vertices + registration.model.surfels.to_vertices(offsets)
    assert abs(grown[:, 1].max() - hairy.vertices[:, 1].max()) < 0.012
    assert (grown - BODY.vertices)[BODY.vertices[:, 1] < 1.3].norm(dim=1).quantile(0.9) < 0.005


def test_a_rim_that_is_too_wide_is_moved_onto_the_outlines():
    views = [replace(view, slack=2) for view in in_color(film(TURN), TURN).views]
    wide = replace(BODY, vertices=BODY.vertices + 0.008 * vertex_normals(BODY.vertices, BODY.faces))
    no_keys = BODY.vertices[None][:0], torch.zeros(len(TURN), 0)
    found = on_outlines(wide, *no_keys, state_bones(TURN, BODY.joints), views, FusionSettings())
    heights = ((found.vertices - BODY.vertices) * vertex_normals(BODY.vertices, BODY.faces)).sum(1)
    assert heights[weight_on(BODY.weights, SMPL.group("legs")) > 0.9].median().abs() < 0.003


def test_in_smooth_depth_the_head_turns_with_the_landmarks_of_the_ears():
    states = standing([0.3])
    turned = states.clone()
    turned[0, [1 + joint for joint in SMPL.group("neck")], 1] = 0.35
    view, axis = in_color(film(states), states, dark=lambda rows: rows[:24]).views[0], head_of(turned)[:, 0]
    view.keypoints.pixels[LANDMARK["left_ear"]] = view.keypoints.pixels[LANDMARK["right_ear"]] = CAMERA.cx, CAMERA.cy
    view.keypoints.relative[LANDMARK["left_ear"]] = 0.15 * axis.numpy()
    registration = against(gather_observations([replace(view, slack=1)], CAMERA, states.device))
    found = registration.align(torch.tensor([0]), states, [RobustScale(0.015)] * 8)
    assert head_of(found)[:, 0] @ axis > np.cos(0.2) and joint_errors(found, states).mean() < 0.015


def head_of(states):
    return state_bones(states, BODY.joints)[0, SMPL["head"]]


def test_legs_with_no_depth_are_placed_by_their_keypoints_and_count_for_the_stature():
    states = standing([0.2])
    states[0, 1 + SMPL["left_hip"], 2] = 0.5
    observations = in_color(film(states), states, dark=lambda rows: rows[len(rows) // 2 :])
    found = initialise(Search(against(observations), 0.025, SETTINGS), torch.tensor([0]), 2)[:1].states
    places = [
        CAMERA.project(transform(state_bones(each, BODY.joints), BODY.joints))[0, :, :2] for each in (found, states)
    ]
    assert (places[0] - places[1]).norm(dim=1).max() < 8
    assert observations.extents()[0].diff()[:, 0].tolist() == pytest.approx([0.85, 1.7], abs=0.15)


def test_frames_of_a_still_person_share_a_pose_that_is_better_than_their_own():
    torch.manual_seed(0)
    registration, noisy = against(film(TURN)), moved(TURN, 0.04 * torch.randn_like(TURN))
    assert keeps_still(Search(registration, 0.015, SETTINGS), stills(registration, TURN))
    found = smoothed(registration, replace(stills(registration, noisy), still=True), 0.015, 5, SETTINGS).states
    assert found[:, 2:].std(0).max() < 1e-6 and joint_errors(found, TURN).mean() < 0.005


def test_a_person_who_moves_an_arm_does_not_keep_still():
    states = TURN.clone()
    states[:, 1 + SMPL["left_shoulder"], 2] += torch.linspace(-0.3, 0.6, len(states))
    registration = against(film(states))
    assert not keeps_still(Search(registration, 0.015, SETTINGS), stills(registration, states))


def test_a_cameras_own_travel_leaves_the_captured_motion():
    states = standing(np.linspace(0, 2, 12))
    to_world = torch.eye(4).repeat(len(states), 1, 1)
    to_world[:, :3, :3] = to_matrix(states[:, 1]).mT
    to_world[:, :3, 3] = -rotate(to_world[:, :3, :3], states[:, 0])
    registration = against(film(states))
    capture = Capture(Path(), "", CAMERA, len(states), None, camera_poses=to_world.numpy())
    motion = performance(registration, stills(registration, states), capture)
    assert np.abs(motion.poses[:, 0]).max() < 0.02 and np.ptp(motion.translations, axis=0).max() < 0.005


def test_a_new_rest_pose_leaves_the_posed_joints_where_they_were():
    torch.manual_seed(0)
    states, pose = moved(TURN, 0.2 * torch.randn_like(TURN)), pad(0.2 * torch.randn(23, 3), (0, 0, 1, 0))
    body, track = with_rest_pose(BODY, Track(states, [], [], [], []), pose)
    after, before = (transform(state_bones(s, b.joints), b.joints) for b, s in ((body, track.states), (BODY, states)))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)
