"""A deforming mesh from tracks or a video, laid out for Blender."""

from pathlib import Path

import numpy as np

from nsf.errors import NsfError
from nsf.export.surface import png
from nsf.motion.kinematics import axis_angles
from nsf.nrsfm.fit import reconstruct_video
from nsf.nrsfm.plot import plot_codes
from nsf.nrsfm.tracks import MOST_FRAMES, Tracks
from nsf.nrsfm.video import Video
from nsf.progress import Progress
from nsf.protocol import Deformation, ReconstructVideo
from nsf.server.conversions import to_surface, z_up

Y_UP = np.array([1, -1, -1], np.float32)  # From the camera's axes.


def reconstruct(request: ReconstructVideo, progress: Progress) -> Deformation:
    whole = request.first == 0 and request.last is None
    mesh = reconstruct_video(
        _source(request),
        box=request.box and tuple(request.box),  # type: ignore[arg-type]
        mask=request.mask,
        frames=None if whole else range(request.first, (MOST_FRAMES if request.last is None else request.last) + 1),
        reference=request.reference,
        preset=request.preset,
        fixed_camera=request.fixed_camera,
        device=request.device,
        progress=progress,
    )
    if not len(mesh.faces):
        raise NsfError(f"{request.source}: the points lie on a line in the reference frame. Choose another.")
    unit = 1 / float(np.ptp(mesh.mean, axis=0).max())
    if mesh.texture is None:
        middle, (width, height) = mesh.centres.mean(0), np.ptp(mesh.centres, axis=0) + 1.5 * mesh.scales.max() / unit
    else:
        height, width = mesh.texture.shape[:2]
        middle = np.array([width - 1, height - 1]) / 2
    views = np.column_stack([(middle - mesh.centres) * Y_UP[:2], np.full(len(mesh.scales), height)])
    return Deformation(
        to_surface(mesh.mean * Y_UP * unit, mesh.faces, mesh.uv, mesh.texture),
        z_up(mesh.keys * Y_UP * unit),
        mesh.weights,
        z_up(-axis_angles(mesh.rotations) * Y_UP),
        views * unit / mesh.scales[:, None],
        float(width / height),
        float(mesh.fps),
        mesh.lines(),
        png(plot_codes(mesh)),
    )


def _source(request: ReconstructVideo) -> str | Tracks:
    tracks, image = request.tracks, None
    if tracks is None:
        return request.source
    if tracks.footage:
        video = Video(Path(tracks.footage), range(tracks.footage_frame, tracks.footage_frame + 1))
        image = next((frame[..., ::-1].copy() for frame in video), None)
    return Tracks(tracks.positions, image=image, reference=request.reference or 0, fps=tracks.fps, name=request.source)
