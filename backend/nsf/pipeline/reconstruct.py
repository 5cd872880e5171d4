"""The avatar's surface in each frame of a capture."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nsf.avatar.avatar import Avatar
from nsf.avatar.file import Fitted
from nsf.avatar.rig import Rig
from nsf.capture.reading import open_capture
from nsf.capture.recording import Capture
from nsf.capture.segmentation.person import find_person
from nsf.core.devices import CPU
from nsf.core.progress import SILENT, Progress
from nsf.frames_file import Frames, writing_frames
from nsf.pipeline.acting import acted_surface, own_folds
from nsf.pipeline.cloth import Filming
from nsf.pipeline.face import find_looks, followed_face, solved_looks
from nsf.pipeline.fingers import followed_hands
from nsf.pipeline.identity import check_identity
from nsf.pipeline.presets import PRESETS, Preset
from nsf.pipeline.separable import field_registration, in_motion, with_field
from nsf.registration.observations import fingerprint, gather_observations
from nsf.registration.solver import Registration
from nsf.tracking.discontinuities import real_discontinuities
from nsf.tracking.hypotheses import Search
from nsf.tracking.passes import find_anchors, from_anchors, retrack
from nsf.tracking.smooth import smoothed
from nsf.tracking.track import Track, with_sigmas


@torch.no_grad()
def reconstruct_capture(
    avatar: Avatar,
    capture: Capture | str | Path,
    *,
    pose_only: bool = False,
    mesh: str | None = None,
    progress: Progress = SILENT,
) -> Frames:
    """One surface per frame, in the camera frame. With `pose_only`, the depth decides the pose and nothing else.

    A frame in which nobody is found takes its pose from the frames around it.
    """
    capture, rig = capture if isinstance(capture, Capture) else open_capture(capture), avatar.rig(mesh)
    vertices = np.empty((len(capture), len(rig.vertices), 3), np.float32)
    for number, surface in enumerate(_surfaces(avatar, rig, capture, pose_only, progress)):
        vertices[number] = surface
    return Frames(vertices, **_other_arrays(rig, capture))


@torch.no_grad()
def write_reconstruction(
    avatar: Avatar, capture: Capture, path: str | Path, *, pose_only: bool = False, mesh: str | None = None,
    progress: Progress = SILENT,
) -> tuple[int, ...]:  # fmt: skip
    """The file of `reconstruct_capture(...).save(path)`, with a few frames in memory at a time. Gives their shape."""
    rig = avatar.rig(mesh)
    shape = len(capture), len(rig.vertices), 3
    with writing_frames(path, shape, _other_arrays(rig, capture)) as file:
        for surface in _surfaces(avatar, rig, capture, pose_only, progress):
            file.write(surface.data)
    return shape


def _surfaces(avatar: Avatar, rig: Rig, capture: Capture, pose_only: bool, progress: Progress) -> Iterator[np.ndarray]:
    """(V, 3) for each frame, in the recording's own camera frame."""
    device, settings = avatar.surface.vertices.device, PRESETS["default"]
    views = find_person(capture, progress.part(0, 0.1, "Finding the person"), None, settings.segmentation)
    numbers, fine = [view.frame for view in views], settings.registration.fine_surfels
    is_fitted = fingerprint(views) == avatar.fitted.fingerprint
    fitted = avatar.fitted
    if not (is_fitted and pose_only):
        observations = gather_observations(views, capture.camera, device, progress.part(0.1, 0.15, "Reading depth"))
        registration = field_registration(avatar.field, avatar.surface, observations, fine, settings)
        if is_fitted:
            track = Track.of(
                observations, fitted.states, real_discontinuities(registration, fitted.states, settings.tracking)
            )
            if fitted.history is not None:
                track = replace(track, history=fitted.history.to(device))
                registration = with_field(registration, avatar.field, avatar.surface, track)
        else:
            filming, part = Filming(capture.fps, capture.camera_poses), progress.part(0.15, 0.6, "Tracking")
            registration, track = _track(avatar, registration, filming, settings, part)
            check_identity(avatar, capture, registration, track)
            track, fitted = _acted(avatar, capture, registration, track, settings)
        registration, fusion = with_sigmas(registration, track, settings.tracking), Rig.of(avatar.surface, avatar.field)
        folds = own_folds(rig, fusion, registration, track, range(len(views)), settings.tracking)

    motion, refined = fitted.motion(numbers, range(len(capture)), capture.fps), set(() if pose_only else numbers)
    history = fitted.history_at(numbers, range(len(capture)))
    for number in progress.part(0.6, 1, "Posing").over(range(len(capture))):
        posed = acted_surface(rig, motion, number, history) + (next(folds) if number in refined else 0)
        yield posed.numpy() @ capture.to_recorded.T.astype(np.float32)


def _other_arrays(rig: Rig, capture: Capture) -> dict[str, Any]:
    faces, uv = rig.faces, rig.uv
    if np.linalg.det(capture.to_recorded) < 0:  # A mirror image has its faces the other way round.
        faces, uv = faces.flip(1), None if uv is None else uv.flip(1)
    parts = {"faces": faces, "uv": uv, "texture": rig.texture, "outer": rig.outer}
    return {name: part.numpy(force=True) for name, part in parts.items() if part is not None}


def _acted(
    avatar: Avatar, capture: Capture, registration: Registration, track: Track, settings: Preset
) -> tuple[Track, Fitted]:
    """With the fingers, and what the colour shows of the face."""
    fingers, expressions, observations = avatar.fitted.fingers, None, registration.observations
    if character := avatar.character and avatar.character.to(CPU):
        if fingers is not None:
            track, fingers = followed_hands(character, fingers, registration, track, capture)
        looks = solved_looks(character, find_looks(character, capture, observations, track, settings), settings.face)
        track, expressions = followed_face(character, looks, track, np.array(observations.numbers) / capture.fps)
    return track, Fitted("", track.states, fingers, expressions, track.history)


def _track(
    avatar: Avatar, fine: Registration, filming: Filming, settings: Preset, progress: Progress
) -> tuple[Registration, Track]:
    """The first pass has loose clothes at rest. Each later one gives them the momentum of the poses so far."""
    tracking, clothes = settings.tracking, (avatar.field, avatar.surface)
    coarse = field_registration(*clothes, fine.observations, settings.registration.surfels, settings)
    track = from_anchors(Search(coarse, 0.015, tracking), find_anchors(coarse, tracking), progress.part(0.15, 0.4))
    for turn, part in enumerate((progress.part(0.4, 0.65), progress.part(0.65, 0.9))):
        track = retrack(Search(with_sigmas(coarse, track, tracking), 0.008, tracking), track, turn, part)
        if avatar.field.drape and not turn:
            coarse, track = in_motion(coarse, *clothes, track, filming)
    if avatar.field.drape:
        fine, track = in_motion(fine, *clothes, track, filming)
    track = smoothed(with_sigmas(fine, track, tracking), track, 0.003, 5, tracking)
    return in_motion(fine, *clothes, track, filming) if avatar.field.drape else (fine, track)
