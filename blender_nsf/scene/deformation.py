"""A mesh reconstructed from video, with its camera, and the tracks of a Movie Clip that can be its source.

The mesh object holds a record under "nsf_video". Version 1 has `version`, `report`, `plot` (an image) and `pivot`,
the empty that carries the camera.
"""

import math
import re
from pathlib import Path

import bpy
import numpy as np

from nsf.core.errors import NsfError
from nsf.protocol.videos import ClipTracks, Deformation

from .curves import add_curves, channels_of, make_room, new_action
from .keys import add_animated_keys, points_of
from .materials import packed_image
from .meshes import new_mesh
from .objects import leave_edit_modes, linked, select_alone
from .skeleton import quaternions

RECORD = "nsf_video"


def add_deformation(name: str, result: Deformation) -> bpy.types.Object:
    """At the 3D cursor and selected. Its camera, which becomes the scene's, sees it as the footage did."""
    leave_edit_modes()
    scene = bpy.context.scene
    frames = make_room(scene, len(result.weights), result.fps)
    body = linked(name, new_mesh(name, result.surface))
    body.location = scene.cursor.location
    add_animated_keys(body, result.keys, result.weights, frames)

    pivot, camera = linked(f"{name} pivot", None, body), bpy.data.cameras.new(f"{name} camera")
    pivot.rotation_mode, pivot.empty_display_size = "QUATERNION", 0.1
    add_curves(new_action(pivot, pivot.name), "rotation_quaternion", frames, quaternions(result.turns))
    camera.sensor_fit = "VERTICAL"
    if result.heights is None:
        camera.angle_y = result.angle
    else:
        camera.type = "ORTHO"
        add_curves(new_action(camera, f"{name} zoom"), "ortho_scale", frames, result.heights[:, None])
    scene.camera = linked(camera.name, camera, pivot)
    scene.camera.rotation_euler = (math.pi / 2, 0, 0)
    add_curves(new_action(scene.camera, camera.name), "location", frames, result.places)
    scene.render.resolution_x = 2 * round(scene.render.resolution_y * result.aspect / 2)

    plot = packed_image(f"{name} codes", result.plot)
    body[RECORD] = {"version": 1, "report": "\n".join(result.report), "plot": plot, "pivot": pivot}
    select_alone(body)
    return body


def flip_depth(body: bpy.types.Object) -> None:
    """Swap the mesh and the camera's path for their mirror twins, which footage can hardly tell from them."""
    leave_edit_modes()
    keys = body.data.shape_keys
    for key in keys.key_blocks:
        key.points.foreach_set("co", (points_of(key) * np.array([1, -1, 1], np.float32)).ravel())
    body.data.vertices.foreach_set("co", points_of(keys.reference_key).ravel())
    body.data.update()
    pivot = body[RECORD].get("pivot")
    channels = pivot and channels_of(pivot)
    for curve in channels.fcurves if channels else ():
        if curve.data_path == "rotation_quaternion" and curve.array_index in (1, 3):
            points = np.empty((len(curve.keyframe_points), 2), np.float32)
            curve.keyframe_points.foreach_get("co", points.ravel())
            curve.keyframe_points.foreach_set("co", (points * np.array([1, -1], np.float32)).ravel())
            curve.update()
    bpy.context.scene.frame_set(bpy.context.scene.frame_current)


def clip_tracks(clip: bpy.types.MovieClip, reference: int) -> ClipTracks:
    """The markers of the clip's active tracking object. `reference` counts from 0, and Blender's markers from 1."""
    tracks, (width, height) = clip.tracking.objects.active.tracks, clip.size
    if not (tracks and width):
        raise NsfError("has no tracks, or no footage.", "Track some points in the Movie Clip Editor.", file=clip.name)
    positions = np.full((clip.frame_duration, len(tracks), 2), np.nan, np.float32)
    for point, track in enumerate(tracks):
        for marker in track.markers:
            if not marker.mute and 1 <= marker.frame <= len(positions):
                positions[marker.frame - 1, point] = marker.co
    path, frame = Path(bpy.path.abspath(clip.filepath, library=clip.library)), reference + clip.frame_offset
    if clip.source == "SEQUENCE":
        stem = re.sub(r"\d+(?=\D*$)", lambda digits: str(int(digits[0]) + frame).zfill(len(digits[0])), path.stem)
        path, frame = path.with_stem(stem), 0
    pixels = positions * (width, -height) + (-0.5, height - 0.5)
    return ClipTracks(pixels, str(path) if path.is_file() else None, frame, clip.fps or 24.0)
