"""A sheet's mesh: a grid of rows and columns round the legs, cut off along the hem."""

import math

import torch
from torch import Tensor

from nsf.body.layers import RADIUS, on_cylinder, sheet_over, submesh
from nsf.body.model import Body
from nsf.body.skinning import strongest_weights
from nsf.geometry.mesh import edges, on_border
from nsf.geometry.nearest import nearest_points


def around_legs(radii: Tensor, heights: Tensor, mesh: Body) -> Tensor:
    """Rest-pose points (R, C, 3) at `radii` and `heights` (R, C). The C columns go evenly round, from the front."""
    radii, heights = torch.broadcast_tensors(radii, heights)
    angles = torch.arange(radii.shape[1], device=radii.device) * (math.tau / radii.shape[1])
    centre = mesh.joints[mesh.skeleton["left_hip"], 2]
    return torch.stack([radii * angles.sin(), heights, radii * angles.cos() + centre], 2)


def tube_faces(rows: int, columns: int, device: torch.device) -> Tensor:
    """(quads, 2, 3) on the points of `around_legs`, whose rows go downwards."""
    names = torch.arange(rows * columns, device=device).view(rows, columns)
    (a, b), (d, c) = (names[:-1], names[1:]), (names[:-1].roll(-1, 1), names[1:].roll(-1, 1))
    return torch.stack([a, b, c, a, c, d], 2).view(-1, 2, 3)


def regridded(sheet: Body, spacing: float) -> Body:
    """The same sheet with vertices about `spacing` metres apart."""
    device, (low, high) = sheet.vertices.device, sheet.vertices[:, 1].aminmax()
    rows, columns = max(round(float(high - low) / spacing), 2) + 1, round(math.tau * RADIUS / spacing)
    heights = high.lerp(low, torch.linspace(0, 1, rows, device=device))[:, None]
    points = around_legs(heights.new_full((rows, columns), RADIUS), heights, sheet).flatten(0, 1)
    quads = tube_faces(rows, columns, device)
    faces = quads[sheet_over(on_cylinder(points[quads].mean((1, 2)), sheet), sheet)[0]].flatten(0, 1)
    faces = faces[~on_border(faces, len(points))[faces].all(1)]  # On a straight hem they would have no area.
    border, rim = on_border(faces, len(points)), _rim(sheet)
    points[border] = rim[nearest_points(points[border], rim)[:, 0]]
    vertices, weights = sheet_over(points, sheet)[1].tensor_split([3], 1)
    grid = Body.of_one_shape(vertices, faces, strongest_weights(weights), sheet.joints, sheet.skeleton)
    return submesh(grid, faces.flatten().bincount(minlength=len(points)) > 0)


def _rim(sheet: Body) -> Tensor:
    """Points close together along the sheet's borders, on the cylinder."""
    pairs, of_face = edges(sheet.faces)
    first, second = on_cylinder(sheet.vertices, sheet)[pairs[of_face.flatten().bincount() == 1]].unbind(1)
    return first.lerp(second, torch.linspace(0, 1, 24, device=first.device)[:, None, None]).flatten(0, 1)


def as_tube(sheet: Body, rows: int, columns: int) -> Body:
    """The same sheet as a whole grid of so many vertices, each of whose columns runs from the waist to the hem."""
    rim, radii = _rim(sheet), sheet.vertices.new_full((rows, columns), RADIUS)
    apart = torch.cdist(around_legs(radii, radii, sheet)[0, :, ::2], rim[:, ::2])
    beside = apart < 0.25 * math.tau * RADIUS / columns
    top, hem = rim[:, 1].where(beside, -torch.inf).amax(1), rim[:, 1].where(beside, torch.inf).amin(1)
    points = around_legs(radii, top.lerp(hem, torch.linspace(0, 1, rows, device=top.device)[:, None]), sheet)
    vertices, weights = sheet_over(points.flatten(0, 1), sheet)[1].tensor_split([3], 1)
    faces = tube_faces(rows, columns, points.device).flatten(0, 1)
    return Body.of_one_shape(vertices, faces, strongest_weights(weights), sheet.joints, sheet.skeleton)
