# mypy: disable-error-code="valid-type"
"""Motion in, and motion and animated avatars out."""

from typing import ClassVar

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty

from nsf.core.errors import NsfError
from nsf.protocol.motions import MotionFacts

from .. import exports, motions
from ..installed import session
from ..scene.curves import frame_rate
from .asking import MayLose
from .files import Opens, Saves, shown_files
from .tasks import OnAvatar, Quick, full_path, selected

UNITS = (
    ("auto", "Auto", ""), ("m", "Metres", ""), ("cm", "Centimetres", ""), ("mm", "Millimetres", ""),
    ("in", "Inches", ""),
)  # fmt: skip


class NSF_OT_load_motion(OnAvatar, Opens, Quick):
    """Fit a motion file to the avatar, as keyframes"""

    bl_idname, bl_label = "nsf.load_motion", "Load motion"
    filter_glob: shown_files("*.bvh;*.npz;*.smpl;*.pkl;*.pt;*.npy;*.json")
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

    def act(self, context: bpy.types.Context) -> str:
        fps, bone_map = frame_rate(context.scene) if self.resample else None, context.scene.nsf.bone_map.given()
        up, unit, angles = (None if each == "auto" else each for each in (self.up, self.unit, self.angles))
        stated = MotionFacts(up, None if self.person < 0 else self.person, unit, angles, self.source_fps or None)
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


class NSF_OT_save_motion(OnAvatar, Saves, Quick):
    """Write the scene's frame range as SMPL poses"""

    bl_idname, bl_label, suffix = "nsf.save_motion", "Save motion", ".npz"
    bl_options: ClassVar[set[str]] = set()
    filter_glob: shown_files("*.npz")

    def act(self, context: bpy.types.Context) -> str:
        motions.save(session, selected(), self.checked_path())
        return f"Saved {self.path}"


class NSF_OT_export(OnAvatar, Saves, MayLose, Quick):
    """Write the avatar over the scene's frame range, as the viewport shows it, with the objects attached to it"""

    bl_idname, bl_label = "nsf.export", "Export"
    bl_options: ClassVar[set[str]] = set()
    filter_glob: shown_files(";".join(f"*{suffix}" for suffix in exports.FORMATS))
    kind: EnumProperty(
        name="Format",
        items=[(suffix, f"{each.name} ({suffix})", "") for suffix, each in exports.FORMATS.items() if each.available],
        options={"HIDDEN"},
    )

    @property
    def suffix(self) -> str:
        """A format's suffix that the user typed wins over the menu's."""
        return next((suffix for suffix in exports.FORMATS if self.filepath.lower().endswith(suffix)), self.kind)

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if not self.anyway:
            self.filepath = self.filepath.rpartition(".")[0]
        return super().invoke(context, event)

    def act(self, context: bpy.types.Context) -> str:
        exports.export(session, selected(), self.checked_path(), self.anyway)
        return f"Exported {self.path}"


CLASSES = (NSF_OT_load_motion, NSF_OT_retarget, NSF_OT_save_motion, NSF_OT_export)
