"""What frames show of a hand, and the residuals of a posed `HandModel` against that."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch

from nsf.body.kinematics import dot, length, unit
from nsf.character.hand_model import LANDMARKS, HandModel, PosedHands
from nsf.geometry.nearest import match

POINTS, WINDOW = 160, 96
# Metres of error that a term is given. The depth's holds until it is measured.
DEPTH_SIGMA, OUTSIDE_SIGMA, LANDMARK_DEPTH_SIGMA = 0.012, 0.007, 0.04
LANDMARK_SIGMAS = np.array([0.025, 0.025, 0.018, 0.011, 0.008, *[0.016, 0.009, 0.008, 0.008] * 4], np.float32)
SPACING = 0.008  # A seen point is on the model if it lies within this of a sample, along the surface.
DOUBTED = 0.2  # The weight of points that may be a sleeve's: on the forearm, or without colour loose over the wrist.
LOOSE = 0.004  # Metres.
OUTERMOST = 48  # Samples that are held against the silhouette.
RIM, GAP = 0.9, 0.014  # A sample is on it if it faces that way by this cosine, and lies within these metres.


@dataclass(frozen=True)
class HandViews:
    """N sightings of a hand. Each has the axes of a left forearm at rest, and the tracked wrist as its origin."""

    frames: np.ndarray
    sides: np.ndarray
    """0 for the left and 1 for the right."""
    to_camera: np.ndarray
    """(N, 3, 4), which mirrors a right hand."""
    wrists: np.ndarray
    """(N, 3, 3) tracked rotations."""
    bends: np.ndarray
    """(N,) radians by which SMPL's hand joint bends the four fingers."""
    points: np.ndarray
    """(N, POINTS, 3) of the depth around the hand, but for those on other parts of the body."""
    found: np.ndarray
    """(N, POINTS): 1, or 0 where there were fewer."""
    colors: np.ndarray
    """(N, POINTS, 3), or NaN."""
    likeness: np.ndarray
    """(N, POINTS) from 0 to 1: that a point has the hand's colour."""
    sigmas: np.ndarray
    """(N,) metres of error that the points are given. Neighbours err alike, so that is well above their noise."""
    outside: np.ndarray
    """(N, WINDOW, WINDOW, 3): the signed distance in metres from the silhouette, and its unit gradient."""
    windows: np.ndarray
    """(N, 3): the first cell of that image, and a cell's size, at a depth of 1."""
    landmarks: np.ndarray
    """(N, 21, 3): MediaPipe's, at a depth of 1, and then each one's metres behind their middle."""
    confidence: np.ndarray
    """(N,) in the landmarks; 0 without them."""
    landmark_colors: np.ndarray
    """(N, 3): the hand's colour by the landmarks, or NaN."""

    @property
    def colored(self) -> bool:
        """Whether the hand's colour is known."""
        return bool(self.confidence.any())

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, chosen: np.ndarray | slice) -> "HandViews":
        return HandViews(*(part[chosen] for part in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence["HandViews"]) -> "HandViews":
        return HandViews(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(HandViews)))

    def in_camera(self, points: np.ndarray) -> np.ndarray:
        """For `points` (N, M, 3)."""
        return points @ self.to_camera[..., :3].swapaxes(1, 2) + self.to_camera[:, None, :, 3]


class HandRows(NamedTuple):
    """R residuals of each hand, under a Cauchy kernel."""

    owners: np.ndarray
    """(N, R) points of the model."""
    directions: np.ndarray
    """(N, R, 3) along which their moves add to the errors."""
    errors: np.ndarray
    weights: np.ndarray
    cost: np.ndarray
    """(N,)"""


def hand_equations(
    model: HandModel, posed: PosedHands, views: HandViews, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each hand's Hessian (N, K, K), gradient (N, K) and cost (N,). Errors past `scale` metres count little."""
    seen = views.in_camera(posed.points)
    terms = [_on_depth(model, posed, views, scale), _on_silhouette(model, seen, posed.normals, views, scale)]
    terms.append(_at_landmarks(seen[:, :LANDMARKS], views, scale))
    owners, directions, errors, weights = (np.concatenate(each, 1) for each in list(zip(*terms, strict=True))[:4])
    jacobian = model.jacobian(posed, owners, directions.astype(np.float32))
    jacobian[:, -LANDMARKS:] -= jacobian[:, -LANDMARKS:].mean(1, keepdims=True)  # Their depths are from their middle.
    weighted = (jacobian * weights[..., None].astype(np.float32)).swapaxes(1, 2)
    return weighted @ jacobian, (weighted @ errors[..., None])[..., 0], np.sum([term.cost for term in terms], 0)


def relief_equations(model: HandModel, posed: PosedHands, views: HandViews, scale: float) -> np.ndarray:
    """(2, M): the Hessian's diagonal and the gradient, by each point's offset along its normal."""
    seen, sums = views.in_camera(posed.points), np.zeros((2, len(model.weights)))
    for rows in (_on_depth(model, posed, views, scale), _on_silhouette(model, seen, posed.normals, views, scale)):
        slopes = dot(posed.normals[np.arange(len(views))[:, None], rows.owners], rows.directions)
        for total, part in zip(sums, (slopes, rows.errors), strict=True):
            total += np.bincount(rows.owners.ravel(), (rows.weights * slopes * part).ravel(), len(total))
    return sums


def _cauchy(squares: np.ndarray, precision: np.ndarray | float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights (N, R) and the cost (N,) of squared errors (N, R)."""
    relative = squares / scale**2
    return precision / (1 + relative), (precision * scale**2 * np.log1p(relative)).sum(1)


def heights(posed: PosedHands, views: HandViews) -> np.ndarray:
    """(N, POINTS) metres by which the seen points lie over the hand."""
    return -dot(*_matched(posed, views)[1:])


def _matched(posed: PosedHands, views: HandViews) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each seen point: the nearest of the model's that face the camera, the way there, and its normal."""
    camera = -views.to_camera[:, None, :, 3] @ views.to_camera[..., :3]
    facing = dot(posed.normals, camera - posed.points) > 0
    seen, own = (np.pad(each.swapaxes(1, 2), ((0, 0), (0, 3), (0, 0))) for each in (views.points, posed.points))
    owners = match(torch.from_numpy(seen).float(), torch.from_numpy(own).float(), torch.from_numpy(facing)).numpy()
    rows = np.arange(len(owners))[:, None], owners
    return owners, posed.points[rows] - views.points, posed.normals[rows]


def _on_depth(model: HandModel, posed: PosedHands, views: HandViews, scale: float) -> HandRows:
    """Point-to-plane ICP, with a pull along the surface on the points that lie beyond the model's rim."""
    owners, apart, normals = _matched(posed, views)
    across = dot(apart, normals)
    along = apart - across[..., None] * normals
    beyond, forearm = (length(along) - SPACING).clip(0), model.weights[owners, 0]
    doubt = forearm if views.colored else np.maximum(forearm, model.sleeved[owners] * (across < -LOOSE))
    trust = views.found * views.likeness * (1 - (1 - DOUBTED) * doubt)
    weights, cost = _cauchy(across**2 + beyond**2, trust / views.sigmas[:, None] ** 2, scale)
    weights = weights / (1 + (across**2 + beyond**2) / (4 * scale) ** 2)
    parts = (
        (owners, owners),
        (normals, unit(along)),
        (across, beyond),
        (weights, weights * (beyond > 0) * (1 - forearm)),
    )
    return HandRows._make([*(np.concatenate(each, 1) for each in parts), cost])


def _on_silhouette(model: HandModel, seen: np.ndarray, normals: np.ndarray, views: HandViews, scale: float) -> HandRows:
    """What lies outside is pushed in, and the model's rim is drawn out to a silhouette that runs beside it."""
    rays, each = seen[..., :2] / seen[..., 2:], np.arange(len(seen))[:, None]
    places = (rays - views.windows[:, None, :2]) / views.windows[:, None, 2:]
    cells = places.round().clip(0, WINDOW - 1).astype(int)
    found = views.outside[each, cells[..., 1], cells[..., 0]]
    errors = found[..., 0] + dot(found[..., 1:], (places - cells).clip(-1, 1)) * views.windows[:, 2:] * seen[..., 2]
    directions = np.dstack([found[..., 1:], -dot(found[..., 1:], rays)]) @ views.to_camera[..., :3]
    on_rim = (dot(directions, normals) > RIM) & (errors > -GAP) & (model.weights[:, 0] < 0.02)
    on_rim &= views.colored | (model.sleeved < 0.5)
    owners = np.argpartition(-np.where(on_rim | (errors > 0), errors, -1)[:, LANDMARKS:], OUTERMOST, axis=1)
    rows = each, LANDMARKS + owners[:, :OUTERMOST]
    weights = _cauchy(errors[rows] ** 2, OUTSIDE_SIGMA**-2, scale)[0] * (on_rim | (errors > 0))[rows]
    cost = _cauchy(errors[rows].clip(0) ** 2, OUTSIDE_SIGMA**-2, scale)[1]
    return HandRows(rows[1], directions[rows], errors[rows], weights, cost)


def _at_landmarks(seen: np.ndarray, views: HandViews, scale: float) -> HandRows:
    """Across the picture, down it, and last in depth."""
    depths = seen[..., 2]
    rays = seen[..., :2] / depths[..., None]
    flat = (rays - views.landmarks[..., :2]) * depths[..., None]
    deep = depths - depths.mean(1, keepdims=True) - views.landmarks[..., 2]
    squares, confidence = dot(flat, flat), views.confidence[:, None]
    weights, cost = _cauchy(squares, confidence / LANDMARK_SIGMAS**2, 1.5 * scale)
    # A hand that was taken for its mirror image, or for another thing, is wrong as a whole.
    whole = 1 / (1 + np.median(squares, 1, keepdims=True) / (3 * scale) ** 2)
    in_depth, depth_cost = _cauchy(deep**2, confidence / LANDMARK_DEPTH_SIGMA**2, 0.02 + scale)
    directions = np.tile(np.eye(3)[:, None], (len(seen), 1, LANDMARKS, 1))
    directions[:, :2, :, 2] = -rays.swapaxes(1, 2)
    return HandRows(
        np.tile(np.arange(LANDMARKS), (len(seen), 3)),
        directions.reshape(len(seen), -1, 3) @ views.to_camera[..., :3],
        np.concatenate([flat[..., 0], flat[..., 1], deep], 1),
        np.concatenate([weights, weights, in_depth], 1) * whole,
        cost + depth_cost,
    )
