"""A mesh's two layers: the closed body, and the open sheet of a skirt or a coat's tail that hangs round its legs."""

import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skinning import weight_on
from nsf.geometry.mesh import connected_components, interpolate
from nsf.geometry.nearest import closest_triangles

RADIUS = 0.2  # Metres. Of the cylinder on which a sheet is laid out.


def on_sheet(mesh: Body) -> Tensor:
    """(V,) bool: the connected components that go with the legs, and have no part in the head."""
    components = connected_components(mesh.faces, len(mesh.vertices))
    parts = torch.stack([weight_on(mesh.weights, mesh.skeleton.group(name)) for name in ("legs", "head")], 1)
    legs, head = torch.zeros_like(parts).index_add_(0, components, parts)[components].T
    return (legs > 1) & (head < 1)


def split_layers(mesh: Body) -> tuple[Body, Body | None]:
    """The body, and the sheet if there is one."""
    sheet = on_sheet(mesh)
    return (submesh(mesh, ~sheet), submesh(mesh, sheet)) if sheet.any() else (mesh, None)


def join_layers(body: Body, sheet: Body | None) -> Body:
    """The body's vertices and faces come first."""
    if sheet is None:
        return body
    vertices, weights = torch.cat([body.vertices, sheet.vertices]), torch.cat([body.weights, sheet.weights])
    faces = torch.cat([body.faces, sheet.faces + len(body.vertices)])
    return Body.of_one_shape(vertices, faces, weights, body.joints, body.skeleton)


def submesh(mesh: Body, kept: Tensor) -> Body:
    """The `kept` (V,) vertices, and the faces among them."""
    faces = (kept.cumsum(0) - 1)[mesh.faces[kept[mesh.faces].all(1)]]
    return Body.of_one_shape(mesh.vertices[kept], faces, mesh.weights[kept], mesh.joints, mesh.skeleton)


def from_axis(points: Tensor, mesh: Body) -> Tensor:
    """(..., 3): the level vectors to rest-pose `points` from the plumb line between the hips."""
    x, _, z = points.unbind(-1)
    return torch.stack([x, torch.zeros_like(x), z - mesh.joints[mesh.skeleton["left_hip"], 2]], -1)


def on_cylinder(points: Tensor, mesh: Body) -> Tensor:
    """Rest-pose `points` (N, 3), moved level onto a cylinder round that plumb line. A sheet lies flat on it."""
    outwards = from_axis(points, mesh)
    return points + outwards * (RADIUS / outwards.norm(dim=1, keepdim=True).clamp(min=1e-6) - 1)


def sheet_over(points: Tensor, sheet: Body) -> tuple[Tensor, Tensor]:
    """For rest-pose `points` (N, 3): whether the sheet covers them (N,), and its vertices and weights there."""
    flat, laid_out = on_cylinder(points, sheet), on_cylinder(sheet.vertices, sheet)
    face, barycentrics = closest_triangles(flat, laid_out, sheet.faces)
    found = interpolate(torch.cat([laid_out, sheet.vertices, sheet.weights], 1), sheet.faces[face], barycentrics)
    return (found[:, :3] - flat).norm(dim=1) < 0.002, found[:, 3:]


def covered(body: Body, sheet: Body) -> tuple[Tensor, Tensor]:
    """Which of the body's vertices lie under the sheet (V,), and how many metres further out it is there (V,)."""
    low, high = sheet.vertices[:, 1].aminmax()
    hidden = (body.vertices[:, 1] > low) & (body.vertices[:, 1] < high)
    level, room = hidden.nonzero()[:, 0], torch.zeros_like(body.vertices[:, 0])
    hidden[level], over = sheet_over(body.vertices[level], sheet)
    room[level] = from_axis(over[:, :3], sheet).norm(dim=1) - from_axis(body.vertices[level], sheet).norm(dim=1)
    return hidden, room


def outer_layer(mesh: Body) -> Body:
    """`mesh` without what its sheet covers."""
    body, sheet = split_layers(mesh)
    return mesh if sheet is None else join_layers(submesh(body, ~covered(body, sheet)[0]), sheet)
