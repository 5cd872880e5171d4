"""Hands and joints of default fits in poses that no capture showed, for each CASES/NAME/fit."""

from dataclasses import replace
from pathlib import Path

import torch
from benchmarks.limbs import area_kept, fingers_cut, in_fist, wing
from benchmarks.measuring import row, table

import nsf
from nsf.body.skeleton import SIDES

ROLLS = {"forearm": 130, "upper arm": 110, "thigh": 80}  # Degrees, either way.
COLUMNS = (
    "Case", "Mesh", "Fingers cut", "Fist: reach", "Edge grows mm",
    *(f"{limb.capitalize()} at {degrees}°" for limb, degrees in ROLLS.items()), "Wing cm (without its keys)",
)  # fmt: skip


def measure(name: str, avatar: nsf.Avatar, kind: str) -> None:
    """Each figure is the worse side's."""
    rig = replace(avatar, uv=None, texture=None).rig(kind)
    reach, grown = (max(each) for each in zip(*(in_fist(rig, side) for side in SIDES), strict=True))
    areas = (
        min(area_kept(rig, limb, side, sign * degrees) for side in SIDES for sign in (1, -1))
        for limb, degrees in ROLLS.items()
    )
    slack = replace(rig, keys=torch.cat([rig.keys[:-4], 0 * rig.keys[-4:]]))
    taut, loose = (100 * max(wing(each, side) for side in SIDES) for each in (rig, slack))
    fingers = ", ".join(str(fingers_cut(rig, side)) for side in SIDES)
    shares = (f"{area:.0%}" for area in areas)
    row(name, kind, fingers, f"{reach:.0%}", f"{1000 * grown:.0f}", *shares, f"{taut:.1f} ({loose:.1f})")


def run(cases: Path) -> None:
    table(*COLUMNS)
    for folder in sorted(cases.glob("*/fit")):
        avatar = nsf.fit_avatar(folder)
        for kind in (avatar.mesh, "256"):
            measure(folder.parent.name, avatar, kind)
