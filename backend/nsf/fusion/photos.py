"""What a photo says of a mesh that is drawn over it: how far its rim is off, and the pattern at each vertex."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.capture.landmarks.matting import MattingSettings, refine_mask, signed_distance
from nsf.capture.view import View
from nsf.fusion.outline import FINEST, rim_gaps
from nsf.geometry.camera import Camera
from nsf.geometry.pixels import behind_step, clearance, sample_image
from nsf.geometry.raster import rasterize
from nsf.registration.sampling import distance_to, outline_weights

FAINT_EDGE = 30.0  # Of 255, across an outline. One with less contrast is more the model's guess than a measurement.
DARK = 30.0  # Of 255. Added to the brightness that a pattern is divided by, so that noise in black cloth stays small.
SHADING = 3.0  # Times the blur. What is broader is taken for light, which changes from photo to photo.
OCCLUSION = 0.04  # Metres between neighbouring pixels, across which one part hides another.
LEAST_FACING = 0.2  # The cosine to the ray, below which a pattern is too foreshortened to compare.
MATTING = MattingSettings(band=0.012)


@dataclass(frozen=True)
class Samples:
    """One value at each of N vertices."""

    vertices: Tensor
    """(N,)"""
    values: Tensor
    slopes: Tensor
    """(N, 3): how the value grows as the vertex moves in the camera frame."""
    weights: Tensor


@dataclass(frozen=True)
class Photo:
    """A view's colour, in pixels that are `FINEST` across at the person."""

    camera: Camera
    color: np.ndarray
    """(h, w, 3) RGB uint8."""
    outline: np.ndarray
    """(h, w) as in `View`."""
    trust: np.ndarray
    """(h, w): the weight of the outline nearby."""

    @staticmethod
    def of(view: View, color: np.ndarray, scale: int) -> "Photo":
        """From the whole frame's aligned `color`, with `scale` pixels across each of the depth's."""
        assert view.outline is not None
        zoom = distance_to(view) / view.camera.fx / FINEST
        camera = view.camera.resized(*(max(2, round(zoom * side)) for side in view.mask.shape[::-1]))
        size = camera.width, camera.height
        color = cv2.resize(view.crop(color, scale), size, interpolation=cv2.INTER_AREA if zoom < scale else 1)
        outline, trust = (cv2.resize(each.astype(np.float32), size) for each in (view.outline, outline_weights(view)))
        return Photo(camera, color, zoom * outline, trust * _contrast(color, zoom * outline))

    def matted_again(self, posed: Tensor, faces: Tensor) -> "Photo":
        """The mesh sums up all the other outlines. Where it disputes this one, the colours decide between them."""
        own = signed_distance(self._drawn(posed, faces)[1] > 0)
        prior = -(own.clip(-2, 2) + self.outline.clip(-2, 2))
        return replace(self, outline=signed_distance(refine_mask(self.color, prior, 0 * prior, FINEST, MATTING)))

    def look(self, posed: Tensor, normals: Tensor, faces: Tensor, blur: float) -> tuple[Samples, Samples]:
        """The metres by which the rim lies outside the outline, and the pattern after a `blur` in metres."""
        (projected, depth), rays = self._drawn(posed, faces), normalize(posed)
        facing = -(normals * rays).sum(1)
        images = np.dstack([signed_distance(depth > 0), self.outline, self.trust])
        rim, gaps, trust = rim_gaps(projected, facing, images, self.camera.fx)
        rim, gaps, trust = (each[trust > 0] for each in (rim, gaps, trust))
        outwards = normalize(normals[rim] + facing[rim, None] * rays[rim])

        seen = (facing > LEAST_FACING).nonzero()[:, 0]
        front = sample_image(torch.from_numpy(depth)[..., None], projected[seen, :2], "nearest")[:, 0]
        seen = seen[(front - projected[seen, 2]).abs() < FINEST / LEAST_FACING]
        patterns = torch.from_numpy(self._pattern(depth, blur / FINEST))
        pattern, across, down, clear = sample_image(patterns, projected[seen, :2]).unbind(1)
        x, y, z = posed[seen].unbind(1)
        across, down = across * self.camera.fx / z, down * self.camera.fy / z
        slopes = torch.stack([across, down, -(across * x + down * y) / z], 1)
        return Samples(rim, -gaps, outwards, trust), Samples(seen, pattern, slopes, clear * facing[seen] ** 2)

    def _drawn(self, posed: Tensor, faces: Tensor) -> tuple[Tensor, np.ndarray]:
        """The projected vertices, and the mesh's depth, which is 0 beside it."""
        projected = self.camera.project(posed)
        depth = rasterize(projected[None], faces, self.camera.height, self.camera.width)[0][0]
        return projected, depth.nan_to_num(posinf=0).numpy()

    def _pattern(self, depth: np.ndarray, blur: float) -> np.ndarray:
        """(h, w, 4): the band-passed brightness, its slopes across and down, and how clear it is of other things."""
        inside = (self.outline < -1) & (depth > 0)
        masked = cv2.merge([cv2.cvtColor(self.color, cv2.COLOR_RGB2GRAY) * inside, inside.view(np.uint8)])
        blurred = (cv2.GaussianBlur(masked.astype(np.float32), (0, 0), sigma) for sigma in (blur, SHADING * blur))
        fine, broad = (each[..., 0] / (each[..., 1] + 1e-4) for each in blurred)
        pattern = (fine - broad) / (broad + DARK)
        slopes = [cv2.Sobel(pattern, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))]
        clear = ((clearance(inside & ~behind_step(depth, OCCLUSION)) - 1) / (2 * blur)).clip(0, 1)
        return np.dstack([pattern, *slopes, clear])


def _contrast(color: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """(h, w), from 0 to 1: how plainly the picture has an edge along the `outline` nearby."""
    steps = cv2.morphologyEx(cv2.GaussianBlur(color, (0, 0), 0.7), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    squares, along = steps.max(2).astype(np.float32) ** 2, (np.abs(outline) < 1).astype(np.float32)
    total, count = (cv2.GaussianBlur(each, (0, 0), 3) for each in (along * squares / (squares + FAINT_EDGE**2), along))
    return 0.04 + 0.96 * total / (count + 1e-3)
