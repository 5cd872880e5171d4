"""What the last moments of a motion do to loose cloth, as finite filters over the poses.

Cloth feels gravity less its own acceleration, a centrifugal and an Euler force, and the air. It answers as a damped
pendulum does, so each of those is filtered by that pendulum's response. The drape then hangs the cloth under them.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.core.devices import upload
from nsf.geometry.rotations import to_axis_angle
from nsf.protocol.cloth import WINDOW

GRAVITY = 9.81
FORCES = 6
"""In the pelvis's frame: the direction of the apparent gravity; the centrifugal and the Euler acceleration, in g for
each metre from the upright axis; and how far folds hold the cloth out, which is 1 in the fusion shape."""
MOST_SPIN, MOST_TWIST, MOST_SUPPORT = 9.0, 3.0, 1.6  # Of the last three. Cloth stands straight out well before.
CUT = 20.0, 40.0  # Metres and radians a second. Faster than this, an animation has jumped.
BRISK = 0.2  # Metres a second of the loose cloth, at which it billows half as much as it can.
LINGERING = 0.35  # Seconds for which it does.


@dataclass(frozen=True)
class Momentum:
    swing: float = 1.0
    """The share of the inertial forces that reaches the cloth."""
    frequency: float = 1.0
    """Hertz."""
    damping: float = 0.45
    """As a share of the critical one."""
    drag: float = 2.0
    """Of the air, in 1 / seconds."""
    settling: float = 0.0
    """How much of the fusion shape's flare came from moving, and falls away at rest."""
    billow: float = 0.0
    """From 0 to 1: the capture's mean."""

    def __post_init__(self) -> None:
        if not (min(vars(self).values()) >= 0 and self.frequency > 0 and self.damping < 1):
            raise ValueError("no cloth has such momentum")


@dataclass(frozen=True)
class Movement:
    """A clip's T frames, in the world."""

    pelvis: Tensor
    """(T, 3, 3) rotations."""
    probes: Tensor
    """(T, P, 3) where skinning puts a few points of the loose cloth."""
    limbs: Tensor
    """(T, L) directions in the pelvis's frame."""
    fps: float
    cuts: Tensor | None = None
    """(T,) bool: the frames that are known not to follow on from the one before."""

    def steps(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rates of the probes (T, P, 3), of the turn about the upright axis (T, 1) and of the limbs (T, L)."""
        earlier = torch.cat([self.pelvis[:1], self.pelvis[:-1]])
        turning = to_axis_angle(earlier.mT @ self.pelvis) * self.fps
        probes, limbs = (each.diff(dim=0, prepend=each[:1]) * self.fps for each in (self.probes, self.limbs))
        follows = (probes.mean(1).norm(dim=1) < CUT[0]) & (turning.norm(dim=1) < CUT[1])
        follows = (follows if self.cuts is None else follows & ~self.cuts)[:, None]
        return probes * follows[..., None], turning[:, 1:2] * follows, limbs * follows

    def billow(self) -> Tensor:
        """(T, 1) from 0 at rest towards 1. A mean over a few frames comes first, to lose the poses' jitter."""
        speeds = _filtered(self.steps()[0].flatten(1), _decay(0.05, self.fps, WINDOW / 8)).unflatten(1, (-1, 3))
        speed = _filtered(speeds.norm(dim=2).mean(1, keepdim=True), _decay(LINGERING, self.fps, WINDOW * 0.8))
        return speed / (speed + BRISK)


def history(movement: Movement, momentum: Momentum, amount: float = 1.0) -> Tensor:
    """(T, FORCES + L): the forces, then how far the limbs have just come. `amount` scales all but gravity."""
    (velocities, turning, limbs), fps = movement.steps(), movement.fps
    rates, swing = torch.cat([velocities.mean(1), turning], 1), amount * momentum.swing / GRAVITY
    pushes = rates.diff(dim=0, prepend=0 * rates[:1]) * fps + momentum.drag * rates
    felt = _filtered(torch.cat([pushes, turning], 1), _pendulum(momentum, fps))
    down = -(movement.pelvis[:, 1] + swing * (felt[:, None, :3] @ movement.pelvis)[:, 0])
    weight = down.norm(dim=1, keepdim=True)
    spin, twist = (swing * each / weight.clamp(min=0.5) for each in (felt[:, 4:].square(), felt[:, 3:4]))
    # A body that falls takes the weight off its clothes.
    support = _support(momentum, amount * movement.billow()) + (1 - weight).clamp(-0.3, 1)
    forces = [down / weight.clamp(min=0.5), spin.clamp(max=MOST_SPIN), twist.clamp(-MOST_TWIST, MOST_TWIST)]
    come = amount * LINGERING * _filtered(limbs, _decay(LINGERING / 2, fps, WINDOW * 0.8))
    return torch.cat([*forces, support.clamp(0, MOST_SUPPORT), come], 1)


def at_rest(pelvis: Tensor, limbs: int, momentum: Momentum) -> Tensor:
    """The `history` of poses that are held, whose `pelvis` has these rotations (T, 3, 3)."""
    return pad(torch.cat([-pelvis[:, 1], pad(_support(momentum, 0 * pelvis[:, 0, :1]), (2, 0))], 1), (0, limbs))


def _support(momentum: Momentum, billow: Tensor) -> Tensor:
    return 1 + momentum.settling * (billow - momentum.billow) / max(momentum.billow, 0.4)


def _pendulum(momentum: Momentum, fps: float) -> list[float]:
    """What each frame before this one counts for: the steps of a damped oscillator's step response."""
    rate, count = math.tau * momentum.frequency, max(int(WINDOW * fps) - 2, 1)
    decay, swing = rate * momentum.damping, rate * math.sqrt(1 - momentum.damping**2)
    left = [
        math.exp(-decay * time)
        * (math.cos(swing * time) + decay / swing * math.sin(swing * time))
        * (1 - (frame / count) ** 4)
        for frame in range(count + 1)
        for time in [frame / fps]
    ]
    return [before - after for before, after in pairwise(left)]


def _decay(seconds: float, fps: float, window: float) -> list[float]:
    count = max(int(window * fps), 1)
    weights = [math.exp(-frame / fps / seconds) * (1 - frame / count) for frame in range(count)]
    total = sum(weights)
    return [weight / total for weight in weights]


def _filtered(values: Tensor, weights: list[float]) -> Tensor:
    """Causally, along the first axis of `values` (T, C), which are 0 before they begin."""
    kernel = upload(weights[: len(values)][::-1], values.device, values.dtype)
    return torch.nn.functional.conv1d(pad(values.T, (len(kernel) - 1, 0))[:, None], kernel[None, None])[:, 0].T
