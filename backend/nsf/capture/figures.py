"""Which pieces of a frame make up a person."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from nsf.capture.pieces import Pieces

SHORTEST, TALLEST = 0.6, 2.9  # Metres in view: from a toddler to a tall adult with raised arms.
WIDEST = 2.3  # Metres: an arm span.
TRUNK_AREA = 0.06  # Square metres: the least that the largest piece of a person shows.
LIMB_AREA = 0.16  # Square metres: the most that a leg shows.
REACH = 1.25  # Metres from the trunk's middle to a hand or a kicking foot, seen from above.
DROPOUT_GAP = 0.2  # Metres that a dark belt or a grazing surface may leave unmeasured.
HIDDEN_GAP = 0.65  # Metres of a limb that the body may hide.


@dataclass(frozen=True)
class Figure:
    members: np.ndarray
    """The pieces, starting with the trunk."""
    centre: np.ndarray
    """(3,) of the trunk, in the pieces' level frame."""
    low: np.ndarray
    high: np.ndarray
    area: float
    box: tuple[int, int, int, int]
    """Left, top, right and bottom in pixels, the last two exclusive."""

    @property
    def height(self) -> float:
        return float(self.high[1] - self.low[1])

    def mask(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self.members, kind="table")


def trunks(pieces: Pieces) -> np.ndarray:
    """The pieces that are of a size to be the main part of a person, largest first."""
    size = pieces.high - pieces.low
    fits = (pieces.area > TRUNK_AREA) & (size[:, 1] > 0.3) & (size[:, 1] < TALLEST) & (size[:, ::2].max(1) < WIDEST)
    found = np.flatnonzero(fits & (pieces.area < 2.0) & (pieces.pixels >= 100))
    return found[np.argsort(-pieces.area[found])]


def assemble(pieces: Pieces, trunk: int, least_pixels: int) -> Figure:
    """The trunk with the islands that are near it, and nearer to it than to anything that is not the person."""
    centre = pieces.centre[trunk]
    spread = np.maximum(np.abs(pieces.low - centre), np.abs(pieces.high - centre))
    offset = np.linalg.norm((pieces.centre - centre)[:, ::2], axis=1)
    solid = pieces.pixels >= least_pixels
    # A large piece is part of this person only if it is above or below the trunk, like a skirt under folded arms.
    island = solid & (spread[:, ::2].max(1) < REACH) & (spread[:, 1] < 1.7) & (offset < REACH)
    island &= (pieces.area < LIMB_AREA) | (offset < 0.4)
    foreign = ~island & (pieces.area > 0.01)
    island[trunk] = foreign[trunk] = False
    members, waiting = [trunk], np.flatnonzero(island)
    if len(waiting):
        own = np.flatnonzero(island[pieces.owner])
        own = own[np.argsort(pieces.owner[own], kind="stable")]
        starts = np.searchsorted(pieces.owner[own], waiting)
        nearby = np.abs(pieces.samples - centre)[:, ::2].max(1) < REACH + HIDDEN_GAP

        def gaps(to: np.ndarray) -> np.ndarray:
            distances = cdist(pieces.samples[own], pieces.samples[to]).min(1, initial=np.inf)
            return np.minimum.reduceat(distances, starts)

        box, main = pieces.box[waiting], pieces.box[trunk]
        overlaps = ((box[:, :2] <= main[2:] + 3) & (box[:, 2:] >= main[:2] - 3)).all(1)
        allowed = np.where(overlaps & (pieces.area[waiting] > 2e-4), HIDDEN_GAP, DROPOUT_GAP)
        allowed = np.minimum(allowed, gaps(foreign[pieces.owner] & nearby))
        joined = np.array(members)
        while len(joined):
            near = gaps(np.isin(pieces.owner, joined)) < allowed
            joined = waiting[near]
            members += joined.tolist()
            allowed = np.where(near, 0, np.minimum(allowed, DROPOUT_GAP))
            if not allowed.any():
                break
    box = pieces.box[members]
    (left, top), (right, bottom) = box[:, :2].min(0).tolist(), (box[:, 2:].max(0) + 1).tolist()
    low, high, area = pieces.low[members].min(0), pieces.high[members].max(0), float(pieces.area[members].sum())
    return Figure(np.array(members), centre, low, high, area, (left, top, right, bottom))


def is_flat(points: np.ndarray, sigma: float) -> bool:
    """Whether three planes hold nearly all of `points` (N, 3), as they do on a box, a door or a corner of the room."""
    random, left = np.random.default_rng(0), points
    for _ in range(3):
        a, b, c = left[random.integers(len(left), size=(3, 60))]
        normals = np.cross(b - a, c - a)
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        on = np.abs(normals @ left.T - (normals * a).sum(1, keepdims=True)) < lengths * min(0.004 + 3 * sigma, 0.015)
        left = left[~on[on.sum(1).argmax()]]
        if len(left) < 0.15 * len(points):
            return True
    return False
