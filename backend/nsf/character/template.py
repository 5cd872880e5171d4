"""The template: an average adult in quads, which scripts/build_template.py derives. NOTICE gives its credit."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER
from nsf.character.character import Character

TEMPLATE_FILE = Path(__file__).with_name("template.npz")


@dataclass(frozen=True)
class Template:
    whole: Body
    """From head to foot. Each two faces in a row are a quad. The character's vertices and faces come last."""
    uv: Tensor
    """(W, 2) of its wedges, which are its vertices as split at the seams of a few anatomical islands."""
    wedges: Tensor
    """(F, 3)"""
    merges: Tensor
    """(W,): the wedge that each merges into in lighter levels of detail."""
    merged_at: Tensor
    """(W,): it does in those with fewer faces than this."""
    garment_uv: Tensor
    """(3, 2): three corners in a row of the rectangle that the atlas keeps for a loose garment."""
    character: Character
    identities: Tensor
    """(S, H, 3): one standard deviation of each way in which faces differ, apart from their size."""


@cache
def template() -> Template:
    """On the CPU."""
    with np.load(TEMPLATE_FILE) as file:
        arrays = {name: torch.from_numpy(file[name]) for name in file}
    vertices, faces, joints = arrays["vertices"], arrays["faces"].long(), arrays["joints"]
    weights = vertices.new_zeros(len(vertices), len(CHARACTER))
    weights.scatter_(1, arrays["bones"].long(), arrays["weights"].float())
    whole = Body.of_one_shape(vertices, faces, weights / weights.sum(1, keepdim=True), joints, CHARACTER)
    own = faces[-len(arrays["charts"]) :]
    first = int(own.min())
    mesh = Body.of_one_shape(vertices[first:], own - first, whole.weights[first:], joints, CHARACTER)
    identities = arrays["identities"] * arrays["identity_steps"][:, None, None]
    wedges, merges, merged_at = (arrays[name].long() for name in ("wedges", "merges", "merged_at"))
    return Template(
        whole,
        arrays["uv"],
        wedges,
        merges,
        merged_at,
        arrays["garment_uv"],
        Character.from_arrays(mesh, arrays),
        identities,
    )
