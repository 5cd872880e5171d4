"""Which of Rigify's bones stand for each joint. They have the names of its own human rig."""

from typing import NamedTuple

from nsf.body.skeleton import DIGITS, FACE_JOINTS

SUFFIXES = {"left": "L", "right": "R"}
EYES = dict(zip(FACE_JOINTS[1:], ("look.L", "look.R"), strict=True))
"""Each eye's target, which hangs from `LOOK`."""
LOOK, LOOK_PARENT = "look", "MCH-look"


class Part(NamedTuple):
    meta: str
    """Its bone in the metarig."""
    control: str
    """What turns it in FK."""
    leader: str
    """What it goes with, in FK and in IK."""


class Limb(NamedTuple):
    label: str
    joints: tuple[str, ...]
    """The upper and the lower bone's, then the hand's or the foot's and the toes'."""
    settings: str
    """The bone whose property "IK_FK" is 0 for IK and 1 for FK."""
    pole: str
    ends: tuple[str, ...]
    """The IK controls of the joints after the first two."""
    extras: tuple[str, ...] = ()
    """IK controls that add to those."""

    @property
    def is_leg(self) -> bool:
        return bool(self.extras)


def follower(joint: str) -> str:
    """The bone of the controls whose rotation the joint's bone copies."""
    return f"MCH-{joint}"


def _parts() -> dict[str, Part]:
    def plain(name: str) -> Part:
        return Part(name, name, name)

    parts = {"pelvis": Part("spine", "torso", "spine_fk")}
    parts |= {f"spine{n}": Part(f"spine.00{n}", f"spine_fk.00{n}", f"spine_fk.00{n}") for n in (1, 2, 3)}
    parts |= {"neck": Part("spine.004", "neck", "neck"), "head": Part("spine.006", "head", "head"), "jaw": plain("jaw")}
    limbs = {"shoulder": "upper_arm", "elbow": "forearm", "wrist": "hand"}
    limbs |= {"hip": "thigh", "knee": "shin", "ankle": "foot", "foot": "toe"}
    for side, end in SUFFIXES.items():
        parts |= {f"{side}_collar": plain(f"shoulder.{end}"), f"{side}_hand": plain(f"knuckles.{end}")}
        for joint, name in limbs.items():
            parts[f"{side}_{joint}"] = Part(f"{name}.{end}", f"{name}_fk.{end}", f"ORG-{name}.{end}")
        for digit in DIGITS:
            name = digit if digit == "thumb" else f"f_{digit}"
            parts |= {f"{side}_{digit}{n}": plain(f"{name}.0{n}.{end}") for n in (1, 2, 3)}
    return parts


def _limbs() -> dict[str, Limb]:
    limbs = {}
    for side, end in SUFFIXES.items():
        arm = tuple(f"{side}_{joint}" for joint in ("shoulder", "elbow", "wrist"))
        leg = tuple(f"{side}_{joint}" for joint in ("hip", "knee", "ankle", "foot"))
        limbs[f"{side}_arm"] = Limb(
            f"Arm.{end}", arm, f"upper_arm_parent.{end}", f"upper_arm_ik_target.{end}", (f"hand_ik.{end}",)
        )
        feet, rolls = (f"foot_ik.{end}", f"toe_ik.{end}"), (f"foot_heel_ik.{end}", f"foot_spin_ik.{end}")
        limbs[f"{side}_leg"] = Limb(f"Leg.{end}", leg, f"thigh_parent.{end}", f"thigh_ik_target.{end}", feet, rolls)
    return limbs


PARTS = _parts()
LIMBS = _limbs()
