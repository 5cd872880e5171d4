"""A studio for one avatar: a floor, a sun, and a camera that follows."""

import math

import bpy
import numpy as np
from mathutils import Vector

from nsf.protocol.common import Surface

from .avatar import SceneAvatar
from .curves import add_curves, frame_rate, new_action
from .materials import shader_of
from .meshes import new_mesh
from .objects import linked
from .skeleton import pelvis_in_world, sample

BACKDROP = (0.56, 0.58, 0.61)
PITCH = math.radians(8)
LAG = 0.4  # Seconds over which the camera's path is smoothed, so that it ignores single steps.


def add_stage(avatar: SceneAvatar, turntable: bool) -> None:
    """The path depends on the scene's whole range, so any part of it renders the same on any machine."""
    scene = bpy.context.scene
    frames = range(scene.frame_start, scene.frame_end + 1)
    samples = sample(avatar.armature, frames)
    pelvis = pelvis_in_world(avatar.armature, samples)
    heading = math.atan2(pelvis[0, 1, 0], pelvis[0, 0, 0])
    joints = (samples.world[:, None] @ samples.pose)[..., :3, 3]

    top = max(float(np.percentile(joints[..., 2].max(1), 99)) + 0.25, 1.0)
    path = _smoothed(pelvis[:, :3, 3], LAG * frame_rate(scene))
    path[:, 2] = top / 2
    reach = float(np.percentile(np.linalg.norm(joints[..., :2] - path[:, None, :2], axis=2).max(1), 95)) + 0.15
    turns = heading + np.arange(len(frames)) / len(frames) * (math.tau if turntable else 0)

    pivot = linked("Camera pivot", None)
    channels = new_action(pivot, "Camera path")
    add_curves(channels, "location", np.array(frames), path)
    add_curves(channels, "rotation_euler", np.array(frames), np.outer(turns, (0, 0, 1)))
    _add_camera(pivot, top / 2, reach)
    _add_surroundings(heading)


def _add_camera(pivot: bpy.types.Object, half_height: float, half_width: float) -> None:
    render = bpy.context.scene.render
    camera = bpy.context.scene.camera = linked("Camera", bpy.data.cameras.new("Camera"))
    camera.data.sensor_fit, camera.data.angle_y = "VERTICAL", math.radians(30)
    half = 1.15 * max(half_height, half_width * render.resolution_y / render.resolution_x)
    camera.parent, camera.rotation_euler = pivot, (math.pi / 2 - PITCH, 0, 0)
    camera.location = Vector((0, -math.cos(PITCH), math.sin(PITCH))) * (half / math.tan(math.radians(15)) + 0.2)
    camera.data.clip_end = 2000


def _add_surroundings(heading: float) -> None:
    scene = bpy.context.scene
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], np.float32) * 500
    floor = linked("Floor", new_mesh("Floor", Surface(corners, np.array([[0, 1, 2], [0, 2, 3]], np.int32))))
    floor.hide_select = True
    shader_of(floor.active_material).inputs["Specular IOR Level"].default_value = 0
    # One sun under an even sky is nearly free of noise at few samples, which matters where there is no denoiser.
    sun = linked("Sun", bpy.data.lights.new("Sun", "SUN"))
    sun.data.energy, sun.data.angle = 1.8, math.radians(10)
    sun.rotation_euler = (math.radians(52), 0, heading - math.radians(35))
    scene.world = bpy.data.worlds.new("Studio")
    if scene.world.node_tree is None:
        scene.world.use_nodes = True
    background = next(node for node in scene.world.node_tree.nodes if node.type == "BACKGROUND")
    scene.world.color, background.inputs["Color"].default_value = BACKDROP, (*BACKDROP, 1.0)
    scene.view_settings.view_transform = "Standard"  # AgX would shift the captured colours.


def _smoothed(path: np.ndarray, sigma: float) -> np.ndarray:
    """Mirrored through its end points, so that the camera keeps pace there too."""
    radius = math.ceil(3 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.pad(path, ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
    return np.stack([np.convolve(axis, kernel / kernel.sum(), "valid") for axis in padded.T], 1)
