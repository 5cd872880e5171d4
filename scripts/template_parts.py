"""Anny's quads, sorted into the template's parts. The eyeballs are made anew, and ears and toes are smoothed over."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import anny
import numpy as np
from anny.paths import get_anny_root_dir
from anny.utils.obj_utils import load_obj_file
from build_body import SIDES, Figure
from scipy import sparse
from scipy.spatial.transform import Rotation

from nsf.body.kinematics import X, Y, Z
from nsf.geometry.loops import boundary_loops, connected_pieces

# The face lies ahead of a line from the forehead to the throat, which bends before the ear: (y, z) from the eyes.
FOREHEAD, TEMPLE, THROAT = (0.062, 0.002), (-0.02, -0.058), (-0.128, -0.07)
EYE_QUADS = 6  # Along each edge of the cube that is rounded to an eyeball.
EAR, EAR_RADII = (-0.02, -0.08), (0.038, 0.0205)  # The ellipse round an ear: (y, z) from the eyes.


@dataclass
class Quads:
    """One part of the template."""

    name: str
    corners: np.ndarray
    """(Q, 4)"""
    uv: np.ndarray
    """(Q, 4, 2)"""

    def chosen(self, name: str, which: np.ndarray) -> "Quads":
        return Quads(name, self.corners[which], self.uv[which])


def triangles(quads: np.ndarray) -> np.ndarray:
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, *quads.shape[2:])


def islands(uv: np.ndarray) -> np.ndarray:
    """(Q,) numbers, for `uv` (Q, corners, 2)."""
    welded = np.unique(uv.reshape(-1, 2), axis=0, return_inverse=True)[1].reshape(uv.shape[:2])
    return connected_pieces(welded, welded.max() + 1)[welded[:, 0]]


def split_skin(skin: Quads, mean: Figure, eyes: np.ndarray) -> list[Quads]:
    """The rest of the body, then the face, the eye sockets, the mouth and the hands."""
    island, centres = islands(skin.uv), mean.vertices[skin.corners].mean(1)

    def around(point: np.ndarray) -> np.ndarray:
        return island == island[np.linalg.norm(centres - point, axis=1).argmin()]

    middle = eyes.mean(0)
    sockets = around(eyes[0] - (0, 0, 0.015)) | around(eyes[1] - (0, 0, 0.015))
    hands = [around(mean.head(f"{side}HandMiddle2")) for side, _ in SIDES]
    y, z = (centres - middle).T[1:]
    heights, depths = zip(THROAT, TEMPLE, FOREHEAD, strict=True)
    face = around(middle + 0.03 * Z) & (y > THROAT[0]) & (y < FOREHEAD[0]) & (z > np.interp(y, heights, depths))
    mouth = around(middle - 0.07 * Y - 0.06 * Z)
    taken = face | mouth | sockets | hands[0] | hands[1]
    parts = ("body", ~taken), ("face", face), ("socket", sockets), ("mouth", mouth), *(("hand", each) for each in hands)
    return [skin.chosen(*part) for part in parts]


def eyeball(helper: np.ndarray, first: int) -> tuple[Quads, np.ndarray]:
    """A rounder one than Anny's `helper` (N, 3), and its vertices (M, 3), numbered from `first`."""
    u, v = np.tan(np.pi / 4 * np.mgrid[-1 : 1 : (EYE_QUADS + 1) * 1j, -1 : 1 : (EYE_QUADS + 1) * 1j])
    grid = np.dstack([u, v, np.ones_like(u)])
    side = _cells(grid)
    turns = Rotation.from_euler("xy", [(0, 0), (90, 0), (-90, 0), (0, 90), (0, -90), (0, 180)], degrees=True)
    points = np.concatenate([side @ turn.T for turn in turns.as_matrix()])
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    uv = points[..., :2] / (1.35 + points[..., 2:])
    uv[-len(side) :] = 0.3 * side[..., :2] + 5  # The back is an island of its own.
    directions, corners = np.unique(points.round(6).reshape(-1, 3) + 0.0, axis=0, return_inverse=True)
    centre = (helper.min(0) + helper.max(0)) / 2
    centre[2] = helper[:, 2].max() - (radius := np.ptp(helper[:, :2], axis=0).mean() / 2) - 0.001
    return Quads(
        "eye", first + corners.reshape(-1, 4), uv.round(6) + 10 * np.sign(centre[0])
    ), centre + radius * directions


def read_from(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The matrix (M, N) that gives the points `wanted` (M, 3) from `known` (N, 3), and follows their affine changes."""
    wanted, known = (np.column_stack([each, np.ones(len(each))]) for each in (wanted, known))
    return wanted @ np.linalg.pinv(known)


def dome(hole: Quads, vertices: np.ndarray, rise: np.ndarray, first: int) -> tuple[Quads, np.ndarray]:
    """A grid in place of the `hole`'s quads, and its new vertices (N, 3), numbered from `first`. It rises by `rise`."""
    [loop] = boundary_loops(triangles(hole.corners))
    rows = len(loop) // 4
    columns = len(loop) // 2 - rows
    numbers = np.zeros((rows + 1, columns + 1), int)
    numbers[:-1, 0], numbers[-1, :-1], numbers[:0:-1, -1], numbers[0, :0:-1] = np.split(
        loop, np.cumsum([rows, columns, rows])
    )
    u, v = np.mgrid[0 : 1 : (rows + 1) * 1j, 0 : 1 : (columns + 1) * 1j][..., None]
    grid = vertices[numbers]
    grid[1:-1, 1:-1] = 0
    for _ in range(500):
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    grid += rise * (16 * u * (1 - u) * v * (1 - v)) ** 0.7
    numbers[1:-1, 1:-1] = first + np.arange((rows - 1) * (columns - 1)).reshape(rows - 1, -1)
    places = np.dstack([u * rows, v * columns]) + first
    corners, uv = _cells(numbers), _cells(places)
    # A corner's quad is split through the corner, or its diagonal could be that of the quad outside.
    for table in (corners, uv):
        table[[columns - 1, -columns]] = np.roll(table[[columns - 1, -columns]], 1, 1)
    return Quads("body", corners, uv), grid[1:-1, 1:-1].reshape(-1, 3)


def _cells(grid: np.ndarray) -> np.ndarray:
    return np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], 2).reshape(-1, 4, *grid.shape[2:])


def with_lid(trough: Quads, vertices: np.ndarray) -> Quads:
    """A row of teeth, closed along its open side by the strip with the shortest rungs."""
    [loop] = boundary_loops(triangles(trough.corners))
    half = len(loop) // 2
    ladders = [
        np.column_stack([ring[:half], ring[: half - 1 : -1]]) for ring in (np.roll(loop, k) for k in range(half))
    ]
    strip = min(ladders, key=lambda rungs: np.linalg.norm(np.diff(vertices[rungs], axis=1), axis=2).sum())[:, ::-1]
    places = np.moveaxis(np.mgrid[:half, :2], 0, 2) / 1000 - 1
    return Quads(
        trough.name, np.concatenate([trough.corners, _cells(strip)]), np.concatenate([trough.uv, _cells(places)])
    )


def holes_in(body: Quads, mean: Figure, eyes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The quads (Q,) of each ear and each foot's toes, which hair and shoes would crumple, and their `dome`'s rise."""
    x, y, z = mean.vertices[body.corners].mean(1).T
    on_ear = np.hypot(*((np.column_stack([y, z]) - eyes.mean(0)[1:] - EAR) / EAR_RADII).T) < 1
    on_toes = (y < 0.1) & (z > mean.head("LeftToeBase")[2] - 0.02)
    return [
        (chosen & (sign * x > 0), rise)
        for _, sign in SIDES
        for chosen, rise in ((on_ear, 0.008 * sign * X), (on_toes, 0.07 * Z))
    ]


def load_parts(model: anny.Anny, mean: Figure) -> tuple[list[Quads], sparse.csr_array]:
    """In the template's order, and the matrix that gives its vertices from Anny's."""
    _, places, groups = load_obj_file(get_anny_root_dir() / "data/mpfb2/3dobjs/base.obj")

    def helper(name: str, group: str) -> Quads:
        found = groups[f"helper-{group}"]
        return Quads(
            name, found["face_vertex_indices"].numpy(), places[found["face_texture_coordinate_indices"]].numpy()
        )

    rows, eyes = [sparse.eye_array(len(mean.vertices), format="csr")], []

    def added(old: Quads, make: Callable[[int], tuple[Quads, np.ndarray]]) -> Quads:
        own, (new, points) = np.unique(old.corners), make(sum(each.shape[0] for each in rows))
        rows.append(sparse.csr_array(read_from(mean.vertices[own], points)) @ rows[0][own])
        return new

    for old in (helper("eye", f"{side}-eye") for side in "lr"):
        eyes.append(added(old, partial(eyeball, mean.vertices[np.unique(old.corners)])))
    centres = np.stack([(each @ mean.vertices).mean(0) for each in rows[1:]])
    skin = Quads("skin", model.faces.numpy(), model.texture_coordinates[model.face_texture_coordinate_indices].numpy())
    body, *face, left, right = split_skin(skin, mean, centres)
    holes = holes_in(body, mean, centres)
    pieces = [body.chosen("body", ~np.any([chosen for chosen, _ in holes], 0))]
    for old, rise in ((body.chosen("body", chosen), rise) for chosen, rise in holes):
        pieces.append(added(old, partial(dome, old, mean.vertices, rise)))
    body = Quads(
        "body", np.concatenate([each.corners for each in pieces]), np.concatenate([each.uv for each in pieces])
    )
    read = sparse.vstack(rows, format="csr")
    teeth = (with_lid(helper("teeth", f"{jaw}-teeth"), mean.vertices) for jaw in ("upper", "lower"))
    parts = [body, *face, *eyes, *teeth, helper("tongue", "tongue"), left, right]
    owner = np.full(read.shape[0], -1)
    for index, part in enumerate(parts):
        owner[part.corners] = index
    order = owner.argsort(kind="stable")[(owner < 0).sum() :]
    numbers = np.zeros_like(owner)
    numbers[order] = np.arange(len(order))
    return [replace(part, corners=numbers[part.corners]) for part in parts], read[order]
