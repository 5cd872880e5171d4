# mypy: disable-error-code="valid-type"
"""Motion in and out."""

from typing import ClassVar

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, StringProperty

from nsf.core.errors import NsfError
from nsf.protocol.motions import MotionFacts

from .. import motions
from ..installed import preferences, session
from ..scene.actions import actions_of
from ..scene.curves import frame_rate
from .files import Opens, Saves, shown_files
from .properties import BONES
from .tasks import OnAvatar, Quick, full_path, selected

UNITS = (
    ("auto", "Auto", ""), ("m", "Metres", ""), ("cm", "Centimetres", ""), ("mm", "Millimetres", ""),
    ("in", "Inches", ""),
)  # fmt: skip


class NSF_OT_load_motion(OnAvatar, Opens, Quick):
    """Fit a motion file to the avatar, as keyframes"""

    bl_idname, bl_label = "nsf.load_motion", "Load motion"
    filter_glob: shown_files("*.bvh;*.npz;*.smpl;*.pkl;*.pt;*.npy;*.json;*.csv")
    resample: BoolProperty(
        name="Use the scene's frame rate",
        description="Key every frame of the scene. When off, every sample is keyed, and a scene with no other "
        "animation takes the motion's rate. The speed is the same either way",
        default=True,
    )
    up: EnumProperty(
        name="Up axis",
        items=[(axis, axis.title(), "") for axis in ("auto", "y", "z", "x", "-y", "-z", "-x")],
        options={"SKIP_SAVE"},
    )
    unit: EnumProperty(name="Unit", description="Of the file's lengths", items=UNITS, options={"SKIP_SAVE"})
    angles: EnumProperty(
        name="Angles",
        items=[(unit, unit.title(), "") for unit in ("auto", "radians", "degrees")],
        options={"SKIP_SAVE"},
    )
    source_fps: FloatProperty(
        name="Recorded rate",
        description="The frames a second at which the motion was recorded. 0 takes the file's own",
        min=0,
        options={"SKIP_SAVE"},
    )
    person: IntProperty(
        name="Person",
        description="The number of one of several people or samples. -1 takes the one seen longest",
        default=-1,
        min=-1,
        options={"SKIP_SAVE"},
    )
    zero_hands: EnumProperty(
        name="Hands at zero",
        description="The hand from which a SMPL file's fingers turn",
        items=[(hand, hand.title(), "") for hand in ("auto", "flat", "relaxed")],
        options={"SKIP_SAVE"},
    )

    def act(self, context: bpy.types.Context) -> str:
        fps, bone_map = frame_rate(context.scene) if self.resample else None, context.scene.nsf.bone_map.given()
        up, unit, angles, hands = (
            None if each == "auto" else each for each in (self.up, self.unit, self.angles, self.zero_hands)
        )
        model = str(full_path(preferences().hand_model)) if preferences().hand_model else None
        stated = MotionFacts(
            up, None if self.person < 0 else self.person, unit, angles, self.source_fps or None, hands, model
        )
        clip = motions.load(session, selected(), full_path(self.filepath), fps, bone_map, stated)
        return f"Keyed {len(clip.pelvis):,} frames"


class NSF_OT_retarget(OnAvatar, Quick):
    """Fit the animation of the chosen armature to the avatar, as keyframes"""

    bl_idname, bl_label = "nsf.retarget", "Retarget"

    def act(self, context: bpy.types.Context) -> str:
        settings = context.scene.nsf
        if settings.source is None:
            raise NsfError("No armature is chosen.", "Pick the one whose animation the avatar should take.")
        clip = motions.retarget(session, selected(), settings.source, settings.bone_map.given())
        return f"Keyed {len(clip.pelvis):,} frames"


class NSF_OT_retarget_onto(OnAvatar, Quick):
    """Put the avatar's motion on the chosen armature, as a new action"""

    bl_idname, bl_label = "nsf.retarget_onto", "Retarget onto"

    def act(self, context: bpy.types.Context) -> str:
        settings = context.scene.nsf
        if settings.source is None:
            raise NsfError("No armature is chosen.", "Pick the one that should take the avatar's motion.")
        count = motions.retarget_onto(session, selected(), settings.source, settings.bone_map.given())
        return f"Keyed {count:,} frames on {settings.source.name}"


class NSF_OT_load_face(OnAvatar, Opens, Quick):
    """Key the face from a Live Link Face take. The body goes on as it was"""

    bl_idname, bl_label = "nsf.load_face", "Load face"
    filter_glob: shown_files("*.csv")
    face_start: FloatProperty(name="Start", description="Seconds after the scene's first frame", options={"SKIP_SAVE"})
    head: BoolProperty(name="Head turns", description="Add the take's turns of the head to the motion, as a new action")

    def act(self, context: bpy.types.Context) -> str:
        count = motions.load_face(session, selected(), full_path(self.filepath), self.face_start, self.head)
        return f"Keyed {count:,} frames of the face"


class NSF_OT_play_action(OnAvatar, Quick):
    """Switch to this action, with the face that belongs to it"""

    bl_idname, bl_label = "nsf.play_action", "Play action"
    action: StringProperty(options={"HIDDEN"})

    def act(self, context: bpy.types.Context) -> str:
        if self.action not in bpy.data.actions:
            raise NsfError(f'There is no action "{self.action}".', "Choose one from the Motion panel's menu.")
        motions.play(session, selected(), bpy.data.actions[self.action])
        return f"Playing {self.action}"


class NSF_MT_actions(OnAvatar, bpy.types.Menu):
    bl_label = "Action"

    def draw(self, context: bpy.types.Context) -> None:
        for action in actions_of(selected()):
            self.layout.operator("nsf.play_action", text=action.name, translate=False).action = action.name


class NSF_OT_save_motion(OnAvatar, Saves, Quick):
    """Write the scene's frame range as a motion file"""

    bl_idname, bl_label, suffixes = "nsf.save_motion", "Save motion", (".npz", ".bvh")
    bl_options: ClassVar[set[str]] = set()
    filter_glob: shown_files("*.npz;*.bvh")
    kind: EnumProperty(
        name="Format",
        items=(
            (".npz", "SMPL (.npz)", "With the fingers, jaw, eyes and expressions, in SMPL-X's layout"),
            (".bvh", "BVH (.bvh)", "The bones alone, for any animation program"),
        ),
        options={"HIDDEN"},
    )
    bones: EnumProperty(name="Bones", description="The names in a BVH file", items=BONES)

    def act(self, context: bpy.types.Context) -> str:
        motions.save(session, selected(), self.checked_path(), self.bones)
        return f"Saved {self.path}"


CLASSES = (
    NSF_OT_load_motion,
    NSF_OT_retarget,
    NSF_OT_retarget_onto,
    NSF_OT_load_face,
    NSF_OT_play_action,
    NSF_MT_actions,
    NSF_OT_save_motion,
)
