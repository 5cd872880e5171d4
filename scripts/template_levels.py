"""The order in which the template's edges collapse for lighter levels of detail, by quadric errors in several poses."""

import heapq

import numpy as np

FEWEST = 2000  # Triangles.
EVEN = 0.06  # The cost of an edge's length, against a distance from the surface. Clothes need an even mesh.


def collapse_order(
    shapes: np.ndarray, faces: np.ndarray, wedges: np.ndarray, uv: np.ndarray, importance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each wedge, the one that it merges into, and the number of faces just before it does, or 0.

    `shapes` are (V, K, 3), `wedges` (F, 3) index `uv` (W, 2), and `importance` is (F,). Seams keep their course.
    """
    points, faces, wedges = np.pad(shapes, ((0, 0), (0, 0), (0, 1)), constant_values=1), faces.copy(), wedges.copy()
    normals = _normals(shapes[faces])
    areas = np.linalg.norm(normals, axis=2, keepdims=True)
    planes = np.concatenate([normals, -(normals * shapes[faces[:, 0]]).sum(2, keepdims=True)], 2) / areas.clip(1e-14)
    quadrics, masses = np.zeros((len(shapes), shapes.shape[1], 4, 4)), np.zeros(len(shapes))
    weights = importance * areas[:, 0, 0]
    np.add.at(quadrics, faces, (weights[:, None, None, None] * planes[..., None] * planes[..., None, :])[:, None])
    np.add.at(masses, faces, (np.minimum(importance, 1) * areas[:, 0, 0])[:, None])
    around: list[set[int]] = [set() for _ in shapes]
    for face, corners in enumerate(faces):
        for vertex in corners:
            around[vertex].add(face)
    queue, ages = list[tuple[float, int, int, int]](), np.zeros(len(shapes), int)

    def ring(vertex: int) -> set[int]:
        return set(faces[list(around[vertex])].ravel().tolist()) - {vertex}

    def offer(vertex: int) -> None:
        ages[vertex] += 1
        others = list(ring(vertex))
        costs = np.einsum("nki,kij,nkj->n", points[others], quadrics[vertex], points[others]) / shapes.shape[1]
        costs += EVEN**2 * masses[vertex] * np.square(shapes[others, 0] - shapes[vertex, 0]).sum(1)
        for cost, other in zip(costs.tolist(), others, strict=True):
            heapq.heappush(queue, (cost, vertex, other, ages[vertex]))

    for vertex in range(len(shapes)):
        offer(vertex)
    merges, merged_at, count = np.arange(len(uv)), np.zeros(len(uv), int), len(faces)
    while queue and count > FEWEST:
        _, vertex, other, age = heapq.heappop(queue)
        lost, kept = list(around[vertex] & around[other]), list(around[vertex] - around[other])
        if age != ages[vertex] or not lost or not kept:
            continue
        neighbours, moved = ring(vertex), faces[kept] == vertex
        pairs = set(zip(wedges[lost][faces[lost] == vertex], wedges[lost][faces[lost] == other], strict=True))
        into, is_rim = dict(pairs), len(neighbours) > len(around[vertex])
        manifold = len(neighbours & ring(other)) == len(lost) == 2 - is_rim and len(neighbours | ring(other)) > 5
        if not (manifold and len(into) == len(pairs) and set(wedges[kept][moved]) <= set(into)):
            continue
        new_faces, new_wedges = np.where(moved, other, faces[kept]), wedges[kept]
        new_wedges[moved] = [into[wedge] for wedge in new_wedges[moved]]
        before, after = _normals(shapes[faces[kept]]), _normals(shapes[new_faces])
        turned = (before * after).sum(2) < 0.3 * np.linalg.norm(before, axis=2) * np.linalg.norm(after, axis=2)
        old_area, new_area = (np.linalg.det(np.diff(uv[each], axis=1)) for each in (wedges[kept], new_wedges))
        if turned[:, 0].any() or (old_area * new_area <= 0).any():
            continue
        merges[list(into)], merged_at[list(into)], count = list(into.values()), count, count - len(lost)
        faces[kept], wedges[kept], around[vertex] = new_faces, new_wedges, set()
        for neighbour in neighbours:
            around[neighbour].difference_update(lost)
        around[other].update(kept)
        quadrics[other] += quadrics[vertex]
        masses[other] += masses[vertex]
        for neighbour in ring(other) | {other}:
            offer(neighbour)
    return merges, merged_at


def _normals(corners: np.ndarray) -> np.ndarray:
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
