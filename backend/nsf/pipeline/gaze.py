"""Turning the rest pose's face straight ahead. A head that was turned throughout passes for the person's shape."""

import numpy as np
from scipy.spatial.transform import Rotation

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.capture.photos import aligned_photo, face_keypoints
from nsf.capture.recording import Capture, spread
from nsf.capture.view import View
from nsf.core.devices import upload
from nsf.pipeline.world import with_rest_pose
from nsf.registration.observations import Observations
from nsf.registration.sampling import facing_ray
from nsf.registration.state import state_bones
from nsf.tracking.track import Track

LOOKS = 12  # Photos of the face that are measured.
FRONTAL = 0.5  # The cosine of the angle from the camera within which the face's landmarks are reliable.
LEAST, MOST = 0.05, 0.8  # Radians. Less is within the landmarks' error, and more is a mistake of theirs.
# Of MediaPipe's face mesh: the right and the left corners of the eyes and the mouth, and the forehead and chin.
RIGHT, LEFT, TOP, BOTTOM = [33, 133, 61], [263, 362, 291], 10, 152
LEAN = 0.12  # Radians by which the mesh's forehead stands out over its chin in a level face.


def looking_ahead(body: Body, capture: Capture, observations: Observations, track: Track) -> tuple[Body, Track]:
    """The body with its face towards +z, and the poses turned back by as much."""
    heads = state_bones(track.states, body.joints)[:, SMPL["head"], :, :3].cpu().numpy()
    frontal = [frame for frame in track.good if observations.with_keypoints[frame] and heads[frame, 2, 2] < -FRONTAL]
    faces = {frame: _face_axes(capture, observations.views[frame]) for frame in spread(frontal, LOOKS)}
    turns = [heads[frame].T @ axes for frame, axes in faces.items() if axes is not None]
    angles = np.median(Rotation.from_matrix(turns).as_rotvec(), 0) if turns else np.zeros(3)
    if not LEAST < np.linalg.norm(angles) < MOST:
        return body, track
    pose = np.zeros((len(SMPL), 3), np.float32)
    pose[SMPL.group("neck")] = -angles / len(SMPL.group("neck"))
    return with_rest_pose(body, track, upload(pose, body.joints.device))


def _face_axes(capture: Capture, view: View) -> np.ndarray | None:
    """The face's left, up and forward, as columns in the camera frame."""
    photo = aligned_photo(capture, view)
    if photo is None or not (face := face_keypoints(photo, capture.camera, view)):
        return None
    points = face.relative
    axes = [(points[LEFT] - points[RIGHT]).sum(0), points[TOP] - points[BOTTOM]]
    in_crop = Rotation.align_vectors(axes, [(1, 0, 0), (0, np.cos(LEAN), np.sin(LEAN))], [np.inf, 1])[0]
    return (facing_ray(view.camera, face.pixels.mean(0)) * in_crop).as_matrix()
