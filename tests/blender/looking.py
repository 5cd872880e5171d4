"""What Blender shows, as arrays."""

import bpy
import numpy as np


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


def key_names(body):
    return body.data.shape_keys.key_blocks.keys()


def pixels(path):
    image = bpy.data.images.load(str(path))
    values = np.array(image.pixels).reshape(*image.size[:][::-1], -1)
    bpy.data.images.remove(image)
    return values[..., :3]
