"""Small deforming objects with known shapes."""

from functools import cache

import numpy as np

from nsf.nrsfm.fit import reconstruct_video
from nsf.nrsfm.sample import swung
from nsf.nrsfm.tracks import Tracks

PERIOD = 11


def dome(frames=44, period=PERIOD):
    """(T, 120, 3), 200 wide: a dome that bulges towards the camera, and stretches and ripples periodically."""
    u, v = (axis.ravel() for axis in np.meshgrid(np.linspace(-1, 1, 12), np.linspace(-0.8, 0.8, 10)))
    phase = 2 * np.pi * np.arange(frames)[:, None] / period
    x, y = u + 0.1 * np.sin(phase) * np.sin(4 * v), v + 0.1 * np.cos(phase) * u**3
    z = 0.5 * (u * u + v * v) + 0.15 * np.sin(phase) * np.sin(3 * u) + 0.12 * np.cos(phase) * np.cos(4 * v)
    shapes = 100 * np.stack([x, y, z], -1)
    return shapes - shapes.mean(1, keepdims=True)


def seen(shapes, noise=0.05):
    return shapes[..., :2] + (320, 240) + np.random.default_rng(0).normal(0, noise, shapes[..., :2].shape)


TRUTH = swung(dome())
POSITIONS = seen(TRUTH)


@cache
def fitted():
    return reconstruct_video(Tracks(POSITIONS))
