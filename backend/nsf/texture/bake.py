"""The texture: colour frames are aligned, freed of the room's light, and blended from the best views of each point."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.core.devices import CPU, shared_out
from nsf.core.progress import SILENT, Progress
from nsf.geometry.mesh import neighbour_mean, smooth, subdivide
from nsf.geometry.pixels import sample_image
from nsf.texture.alignment import blend_in_view, levelling_gains, refine_flow
from nsf.texture.atlas import subdivided, texture_size
from nsf.texture.contact import Contact, Probes
from nsf.texture.filling import MID_GREY, fill_unseen
from nsf.texture.lighting import fit_lights
from nsf.texture.regions import OwnHands, regions_of
from nsf.texture.settings import TextureSettings
from nsf.texture.shots import Shot
from nsf.texture.skin import find_complexion, with_unseen_skin, without_strays
from nsf.texture.texels import paint_texels
from nsf.texture.visibility import Projection, project


@torch.no_grad()
def bake_texture(
    surface: Body, uv: Tensor, shots: Sequence[Shot], settings: TextureSettings, progress: Progress = SILENT,
    hands: OwnHands | None = None,
) -> Tensor:  # fmt: skip
    """The square uint8 texture of `surface` with atlas `uv` (F, 3, 2), as large as the colour's detail needs.

    The work is on images, so it is done on the CPU. The result is on the device of `surface`.
    """
    device, surface, uv = surface.vertices.device, surface.to(CPU), uv.cpu()
    size = texture_size(surface.vertices, surface.faces, uv, [shot.color_pixel for shot in shots], settings)
    vertices, faces, uv, coarser = subdivided(surface.vertices, surface.faces, uv, size)

    def finer(values: Tensor) -> Tensor:
        for level in coarser:
            values = subdivide(values, level)[0]
        return values

    hands = hands and hands._replace(vertices=finer(hands.vertices.float()) > 0.75)
    regions = regions_of(replace(surface, vertices=vertices, weights=finer(surface.weights)), hands)
    probes = Probes(vertices, settings)
    distance = float(np.median([shot.distance for shot in shots] or 0))

    def projected(shot: Shot) -> tuple[Projection, Contact] | None:
        posed = finer(shot.vertices.cpu())
        view = project(shot, posed, faces, regions.hands.any(1), distance, settings)
        return (view, probes.contact(posed)) if view else None

    usable = list(filter(None, shared_out(projected, shots, progress=progress.part(0, 0.3))))
    if not usable:
        return torch.full((size, size, 3), int(MID_GREY), dtype=torch.uint8, device=device)
    views, contacts = [view for view, _ in usable], [contact for _, contact in usable]
    every, lights = range(len(views)), fit_lights(views, vertices, settings)
    views = probes.told_apart(views, contacts, lights)
    if complexion := find_complexion(views, contacts, lights, regions, settings):
        views = shared_out(lambda at: without_strays(views[at], lights[at], complexion, regions, settings), every)
    flows = [np.zeros((*each.trust.shape, 2), np.float32) for each in views]

    def in_view(at: int, blend: Tensor, known: Tensor) -> tuple[Projection, np.ndarray, np.ndarray, np.ndarray]:
        return views[at], flows[at], *blend_in_view(views[at], blend * lights[at], known)

    def aligned(blur: float) -> list[np.ndarray]:
        blend, _, known = _consensus(views, flows, lights, settings)
        return shared_out(lambda at: refine_flow(*in_view(at, blend, known), blur, settings), every)

    for blur in progress.part(0.3, 0.6).over(settings.flow_blurs):
        flows = aligned(blur)
    blend, merits, known = _consensus(views, flows, lights, settings)

    mean = neighbour_mean(faces, len(vertices))
    colors, sure = with_unseen_skin(blend, known == 1, complexion, mean) if complexion else (blend, known == 1)
    filled = fill_unseen(colors, sure, vertices, faces, mean, settings)
    shares = _best_views(merits, regions.face, mean, settings) * known[:, None]
    base = filled * (1 - shares.sum(1, keepdim=True))

    def brush(at: int) -> tuple[Tensor, Tensor]:
        gains = levelling_gains(*in_view(at, blend, known), settings) / lights[at] * shares[:, at, None]
        scale = gains.new_tensor(np.divide(views[at].photo.shape[1::-1], views[at].trust.shape[::-1]))
        return (_moved(views[at].places, flows[at]) + 0.5) * scale - 0.5, gains

    brushes = shared_out(brush, every, progress=progress.part(0.7, 0.8))
    places, gains = (torch.stack(parts, 1) for parts in zip(*brushes, strict=True))
    photos = [each.photo for each in views]
    return paint_texels(faces, uv, size, base, photos, places, gains, progress.part(0.8, 1)).to(device)


def _moved(places: Tensor, flow: np.ndarray) -> Tensor:
    return places + sample_image(torch.from_numpy(flow), places)


def _consensus(
    views: list[Projection], flows: list[np.ndarray], lights: list[Tensor], settings: TextureSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Each vertex's colour (V, 3) by a robust mean, its views' merits (V, S), and how well it is known (V,), 0 to 1."""
    count = len(views[0].places)

    def observed(index: int) -> tuple[Tensor, Tensor, Tensor]:
        each = views[index]
        colors, trust = each.observe(_moved(each.places.index_select(0, each.seen), flows[index]))
        return (colors / lights[index].index_select(0, each.seen)).T, trust * each.quality.square(), each.seen

    observations = shared_out(observed, range(len(views)))
    colors, merits, vertex = (torch.cat(parts, -1) for parts in zip(*observations, strict=True))

    def weighted_mean(weights: Tensor) -> Tensor:
        sums = torch.stack([vertex.bincount(part, count) for part in (*(colors * weights), weights)])
        return sums[:3] / sums[3].clamp(min=1e-20)

    dissent = (colors - weighted_mean(merits).index_select(1, vertex)).square().sum(0) / settings.dissent**2
    believed = merits / (1 + dissent)
    table = merits.new_zeros(len(views), count)
    for row, each, part in zip(table, views, believed.split([len(each.seen) for each in views]), strict=True):
        row.index_copy_(0, each.seen, part)
    known = (table.amax(0) / settings.barely_seen - 0.5).clamp(0, 1)
    return weighted_mean(believed).T.contiguous(), table.T, known


def _best_views(merits: Tensor, face: Tensor, mean: Tensor, settings: TextureSettings) -> Tensor:
    """Shares (V, S) that add up to 1, or to 0 where nothing is seen. A view fades out before it is dropped."""
    merits = merits.contiguous()
    merits[face, merits[face].sum(0).argmax()] *= settings.portrait
    merits = torch.minimum(smooth(merits, mean, 4), 2 * merits).square()
    if merits.shape[1] > settings.views_per_point:
        merits = (merits - 0.99 * merits.topk(settings.views_per_point + 1).values[:, -1:]).clamp(min=0)
    shares = merits / merits.sum(1, keepdim=True).clamp(min=1e-30)
    shares = (shares - 0.01).clamp(min=0)  # Less would not show, and takes as long to paint.
    return shares / shares.sum(1, keepdim=True).clamp(min=1e-30)
