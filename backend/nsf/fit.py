"""A capture becomes an avatar: the stages, in order."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from nsf.avatar import Avatar, Fitted
from nsf.body.model import built_in_body
from nsf.body.smpl_file import load_smpl_body
from nsf.capture.person import find_person
from nsf.capture.reading import Capture, open_capture
from nsf.device import choose_device, describe_device
from nsf.errors import NsfError
from nsf.field.surface import SurfaceField
from nsf.field.train import field_proxy, train_field
from nsf.fusion.meshes import check_mesh_kind, remesh
from nsf.fusion.stance import in_stance
from nsf.motion.given import load_given_poses
from nsf.progress import SILENT, Progress
from nsf.reconstruct import refined_surfaces
from nsf.report import Report
from nsf.rig import Rig
from nsf.scan import Scan, ScanSettings, fuse_scan, track_body
from nsf.texture.atlas import unwrap
from nsf.texture.bake import bake_texture
from nsf.texture.shots import Shot
from nsf.tracking.discs import DISCS, lay_discs
from nsf.tracking.evidence import fingerprint, gather_evidence
from nsf.tracking.proxy import Proxy
from nsf.tracking.track import coverage, errors
from nsf.tracking.world import performance


@dataclass(frozen=True)
class Preset:
    scan: ScanSettings
    field_steps: int = 100
    shots: int = 30
    texture_size: int = 2048


PRESETS = {"draft": Preset(ScanSettings(256, 200_000, False), 25, 10, 1024), "default": Preset(ScanSettings())}


@dataclass
class _Stages:
    """Gives each stage its share of the progress bar, and times it."""

    progress: Progress
    seconds: dict[str, float] = field(default_factory=dict)
    done: float = 0.0

    @contextmanager
    def __call__(self, name: str, share: float) -> Iterator[Progress]:
        start, part = time.perf_counter(), self.progress.part(self.done, self.done + share, name)
        part(0)
        yield part
        self.done, self.seconds[name] = self.done + share, time.perf_counter() - start


@torch.no_grad()
def fit_avatar(
    capture: Capture | str | Path,
    *,
    preset: str = "default",
    device: str = "auto",
    mesh: str | None = None,
    frames: range | None = None,
    poses: str | Path | None = None,
    body: str | Path | None = None,
    progress: Progress = SILENT,
) -> Avatar:
    if preset not in PRESETS:
        raise NsfError(f"Unknown preset {preset!r}. Choose {', '.join(PRESETS)}.")
    settings, where, stage = PRESETS[preset], choose_device(device), _Stages(progress)
    mesh = mesh or str(settings.scan.resolution)
    check_mesh_kind(mesh)
    capture = capture if isinstance(capture, Capture) else open_capture(capture)
    model = (load_smpl_body(body) if body else built_in_body()).to(where)
    given = load_given_poses(poses) if poses else None
    with stage("Finding the person", 0.06) as part:
        views = find_person(capture, part.part(0, 0.6), frames)
        evidence = gather_evidence(views, capture.camera, where, part.part(0.6, 1))
    with stage("Tracking", 0.32) as part:
        figure, track = track_body(model, evidence, given, settings.scan, part)
    with stage("Fusing", 0.32) as part:
        scan = fuse_scan(figure, views, evidence, track, settings.scan, part)
    with stage("Learning the clothes", 0.15) as part:
        learned, scan = _learn(scan, settings, part)
    with stage("Texturing", 0.15) as part:
        uv, texture = _paint(scan, learned, capture, settings, part) if capture.has_color else (None, None)
    proxy = field_proxy(learned, scan.surface, lay_discs(scan.surface, DISCS))
    asked = set(range(len(capture))).intersection(range(len(capture)) if frames is None else frames)
    report = _report(scan, proxy, asked, texture is not None, stage.seconds)
    motion, fitted = (
        performance(proxy, evidence, scan.track.states, capture.fps),
        Fitted(fingerprint(views), scan.track.states),
    )
    return Avatar(scan.surface, settings.scan.resolution, mesh, scan.body, learned, uv, texture, motion, fitted, report)


def _learn(scan: Scan, settings: Preset, progress: Progress) -> tuple[SurfaceField, Scan]:
    carrier = remesh(scan.surface, scan.body, "128")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        learned = SurfaceField(in_stance(carrier), carrier.faces).to(carrier.vertices.device)
        track = train_field(learned, scan.surface, scan.evidence, scan.track, settings.field_steps, progress)
    return learned.requires_grad_(False), replace(scan, track=track)


def _paint(
    scan: Scan, learned: SurfaceField, capture: Capture, settings: Preset, progress: Progress
) -> tuple[Tensor, Tensor]:
    surface, frames, shots = scan.surface, scan.track.some(settings.shots), []
    rig = Rig(surface.joints, surface.vertices, surface.faces, surface.weights, *learned.bake(surface))
    surfaces = refined_surfaces(learned, rig, scan.evidence, scan.views, scan.track, frames)
    for frame in progress.part(0, 0.2).over(frames.tolist()):
        view, posed = scan.views[frame], next(surfaces)
        if (color := capture.frame(view.frame).color) is not None:
            shots.append(Shot(posed, view, color, color.shape[1] // capture.camera.width))
    uv = unwrap(surface.vertices, surface.faces)
    return uv, bake_texture(surface.vertices, surface.faces, uv, shots, settings.texture_size, progress.part(0.3, 1))


def _report(scan: Scan, proxy: Proxy, asked: set[int], textured: bool, seconds: dict[str, float]) -> Report:
    evidence, track = scan.evidence, scan.track
    good = {evidence.numbers[frame] for frame in track.good.tolist()}
    return Report(
        frames_used=len(good),
        frames_empty=sorted(asked - set(evidence.numbers)),
        frames_lost=sorted(set(evidence.numbers) - good),
        depth_error=float(errors(proxy, evidence, track.states)[0][track.good].median()),
        coverage=coverage(proxy, evidence, track),
        height=float(scan.surface.vertices[:, 1].max()),
        textured=textured,
        device=describe_device(track.states.device),
        seconds=seconds,
    )
