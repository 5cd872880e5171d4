"""The fusion shape as a mesh: by marching cubes, or with the body's own wrapped on."""

import torch
from torch import Tensor

from nsf.body.canonical import from_canonical, to_canonical
from nsf.body.layers import join_layers, split_layers
from nsf.body.model import Body
from nsf.body.skinning_field import SkinningField
from nsf.fusion.sdf import distance_to_mesh
from nsf.fusion.sheet_mesh import regridded
from nsf.geometry.mesh import interpolate, neighbour_mean, smooth, subdivide, vertex_normals
from nsf.geometry.nearest import closest_triangles
from nsf.geometry.sdf import CUBE, SignedDistance, grid_for

WRAPPING_RESOLUTION = 384
SHEET_SPACING = {"body": 0.02, "body-subdivided": 0.01}  # Metres, about as on the body's own mesh.


def remesh(surface: Body, body: Body, kind: str) -> Body:
    """`surface` by marching cubes, or with `body`, which already lies close to it, wrapped on.

    A sheet follows the closed body's vertices, as a grid of about the same spacing.
    """
    closed, sheet = split_layers(surface)
    spacing = 1.2 * CUBE / int(kind) if kind.isdigit() else SHEET_SPACING[kind]
    return join_layers(_remeshed(closed, body, kind), sheet and regridded(sheet, spacing))


def _remeshed(surface: Body, body: Body, kind: str) -> Body:
    source = to_canonical(surface)
    distance = distance_to_mesh(
        source, surface.faces, grid_for(source, int(kind) if kind.isdigit() else WRAPPING_RESOLUTION)
    )
    if kind.isdigit():
        vertices, faces = even_mesh(distance)
    else:
        vertices, faces = _wrapped(to_canonical(body), body.faces, distance, 30), body.faces
        if kind == "body-subdivided":
            vertices, faces = subdivide(vertices, faces)
            vertices = _wrapped(vertices, faces, distance, 6)
    face, barycentrics = closest_triangles(vertices, source, surface.faces)
    weights = interpolate(surface.weights, surface.faces[face], barycentrics)
    return from_canonical(vertices, faces, weights, surface)


def skinned_surface(distance: SignedDistance, skinning: SkinningField, rigged: Body) -> Body:
    vertices, faces = even_mesh(distance)
    return from_canonical(vertices, faces, skinning(vertices), rigged)


def even_mesh(distance: SignedDistance) -> tuple[Tensor, Tensor]:
    """Marching cubes, with its slivers relaxed along the surface."""
    vertices, faces = distance.mesh()
    mean = neighbour_mean(faces, len(vertices))
    for _ in range(2):
        vertices = smooth(vertices, mean, 1)
        vertices = vertices - distance(vertices)[:, None].clamp(-0.002, 0.002) * vertex_normals(vertices, faces)
    return vertices, faces


def _wrapped(start: Tensor, faces: Tensor, distance: SignedDistance, steps: int) -> Tensor:
    """Descend on the distance plus a Laplacian term on the offsets, which keeps the triangles' layout."""
    mean, offsets = neighbour_mean(faces, len(start)), torch.zeros_like(start)
    for _ in range(steps):
        offsets = smooth(offsets, mean, 1)
        away, outwards = distance.project(start + offsets)
        facing = (outwards * vertex_normals(start + offsets, faces)).sum(1).add(0.5).clamp(0, 1)
        offsets = offsets - (facing * away.clamp(-0.006, 0.006))[:, None] * outwards
    return start + offsets
