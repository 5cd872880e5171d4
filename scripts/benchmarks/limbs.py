"""Measurements of a rig's limbs and hands in hard poses. The tests use them too."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.avatar.rig import Rig
from nsf.body.hand_poses import hand_pose
from nsf.body.skeleton import FACE_JOINTS, FINGERS, SMPL
from nsf.body.skinning import weight_on
from nsf.geometry.loops import connected_pieces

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


def _hand(rig: Rig, side: str) -> tuple[Tensor, Tensor]:
    """Its faces, and the direction from the wrist to the middle knuckle."""
    wrist = SMPL[f"{side}_wrist"]
    faces = rig.faces[(weight_on(rig.weights, rig.skeleton.subtree(wrist)) > 0.5)[rig.faces].all(1)]
    return faces, normalize(rig.joints[SMPL[f"{side}_hand"]] - rig.joints[wrist], dim=0)


def fingers_cut(rig: Rig, side: str) -> int:
    """How many separate loops a cut across the flat hand meets, level with the little finger's last joint."""
    faces, axis = _hand(rig, side)
    crossed = cut(rig.vertices, faces, rig.joints[rig.skeleton[f"{side}_pinky3"]], axis)[1].numpy()
    return len(set(connected_pieces(crossed, len(rig.vertices))[crossed[:, 0]]))


def in_fist(rig: Rig, side: str) -> tuple[float, float]:
    """The share of its reach from the wrist that the hand keeps, and the most metres by which an edge grows."""
    faces, poses = _hand(rig, side)[0], torch.zeros(2, len(SMPL) + len(FACE_JOINTS) + len(FINGERS), 3)
    poses[1, -len(FINGERS) :] = torch.from_numpy(hand_pose("fist"))
    corners = rig.posed(poses, rig.joints[:1].expand(2, 3))[:, faces]
    reach, sides = (corners - rig.joints[SMPL[f"{side}_wrist"]]).norm(dim=3).amax((1, 2)), corners - corners.roll(1, 2)
    return float(reach[1] / reach[0]), float(sides.norm(dim=3).diff(dim=0).max())


def wing(rig: Rig, side: str) -> float:
    """Metres by which the armpit of a raised arm stands out past the straight line from the waist to the elbow."""
    shoulder, elbow = (SMPL[f"{side}_{name}"] for name in ("shoulder", "elbow"))
    sign, pose = rig.joints[shoulder, 0].sign(), torch.zeros(1, len(SMPL), 3)
    pose[0, shoulder, 2] = 1.35 * sign
    x, y, _ = (rig.posed(pose, rig.joints[:1])[0] - rig.joints[shoulder]).unbind(1)
    heights = (rig.joints[elbow] - rig.joints[shoulder]).norm() * torch.linspace(-1.1, 0.7, 19)
    outline = (sign * x).where((y - heights[:, None]).abs() < 0.02, -1).amax(1)
    return float((outline - torch.linspace(outline[0], outline[-1], len(outline))).max())
