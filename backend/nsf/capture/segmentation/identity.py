"""Notices that the views show two people in turn, by a change point in their clothes and height."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nsf.capture.recording import Capture, spread
from nsf.capture.segmentation.settings import ColorSettings
from nsf.capture.segmentation.subject import clothes_apart
from nsf.capture.view import PERSON, View
from nsf.core.errors import NsfError, Option
from nsf.core.notes import note

FEWEST = 3  # Views on each side of a change.
MOST_COMPARED = 120  # Views, between which a change is sought.
SURE = 12  # Views on each side, whose height is steady by more than chance. Fewer must agree more closely.


@dataclass(frozen=True)
class Appearance:
    view: View
    stature: float
    """Metres to the top of them, or NaN if the frame cuts that off."""
    middle: float
    """The height of their centroid in the image, as a share of the stature."""
    clothes: np.ndarray
    """As in `Person`: all NaN if the colour was not looked at."""


def appearance_of(view: View, image_height: int, clothes: np.ndarray | None = None) -> Appearance:
    shown = view.mask if view.silhouette is None else view.silhouette == PERSON
    rows, stature = np.flatnonzero(shown.any(1)), np.nan
    if view.mask.any() and view.top + rows[0] > 0:
        first, camera = int(view.mask.any(1).argmax()), view.camera
        head = np.s_[first : first + 1 + len(rows) // 8]
        depth = float(np.median(view.depth_mm[head][view.mask[head]])) / 1000
        x, y = (shown[rows[0]].argmax() - camera.cx) / camera.fx, (rows[0] - camera.cy) / camera.fy
        if view.floor is not None:
            stature = view.floor @ (x * depth, y * depth, depth, 1)
        elif view.top + rows[-1] < 0.97 * image_height:
            stature = (rows[-1] - rows[0]) * float(np.median(view.depth_mm[view.mask][::7])) / 1000 / camera.fy
    middle = 1 - (np.average(rows, weights=shown.sum(1)[rows]) - rows[0]) / (np.ptp(rows) + 1) if len(rows) else np.nan
    return Appearance(view, float(stature), float(middle), np.full((3, 3), np.nan) if clothes is None else clothes)


def one_person(capture: Capture, appearances: list[Appearance], settings: ColorSettings) -> list[View]:
    """The views of the person whom most of `appearances` show. If two have similar shares, the user must choose."""
    while (split := _change_point(appearances, settings)) is not None:
        fewer, more = sorted((appearances[:split], appearances[split:]), key=len)
        if len(fewer) > settings.passer_by * len(appearances):
            first, second = _span(appearances[:split]), _span(appearances[split:])
            raise NsfError(
                f"shows two people in turn: one in frames {first}, and another in frames {second}.",
                "Choose one with ",
                Option("frames", first),
                " or ",
                Option("frames", second),
                ".",
                file=capture.path,
            )
        note(f"Frames {_span(fewer)} show another person, and are left out.")
        appearances = more
    return [each.view for each in appearances]


def _span(appearances: Sequence[Appearance]) -> str:
    return f"{appearances[0].view.frame}-{appearances[-1].view.frame}"


def _change_point(appearances: Sequence[Appearance], settings: ColorSettings) -> int | None:
    """The place of the second person's first view.

    One garment may differ from front to back, and a pose changes the height, so it takes two of top, trousers and
    height. Without colour it takes a steady height that changes from one view to the next.
    """
    statures = np.array([each.stature for each in appearances])
    clothes = np.array([each.clothes for each in appearances])
    colored = np.flatnonzero(np.isfinite(clothes).any((1, 2)))
    if len(colored) < 2 * FEWEST:
        return _step_in_stature(statures, np.array([each.middle for each in appearances]), settings)
    chosen = np.array(spread(colored.tolist(), MOST_COMPARED))
    features = np.column_stack([clothes.reshape(-1, 9), statures])

    def cues(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """(..., 3): the differences in top, trousers and height, where 1 is what two people show."""
        garments = clothes_apart(*(each[..., :9].reshape(*each.shape[:-1], 3, 3) for each in (one, other)))
        top, thighs, shins = np.moveaxis(garments / settings.other_clothes, -1, 0)
        height = np.abs(one[..., 9] - other[..., 9]) / settings.other_stature
        return np.nan_to_num(np.stack([top, np.fmax(thighs, shins), height], -1)).clip(0, 2)

    apart = cues(features[chosen, None], features[chosen]).sum(-1)
    splits = range(FEWEST, len(chosen) - FEWEST + 1)
    best = min(splits, key=lambda at: apart[:at, :at].sum() / at + apart[at:, at:].sum() / (len(chosen) - at))
    sides = features[chosen[:best]], features[chosen[best:]]
    before, after = (np.ma.median(np.ma.masked_invalid(side), 0).filled(np.nan) for side in sides)
    scatter = np.maximum(*(np.percentile(cues(*each), 70, 0) for each in zip(sides, (before, after), strict=True)))
    if np.count_nonzero(cues(before, after) > np.maximum(1, 2.5 * scatter)) < 2:
        return None
    between = features[chosen[best - 1] : chosen[best] + 1]  # Of which most have only their height to show.
    return int(chosen[best - 1] + max(1, (cues(between, before).sum(1) < cues(between, after).sum(1)).sum()))


def _step_in_stature(statures: np.ndarray, middles: np.ndarray, settings: ColorSettings) -> int | None:
    """Raised arms and hair without depth change the top alone. Another person's centroid changes with it."""
    known, least = np.flatnonzero(np.isfinite(statures)), FEWEST + 1
    if len(known) < 2 * least:
        return None
    heights, centroids = statures[known], (statures * middles)[known]
    steps = np.abs(np.diff(heights))[least - 1 : len(known) - least]
    for at in least + np.argsort(-steps)[:3]:
        (low, before, high), (lower, after, higher) = (np.percentile(s, [15, 50, 85]) for s in np.split(heights, [at]))
        change, sudden = abs(after - before), abs(heights[at] - heights[at - 1])
        steady = max(high - low, higher - lower) < change / (2 if min(at, len(known) - at) >= SURE else 4)
        if steady and settings.other_stature < change < 1.3 * sudden:
            growth = np.log(np.median(centroids[at:]) / np.median(centroids[:at])) / np.log(after / before)
            if settings.even_growth[0] < growth < settings.even_growth[1]:
                return int(known[at])
    return None
