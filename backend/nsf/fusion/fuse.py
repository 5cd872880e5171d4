"""One surface from all frames."""

from dataclasses import replace

import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skeleton import JOINT
from nsf.body.skinning import strongest_weights
from nsf.fusion.distance import Cloud, SignedDistance, distance_to_mesh, grid_for
from nsf.fusion.skirt import bridged, under_skirt
from nsf.fusion.stance import from_stance, in_stance
from nsf.fusion.unpose import SkinningField, diffuse_weights
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_normals

WIDTHS = (0.024, 0.012, 0.012, 0.007, 0.005, 0.005, 0.005)  # Metres: the size of the detail that each pass adds.


def skinning_field(bare: Body, clothed: Body, hem: float | None) -> SkinningField:
    """Clothes move like the skin under them, but a skirt hangs between both legs and follows each in part."""
    points = in_stance(clothed)
    if hem is not None:
        points = torch.where(under_skirt(bare.vertices[:, 1:2], bare.joints, hem - 0.05), in_stance(bare), points)
    return diffuse_weights(*(torch.cat([each, each[bare.faces].mean(1)]) for each in (points, bare.weights)))


def with_skirt(body: Body, hem: float, field: SkinningField, resolution: int) -> Body:
    """The body with its legs joined down to the height `hem`."""
    vertices = in_stance(body)
    grid = grid_for(vertices, resolution)
    inside = bridged(grid.inside(vertices, body.faces), under_skirt(grid.axis(1), body.joints, hem), grid.spacing)
    ignored = under_skirt(vertices[:, 1], body.joints, hem)
    return skinned_surface(distance_to_mesh(vertices, body.faces, grid, inside, ignored), field, body.joints)


def fuse(template: Body, cloud: Cloud, resolution: int, finest: float, looks: float) -> SignedDistance:
    """Correct the `template` by the points, down to details `finest` metres wide. Hands and what was not seen stay."""
    vertices, wrist = in_stance(template), template.joints[JOINT["left_wrist"], 0]
    distance = distance_to_mesh(vertices, template.faces, grid_for(vertices, resolution))
    cloud = replace(cloud, weights=cloud.weights * ((wrist + 0.04 - cloud.points[:, 0].abs()) / 0.04).clamp(0, 1))
    for index, width in enumerate(max(width, finest) for width in WIDTHS):
        distance = distance.corrected(cloud.thinned(max(round(width / 0.005), 1), index), width, looks)
    return distance


def skinned_surface(distance: SignedDistance, field: SkinningField, joints: Tensor) -> Body:
    vertices, faces = even_mesh(distance)
    return from_stance(vertices, faces, strongest_weights(field(vertices)), joints)


def even_mesh(distance: SignedDistance) -> tuple[Tensor, Tensor]:
    """Marching cubes, with its slivers relaxed along the surface."""
    vertices, faces = distance.mesh()
    mean = neighbour_mean(faces, len(vertices))
    for _ in range(2):
        vertices = smooth(vertices, mean, 1)
        vertices = vertices - distance(vertices)[:, None].clamp(-0.002, 0.002) * vertex_normals(vertices, faces)
    return vertices, faces
