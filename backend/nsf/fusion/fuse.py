"""One surface from all frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skeleton import JOINT
from nsf.body.skinning import strongest_weights
from nsf.capture.view import View
from nsf.fusion.distance import Cloud, SignedDistance, distance_to_mesh, grid_for
from nsf.fusion.skirt import bridged, under_skirt
from nsf.fusion.stance import bones_from_stance, from_stance, in_stance
from nsf.fusion.unpose import SkinningField, diffuse_weights, unpose
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_normals
from nsf.geometry.nearest import match
from nsf.progress import SILENT, Progress
from nsf.tracking.align import batches, dot, features, state_bones, take
from nsf.tracking.evidence import sample_points
from nsf.tracking.proxy import Proxy

WIDTHS = (0.024, 0.024, 0.012, 0.012, 0.007, 0.005, 0.005, 0.005)  # Metres. Each pass adds detail of half the size.


def skinning_field(bare: Body, clothed: Body, hem: float | None) -> SkinningField:
    """Clothes move like the skin under them, but a skirt hangs between both legs and follows each in part."""
    points = in_stance(clothed)
    if hem is not None:
        points = torch.where(under_skirt(bare.vertices[:, 1:2], bare.joints, hem - 0.05), in_stance(bare), points)
    return diffuse_weights(
        torch.cat([points, points[bare.faces].mean(1)]), torch.cat([bare.weights, bare.weights[bare.faces].mean(1)])
    )


def unposed_cloud(
    views: Sequence[View], states: Tensor, proxy: Proxy, field: SkinningField, budget: int, progress: Progress = SILENT
) -> Cloud:
    """About `budget` points from `views`, whose poses are `states`."""
    count = min(budget // len(views), 2 * max(int(view.mask.sum()) for view in views))
    parts = []
    for batch in progress.over(batches(len(views), states.device, 4)):
        seen = torch.from_numpy(np.stack([sample_points(view, count).T for view in views[batch]])).to(states.device)
        bones = state_bones(states[batch], proxy.joints)
        positions, normals, _ = proxy.pose(bones)
        facing = dot(positions, normals) < 0.25 * positions[:, 2]
        nearest = match(features(seen[:, :3], seen[:, 3:]), features(positions, normals), facing)
        roots, turned, found = unpose(
            seen[:, :3].mT, seen[:, 3:].mT, proxy.weights[nearest], bones_from_stance(bones, proxy.joints), field
        )
        head_on = (-dot(seen[:, :3], seen[:, 3:]) / seen[:, :3].norm(dim=1)).clamp(min=0)
        weights = (head_on + 0.2) * dot(take(normals, nearest), seen[:, 3:]).clamp(min=0) * found
        parts.append((roots.flatten(0, 1), turned.flatten(0, 1), weights.flatten()))
    points, normals, weights = (torch.cat(part) for part in zip(*parts, strict=True))
    kept = weights > 0.02
    return Cloud(points[kept], normals[kept], weights[kept] * 0.8 / len(weights))


def fuse(
    template: Body, hem: float | None, cloud: Cloud, field: SkinningField, resolution: int, finest: float, looks: float
) -> Body:
    """Correct the `template` by the points, down to details `finest` metres wide. Hands and what was not seen stay."""
    vertices = in_stance(template)
    grid = grid_for(
        torch.cat([vertices, cloud.points[::20].quantile(vertices.new_tensor([0.001, 0.999]), dim=0)]), resolution
    )
    inside = grid.inside(vertices, template.faces)
    if hem is not None:
        inside = bridged(inside, under_skirt(grid.axis(1), template.joints, hem))
    distance = distance_to_mesh(vertices, template.faces, grid, inside)
    wrist = template.joints[JOINT["left_wrist"], 0]
    cloud = replace(cloud, weights=cloud.weights * ((wrist + 0.04 - cloud.points[:, 0].abs()) / 0.04).clamp(0, 1))
    for index, width in enumerate(WIDTHS):
        width = max(width, finest)
        distance = distance.corrected(cloud.thinned(max(round(width / 0.005), 1), index), width, looks)
    vertices, faces = even_mesh(distance)
    return from_stance(vertices, faces, strongest_weights(field(vertices)), template.joints)


def even_mesh(distance: SignedDistance) -> tuple[Tensor, Tensor]:
    """Marching cubes, with its slivers relaxed along the surface."""
    vertices, faces = distance.mesh()
    mean = neighbour_mean(faces, len(vertices))
    for _ in range(2):
        vertices = smooth(vertices, mean, 1)
        vertices = vertices - distance(vertices)[:, None].clamp(-0.002, 0.002) * vertex_normals(vertices, faces)
    return vertices, faces
