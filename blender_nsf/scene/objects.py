"""Putting objects into the scene, and selecting them."""

import bpy


def linked(name: str, data: bpy.types.ID | None, parent: bpy.types.Object | None = None) -> bpy.types.Object:
    """A new object in the scene's own collection, which unlike the active one is never hidden."""
    new = bpy.data.objects.new(name, data)
    new.parent = parent
    bpy.context.scene.collection.objects.link(new)
    return new


def select_alone(chosen: bpy.types.Object) -> None:
    objects = bpy.context.view_layer.objects
    for each in filter(None, objects.selected[:]):
        each.select_set(False)
    chosen.select_set(True)
    objects.active = chosen


def leave_edit_modes() -> None:
    if bpy.context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
