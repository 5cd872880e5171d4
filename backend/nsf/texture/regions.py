"""The parts of a body that are textured in a way of their own."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.body.model import Body

_FACE = (0.08, -0.05, 0.15)  # Metres from the head's joint, on an adult: half the width, the chin and the hairline.
_CHEEKS = (0.05, 0.02, 0.07)  # Between a beard and a pair of glasses.
_HEAD_JOINT = 1.55  # That adult's, above the floor.


class OwnHands(NamedTuple):
    """Of a mesh whose hands are parts of their own, on the CPU."""

    vertices: Tensor
    """(V,) bool"""
    sleeved: Tensor
    """(2,) bool: whether the left and the right sleeve reach them."""


@dataclass(frozen=True)
class Regions:
    """Each is (V,) bool, unless it says otherwise."""

    face: Tensor
    cheeks: Tensor
    hands: Tensor
    """(V, 2): the left and the right."""
    arms: Tensor
    """(V, 2), without the hands."""
    from_wrist: Tensor
    """(V,) metres to the nearer one."""
    clothed: Tensor
    """The trunk and the legs, on which a hand may rest."""
    sleeved: Tensor | None = None
    """As in `OwnHands`."""


def face_of(body: Body, box: tuple[float, float, float] = _FACE) -> Tensor:
    """(V,) bool: the front of the head, within `box`."""
    joint = body.joints[body.skeleton["head"]]
    x, y, z = ((body.vertices - joint) / (joint[1] / _HEAD_JOINT).clamp(min=0.7).sqrt()).unbind(1)
    return (_share(body, "head") > 0.5) & (x.abs() < box[0]) & (y > box[1]) & (y < box[2]) & (z > 0.02)


def regions_of(body: Body, own: OwnHands | None = None) -> Regions:
    """The hands are all that lies past the wrists, unless the mesh has its `own`."""
    wrists, elbows = (body.joints[body.skeleton.pair(name)] for name in ("wrist", "elbow"))
    beyond = ((body.vertices[:, None] - wrists) * normalize(wrists - elbows)).sum(2) > 0
    arms = (_share(body, "arms") > 0.5)[:, None] & (body.vertices[:, :1] * wrists[:, 0] > 0)
    hands = arms & (beyond if own is None else own.vertices[:, None])
    from_wrist = (body.vertices[:, None] - wrists).norm(dim=2).amin(1)
    return Regions(
        face_of(body),
        face_of(body, _CHEEKS),
        hands,
        arms & ~hands,
        from_wrist,
        _share(body, "arms", "neck") < 0.5,
        own.sleeved if own else None,
    )


def _share(body: Body, *groups: str) -> Tensor:
    return body.weights[:, torch.tensor(body.skeleton.group(*groups), device=body.weights.device)].sum(1)
