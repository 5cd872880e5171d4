"""Joints are drawn to the rays of their keypoints. That tells left from right, and places limbs that have no depth."""

from dataclasses import dataclass

from torch.nn.functional import pad

from nsf.body.skeleton import SMPL
from nsf.body.skinning import transform
from nsf.core.devices import constant
from nsf.registration.sampling import KEYPOINTS
from nsf.registration.spheres import PAIRS
from nsf.registration.terms.base import Posed, Rows, Term


@dataclass(frozen=True)
class Keypoints2d(Term):
    name = "keypoints"
    weight: float = 2.0  # Measurements for each coordinate. A whole body of them settles front against back.
    slack: float = 0.03  # Metres: the model's joints are not quite SMPL's.
    sigma: float = 0.05  # Metres. A keypoint on the wrong limb is several of these off, and pulls little.
    least_confidence: float = 0.7  # Below it the model is guessing at a hidden joint.

    def rows(self, posed: Posed) -> Rows | None:
        if not any(posed.observations.with_keypoints):
            return None
        model, found = posed.model, posed.observations.keypoints[posed.frames]
        joints = constant(tuple(SMPL[name] for name in KEYPOINTS), found.device)
        positions = transform(posed.bones[:, joints], model.joints[joints]).mT
        # One row across the image and one down it, each the distance from a plane through the ray.
        misses = (positions[:, :2] - found[:, :2] * positions[:, 2:]).flatten(1)
        axes = constant(((1.0, 0.0), (0.0, 1.0), (0.0, 0.0)), found.device).repeat_interleave(len(KEYPOINTS), 1)
        directions = (axes - pad(found[:, :2].flatten(1)[:, None], (0, 0, 2, 0))) * misses.sign()[:, None]
        errors = (misses.abs() - self.slack).clamp(min=0) * (found[:, 2] > self.least_confidence).repeat(1, 2)
        owners = (joints + len(model.surfels) + len(PAIRS)).repeat(len(found), 2)
        weight = self.weight * posed.observations.landmark_weight
        return Rows(owners, positions.repeat(1, 1, 2), directions, errors, weight, self.sigma)
