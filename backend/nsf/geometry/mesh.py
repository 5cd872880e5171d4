"""Triangle meshes: normals, edges, smoothing and subdivision."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from nsf.core.devices import upload
from nsf.geometry.loops import connected_pieces


def face_areas(vertices: Tensor, faces: Tensor) -> Tensor:
    """Each face's normal, as long as the face is large: (..., F, 3) from `vertices` (..., V, 3)."""
    a, b, c = (vertices.index_select(-2, corner) for corner in faces.unbind(1))
    return torch.linalg.cross(b - a, c - a) / 2


def vertex_areas(vertices: Tensor, faces: Tensor) -> Tensor:
    """Each vertex's normal, as long as the vertex's share of the surface is large: (..., V, 3)."""
    thirds, total = face_areas(vertices, faces) / 3, torch.zeros_like(vertices)
    for corner in faces.unbind(1):
        total.index_add_(-2, corner, thirds)
    return total


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    return normalize(vertex_areas(vertices, faces), dim=-1, eps=1e-20)


def edges(faces: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct edges (E, 2), and for each face the edges (F, 3) that leave its three corners."""
    ends, count = faces.roll(-1, 1), faces.max() + 1
    keys, of_face = (torch.minimum(faces, ends) * count + torch.maximum(faces, ends)).unique(return_inverse=True)
    return torch.stack([keys // count, keys % count], 1), of_face


def on_border(faces: Tensor, count: int) -> Tensor:
    """(V,) bool: the vertices at an edge that only one face has."""
    pairs, of_face = edges(faces)
    return pairs[of_face.flatten().bincount() == 1].flatten().bincount(minlength=count) > 0


def connected_components(faces: Tensor, count: int) -> Tensor:
    """(V,) the number of each vertex's component. They are found on the CPU."""
    return upload(connected_pieces(faces.cpu().numpy(), count), faces.device, torch.long)


def sparse_matrix(rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """A compressed-row matrix in which repeated entries add up."""
    with warnings.catch_warnings(action="ignore"):  # torch calls the layout "beta", and 2.11 warns of no checks.
        entries = torch.sparse_coo_tensor(
            torch.stack([rows, columns]), values, shape, device=values.device, check_invariants=False
        )
        return entries.coalesce().to_sparse_csr()


def neighbour_mean(faces: Tensor, count: int) -> Tensor:
    """The sparse (V, V) matrix that averages over each vertex's neighbours."""
    pairs = edges(faces)[0]
    rows, columns = torch.cat([pairs, pairs.flip(1)]).unbind(1)
    degrees = rows.new_zeros(count).index_add_(0, rows, torch.ones_like(rows))
    return sparse_matrix(rows, columns, 1 / degrees[rows].float(), (count, count))


def smooth(values: Tensor, mean: Tensor, steps: int) -> Tensor:
    """Diffuse per-vertex `values` (V, C) over the mesh whose `neighbour_mean` is given."""
    for _ in range(steps):
        values = torch.addmm(values, mean, values, beta=1 / 3, alpha=2 / 3)
    return values


def subdivide(values: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Split each face in four at its edges' midpoints, interpolating per-vertex `values` (V, ...)."""
    pairs, of_face = edges(faces)
    (a, b, c), (ab, bc, ca) = faces.unbind(1), (of_face + len(values)).unbind(1)
    quarters = torch.stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca], 1).view(-1, 3)
    return torch.cat([values, values[pairs].mean(1)]), quarters


def interpolate(values: Tensor, corners: Tensor, barycentrics: Tensor) -> Tensor:
    """Blend per-vertex `values` (V, C) at points given by their triangle's `corners` (N, 3) and weights (N, 3)."""
    return embedding_bag(corners, values, per_sample_weights=barycentrics, mode="sum")
