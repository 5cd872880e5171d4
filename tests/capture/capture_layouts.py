"""One scene for every format to store, and the check that it comes back."""

from functools import cache

import capture_writers as write
import cv2
import numpy as np
import pytest
from capture_scene import CAMERA, ROOM, capture_of, figure, paint, shoot
from scipy.spatial import cKDTree

from nsf.capture.points import oriented_points
from nsf.capture.segmentation.person import find_person

TURNS = range(0, 360, 30)


@cache
def scene(background=True):
    shots = [shoot(figure(turn), room=ROOM if background else []) for turn in TURNS]
    return write.Take(CAMERA, [shot.depth for shot in shots], [shot.color for shot in shots]), shots


def points_and_colors(capture, view):
    """In the frame of the camera as recorded."""
    photo = capture.frame(view.frame).color
    multiple = photo.shape[1] // capture.camera.width
    assert photo.shape == (capture.camera.height * multiple, capture.camera.width * multiple, 3)
    photo = cv2.resize(photo, (capture.camera.width, capture.camera.height), interpolation=cv2.INTER_AREA)
    colors = photo[view.top :, view.left :][: view.camera.height, : view.camera.width][view.mask]
    return oriented_points(view)[0] @ capture.to_recorded.T, colors


def assert_same_scene(capture, background=True, factors=(1, 1, 1)):
    views, expected = find_person(capture), find_person(capture_of(scene(background)[1]))
    assert [view.frame for view in views] == list(range(len(TURNS)))
    for view, other in zip(views, expected, strict=True):
        (points, colors), wanted = points_and_colors(capture, view), oriented_points(other)[0]
        points = points * factors
        assert len(points) == pytest.approx(len(wanted), rel=0.005)
        assert np.percentile(cKDTree(wanted).query(points)[0], 99.5) < 0.002
        assert np.median(np.abs(colors - paint(points))) < 5


def lens_rays(camera, distortion):
    """By OpenCV's model of a lens, which the product does not use."""
    pixels = np.mgrid[: camera.height, : camera.width][::-1].reshape(2, -1).T.astype(float)
    matrix = write.Take(camera, [], []).matrix()
    rays = cv2.undistortPoints(pixels[:, None], matrix, np.array(distortion))
    return np.dstack([rays.reshape(camera.height, camera.width, 2), np.ones((camera.height, camera.width))])
