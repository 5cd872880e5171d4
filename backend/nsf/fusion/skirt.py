"""Skirts, dresses and long coats: cloth that spans both legs, which no offset from the body can make."""

import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skeleton import JOINT
from nsf.body.skinning import transform
from nsf.fusion.stance import SPREAD, in_stance
from nsf.geometry.grid import blur
from nsf.geometry.nearest import nearest_points
from nsf.tracking.align import state_bones
from nsf.tracking.evidence import Evidence

LEVELS = torch.linspace(0.4, 1.9, 16, device="cpu")  # Down the legs: 0 at the hips, 1 at the knees, 2 at the ankles.
FRAMES = 60
HANGING = 0.3  # The share of a skirt's weight that stays with the pelvis, from which it hangs.
SPANNED = 0.7  # Cloth between the legs is nearly as far forward as on them; between trouser legs there is a cleft.


def find_hem(body: Body, evidence: Evidence, frames: Tensor, states: Tensor) -> float | None:
    """The rest-pose height down to which the space between the legs is covered, or None for trousers."""
    step = 1 + len(frames) // FRAMES
    points, levels = evidence.points[frames[::step], :3].mT, LEVELS.to(states.device)
    joints = transform(state_bones(states[::step], body.joints), body.joints)
    left, right = (_down_the_leg(joints, side, levels) for side in ("left", "right"))
    middle, across = (left + right) / 2, (left - right) / 2
    half_width = across.norm(dim=-1, keepdim=True)
    across, down = across / half_width, torch.nn.functional.normalize(torch.gradient(middle, dim=1)[0], dim=-1)
    forward = torch.nn.functional.normalize(torch.linalg.cross(across, down), dim=-1)
    facing = -(forward * torch.nn.functional.normalize(middle, dim=-1)).sum(-1)
    x, y, z = (
        axis @ points.mT - (axis * middle).sum(-1, keepdim=True)
        for axis in (across, down, forward * facing.sign()[..., None])
    )

    def prominence(place: Tensor) -> Tensor:
        near = place & (y.abs() < 0.03) & (z > 0) & (z < 0.3)
        return torch.where(near, z, torch.nan).nanmedian(-1).values.nan_to_num()

    on_legs, between = prominence((x.abs() - half_width).abs() < 0.02), prominence(x.abs() < 0.012)
    telling = (facing.abs() > 0.6) & (on_legs > 0.02)
    share = ((between > SPANNED * on_legs) & telling).sum(0) / telling.sum(0).clamp(min=1)
    count = int((share > 0.7).cumprod(0).sum())
    return float(_down_the_leg(body.joints[None], "left", levels)[0, count - 1, 1]) if count > 2 else None


def _down_the_leg(joints: Tensor, side: str, levels: Tensor) -> Tensor:
    hip, knee, ankle = (joints[:, JOINT[f"{side}_{name}"], None] for name in ("hip", "knee", "ankle"))
    return hip + (knee - hip) * levels.clamp(max=1)[:, None] + (ankle - knee) * (levels - 1).clamp(min=0)[:, None]


def under_skirt(heights: Tensor, joints: Tensor, hem: float) -> Tensor:
    return (heights > hem) & (heights < joints[JOINT["left_hip"], 1])


def skirt_weights(points: Tensor, weights: Tensor, bare: Body, hem: float) -> Tensor:
    """New `weights` for `points` in the stance: across its whole width, a skirt goes over from one leg to the other."""
    skin, joints = in_stance(bare), bare.joints
    hips = joints[JOINT["left_hip"]]
    sides = []
    for sign in (1, -1):
        leg = (sign * skin[:, 0] > 0.03).nonzero()[:, 0]
        axis = torch.stack(
            [sign * (hips[0] + SPREAD * (hips[1] - points[:, 1])), points[:, 1], hips[2].expand(len(points))], 1
        )
        sides.append(bare.weights[leg[nearest_points(axis, skin[leg], 8)]].mean(1))
    across = (0.5 + points[:, :1] / (2 * (axis[:, :1].abs() + 0.08))).clamp(0, 1)
    clear = (points - skin[nearest_points(points, skin)[:, 0]]).norm(dim=1).div(0.04).clamp(max=1)
    clear = torch.maximum(clear, (points[:, 1] - hem - 0.02) / 0.04).clamp(max=1)
    hanging = clear * ((hips[1] - points[:, 1]) / 0.12).clamp(0, 1) * (points[:, 1] > hem - 0.02)
    cloth = (1 - HANGING) * sides[1].lerp(sides[0], across)
    cloth[:, JOINT["pelvis"]] += HANGING
    return weights.lerp(cloth, hanging[:, None])


def bridged(inside: Tensor, rows: Tensor, spacing: float) -> Tensor:
    """The solid `inside` (X, Y, Z) with a skirt in `rows` (Y,), filled across and never narrowing downwards."""
    filled = inside.cummax(0).values & inside.flip(0).cummax(0).values.flip(0)
    zone = rows.nonzero()[:, 0]
    result = inside.clone()
    result[:, zone] = (
        blur(filled[:, zone].flip(1).cummax(1).values.flip(1).float(), round(2 * (0.025 / spacing) ** 2)) > 0.5
    )
    return result
