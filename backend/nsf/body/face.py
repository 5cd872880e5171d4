"""The names of a face's shape keys, and what a mesh's faces are made of. Blender imports this: it needs only Python."""

from enum import IntEnum

_EYE = ("Blink", "LookDown", "LookIn", "LookOut", "LookUp", "Squint", "Wide")


def _both(*names: str) -> list[str]:
    return [name + side for name in names for side in ("Left", "Right")]


ARKIT = (
    *(f"eye{name}{side}" for side in ("Left", "Right") for name in _EYE),
    *("jawForward", "jawLeft", "jawRight", "jawOpen", "mouthClose", "mouthFunnel", "mouthPucker"),
    *_both("mouth", "mouthSmile", "mouthFrown", "mouthDimple", "mouthStretch"),
    *("mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper"),
    *_both("mouthPress", "mouthLowerDown", "mouthUpperUp", "browDown"),
    *("browInnerUp", *_both("browOuterUp"), "cheekPuff", *_both("cheekSquint", "noseSneer"), "tongueOut"),
)
"""Apple's 52 blend shapes, each from 0 to 1. Left and right are the avatar's own."""


class Material(IntEnum):
    """Each has a finish of its own."""

    CLOTH = 0
    """All of the fused surface, with its hair."""
    SKIN = 1
    EYE = 2
    TEETH = 3
    MOUTH = 4
    """Its inside, and the tongue."""


ROUGHNESS = {Material.CLOTH: 0.85, Material.SKIN: 0.55, Material.EYE: 0.12, Material.TEETH: 0.3, Material.MOUTH: 0.4}
