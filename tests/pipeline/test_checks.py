"""The fit against the recording: each failure is refused with its own cause."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from filming import BODY, against, film, in_color, standing
from nsf.body.skeleton import SMPL
from nsf.capture.landmarks.body import LANDMARK
from nsf.core.errors import NsfError
from nsf.pipeline.checks import check_avatar, check_track
from nsf.tracking.track import Track, judged

STATES = standing([0, 0.4, 3.1])


def tracked(observations, states=STATES):
    registration = against(observations)
    return registration, judged(registration, Track.of(observations, states, [True] * len(states)))


def with_thighs(observations, direction):
    """The landmarks in space say that the thighs point this way."""
    relative = np.zeros_like(observations.views[0].keypoints.relative)
    for side in ("left", "right"):
        relative[LANDMARK[f"{side}_shoulder"]], relative[LANDMARK[f"{side}_knee"]] = (0, -0.5, 0), direction
    views = [replace(view, keypoints=replace(view.keypoints, relative=relative)) for view in observations.views]
    return replace(observations, views=views)


def test_a_good_fit_passes():
    fit = tracked(in_color(film(STATES), STATES))
    assert check_track(*fit) is None and check_avatar(BODY, *fit) is None


def test_depth_that_is_left_over_is_blamed_on_a_neighbour():
    two = BODY.vertices, BODY.vertices + torch.tensor([0.6, 0, 0])
    faces, weights = torch.cat([BODY.faces, BODY.faces + len(BODY.vertices)]), BODY.weights.repeat(2, 1)
    with pytest.raises(NsfError, match=r"% of it is left over, as when the person touches.*stands clear"):
        check_track(*tracked(film(STATES, replace(BODY, vertices=torch.cat(two), faces=faces, weights=weights))))


def test_half_a_body_and_a_giant_are_named():
    fit, lift = tracked(film(STATES)), torch.tensor([0, 0.8, 0])
    with pytest.raises(NsfError, match=r"only the upper part of a body.*down to the feet"):
        check_avatar(replace(BODY, vertices=BODY.vertices - lift, joints=BODY.joints - lift), *fit)
    with pytest.raises(NsfError, match=r"a body 3\.\d\d m tall.*depth scale"):
        check_avatar(replace(BODY, vertices=2 * BODY.vertices, joints=2 * BODY.joints), *fit)


def test_a_body_that_faces_the_wrong_way_disagrees_with_the_keypoints():
    with pytest.raises(NsfError, match="% of the joints are not where the colour shows them"):
        check_avatar(BODY, *tracked(in_color(film(STATES), STATES), standing([3.14, 3.54, 0])))


@pytest.mark.parametrize(("thighs", "cause"), [((0, 0.4, 0), "outline unexplained"), ((0, 0, -0.4), "person sits")])
def test_an_outline_that_is_left_over_is_blamed_on_sitting_only_if_the_thighs_are_raised(thighs, cause):
    apart = STATES.clone()
    apart[:, [1 + joint for joint in SMPL.pair("hip")], 2] = torch.tensor([0.8, -0.8])
    observations = in_color(film(apart), apart, dark=lambda rows: rows[len(rows) // 2 :])
    with pytest.raises(NsfError, match=cause):
        check_avatar(BODY, *tracked(with_thighs(observations, thighs)))
