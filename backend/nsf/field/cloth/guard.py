"""Keeps a sheet outside the legs. Regression errs by a centimetre or two, so the keys' amounts are put right last."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nsf.body.model import Body
from nsf.body.skinning import rotate
from nsf.field.cloth.legs import Capsules, skinned
from nsf.field.cloth.solver import Cloth
from nsf.geometry.solve import newton_step

STEPS = 3
STIFFNESS = 0.25  # Of the cloth against moving, for all its particles together, beside 1 for each one that is pushed.
GIVE = 0.003  # Metres of the simulation's margin that the cloth may give up.
DEEP = 0.04  # Metres. A particle that is further in is past the bone, or caught between two legs.
SOFT = 0.004  # Metres over which a contact sets in, so that the weights change smoothly with the pose.


class Guard(nn.Module):
    """Gauss-Newton steps on how deep N particles lie in the simulation's own capsules and backstops."""

    points: Tensor
    """(2 N, 3) as `Cloth.mesh`,"""
    weights: Tensor
    """(2 N, 24) with their weights."""
    normals: Tensor
    """(N, 3) of the backstops."""
    components: Tensor
    """(N, K, 3)"""
    ends: Tensor
    radii: Tensor
    """Of the C `Capsules`."""
    margins: Tensor
    """(N, C + 1) metres that a particle keeps from each capsule, and from its backstop."""

    def __init__(self, tables: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("points", "weights", "normals", "components", "ends", "radii", "margins"):
            self.register_buffer(name, tables[name].contiguous())

    @staticmethod
    def of(cloth: Cloth, components: Tensor, chosen: Tensor) -> "Guard":
        """For the `chosen` (bool) of the simulation's particles, which all have `components`."""
        ties, _, _, contacts, radii = map(torch.from_numpy, cloth.tables)
        capsules, both = cloth.capsules, chosen.repeat(2)
        margins = torch.full((len(chosen), len(capsules.radii) + 1), -1.0)
        margins[contacts.unbind(1)], margins[:, -1] = radii[:, 0] - capsules.radii[contacts[:, 1], 0], ties[:, 2]
        # In the crease of the hip no cloth can satisfy both the belly and the thigh, and none is seen.
        points, normals = cloth.mesh.vertices[: len(chosen)], cloth.normals[len(chosen) :]
        margins[(normals[:, 2] > 0.5) & (points[:, 1] > capsules.ends[0, 0, 1] - 0.08)] = -1
        tables = {"points": cloth.mesh.vertices[both], "weights": cloth.mesh.weights[both], **vars(capsules)}
        tables |= {"normals": normals[chosen], "components": components[chosen]}
        return Guard(tables | {"margins": margins[chosen] - GIVE})

    def forward(self, amounts: Tensor, rotations: Tensor, joints: Tensor, folds: Tensor) -> Tensor:
        """`amounts` (T, K) of the components in the poses `rotations` (T, 24, 3, 3), changed as little as will do.

        Other keys have already moved the particles by `folds` (T, 3 N) at rest.
        """
        capsules, count = Capsules(self.ends, self.radii), len(self.normals)
        posed, turns, bones = skinned(Body.of_one_shape(self.points, self.points[:0], self.weights, joints), rotations)
        anchors, stops = posed.split(count, 1)
        normals = normalize(rotate(turns[:, count:], self.normals), dim=2)
        turns = turns[:, :count]
        ends = capsules.posed(bones)
        start, table = amounts, self.components.transpose(0, 1).flatten(1)
        stiffness = STIFFNESS * torch.eye(amounts.shape[1], device=amounts.device)
        for _ in range(STEPS):
            places = anchors + rotate(turns, torch.addmm(folds, amounts, table).view_as(anchors))
            clear, outwards = capsules.clearance(places, ends)
            depths = self.margins - torch.cat([clear, ((places - stops) * normals).sum(2, keepdim=True)], 2)
            ways = torch.cat([normalize(outwards, dim=3), normals[:, :, None]], 2)
            touching = (depths / SOFT).clamp(0, 1) / (1 + (depths / DEEP) ** 4)
            pushes = rotate(turns[..., :3].mT, (touching[..., None] * ways).sum(2))
            rows, wanted = torch.einsum("tnc,nkc->tnk", pushes, self.components), (touching * depths).sum(2)
            gradient = STIFFNESS * (amounts - start) - (wanted[:, None] @ rows)[:, 0]
            amounts = amounts + newton_step(rows.mT @ rows + stiffness, gradient)
        return amounts
