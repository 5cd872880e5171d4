"""Measurements of a rig's limbs and hands in hard poses. The tests use them too."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.avatar.rig import Rig
from nsf.body.skeleton import SMPL
from nsf.body.skinning import weight_on

# For each limb: its two ends, the joint that rolls, and the stretch that is cut, from 0 to 1 between the ends.
LIMBS = {
    "forearm": ("elbow", "wrist", "wrist", (0.15, 1.1)),
    "upper arm": ("shoulder", "elbow", "shoulder", (0.2, 0.9)),
    "thigh": ("hip", "knee", "hip", (0.35, 0.9)),
}


def cut(vertices: Tensor, faces: Tensor, point: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
    """The segments (N, 2, 3) in which a plane meets a mesh, counter-clockwise about `normal`, and their faces."""
    heights = (vertices - point) @ normal
    above = heights[faces] > 0
    faces, above = (each[above.any(1) & ~above.all(1)] for each in (faces, above))
    ends, following = [], faces.roll(-1, 1)
    for crossing in (above & ~above.roll(-1, 1), ~above & above.roll(-1, 1)):
        a, b = faces[crossing], following[crossing]
        ends.append(vertices[a].lerp(vertices[b], (heights[a] / (heights[a] - heights[b]))[:, None]))
    return torch.stack(ends, 1), faces


def area_kept(rig: Rig, limb: str, side: str, degrees: float) -> float:
    """The least share of its area that a section keeps while the limb is rolled."""
    *names, stretch = LIMBS[limb]
    start, end, rolled = (SMPL[f"{side}_{name}"] for name in names)
    axis, poses = normalize(rig.joints[end] - rig.joints[start], dim=0), torch.zeros(2, len(SMPL), 3)
    poses[1, rolled] = math.radians(degrees) * axis
    faces = rig.faces[(weight_on(rig.weights, rig.skeleton.subtree(start)) > 0.3)[rig.faces].all(1)]
    posed, shares = rig.posed(poses, rig.joints[:1].expand(2, 3)), []
    for place in torch.linspace(*stretch, 30):
        point = rig.joints[start].lerp(rig.joints[end], place)
        before, after = (
            torch.linalg.cross(*(cut(each, faces, point, axis)[0] - point).unbind(1)).sum(0) @ axis for each in posed
        )
        shares.append(float(after / before))
    return min(shares)
