"""The shape keys of loose clothes, and their weights for any pose and history."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nsf.body.skeleton import SMPL
from nsf.body.skinning import pose_bones
from nsf.core.devices import in_chunks
from nsf.core.tensor_files import under
from nsf.field.cloth.guard import Guard
from nsf.field.cloth.momentum import FORCES, Momentum, Movement, at_rest, history
from nsf.field.cloth.regression import KernelRegression

_TABLES = ("moved", "components", "joints", "heard", "probes", "middle", "limits", "fitted_momentum")
FRAMES_AT_ONCE = 256  # Each takes about 200 kB on the way.


class Drape(nn.Module):
    """The keys are the principal components of simulated cloth, on the vertices of the field's carrier."""

    moved: Tensor
    """(M,) the vertices that the keys move."""
    components: Tensor
    """(M, K, 3) metres, as float16."""
    joints: Tensor
    """(24, 3)"""
    heard: Tensor
    """(H,) the joints whose rotations matter."""
    probes: Tensor
    """(P, 96): a few points of the cloth, each times its skinning weights, as in `registration.model.Geometry`."""
    middle: Tensor
    """(K,) the mean of the simulated amounts of each component, in metres,"""
    limits: Tensor
    """(K,) and the amount at which its key has the weight 1."""
    fitted_momentum: Tensor
    """The numbers of a `Momentum`."""
    simulated: KernelRegression
    """The components' amounts, from the pose and the forces."""
    captured: KernelRegression | None
    """What the capture adds to those at moments like its own, from the pose and the whole history."""
    guard: Guard | None
    """For a sheet."""

    def __init__(
        self, tables: Mapping[str, Tensor], simulated: KernelRegression, guard: Guard | None,
        captured: KernelRegression | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        for name in _TABLES:
            self.register_buffer(name, tables[name])
        self.simulated, self.guard, self.captured = simulated, guard, captured
        self._momentum = Momentum(*self.fitted_momentum.tolist())

    @staticmethod
    def restored(state: Mapping[str, Tensor], vertices: int) -> "Drape":
        """From a `state_dict`, for a carrier of so many `vertices`. A damaged one fails here, and not in use."""
        captured = KernelRegression(**parts) if (parts := under("captured", state)) else None
        guard = Guard(parts) if (parts := under("guard", state)) else None
        drape = Drape(state, KernelRegression(**under("simulated", state)), guard, captured)
        rotations = torch.eye(3).expand(2, len(SMPL), 3, 3)
        folds = torch.zeros(2, guard.normals.numel()) if guard else None
        weights = drape(rotations, drape.history(rotations, torch.zeros(2, 3), 30), folds)
        if not (drape.on_carrier(vertices).unflatten(1, (-1, 3)).mT @ weights.T).isfinite().all():
            raise ValueError("its drape is not finite")
        return drape

    @property
    def count(self) -> int:
        return len(self.limits)

    @property
    def history_size(self) -> int:
        return FORCES + 6 * len(self.heard)

    @property
    def momentum(self) -> Momentum:
        return self._momentum

    @momentum.setter
    def momentum(self, momentum: Momentum) -> None:
        self._momentum, self.fitted_momentum = momentum, self.limits.new_tensor(list(vars(momentum).values()))

    def on_carrier(self, vertices: int) -> Tensor:
        """The keys (V, 3 K) on all the carrier's `vertices`."""
        keys = (self.components.float() * self.limits[:, None]).flatten(1)
        return keys.new_zeros(vertices, keys.shape[1]).index_copy_(0, self.moved, keys)

    def forward(self, rotations: Tensor, history: Tensor | None = None, folds: Tensor | None = None) -> Tensor:
        """The keys' weights (T, K) within -1 to 1, for `rotations` (T, 24, 3, 3). Still poses need y to be up.

        The guard acts if it is given its `folds`.
        """

        def weights(some: slice) -> tuple[Tensor]:
            inputs = self.inputs(rotations[some], None if history is None else history[some])
            amounts = self.simulate(inputs) + (self.captured(inputs) if self.captured else 0)
            if self.guard and folds is not None:
                amounts = self.guard(amounts, rotations[some], self.joints, folds[some])
            return ((amounts / self.limits).clamp(-1, 1),)

        return in_chunks(weights, len(rotations), FRAMES_AT_ONCE)[0]

    def inputs(self, rotations: Tensor, history: Tensor | None = None) -> Tensor:
        """(T, D): the pose, and then the history."""
        pose = limb_axes(rotations, self.joints, self.heard)
        history = at_rest(rotations[:, 0], pose.shape[1], self.momentum) if history is None else history
        return torch.cat([pose, history], 1)

    def simulate(self, inputs: Tensor) -> Tensor:
        """The amounts (T, K), in metres, as the simulation has them."""
        return self.simulated(simulated_inputs(inputs[:, : 6 * len(self.heard) + FORCES])) + self.middle

    def movement(self, rotations: Tensor, translations: Tensor, fps: float, cuts: Tensor | None = None) -> Movement:
        """Of consecutive frames in the world, with the pelvis at `translations` (T, 3)."""
        probes = self.probes @ pose_bones(rotations, translations, self.joints).mT.flatten(1, 2)
        return Movement(rotations[:, 0], probes, limb_axes(rotations, self.joints, self.heard), fps, cuts)

    def history(self, rotations: Tensor, translations: Tensor, fps: float, amount: float = 1.0) -> Tensor:
        """(T, ...) for `forward`, with so many times the fitted momentum."""
        return history(self.movement(rotations, translations, fps), self.momentum, amount)


def limb_axes(rotations: Tensor, joints: Tensor, heard: Tensor) -> Tensor:
    """(T, 6 H): two axes of each of the `heard` joints, in the pelvis's frame."""
    bones = pose_bones(rotations, joints[0], joints)
    return (bones[:, :1, :, :3].mT @ bones[:, heard, :, :2]).flatten(1)


def simulated_inputs(inputs: Tensor) -> Tensor:
    """The limbs' axes and the forces, with those last three on scales over which the cloth changes evenly."""
    spin, twist, support = inputs[:, -3:].T
    return torch.cat([inputs[:, :-3], torch.stack([(spin / 3).atan() * 1.5, twist / 3, support / 2], 1)], 1)
