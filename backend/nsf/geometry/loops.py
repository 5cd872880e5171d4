"""A mesh's pieces and open boundaries, and cutting and sewing it. It is all on NumPy arrays."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_LEAST_SHARE = 0.05  # Of an edge, that a cut leaves on either side of it.


def connected_pieces(faces: np.ndarray, count: int) -> np.ndarray:
    """A number (V,) for each of `count` vertices, which those joined by `faces` (F, corners) share."""
    ends = faces.ravel(), np.roll(faces, 1, 1).ravel()
    return connected_components(sparse.coo_array((np.ones(faces.size, bool), ends), (count, count)), False)[1]


def boundary_loops(faces: np.ndarray) -> list[np.ndarray]:
    """The vertices round each hole, in the direction of the faces' own edges."""
    starts, ends, count = faces.ravel(), np.roll(faces, -1, 1).ravel(), int(faces.max()) + 1
    alone = ~np.isin(starts * count + ends, ends * count + starts)
    return chained(starts[alone], ends[alone])


def chained(starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """The loops that directed edges make. No two may start at one vertex."""
    following, loops = dict(zip(starts.tolist(), ends.tolist(), strict=True)), []
    while following:
        loop = [next(iter(following))]
        while (vertex := following.pop(loop[-1], loop[0])) != loop[0]:
            loop.append(vertex)
        loops.append(np.array(loop))
    return loops


def cut_away(
    faces: np.ndarray, levels: np.ndarray, removed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Cut off the `removed` (V,) vertices where `levels` (V,) pass 0 on the edges that lead to them.

    Returns the faces; the edges (N, 2) on which the new vertices V and up lie, and how far (N,) along them; and the
    `boundary_loops` of the cut.
    """
    gone = removed[faces]
    counts = gone.sum(1)
    crossed = (counts == 1) | (counts == 2)
    # Each crossed face is turned so that its odd corner comes first.
    odd, lone_gone = (gone[crossed] == (counts[crossed] == 1)[:, None]).argmax(1), counts[crossed] == 1
    a, b, c = np.take_along_axis(faces[crossed], (odd[:, None] + np.arange(3)) % 3, 1).T
    pairs, numbers = np.unique(np.sort([[a, a], [b, c]], 0).reshape(2, -1).T, axis=0, return_inverse=True)
    ab, ac = len(levels) + numbers.reshape(2, -1)
    first, second = np.abs(levels[pairs]).T + 1e-12
    trimmed = [
        np.stack(each, 1)[which]
        for each, which in (((a, ab, ac), ~lone_gone), ((ab, b, c), lone_gone), ((ab, c, ac), lone_gone))
    ]
    loops = chained(np.where(lone_gone, ac, ab), np.where(lone_gone, ab, ac))
    shares = (first / (first + second)).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return np.concatenate([faces[counts == 0], *trimmed]), pairs, shares, loops


def capped(loop: np.ndarray) -> np.ndarray:
    """Faces that close a boundary loop."""
    return np.column_stack([np.full(len(loop) - 2, loop[0]), loop[2:], loop[1:-1]])


def sewn(loop: np.ndarray, turns: np.ndarray, other: np.ndarray, other_turns: np.ndarray) -> np.ndarray:
    """Faces that join two boundary loops, whose vertices lie at these angles round one axis, in opposite senses."""
    other, other_turns = other[::-1], other_turns[::-1]
    sense, zero, rings = np.sign(winding(turns)) or 1, turns[0], []
    for ring, angles in ((loop, turns), (other, other_turns)):
        angles = np.angle(np.exp(1j * sense * (angles - zero)))
        start = np.abs(angles).argmin()
        progress = np.maximum.accumulate(np.unwrap(np.roll(angles, -start)))
        rings.append(
            (np.append(np.roll(ring, -start), ring[start]), (progress + np.append(progress[1:], 2 * np.pi)) / 2)
        )
    (loop, steps), (other, other_steps) = rings
    own = np.append(steps, other_steps).argsort(kind="stable") < len(steps)
    i, j = np.cumsum(own), np.cumsum(~own)
    return np.where(
        own[:, None], np.stack([loop[i], loop[i - 1], other[j]], 1), np.stack([other[j - 1], other[j], loop[i]], 1)
    )


def winding(turns: np.ndarray) -> int:
    """How often a loop whose vertices lie at these angles goes round."""
    return round((np.unwrap(np.append(turns, turns[0]))[-1] - turns[0]) / (2 * np.pi))
