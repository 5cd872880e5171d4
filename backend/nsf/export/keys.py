"""Choosing among the clothes' shape keys."""

import numpy as np

from nsf.avatar.rig import Rig
from nsf.core.errors import NsfError, Option


def strongest_keys(rig: Rig, count: int, weights: np.ndarray | None = None) -> list[int]:
    """The `count` keys that move the surface most, in their order: at full weight, or as `weights` (T, K) vary."""
    if count < 0:
        raise NsfError(f"Cannot keep {count} keys.", "Give 0 or more as ", Option("keys"), ".")
    strength = rig.keys.flatten(1).norm(dim=1).numpy(force=True)
    if weights is not None and len(weights) > 1:
        strength = strength * weights.std(0)
    return sorted(np.argsort(-strength, kind="stable")[:count].tolist())
