# mypy: disable-error-code="valid-type"
"""Posing by hand: the controls, the hands' poses and the face's sliders, with their panels."""

import re

from bpy.props import BoolProperty, EnumProperty
from bpy.types import Context

from nsf.body.hand_poses import HAND_POSES
from nsf.body.skeleton import CHARACTER, SIDES
from nsf.core.errors import NsfError

from .. import rigging
from ..avatars import bake_again
from ..installed import session
from ..scene.avatar import still_face
from ..scene.bones import controls_of, skeleton_of
from ..scene.controls.matching import switch
from ..scene.controls.metarig import ROWS
from ..scene.controls.parts import LIMBS, LOOK_PARENT
from ..scene.face import face_action
from ..scene.hands import pose_hands
from ..scene.keys import face_keys
from .panels import Closed, Sidebar, paragraphs
from .tasks import OnAvatar, Quick, selected

FEATURES = {
    "Eyes": ("eye",),
    "Brows": ("brow",),
    "Cheeks and nose": ("cheek", "nose"),
    "Jaw": ("jaw", "tongue"),
    "Mouth": ("mouth",),
}


class NSF_OT_add_controls(OnAvatar, Quick):
    """Add a Rigify rig with IK and FK limbs, foot roll, finger curl and a target for the eyes"""

    bl_idname, bl_label = "nsf.add_controls", "Add controls"
    keep_motion: BoolProperty(
        name="Keep the motion",
        description="Key the present motion on the controls. When off, they start at rest with the limbs in IK",
        default=True,
        options={"SKIP_SAVE"},
    )

    def act(self, context: Context) -> str:
        rigging.add_controls(session, selected(), self.keep_motion)
        if self.keep_motion:
            return "The controls play the motion unchanged, in FK. The IK controls are keyed to match"
        return "The controls are at rest, in IK. The motion stays in the file"


class NSF_OT_remove_controls(OnAvatar, Quick):
    """Key what the controls do on the avatar's own bones, as a new action, and delete them"""

    bl_idname, bl_label = "nsf.remove_controls", "Remove controls"

    def act(self, context: Context) -> str:
        rigging.remove_controls(selected())
        return "The bones have the motion. The controls' actions stay in the file"


class NSF_OT_switch_limb(OnAvatar, Quick):
    """Switch the limb between IK and FK, with the other controls snapped to its present pose"""

    bl_idname, bl_label = "nsf.switch_limb", "Switch IK and FK"
    limb: EnumProperty(name="Limb", items=[(name, limb.label, "") for name, limb in LIMBS.items()])

    def act(self, context: Context) -> str:
        rig = controls_of(selected().armature)
        if rig is None:
            raise NsfError("The avatar has no controls.", 'Press "Add controls" first.')
        switch(rig, LIMBS[self.limb])
        return f"Switched {LIMBS[self.limb].label}"


class NSF_OT_pose_hands(OnAvatar, Quick):
    """Put the fingers in this pose. An animated avatar gets a keyframe"""

    bl_idname, bl_label = "nsf.pose_hands", "Pose hands"
    pose: EnumProperty(name="Pose", items=[(name, name.capitalize(), "") for name in HAND_POSES])

    def act(self, context: Context) -> str:
        settings = context.scene.nsf
        sides = SIDES if settings.hands == "both" else (settings.hands,)
        pose_hands(selected().armature, self.pose, sides, settings.hands_throughout)
        return "Posed the fingers"


class NSF_OT_reset_face(OnAvatar, Quick):
    """Set all of the face's sliders to 0"""

    bl_idname, bl_label = "nsf.reset_face", "Neutral"
    throughout: BoolProperty(
        name="Whole motion", description="Take the face's keyframes out too", options={"SKIP_SAVE"}
    )

    def act(self, context: Context) -> str:
        if self.throughout:
            still_face(selected())
            bake_again(session, selected())
        for key in face_keys(selected().body.data):
            key.value = 0
        return "The face is neutral"


class NSF_PT_controls(OnAvatar, Sidebar):
    bl_label = "Controls"

    def draw(self, context: Context) -> None:
        layout, rig = self.layout, controls_of(selected().armature)
        if rig is None:
            row = layout.row(align=True)
            row.operator("nsf.add_controls", icon="CON_KINEMATIC")
            row.operator("nsf.add_controls", text="At rest").keep_motion = False
            return
        column, bones = layout.column(align=True), rig.pose.bones
        for name, limb in ((name, limb) for name, limb in LIMBS.items() if limb.settings in bones):
            row, other = column.split(factor=0.68, align=True), "FK" if bones[limb.settings]["IK_FK"] < 0.5 else "IK"
            row.prop(bones[limb.settings], '["IK_FK"]', text=f"{limb.label} IK to FK", slider=True)
            row.operator("nsf.switch_limb", text=f"To {other}").limb = name
        if LOOK_PARENT in bones:
            layout.prop(bones[LOOK_PARENT].constraints[0], "influence", text="Look target follows the head")
        column, collections = layout.column(align=True), rig.data.collections_all
        for names in ROWS:
            row = column.row(align=True)
            for collection in filter(None, map(collections.get, names)):
                row.prop(collection, "is_visible", text=collection.name, toggle=True)
        layout.operator("nsf.remove_controls", icon="X")


class NSF_PT_hands(Closed):
    bl_label = "Hands"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return OnAvatar.poll(context) and skeleton_of(selected().armature) == CHARACTER

    def draw(self, context: Context) -> None:
        self.layout.row().prop(context.scene.nsf, "hands", expand=True)
        grid = self.layout.grid_flow(row_major=True, columns=3, even_columns=True, align=True)
        for name in HAND_POSES:
            grid.operator("nsf.pose_hands", text=name.capitalize()).pose = name
        self.layout.prop(context.scene.nsf, "hands_throughout")


class NSF_PT_face(OnAvatar, Closed):
    bl_label = "Face"

    def draw(self, context: Context) -> None:
        layout, keys = self.form(), face_keys(selected().body.data)
        if not keys:
            paragraphs(layout, "This avatar has no face keys. Fit its recording again to get them.")
            return
        layout.use_property_decorate, row = True, layout.row(align=True)
        row.operator("nsf.load_face", icon="FILE_FOLDER")
        row.operator("nsf.reset_face", icon="LOOP_BACK")
        if face_action(selected().body.data):
            layout.operator("nsf.reset_face", text="Neutral for the whole motion", icon="X").throughout = True
        for feature, starts in FEATURES.items():
            header, body = layout.panel(f"NSF_face_{starts[0]}", default_closed=True)
            header.label(text=feature)
            column = body and body.column(align=True)
            for key in (key for key in keys if column and key.name.startswith(starts)):
                words = (
                    re.sub("([A-Z])", r" \1", key.name)
                    .lower()
                    .removeprefix(f"{starts[0]} " if len(starts) == 1 else "")
                )
                column.prop(key, "value", text=words.capitalize(), slider=True)


CLASSES = (
    NSF_OT_add_controls,
    NSF_OT_remove_controls,
    NSF_OT_switch_limb,
    NSF_OT_pose_hands,
    NSF_OT_reset_face,
    NSF_PT_controls,
    NSF_PT_hands,
    NSF_PT_face,
)
