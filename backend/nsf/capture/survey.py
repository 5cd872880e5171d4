"""A first look at a few frames: where the person stands, where the floor is, and what the empty room looks like."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from nsf.capture.camera import Camera
from nsf.capture.figures import SHORTEST, TALLEST, Figure, assemble, is_flat, trunks
from nsf.capture.floor import find_floor, refine_floor, sparse_points
from nsf.capture.pieces import Pieces, cut, level_frame
from nsf.capture.points import depth_noise
from nsf.capture.recording import Frame

CLEAN = 0.0007  # Metres of noise below which depth comes from a renderer or a scan, and every pixel is true.


@dataclass(frozen=True)
class Sighting:
    sample: int
    figure: Figure
    mask: np.ndarray
    score: float


@dataclass(frozen=True)
class Scene:
    fixed: bool
    """Whether the camera stands still."""
    floor: np.ndarray | None
    """The floor in every frame, if the camera stands still."""
    room: np.ndarray | None
    """(h, w): the depth from which on a pixel shows the room, if the camera stands still."""
    cut_out: bool
    """Whether the background was removed, so that a depth of 0 is empty space."""
    sigma: float
    """The depth's noise on the person, in metres."""
    sightings: list[Sighting]
    """The person in the samples that show them, the most typical first."""


def least_pixels(sigma: float) -> int:
    """The size of the smallest piece that is a surface and not noise."""
    return 1 if sigma < CLEAN else 4


def foreground(frame: Frame) -> np.ndarray:
    """The depth in which to look for the person."""
    return frame.depth if frame.mask is None else frame.depth * frame.mask


def survey(frames: Sequence[Frame], camera: Camera) -> Scene | None:
    """None if nobody is in view."""
    depths = np.stack([frame.depth for frame in frames])
    sigma = float(np.median([depth_noise(depth * (depth < 4)) for depth in depths[::3]]))
    floors = [find_floor(depth, camera) for depth in depths]
    usual = _median_depth(depths)
    moved = np.abs(depths - usual) > _tolerance(usual, sigma)
    fixed = _stands_still(depths, moved, floors)
    seen = [floor for floor in floors if floor is not None]
    if fixed:
        floors = [np.median(seen, axis=0) if 2 * len(seen) >= len(floors) else None] * len(floors)

    sightings = []
    for sample, frame in enumerate(frames):
        pieces = cut(foreground(frame), camera, floors[sample], None, sigma)
        found = _sightings(sample, pieces, floors[sample] is not None, moved[sample] if fixed else None, sigma)
        sightings += sorted(found, key=lambda sighting: -sighting.score)[:1]
    if not sightings:
        return None
    sightings = _same_person(sightings)
    best = sightings[0]
    sigma = float(np.median([depth_noise(_crop(depths[each.sample] * each.mask, each)) for each in sightings[:3]]))
    around = _grown(best.mask, 10) & ~_grown(best.mask, 4)
    cut_out = 2 * len(seen) < len(floors) and np.count_nonzero(depths[best.sample][around]) <= 0.25 * around.sum()
    if not fixed:
        return Scene(False, None, None, cut_out, sigma, sightings)

    for each in sightings:
        depths[each.sample][_grown(each.mask, 2)] = 0
    empty = _median_depth(depths)
    known = (np.abs(depths - empty) < _tolerance(empty, sigma)).sum(0, where=depths > 0) >= max(2, len(depths) // 4)
    room = np.where(known & (not cut_out), empty - _tolerance(empty, sigma), np.inf).astype(np.float32)
    floor = floors[0]
    if floor is not None:  # Sensors bend a floor, and it is under the feet that it has to be right.
        points = sparse_points(empty, camera, 3).reshape(-1, 3)
        offsets = (points @ level_frame(floor)[::2, :3].T) - best.figure.centre[::2]
        floor = refine_floor(points[(np.linalg.norm(offsets, axis=1) < 1.0) & (points[:, 2] > 0)], floor)
    return Scene(True, floor, room, cut_out, sigma, sightings)


def _crop(image: np.ndarray, sighting: Sighting) -> np.ndarray:
    left, top, right, bottom = sighting.figure.box
    return image[top:bottom, left:right]


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def _tolerance(depth: np.ndarray, sigma: float) -> np.ndarray:
    """How far two readings of one surface may differ."""
    return 0.01 + 3 * sigma + 0.002 * depth**2


def _median_depth(depths: np.ndarray) -> np.ndarray:
    """Each pixel's median over the frames that know it, or the farther of the middle two."""
    unknown = (depths == 0).sum(0)
    middle = np.minimum((len(depths) + unknown) // 2, len(depths) - 1)
    return np.take_along_axis(np.sort(depths, axis=0), middle[None], 0)[0]


def _stands_still(depths: np.ndarray, moved: np.ndarray, floors: list[np.ndarray | None]) -> bool:
    seen = np.array([floor for floor in floors if floor is not None])
    if len(seen) > len(floors) / 2 and np.abs(seen - np.median(seen, axis=0)).max() > 0.025:
        return False
    known = depths > 0
    return bool(((moved & known).sum((1, 2)) < 0.25 * depths[0].size).all())


def _sightings(sample: int, pieces: Pieces, on_floor: bool, moved: np.ndarray | None, sigma: float) -> list[Sighting]:
    """Everything in one frame that could be a person, scored by how well it fills the part."""
    found: list[Sighting] = []
    rows, columns = pieces.labels.shape
    for trunk in trunks(pieces)[:8]:
        if any(trunk in each.figure.members for each in found):
            continue
        points = pieces.samples[pieces.owner == trunk]
        if is_flat(points, sigma):
            continue
        figure = assemble(pieces, trunk, least_pixels(sigma))
        left, _, right, bottom = figure.box
        hangs = on_floor and figure.low[1] > 0.9 and bottom < rows - 2
        if hangs or not SHORTEST < figure.height < TALLEST:
            continue
        mask = figure.mask(pieces.labels)
        off_centre = abs(left + right - columns) / columns
        score = min(figure.height, 1.2) * (1.05 - off_centre**2) / max(figure.centre[2], 1.0) ** 2
        score *= min(1.0, 1.2 * figure.height / (figure.high[0] - figure.low[0])) ** 2
        if moved is not None:
            score *= 0.1 + min(float(moved[mask].mean()), 0.2) / 0.2
        found.append(Sighting(sample, figure, mask, score))
    return found


def _same_person(sightings: list[Sighting]) -> list[Sighting]:
    """Without those of somebody or something else, which win only the frames that the person is missing from."""
    centres = np.array([each.figure.centre[::2] for each in sightings])
    scores = np.array([each.score for each in sightings])
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    typical = np.argmax(scores * (np.exp(-4 * distances**2) @ scores) ** 0.25)
    order = np.argsort(distances[typical], kind="stable")
    return [sightings[i] for i in order if distances[typical, i] < 0.7 or scores[i] > 0.7 * scores[typical]]
