"""A deforming mesh from tracks or a video, laid out for Blender."""

import sys
from pathlib import Path

from nsf.body.kinematics import axis_angles, turned
from nsf.core.errors import NsfError
from nsf.core.progress import Progress
from nsf.export.surface import png
from nsf.nrsfm.fit import reconstruct_video
from nsf.nrsfm.glb import Y_UP, staging
from nsf.nrsfm.plot import plot_codes
from nsf.nrsfm.reading import read_tracks
from nsf.nrsfm.tracks import Tracks
from nsf.nrsfm.video import Video
from nsf.protocol.videos import Deformation, ReconstructVideo
from nsf.server.conversions import to_surface, z_up


def reconstruct(request: ReconstructVideo, progress: Progress) -> Deformation:
    whole = request.first == 0 and request.last is None
    mesh = reconstruct_video(
        _source(request),
        box=request.box and tuple(request.box),  # type: ignore[arg-type]
        mask=request.mask,
        frames=None if whole else range(request.first, sys.maxsize if request.last is None else request.last + 1),
        reference=request.reference,
        preset=request.preset,
        fixed_camera=request.fixed_camera,
        device=request.device,
        progress=progress,
    )
    if not len(mesh.faces):
        raise NsfError("the points lie on a line in the reference frame.", "Choose another.", file=request.source)
    unit, camera = staging(mesh)
    return Deformation(
        to_surface(mesh.mean * Y_UP * unit, mesh.faces, mesh.uv, mesh.texture),
        z_up(mesh.keys * Y_UP * unit),
        mesh.weights,
        z_up(axis_angles(camera.rotations)),
        z_up(turned(camera.rotations.swapaxes(1, 2), camera.positions)),
        camera.height / mesh.scales if camera.orthographic else None,
        0.0 if camera.orthographic else float(camera.height),
        float(camera.aspect),
        float(mesh.fps),
        mesh.lines(),
        png(plot_codes(mesh)),
    )


def _source(request: ReconstructVideo) -> str | Tracks:
    tracks, image = request.tracks, None
    if tracks is None:
        return read_tracks(request.source, request.order) if request.order else request.source
    if tracks.footage:
        video = Video(Path(tracks.footage), range(tracks.footage_frame, tracks.footage_frame + 1))
        image = next((frame[..., ::-1].copy() for frame in video), None)
    return Tracks(tracks.positions, image=image, reference=request.reference or 0, fps=tracks.fps, name=request.source)
