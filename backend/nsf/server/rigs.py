"""An avatar on one mesh, as Blender asks about it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nsf.motion.clip import Motion
from nsf.protocol import Character
from nsf.rig import Rig
from nsf.server.conversions import to_clip, to_surface, y_up_rotations, z_up


@dataclass(frozen=True)
class OpenedRig:
    """It stays on the CPU: a frame is one matrix product, and the card's memory is left to the renderer."""

    rig: Rig
    performance: Motion
    report: list[str]

    def character(self) -> Character:
        rig = self.rig
        arrays = (each if each is None else each.numpy() for each in (rig.uv, rig.texture))
        weights, bones = rig.weights.topk(4)
        surface = to_surface(rig.vertices.numpy(), rig.faces.numpy(), *arrays)
        performance = to_clip(self.performance)
        return Character(surface, z_up(rig.joints.numpy()), bones.numpy(), weights.numpy(), performance, self.report)

    @cached_property
    def keys(self) -> np.ndarray:
        return z_up(self.rig.keys.numpy())

    @torch.no_grad()
    def key_weights(self, rotations: np.ndarray) -> Tensor:
        """(T, K) for the pipe's `rotations` (T, 24, 3, 3)."""
        return self.rig.encoder(torch.from_numpy(y_up_rotations(rotations)))

    def offsets(self, rotations: np.ndarray) -> np.ndarray:
        return (self.key_weights(rotations[None]) @ torch.from_numpy(self.keys).flatten(1)).view(-1, 3).numpy()
