"""The finished mesh's rim moved onto the colour's outlines, vertex by vertex. Surfels are too coarse for that."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import skin, weight_on
from nsf.capture.landmarks.matting import signed_distance
from nsf.capture.view import View
from nsf.core.devices import CPU, shared_out, upload
from nsf.fusion.settings import FusionSettings
from nsf.geometry.mesh import neighbour_mean, smooth, vertex_normals
from nsf.geometry.pixels import sample_image
from nsf.geometry.raster import rasterize
from nsf.registration.sampling import distance_to, outline_weights

GRAZING = 0.45  # The cosine to the ray within which a vertex counts as lying on the rim.
BAND = 0.008  # Metres inside the mesh's own outline, within which it does.
FARTHEST = 0.02  # Metres. A larger gap is an error of the mask or the pose.
FINEST = 0.003  # Metres across a pixel.


def on_outlines(
    surface: Body, keys: Tensor, weights: Tensor, bones: Tensor, views: Sequence[View], settings: FusionSettings
) -> Body:
    """In each of `views`, the `surface` has its `keys` (K, V, 3) by `weights` (T, K), and the `bones` (T, 24, 3, 4).

    The work is on images, so it is done on the CPU.
    """
    mesh, offsets, bones = surface.to(CPU), torch.tensordot(weights, keys, 1).cpu(), bones.cpu()
    mean, free = neighbour_mean(mesh.faces, len(mesh.vertices)), 1 - weight_on(mesh.weights, SMPL.group("hands"))
    for steps in settings.outline_smoothing:
        posed = [(mesh, offsets[frame], bones[frame], view) for frame, view in enumerate(views)]
        gaps = torch.stack(shared_out(lambda job: _gaps(*job), posed)).sum(0) * min(1, 8 / len(views))
        total, mass = smooth(gaps, mean, steps).unbind(1)
        normals = normalize(smooth(vertex_normals(mesh.vertices, mesh.faces), mean, steps), dim=1)
        moves = free * total / (mass + settings.outline_doubt)
        mesh = replace(mesh, vertices=mesh.vertices + moves[:, None] * normals)
    return replace(surface, vertices=upload(mesh.vertices, surface.vertices.device))


def _gaps(mesh: Body, offsets: Tensor, bones: Tensor, view: View) -> Tensor:
    """(V, 2): how far each vertex on the rim should move outwards, times its weight, and that weight."""
    assert view.outline is not None and view.silhouette is not None
    camera, posed = view.camera, skin(mesh.vertices + offsets, mesh.weights, bones)
    projected, (height, width) = camera.project(posed), view.mask.shape
    # The mesh's own outline is drawn as finely as the colour's was found.
    scale = max(round(distance_to(view) / camera.fx / FINEST), 1)
    fine = torch.cat([(projected[:, :2] + 0.5) * scale - 0.5, projected[:, 2:]], 1)
    covered = (rasterize(fine[None], mesh.faces, scale * height, scale * width)[1][0] >= 0).numpy()
    own = cv2.resize(signed_distance(covered) / scale, (width, height), interpolation=cv2.INTER_AREA)
    head_on = (vertex_normals(posed, mesh.faces) * normalize(posed)).sum(1)
    images = np.dstack([own, view.outline, outline_weights(view)])
    rim, gaps, trust = rim_gaps(projected, head_on, images, camera.fx)
    trust = trust / (1 + (gaps / FARTHEST) ** 4) ** 2
    return posed.new_zeros(len(posed), 2).index_copy_(0, rim, torch.stack([trust * gaps, trust], 1))


def rim_gaps(projected: Tensor, head_on: Tensor, images: np.ndarray, focal: float) -> tuple[Tensor, Tensor, Tensor]:
    """The vertices (N,) that may lie on the rim, the metres by which each should move outwards, and its weight.

    `images` (h, w, 3) holds the signed distances in pixels to the mesh's outline and to the colour's, and a weight.
    `head_on` (V,) is the cosine between the normal and the ray of each of the `projected` vertices (V, 3).
    """
    rim = (head_on.abs() < GRAZING).nonzero()[:, 0]
    inside, outside, trust = sample_image(torch.from_numpy(images), projected[rim, :2]).unbind(1)
    pixel = projected[rim, 2] / focal
    return rim, (inside - outside) * pixel, trust * (1 + inside * pixel / BAND).clamp(0, 1)
