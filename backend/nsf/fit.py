"""A capture becomes an avatar: the stages, in order."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from nsf.avatar import Avatar, Fitted
from nsf.body.model import Body, built_in_body
from nsf.body.skinning import strongest_weights
from nsf.body.smpl_file import load_smpl_body
from nsf.capture.person import find_person
from nsf.capture.reading import Capture, open_capture
from nsf.capture.recording import spread
from nsf.capture.view import View
from nsf.device import choose_device, describe_device
from nsf.errors import NsfError
from nsf.field.surface import SurfaceField
from nsf.field.train import field_proxy, train_field
from nsf.fusion.fuse import fuse, skinning_field, unposed_cloud
from nsf.fusion.meshes import check_mesh_kind, remesh
from nsf.fusion.skirt import find_hem
from nsf.fusion.stance import in_stance
from nsf.geometry.rotations import to_matrix
from nsf.progress import SILENT, Progress
from nsf.reconstruct import FINE_DISCS, refined_surfaces
from nsf.report import Report
from nsf.rig import Rig
from nsf.texture.atlas import unwrap
from nsf.texture.bake import bake_texture
from nsf.texture.shots import Shot
from nsf.tracking.deform import demands
from nsf.tracking.discs import lay_discs
from nsf.tracking.evidence import Evidence, fingerprint, gather_evidence
from nsf.tracking.shape import Figure, make_figure
from nsf.tracking.track import Track, errors, find_body, polish, reshape, retrack
from nsf.tracking.world import performance


@dataclass(frozen=True)
class Preset:
    resolution: int = 512
    points: int = 1_000_000
    """Fused in all: about ten for each vertex."""
    rounds: int = 2
    """Of tracking against the shape so far."""
    field_steps: int = 100
    shots: int = 30
    texture_size: int = 2048


PRESETS = {"draft": Preset(256, 200_000, 1, 30, 10, 1024), "default": Preset()}
FUSED_FRAMES = 200
DEBUG = lambda *a: None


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
    body: str | Path | None = None,
    progress: Progress = SILENT,
) -> Avatar:
    if preset not in PRESETS:
        raise NsfError(f"Unknown preset {preset!r}. Choose {', '.join(PRESETS)}.")
    settings, where, stage = PRESETS[preset], choose_device(device), _Stages(progress)
    mesh = mesh or str(settings.resolution)
    check_mesh_kind(mesh)
    capture = capture if isinstance(capture, Capture) else open_capture(capture)
    model = (load_smpl_body(body) if body else built_in_body()).to(where)
    with stage("Finding the person", 0.06) as part:
        views = find_person(capture, part.part(0, 0.6), frames)
        evidence = gather_evidence(views, capture.camera, where, part.part(0.6, 1))
    with stage("Tracking", 0.32) as part:
        figure, track = _track_body(model, evidence, settings, part)
    with stage("Fusing", 0.32) as part:
        surface, track = _fuse(figure, views, evidence, track, settings, part)
    with stage("Learning the clothes", 0.15) as part:
        clothed = replace(figure.clothed(), joints=surface.joints, weights=strongest_weights(model.weights))
        lift = surface.vertices[:, 1].min() * surface.vertices.new_tensor([0, 1, 0])
        surface, clothed = (
            replace(each, vertices=each.vertices - lift, joints=each.joints - lift) for each in (surface, clothed)
        )
        carrier, discs = remesh(surface, clothed, "128"), lay_discs(surface, FINE_DISCS)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            learned = SurfaceField(in_stance(carrier), carrier.faces).to(where)
            for index in range(settings.rounds):
                used = _some(track, FUSED_FRAMES)
                if index == 0:
                    learned.decoder.encoder.remember(to_matrix(track.states[used, 1:]))
                    learned.decoder.basis[-1].weight.mul_(0.1)
                    learned.decoder.basis[-1].bias.zero_()
                train_field(
                    learned,
                    surface,
                    discs,
                    evidence,
                    used,
                    track.states[used],
                    0.01,
                    settings.field_steps,
                    part.part(index / settings.rounds, (index + 1) / settings.rounds),
                )
                proxy = field_proxy(learned, surface, discs)
                track = polish(proxy, evidence, track, 0.007, 3)
        learned.requires_grad_(False)
    uv = texture = None
    with stage("Texturing", 0.15) as part:
        if capture.has_color:
            used = _some(track, settings.shots)
            rig = Rig(surface.joints, surface.vertices, surface.faces, surface.weights, *learned.bake(surface))
            shots = []
            for frame, posed in zip(
                used.tolist(), refined_surfaces(learned, rig, evidence, views, used, track.states[used]), strict=True
            ):
                if (color := capture.frame(views[frame].frame).color) is not None:
                    shots.append(Shot(posed, views[frame], color, color.shape[1] // capture.camera.width))
            uv = unwrap(surface.vertices, surface.faces)
            texture = bake_texture(surface.vertices, surface.faces, uv, shots, settings.texture_size, part.part(0.2, 1))
    used = _some(track, 40)
    seen = demands(proxy, evidence, used, track.states[used], 0.01).curvature.diagonal(dim1=1, dim2=2).sum((0, 2))
    good = [evidence.numbers[frame] for frame in track.good.tolist()]
    report = Report(
        frames_used=len(good),
        frames_empty=sorted(
            set(range(len(capture)) if frames is None else frames).intersection(range(len(capture)))
            - set(evidence.numbers)
        ),
        frames_lost=sorted(set(evidence.numbers) - set(good)),
        depth_error=float(errors(proxy, evidence, track.states)[0][track.good].median()),
        coverage=float((seen > 300).float().mean()),
        height=float(surface.vertices[:, 1].max()),
        textured=texture is not None,
        device=describe_device(where),
        seconds=stage.seconds,
    )
    motion = performance(proxy, evidence, track.states, capture.fps)
    return Avatar(
        surface,
        settings.resolution,
        mesh,
        clothed,
        learned,
        uv,
        texture,
        motion,
        Fitted(fingerprint(views), track.states),
        report,
    )


def _some(track: Track, count: int) -> Tensor:
    return track.good[spread(range(len(track.good)), count)]


def _show(progress: Progress, fraction: float, body: Body) -> None:
    progress(fraction, (body.vertices.cpu().numpy(), body.faces.cpu().numpy()))


def _track_body(model: Body, evidence: Evidence, settings: Preset, progress: Progress) -> tuple[Figure, Track]:
    figure, track = find_body(model, evidence, progress.part(0, 0.3))
    DEBUG("first", figure.clothed(), track)
    for index, scale in enumerate((0.015, 0.01)[: settings.rounds]):
        part = progress.part(0.3, 1).part(index / settings.rounds, (index + 1) / settings.rounds)
        figure, track = reshape(figure, evidence, track, scale, 4)
        _show(part, 0.4, figure.clothed())
        track = retrack(figure.proxy(), evidence, track, scale, index % 2 == 0, part.part(0.4, 1))
        DEBUG("body", figure.clothed(), track)
    return figure, track


def _fuse(
    figure: Figure, views: list[View], evidence: Evidence, track: Track, settings: Preset, progress: Progress
) -> tuple[Body, Track]:
    bare = figure.bare()
    hem = find_hem(bare, evidence, track.good, track.states[track.good])
    weights = skinning_field(bare, figure.clothed(), hem)
    for index in range(settings.rounds):
        part, last = progress.part(index / settings.rounds, (index + 1) / settings.rounds), index == settings.rounds - 1
        used = _some(track, FUSED_FRAMES if last else 60)
        cloud = unposed_cloud(
            [views[frame] for frame in used.tolist()],
            track.states[used],
            figure.proxy(),
            weights,
            settings.points // (1 if last else 4),
            part.part(0, 0.2),
        )
        surface = fuse(
            figure.clothed(),
            None if index else hem,
            cloud,
            weights,
            settings.resolution,
            2 * evidence.noise if last else 0.024,
            min(8, len(used) / 4),
        )
        _show(part, 0.4, surface)
        DEBUG("fused", surface, track)
        if not last:
            figure, track = reshape(make_figure(surface), evidence, track, 0.01, 4)
            track = retrack(figure.proxy(), evidence, track, 0.008, True, part.part(0.6, 1))
            DEBUG("again", figure.clothed(), track)
    return surface, track
