"""Fusing a body and its sheet, each from its own points, and keeping the one inside the other."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nsf.body.canonical import from_canonical, to_canonical
from nsf.body.layers import covered, from_axis, join_layers, split_layers
from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import strongest_weights
from nsf.body.skinning_field import SkinningField, skinning_field
from nsf.fusion.meshes import skinned_surface
from nsf.fusion.sdf import LEAST_MASS, Cloud, coarse_to_fine, fuse, point_weights
from nsf.fusion.settings import FusionSettings
from nsf.fusion.sheet_mesh import regridded
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_areas, vertex_normals
from nsf.geometry.nearest import nearest_points
from nsf.geometry.sdf import CUBE

SEAM = 0.04  # Metres under the sheet's top, within which both layers show the same surface.
SUNK = 0.002  # Metres by which the sheet's top edge lies inside the body.
THINNEST = 0.015  # Metres that a leg gives way to a narrow sheet. Beyond that, the cloth's keys move the sheet.


def under_sheet(bare: Body, clothed: Body, sheet: Body) -> Body:
    """`clothed`, with bare legs under the sheet."""
    return replace(clothed, vertices=clothed.vertices.lerp(bare.vertices, _hidden(bare, sheet)))


def with_legs_of(body: Body, mesh: Body) -> Body:
    """`mesh`, which is `body` and a sheet after tracking, without what the sheet taught the legs that it hides.

    The sheet's weights are smoothed, since a raised leg would turn their ripples into the cloth's.
    """
    closed, sheet = split_layers(mesh)
    assert sheet is not None
    hidden = _hidden(body, sheet)
    even = smooth(sheet.weights, neighbour_mean(sheet.faces, len(sheet.vertices)), 40)
    sheet = replace(sheet, weights=strongest_weights(even))
    weights = strongest_weights(closed.weights.lerp(body.weights, hidden))
    return join_layers(replace(closed, vertices=closed.vertices.lerp(body.vertices, hidden), weights=weights), sheet)


def tucked_in(mesh: Body, settings: FusionSettings) -> Body:
    """The body drawn in under its sheet. They cross at a shallow angle below the sheet's top, so no gap opens."""
    body, sheet = split_layers(mesh)
    if sheet is None:
        return mesh
    top, heights = sheet.vertices[:, 1].max(), body.vertices[:, 1]
    hidden, room = covered(body, sheet)
    lacking = (settings.lining * ((top - heights) / (1.5 * SEAM)).clamp(max=1).square() - room).clamp(min=0) * hidden
    lacking = lacking.minimum(THINNEST + (heights - body.joints[SMPL["left_hip"], 1] + 0.15).clamp(min=0))
    lacking = smooth(lacking[:, None], neighbour_mean(body.faces, len(heights)), 2).maximum(lacking[:, None])
    body = replace(body, vertices=body.vertices - lacking * normalize(from_axis(body.vertices, body)))

    edge = (1 - (top - sheet.vertices[:, 1:2]) / (SEAM / 2)).clamp(min=0).square()
    rows = edge[:, 0].nonzero()[:, 0]
    near, outwards = nearest_points(sheet.vertices[rows], body.vertices, 3), normalize(from_axis(sheet.vertices, body))
    proud, weights = torch.zeros_like(edge), sheet.weights.clone()
    proud[rows, 0] = ((sheet.vertices[rows] - body.vertices[near].mean(1)) * outwards[rows]).sum(1) + SUNK
    weights[rows] = strongest_weights(weights[rows].lerp(body.weights[near].mean(1), edge[rows].sqrt()))
    return join_layers(body, replace(sheet, vertices=sheet.vertices - edge * proud * outwards, weights=weights))


def fuse_layers(
    template: Body, cloud: Cloud, skinning: SkinningField, finest: float, looks: float, settings: FusionSettings
) -> tuple[Body, Cloud]:
    """The fused mesh, and the points that are its body's. `skinning` unposed the `cloud`; the rest is as in `fuse`."""
    body, sheet = split_layers(template)
    if sheet is not None:
        shown, points = ~covered(body, sheet)[0], to_canonical(sheet)
        top = points[:, 1].max()
        level = (cloud.points[:, 1] < top + 0.01).nonzero()[:, 0]
        nearest = nearest_points(cloud.points[level], torch.cat([points, to_canonical(body)[shown]]))[:, 0]
        # Just below the hem, what seems to be on a leg is often the hem swinging by.
        doubtful = pad(_hidden(body, sheet)[shown, 0] > 0.7, (len(points), 0), value=True)
        own = torch.ones_like(cloud.weights, dtype=torch.bool).index_copy_(0, level, ~doubtful[nearest])
        sheet = _fused_sheet(sheet, cloud[level[nearest < len(points)]], finest, looks, settings)
        cloud, skinning = cloud[own | (cloud.points[:, 1] > top - SEAM)], skinning_field(body)
    return join_layers(skinned_surface(fuse(body, cloud, finest, looks, settings), skinning, body), sheet), cloud


def _fused_sheet(sheet: Body, cloud: Cloud, finest: float, looks: float, settings: FusionSettings) -> Body:
    """As `fuse`, on the sheet's own vertices, since an open surface has no inside."""
    spacing = CUBE / settings.resolution
    sheet = regridded(sheet, spacing)
    points, mean = to_canonical(sheet), neighbour_mean(sheet.faces, len(sheet.vertices))
    areas = vertex_areas(points, sheet.faces).norm(dim=1)
    for width, some in coarse_to_fine(cloud, max(finest, spacing), settings):
        steps = round(3 * (width / spacing) ** 2)
        normals = normalize(smooth(vertex_normals(points, sheet.faces), mean, steps))
        nearest = nearest_points(some.points, points)[:, 0]
        distances = ((some.points - points[nearest]) * normals[nearest]).sum(1)
        weights, scatter = point_weights(some, distances, normals[nearest], width, looks)
        sums = points.new_zeros(len(points), 2).index_add_(0, nearest, torch.stack([weights * distances, scatter], 1))
        total, mass = smooth(sums, mean, steps).unbind(1)
        points = points + (total / (mass + LEAST_MASS * areas.mean()))[:, None] * normals
    return from_canonical(points, sheet.faces, sheet.weights, sheet)


def _hidden(body: Body, sheet: Body) -> Tensor:
    """(V, 1) from 0 to 1: under the sheet and its seam, and a little below its hem, where legs reach for it too."""
    under = smooth(covered(body, sheet)[0][:, None].float(), neighbour_mean(body.faces, len(body.vertices)), 12)
    return (4 * under).clamp(max=1) * ((sheet.vertices[:, 1].max() - body.vertices[:, 1:2]) / SEAM - 1).clamp(0, 1)
