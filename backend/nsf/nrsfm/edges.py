"""Distances between neighbouring points, which cloth, paper and limbs keep."""

import numpy as np
from scipy.spatial import cKDTree

from nsf.nrsfm.subspace import Subspace

_NODES, _NEIGHBOURS = 160, 5  # Edges about a tenth of the object long: straight on a bend, yet well above the noise.


def neighbour_edges(subspace: Subspace) -> np.ndarray:
    """(R, E) such that `shape @ edges` are the vectors between evenly spread neighbours."""
    stride = max(1, subspace.patterns.shape[1] // 5000)
    places, patterns = subspace.places()[::stride, :12], subspace.patterns[:, ::stride]
    nodes, distances = [0], np.full(len(places), np.inf)
    for _ in range(min(_NODES, len(places)) - 1):
        distances = np.minimum(distances, np.linalg.norm(places - places[nodes[-1]], axis=1))
        nodes.append(int(distances.argmax()))
    near = cKDTree(places[nodes]).query(places[nodes], _NEIGHBOURS + 1)[1][:, 1:]
    pairs = np.column_stack([np.repeat(np.arange(len(nodes)), _NEIGHBOURS), near.ravel()])
    first, second = np.array(nodes)[np.unique(np.sort(pairs), axis=0)].T
    edges = (patterns[:, first] - patterns[:, second]).astype(float)
    return edges[:, np.abs(edges).max(0) > 0]


def stretch(shapes: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each frame's scale (T,), each edge's usual length (E,), and the strain (T, E) that these leave."""
    lengths = np.linalg.norm(shapes @ edges, axis=1) + 1e-12
    scales = np.median(lengths / lengths.mean(0), axis=1)
    lengths /= scales[:, None]
    usual = lengths.mean(0)
    return scales, usual, lengths / usual - 1


def typical_strain(shapes: np.ndarray, edges: np.ndarray) -> float:
    return float(np.median(stretch(shapes, edges)[2].std(0)))


class Isometry:
    """The energy of edges changing length, linearised at `shapes` (T, 3, R), but for a change of scale.

    An edge counts for less the more it stretches. Together the edges weigh as much as one measurement a pattern,
    since their errors are far from independent.
    """

    def __init__(self, shapes: np.ndarray, edges: np.ndarray, noise: float) -> None:
        scales, usual, strain = stretch(shapes, edges)
        variances = strain.var(0)
        variances += 0.1 * np.median(variances) + noise**2 * np.square(edges).sum(0) / usual**2
        self._weights = np.sqrt(len(edges) / edges.shape[1] / variances)
        self._shapes, self._edges, self._strain, self._lengths = shapes, edges, strain, scales[:, None] * usual

    def evidence(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        vectors, weights, strain = self._shapes[frame] @ self._edges, self._weights, self._strain[frame]
        vectors *= weights / ((1 + strain) * self._lengths[frame] ** 2)
        jacobian = (vectors[:, None] * self._edges).reshape(-1, len(weights))
        jacobian -= np.outer(jacobian @ weights, weights / (weights @ weights))
        return jacobian @ jacobian.T, -jacobian @ (weights * strain)
