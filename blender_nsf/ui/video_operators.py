# mypy: disable-error-code="valid-type"
"""A deforming mesh from video, and a depth capture from an animated mesh."""

from dataclasses import replace
from math import pi
from pathlib import Path
from typing import ClassVar

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, IntVectorProperty, StringProperty
from mathutils import Matrix

from nsf.core.errors import NsfError
from nsf.core.files import FOLDER, check_outputs
from nsf.protocol.captures import Simulate
from nsf.protocol.videos import ReconstructVideo

from ..client import Steps
from ..installed import preferences, session
from ..scene import deformation
from ..scene.objects import leave_edit_modes
from ..scene.scans import scan_frames
from .files import files_in_use
from .tasks import Long, Quick, full_path, show_textures


def _video_request() -> ReconstructVideo:
    settings = bpy.context.scene.nsf
    first, last = (settings.video_first, settings.video_last) if settings.use_video_range else (0, None)
    request = ReconstructVideo("", settings.video_preset, preferences().device, settings.fixed_camera)
    request = replace(
        request, first=first, last=last, reference=first + settings.reference if settings.reference else None
    )
    if settings.video_kind == "CLIP" and settings.clip:
        tracks = deformation.clip_tracks(settings.clip, first + settings.reference)
        return replace(request, source=settings.clip.name, reference=first + settings.reference, tracks=tracks)
    if settings.video_kind == "FILE" and settings.video_is_tracks:
        order = None if settings.order == "auto" else settings.order
        return replace(request, source=str(full_path(settings.video)), order=order)
    if settings.video_kind == "FILE" and settings.video:
        box, mask = settings.box[:] if settings.use_box else None, settings.mask and str(full_path(settings.mask))
        return replace(request, source=str(full_path(settings.video)), box=box and list(box), mask=mask or None)
    raise NsfError("No source is chosen.", "Pick a video, a folder of images, a file of tracks or a Movie Clip.")


class NSF_OT_reconstruct_video(Long):
    """Make a textured mesh with keyframed shape keys, and its camera, from footage of something that deforms"""

    bl_idname, bl_label = "nsf.reconstruct_video", "Reconstruct from video"
    renamed: ClassVar[dict[str, str]] = {"frames": "use_video_range", "preset": "video_preset"}

    def steps(self) -> Steps[str]:
        request = _video_request()
        result = yield from session.apart(request)
        show_textures()
        return f"Reconstructed {deformation.add_deformation(full_path(request.source).stem, result).name}"


class NSF_OT_flip_depth(Quick):
    """Swap near and far. Footage from one camera cannot tell a bump from a hollow"""

    bl_idname, bl_label = "nsf.flip_depth", "Flip depth"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return bool(context.object and deformation.RECORD in context.object and context.object.data.shape_keys)

    def act(self, context: bpy.types.Context) -> str:
        deformation.flip_depth(context.object)
        return "Flipped the depth"


def _chosen_meshes(context: bpy.types.Context) -> list[bpy.types.Object]:
    family = (each for selected in context.selected_objects for each in (selected, *selected.children_recursive))
    return list(dict.fromkeys(each for each in family if each.type == "MESH" and each.visible_get()))


class NSF_OT_simulate(Long):
    """Film the selected meshes and their children on a turntable, with a depth camera, over the scene's frame range"""

    bl_idname, bl_label = "nsf.simulate", "Simulate capture"
    bl_options: ClassVar[set[str]] = set()
    directory: StringProperty(subtype="DIR_PATH")
    frames: IntProperty(name="Frames", default=120, min=1, max=2000)
    size: IntVectorProperty(
        name="Size",
        description="Of the depth image. 0 is the device's own: 640 by 576, or a phone's 192 by 256",
        size=2,
        min=0,
        max=4096,
        subtype="XYZ",
    )
    turn: FloatProperty(name="Turn", description="Of the turntable over the whole clip, in degrees", default=360)
    scale: FloatProperty(name="Scale", description="Metres per unit of the scene", default=1, min=1e-6, precision=4)
    up: EnumProperty(name="Up axis", items=[(axis, axis.title(), "") for axis in "zy"])
    room: BoolProperty(name="Room", description="Add a floor, a wall and furniture")
    noise: BoolProperty(name="Sensor noise")
    flaws: EnumProperty(
        name="Flaws",
        items=[
            ("none", "None", "A perfect camera"),
            ("kinect", "Kinect", "No depth on dark surfaces, and colour that is late, offset and lit from one side"),
            ("phone", "Phone", "Coarse, smooth depth and fine colour, from a hand-held camera in a room"),
        ],
    )

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return bool(_chosen_meshes(context))

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def steps(self) -> Steps[str]:
        leave_edit_modes()
        folder, (width, height) = str(full_path(self.directory)), self.size
        check_outputs(files_in_use(), (Path(folder), FOLDER))
        to_room = Matrix.Rotation(pi / 2 if self.up == "y" else 0, 4, "X") @ Matrix.Scale(self.scale, 4)
        scans, texture = scan_frames(_chosen_meshes(bpy.context), self.frames, to_room)
        request = Simulate(folder, scans, texture, width, height, self.turn, self.room, self.noise, self.flaws)
        yield from session.apart(request)
        bpy.context.scene.nsf.recording = folder
        return f"Wrote a capture and its ground truth to {folder}"


CLASSES = (NSF_OT_reconstruct_video, NSF_OT_flip_depth, NSF_OT_simulate)
