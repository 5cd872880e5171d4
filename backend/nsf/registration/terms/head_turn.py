"""The line through the head's ears follows the landmarks'. In smooth depth a head is a ball, and its turn is free."""

from dataclasses import dataclass

import torch

from nsf.body.skeleton import SMPL
from nsf.body.skinning import transform
from nsf.registration.spheres import PAIRS
from nsf.registration.terms.base import Posed, Rows, Term

RADIUS = 0.3  # Metres of error for a radian.
LEVER = 30.0  # Metres from the head to where the rows pull: so far off that they turn it, and do not move it.


@dataclass(frozen=True)
class HeadTurn(Term):
    """It leaves the nod alone, which the landmarks misjudge by up to 30 degrees from behind."""

    name = "head_turn"
    weight: float = 3.0  # Measurements. They outweigh a head without features, and a sharp face outweighs them.
    sigma: float = 0.15  # Radians, as measured against the face's own landmarks.

    def rows(self, posed: Posed) -> Rows | None:
        if not any(posed.observations.with_keypoints):
            return None
        model, ears, head = posed.model, posed.observations.ears[posed.frames], SMPL["head"]
        across = posed.bones[:, head, :, 0]
        misses = RADIUS * (across - ears) * ears.any(1, keepdim=True)
        positions = (transform(posed.bones[:, head], model.joints[head]) + LEVER * across)[..., None].expand(-1, -1, 3)
        owners = torch.full_like(misses, head + len(model.surfels) + len(PAIRS), dtype=torch.long)
        directions = torch.diag_embed(misses.sign() * (RADIUS / LEVER))
        weight = self.weight * posed.observations.landmark_weight
        return Rows(owners, positions, directions, misses.abs(), weight, RADIUS * self.sigma)
