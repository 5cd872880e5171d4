"""The room's light, told from the person's own colours because the person turns and the room does not."""

import torch
from torch import Tensor

from nsf.geometry.nearest import nearest_points

_DARK = 4.0  # Added before taking logarithms, so that the noise in black cloth counts for little.
_MOST_CORRECTION = 0.55  # As a logarithm.
_LIKENESS = 0.15  # Nearby points whose logarithms differ by less than this are probably one material.
_NEIGHBOUR_WEIGHT = 0.1


def harmonics(normals: Tensor) -> Tensor:
    """The eight spherical harmonics (..., 8) past the constant, which hold nearly all of any diffuse lighting."""
    x, y, z = normals.unbind(-1)
    return torch.stack([x, y, z, x * y, x * z, y * z, x * x - y * y, z * z - 1 / 3], -1)


def fit_lighting(colors: Tensor, normals: Tensor, weights: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of the light: each shot's exposure (S, 3) and the `harmonics`' coefficients (8, 3).

    `colors` and camera-frame `normals` are (S, N, 3) and `weights` (S, N), for a few thousand `points` (N, 3).
    One point keeps its albedo from shot to shot. That says nothing about light from straight above, which a
    turn leaves unchanged, so neighbours of a like colour are also taken to share an albedo.
    """
    shots = len(colors)
    exposures = torch.eye(shots, device=colors.device)[:, None].expand(-1, len(points), -1)
    rows = torch.cat([exposures, harmonics(normals), (colors + _DARK).log()], -1)
    total = weights.sum(0).clamp(min=1e-12)
    typical = (weights[..., None] * rows).sum(0) / total[:, None]
    shot, point = weights.nonzero().unbind(1)
    neighbour = nearest_points(points, points, min(6, len(points)))[:, -1]
    pair_weights = _NEIGHBOUR_WEIGHT * torch.minimum(total, total[neighbour])
    terms, logs = torch.cat([rows[shot, point] - typical[point], typical - typical[neighbour]]).split([shots + 8, 3], 1)
    prior = torch.cat([weights[shot, point], pair_weights])
    ridge = (1e-4 * prior.sum() + 1e-6) * torch.cat([prior.new_full((shots,), 0.3 / shots), prior.new_ones(8)]).diag()
    solution = logs.new_zeros(shots + 8, 3)
    for _ in range(4):
        weighted = terms.T * prior / (1 + (logs - terms @ solution).square().mean(1) / _LIKENESS**2) ** 2
        solution = torch.linalg.solve(weighted @ terms + ridge, weighted @ logs)
    level = total @ typical[:, :-3] @ solution / total.sum()  # On average, the person stays as bright as they looked.
    return solution[:shots] - level, solution[shots:]


def light_on(normals: Tensor, exposure: Tensor, coefficients: Tensor) -> Tensor:
    """The factors (N, 3) by which one shot's light changes the colour of points with these `normals` (N, 3)."""
    return (exposure + (harmonics(normals) @ coefficients).clamp(-_MOST_CORRECTION, _MOST_CORRECTION)).exp()
