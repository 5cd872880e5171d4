"""The sidebar: a thin layer of panels, properties and operators."""

import bpy

from . import (
    acting,
    asking,
    avatar_operators,
    cloth,
    export_operator,
    motion_operators,
    panels,
    setup_operators,
    tasks,
    video_operators,
)
from .preferences import NSF_AP_preferences
from .properties import NSF_PG_bone_map, NSF_PG_settings

CLASSES = (
    NSF_PG_bone_map,
    NSF_PG_settings,
    NSF_AP_preferences,
    tasks.NSF_OT_cancel,
    tasks.NSF_OT_dismiss,
    asking.NSF_OT_confirm,
    *setup_operators.CLASSES,
    *avatar_operators.CLASSES,
    *motion_operators.CLASSES,
    *video_operators.CLASSES,
    export_operator.NSF_OT_export,
    *panels.CLASSES,
    *acting.CLASSES,
    *cloth.CLASSES,
)


def register() -> None:
    for each in CLASSES:
        bpy.utils.register_class(each)
    bpy.types.Scene.nsf = bpy.props.PointerProperty(type=NSF_PG_settings)
    bpy.types.Action.nsf_export = bpy.props.BoolProperty(name="Export", description="As a clip", default=True)
    bpy.app.handlers.load_pre.append(tasks.cancel_task)


def unregister() -> None:
    tasks.cancel_task()
    bpy.app.handlers.load_pre.remove(tasks.cancel_task)
    del bpy.types.Scene.nsf, bpy.types.Action.nsf_export
    for each in reversed(CLASSES):
        bpy.utils.unregister_class(each)
