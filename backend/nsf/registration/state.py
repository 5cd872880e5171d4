"""The unknowns of one frame. The solver poses SMPL's joints, whatever more a skeleton has.

A state is (..., 25, 3): the pelvis's position in the camera frame, then the 24 joints' axis-angle rotations.
"""

from functools import cache

import torch
from torch import Tensor

from nsf.body.skeleton import FREE, SMPL
from nsf.body.skinning import pose_bones
from nsf.core.devices import constant, upload
from nsf.geometry.rotations import cross_matrix, to_axis_angle, to_matrix

UNKNOWNS = 3 + 3 * len(SMPL)
ROOT = 6  # The unknowns of the pelvis, which come first.


@cache
def limits(device: torch.device) -> Tensor:
    """(4, 25, 3): each unknown's mean, sigma, least and most. The pelvis is free."""
    return upload((FREE, *SMPL.limits), device).permute(2, 0, 1).contiguous()


def state_bones(states: Tensor, joints: Tensor) -> Tensor:
    """Rest-to-posed transforms (B, 24, 3, 4)."""
    return pose_bones(to_matrix(states[:, 1:]), states[:, 0], joints)


def moved(states: Tensor, steps: Tensor) -> Tensor:
    """Take a step. The pelvis turns about the camera's axes, since it goes all the way round."""
    result = states + steps
    result[..., 1, :] = to_axis_angle(to_matrix(steps[..., 1, :]) @ to_matrix(states[..., 1, :]))
    return result


def difference(states: Tensor, origins: Tensor) -> Tensor:
    """The steps from `origins` to `states`."""
    result = states - origins
    result[..., 1, :] = to_axis_angle(to_matrix(states[..., 1, :]) @ to_matrix(origins[..., 1, :]).mT)
    return result


def twists(states: Tensor, bones: Tensor, joints: Tensor) -> Tensor:
    """(B, 6, 75): each unknown's twist, the angular and linear velocity at the origin of what hangs from it."""
    angles = states[:, 2:]
    size, cross = (angles.square().sum(-1) + 1e-4).sqrt()[..., None, None], cross_matrix(angles)
    identity = torch.eye(3, device=states.device).expand(len(states), 1, 3, 3)
    own = identity + (1 - size.cos()) / size**2 * cross + (size - size.sin()) / size**3 * (cross @ cross)
    axes = torch.cat([identity, bones[:, parent_indices(states.device), :, :3] @ own], 1)
    centres = (bones[..., :3] * joints[:, None]).sum(-1) + bones[..., 3]
    turning = torch.cat([axes, cross_matrix(centres) @ axes], 2)
    return torch.cat([torch.cat([0 * identity, identity], 2), turning], 1).transpose(1, 2).flatten(2)


def parent_indices(device: torch.device) -> Tensor:
    """The parents of joints 1 to 23."""
    return constant(SMPL.parents[1:], device)
