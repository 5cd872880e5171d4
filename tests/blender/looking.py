"""What Blender shows, as arrays."""

from pathlib import Path

import bpy
import numpy as np

SMALL = Path(__file__).parents[1] / "avatar/version2.nsf"
IMPORTERS = {
    ".glb": lambda path: bpy.ops.import_scene.gltf(filepath=path, disable_bone_shape=True),
    ".fbx": lambda path: bpy.ops.import_scene.fbx(filepath=path, anim_offset=0),
    ".abc": lambda path: bpy.ops.wm.alembic_import(filepath=path, as_background_job=False),
    ".usdz": lambda path: bpy.ops.wm.usd_import(filepath=path),
}


def imported(addon, path):
    """With its mesh active."""
    bpy.ops.nsf.import_avatar(filepath=str(path))
    avatar = addon("scene.avatar").avatar_of(bpy.context.object)
    bpy.context.view_layer.objects.active = avatar.body
    return avatar


def vertices(body, frame=None):
    """The evaluated mesh in world space."""
    if frame is not None:
        bpy.context.scene.frame_set(frame)
    evaluated = body.evaluated_get(bpy.context.evaluated_depsgraph_get())
    points = np.empty((len(evaluated.data.vertices), 3), np.float32)
    evaluated.data.vertices.foreach_get("co", points.ravel())
    world = np.array(evaluated.matrix_world)
    return points @ world[:3, :3].T + world[:3, 3]


def gap(points, others):
    """The largest distance between matching points, in millimetres."""
    return 1000 * np.linalg.norm(points - others, axis=-1).max()


def nearest(points, others):
    """For each of `points`, the nearest of `others`."""
    others = others.astype(float)
    return others[(np.square(others).sum(1) - 2 * points @ others.T).argmin(1)]


def key_names(body):
    """Without the face's."""
    return [key.name for key in body.data.shape_keys.key_blocks if key.name not in body.data.get("nsf_face", ())]


def pixels(path):
    image = bpy.data.images.load(str(path))
    values = np.array(image.pixels).reshape(*image.size[:][::-1], -1)
    bpy.data.images.remove(image)
    return values[..., :3]
