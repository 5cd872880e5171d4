"""Photometric bundle adjustment: the poses and the surface are moved until the photos agree with each other on it.

Depth that was resampled or smoothed lies several millimetres beside the colour, differently in each frame. The colour
is then the better witness across the image, by its outlines and by the patterns that two photos show at one vertex.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import blend, rotate, transform, weight_on
from nsf.core.devices import CPU, shared_out
from nsf.core.progress import SILENT, Progress
from nsf.fusion.photos import Photo, Samples
from nsf.fusion.settings import BundleSettings
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_normals
from nsf.geometry.solve import newton_step, shared_newton_step
from nsf.registration.model import carried_by
from nsf.registration.state import ROOT, difference, moved, state_bones, twists

VIEWS = 8  # Photos that count as independent. More only repeat each other's errors.


@dataclass(frozen=True)
class Sight:
    """The mesh in one photo."""

    posed: Tensor
    """(V, 3)"""
    directions: Tensor
    """(V, 3) along which the vertices may move."""
    rim: Samples
    pattern: Samples

    def along(self, samples: Samples) -> Tensor:
        """(N,): how each value grows as its vertex moves along its direction."""
        return (samples.slopes * self.directions[samples.vertices]).sum(1)


def adjust_bundle(
    surface: Body, offsets: Tensor, states: Tensor, photos: Sequence[Photo], still: bool, settings: BundleSettings,
    progress: Progress = SILENT,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Better vertices (V, 3) and `states` (T, 25, 3), by Gauss-Newton. The work is on images, and so on the CPU.

    In each photo the surface has rest-pose `offsets` (T, V, 3). If `still`, the states keep sharing their angles.
    """
    mesh, tracked, offsets = surface.to(CPU), states.cpu(), offsets.cpu()
    mean, free = neighbour_mean(mesh.faces, len(mesh.vertices)), 1 - weight_on(mesh.weights, SMPL.group("hands"))
    directions, found = normalize(smooth(vertex_normals(mesh.vertices, mesh.faces), mean, 20)), tracked
    fused, moves = mesh.vertices, torch.zeros_like(mesh.vertices[:, :1])
    for index, (blur, farthest, steps) in enumerate(progress.over(settings.rounds)):
        bones = state_bones(found, mesh.joints)
        if index in settings.matting_rounds:
            photos = _matted_again(mesh, offsets, bones, photos)
        sights = _sights(mesh, mean, directions, offsets, bones, photos, blur)
        hessian, gradient, pulls = _equations(mesh, free, found, sights, blur, farthest, settings)
        share = settings.step if steps else 1.0
        found = moved(found, share * _pose_steps(hessian, gradient, difference(found, tracked), still, settings))
        if steps:
            total, mass = smooth(pulls * min(1, VIEWS / len(photos)), mean, steps).unbind(1)
            moves += (share * total / (mass + settings.move_sigma**-2))[:, None]
            moves = free[:, None] * smooth(moves, mean, settings.fairing)
            mesh = replace(mesh, vertices=fused + moves * directions)
    return mesh.vertices, found


def _matted_again(mesh: Body, offsets: Tensor, bones: Tensor, photos: Sequence[Photo]) -> list[Photo]:
    def matted(at: int) -> Photo:
        posed = transform(blend(mesh.weights, bones[at]), mesh.vertices + offsets[at])
        return photos[at].matted_again(posed, mesh.faces)

    return shared_out(matted, range(len(photos)))


def _sights(
    mesh: Body, mean: Tensor, directions: Tensor, offsets: Tensor, bones: Tensor, photos: Sequence[Photo], blur: float
) -> list[Sight]:
    normals = smooth(vertex_normals(mesh.vertices, mesh.faces), mean, 2)

    def sight(at: int) -> Sight:
        matrices = blend(mesh.weights, bones[at])
        posed = transform(matrices, mesh.vertices + offsets[at])
        seen = photos[at].look(posed, normalize(rotate(matrices, normals)), mesh.faces, blur)
        return Sight(posed, rotate(matrices, directions), *seen)

    return shared_out(sight, range(len(photos)))


def _equations(
    mesh: Body, free: Tensor, states: Tensor, sights: Sequence[Sight], blur: float, farthest: float,
    settings: BundleSettings,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The poses' normal equations (T, 75, 75) and (T, 75), and each vertex's move times its weight, and that (V, 2).

    A vertex's own pattern is unknown, and is eliminated as the mean over the photos.
    """
    sums, pulls = free.new_zeros(len(free), 3), free.new_zeros(len(free), 2)
    for each in sights:
        terms = torch.stack([each.pattern.values, each.along(each.pattern), torch.ones_like(each.pattern.values)], 1)
        sums.index_add_(0, each.pattern.vertices, terms * each.pattern.weights[:, None])
    screws, carried = twists(states, state_bones(states, mesh.joints), mesh.joints), carried_by(CPU)

    def of_photo(at: int) -> tuple[Tensor, ...]:
        sight, rim, pattern = sights[at], sights[at].rim, sights[at].pattern
        usual, usual_slope, total = sums[pattern.vertices].unbind(1)
        total = total + 1e-6
        misses = pattern.values - usual / total
        variances = settings.pattern_sigma**2 + (pattern.slopes * blur / 2).square().sum(1) + misses.square()
        on_rim = rim.weights / (settings.rim_sigma * (1 + (rim.values / farthest) ** 2)) ** 2
        vertices, slopes = torch.cat([rim.vertices, pattern.vertices]), torch.cat([rim.slopes, pattern.slopes])
        weights = torch.cat([on_rim, settings.pattern_weight * pattern.weights / variances]) * free[vertices]
        errors, along = torch.cat([rim.values, misses]), torch.cat([sight.along(rim), sight.along(pattern)])
        along[len(on_rim) :] -= usual_slope / total
        # The mean moves with a photo, by that photo's share in it.
        stiff = weights * torch.cat([torch.ones_like(on_rim), (1 - pattern.weights / total).clamp(min=0)])
        some = slice(None, None, 1 + len(vertices) // settings.pose_rows)
        wrenches = torch.cat([torch.linalg.cross(sight.posed[vertices[some]], slopes[some]), slopes[some]], 1)
        jacobian = (wrenches @ screws[at]) * (mesh.weights[vertices[some]] @ carried).repeat_interleave(3, 1)
        each = some.step * settings.measurements / len(free)
        hessian, gradient = each * (jacobian.T * stiff[some]) @ jacobian, each * (weights * errors)[some] @ jacobian
        return hessian, gradient, vertices, torch.stack([-errors, along], 1) * (weights * along)[:, None]

    hessians, gradients, vertices, moves = zip(*shared_out(of_photo, range(len(sights))), strict=True)
    return torch.stack(hessians), torch.stack(gradients), pulls.index_add_(0, torch.cat(vertices), torch.cat(moves))


def _pose_steps(hessian: Tensor, gradient: Tensor, strayed: Tensor, still: bool, settings: BundleSettings) -> Tensor:
    """(T, 25, 3), for poses that have `strayed` from the depth's."""
    stiffness = torch.full_like(strayed[0], settings.angle_sigma**-2)
    stiffness[0] = settings.place_sigma**-2
    stiffness[2:] /= len(hessian) if still else 1
    hessian, gradient = hessian + stiffness.flatten().diag(), gradient + (stiffness * strayed).flatten(1)
    steps = shared_newton_step(hessian, gradient, ROOT) if still else newton_step(hessian, gradient)
    steps[:, 2] -= steps[:, 2].mean()  # Only the depth knows the scale: a body that is too wide must not recede.
    return steps.view_as(strayed)
