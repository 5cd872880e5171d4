# mypy: disable-error-code="valid-type"
"""The add-on's preferences."""

import bpy
from bpy.props import EnumProperty, StringProperty

from ..installed import environment, session
from .panels import draw_backend, draw_status


def _backend_changed(self: bpy.types.AddonPreferences, context: bpy.types.Context) -> None:
    self.device_in_use = ""
    session.close()


class NSF_AP_preferences(bpy.types.AddonPreferences):
    bl_idname = __package__.rpartition(".")[0]

    python: StringProperty(
        name="Python",
        description="A Python program that has the nsf package. Empty uses the add-on's own environment",
        subtype="FILE_PATH",
        update=_backend_changed,
    )
    device: EnumProperty(
        name="Device",
        items=(("auto", "Automatic", "CUDA where there is a card"), ("cpu", "CPU", ""), ("cuda", "CUDA", "")),
        update=_backend_changed,
    )
    smpl_file: StringProperty(
        name="SMPL file",
        description="Your licensed SMPL, SMPL-H or SMPL-X model (.pkl or .npz). Empty fits the built-in body",
        subtype="FILE_PATH",
    )
    hand_model: StringProperty(
        name="Hand model",
        description="Your licensed SMPL-H or SMPL-X model, for motion files whose hands are PCA weights",
        subtype="FILE_PATH",
    )
    device_in_use: StringProperty()

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.layout
        layout.use_property_split = True
        draw_status(layout)
        draw_backend(layout)
        for name in ("python", "device", "smpl_file", "hand_model"):
            layout.prop(self, name)
        if not self.python and session.command():
            layout.label(text=f"The backend is in {environment().folder}", icon="FILE_FOLDER")
            layout.label(text="After choosing a SMPL file, set up again: that adds the smplx library.", icon="INFO")
            layout.operator("nsf.set_up", text="Set up backend again")
