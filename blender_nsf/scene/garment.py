"""A skirt or a coat's tail as an object of its own, set up for Blender's cloth solver."""

import bmesh
import bpy
import numpy as np

from .arrays import points_of
from .avatar import RECORD
from .keys import FACE
from .momentum import SLIDER
from .objects import leave_edit_modes, select_alone

GARMENT, PIN = "NSF Garment", "Pin"
HELD, FREE = 0.03, 0.08  # Metres under the garment's top, down to which it is pinned, and from which it is not.


def split_off(body: bpy.types.Object, vertices: np.ndarray) -> bpy.types.Object:
    """A copy of the `body`'s `vertices`, skinned and pinned at the top. A mask hides them, so its mesh stays whole."""
    leave_edit_modes()
    garment = body.copy()
    garment.data, garment.name = body.data.copy(), f"{body.name} garment"
    for collection in body.users_collection:
        collection.objects.link(garment)
    for name in (RECORD, SLIDER, FACE):
        garment.data.pop(name, None)
    garment.data.vertices.foreach_set("co", points_of(body.data.shape_keys.reference_key).ravel())
    bpy.data.batch_remove([garment.data.shape_keys])  # shape_key_clear would leave them behind, to spoil a later save.
    for modifier in [each for each in garment.modifiers if each.type != "ARMATURE"]:
        garment.modifiers.remove(modifier)
    _keep(garment.data, vertices)
    heights, pins = np.array([vertex.co.z for vertex in garment.data.vertices]), garment.vertex_groups.new(name=PIN)
    weights = np.interp(heights.max() - heights, (HELD, FREE), (1, 0))
    for vertex in np.flatnonzero(weights):
        pins.add([int(vertex)], weights[vertex], "REPLACE")
    cloth = garment.modifiers.new("Cloth", "CLOTH")
    cloth.settings.vertex_group_mass = pins.name
    cloth.collision_settings.distance_min = 0.005

    hidden = body.vertex_groups.new(name=GARMENT)
    hidden.add(vertices.tolist(), 1.0, "REPLACE")
    mask = body.modifiers.new(GARMENT, "MASK")
    mask.vertex_group, mask.invert_vertex_group = hidden.name, True
    if not any(each.type == "COLLISION" for each in body.modifiers):
        body.modifiers.new("Collision", "COLLISION")
        body.collision.thickness_outer = 0.003
    select_alone(garment)
    return garment


def _keep(mesh: bpy.types.Mesh, vertices: np.ndarray) -> None:
    editable, kept = bmesh.new(), set(vertices.tolist())
    editable.from_mesh(mesh)
    bmesh.ops.delete(editable, geom=[vertex for vertex in editable.verts if vertex.index not in kept])
    editable.to_mesh(mesh)
    editable.free()
