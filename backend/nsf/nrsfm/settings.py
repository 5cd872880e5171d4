"""The paper preset's settings, apart from its network so that they load without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PaperSettings:
    """The publication picks the weights per sequence. They apply to sums, on tracks scaled to within -1 to 1."""

    steps: int = 60_000
    points: int = 1_000
    """The network is trained on at most this many. The others follow them as their tracks do."""
    code_size: int = 1
    bases: int = 32
    """B, the width that feeds the last layer."""
    data: float = 100.0
    temporal: float = 1.0
    spatial: float = 1e-5
    depth: float = 1e-7
    """Rewards depth, against the flattening that smoothing brings. Unbounded, so keep it tiny."""
    trajectory: float = 1.0
    cosines: int = 30
    """K, the size of the trajectory basis."""
    latent: float = 0.0
    """For a periodic motion, 1 with `trajectory` at 0."""
    huber: float = 0.01
