"""Twist joints, which spread a limb's roll along it, so that linear skinning does not wring it thin."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.body.skeleton import TWISTS, Skeleton
from nsf.core.devices import constant


def twist_poses(poses: Tensor, joints: Tensor, skeleton: Skeleton) -> Tensor:
    """The rotations (T, N, 3) of the `TWISTS`, for axis-angle `poses` (T, 24 or more, 3) and rest `joints` (J, 3)."""
    rows = tuple(
        tuple(skeleton[name] for name in (each.source, each.aim, each.parent, each.end)) for each in TWISTS.values()
    )
    source, aim, parent, end = constant(rows, poses.device).long().unbind(1)
    turns, shares = poses[:, source], constant(tuple(each.share for each in TWISTS.values()), poses.device)
    half = turns.norm(dim=-1) / 2
    along = (turns * normalize(joints[aim] - joints[source])).sum(-1) * torch.sinc(half / torch.pi) / 2
    angles = 2 * torch.atan2(along * half.cos().sign(), half.cos().abs())
    return (shares * angles)[..., None] * normalize(joints[end] - joints[parent])
