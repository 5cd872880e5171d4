"""Features on the fusion shape, and a decoder that turns them and a pose into offsets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nsf.body.canonical import to_canonical
from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER
from nsf.body.volume import volume_keys, volume_weights
from nsf.geometry.nearest import closest_triangles


@dataclass(frozen=True)
class Places:
    """Points on the surface, tied once and for all to the triangles that carry their features."""

    points: Tensor
    weights: Tensor
    corners: Tensor
    barycentrics: Tensor

    def __getitem__(self, chosen: slice) -> "Places":
        return Places(*(part[chosen] for part in vars(self).values()))


class SurfaceField(nn.Module):
    """The mesh that carries the features (canonical `vertices`, `faces`) is independent of the mesh decoded."""

    vertices: Tensor
    faces: Tensor
    keeps_volume: bool = False
    """Whether the offsets were learned on top of the keys of `body.volume`."""

    def __init__(self, vertices: Tensor, faces: Tensor, features: Tensor) -> None:
        super().__init__()
        self.register_buffer("vertices", vertices)
        self.register_buffer("faces", faces)
        self.features = nn.Parameter(features)

    def locate(self, mesh: Body, chosen: Tensor | slice = slice(None)) -> Places:
        mesh = mesh.on_body_joints()
        points = to_canonical(mesh, chosen)
        face, barycentrics = closest_triangles(points, self.vertices, self.faces, candidates=4)
        return Places(points, mesh.weights[chosen], self.faces[face], barycentrics)

    def keys(self, places: Places) -> Tensor:
        """(N, K, 3)"""
        raise NotImplementedError

    def key_weights(self, rotations: Tensor) -> Tensor:
        """(T, K) within -1 to 1, for `rotations` (T, 24, 3, 3)."""
        raise NotImplementedError

    @torch.no_grad()
    def bake(self, mesh: Body, chosen: Tensor | slice = slice(None)) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Shape keys (K, V, 3) for any mesh on the surface, and what gives their weights (T, K) from rotations."""
        mesh = mesh if mesh.skeleton == CHARACTER else mesh.on_body_joints()  # The volume keys allow for twists.
        keys = self.keys(self.locate(mesh, chosen)).transpose(0, 1)
        if not self.keeps_volume:
            return keys.contiguous(), self.key_weights
        return (
            torch.cat([keys, volume_keys(mesh.vertices[chosen], mesh.weights[chosen], mesh.joints)]),
            lambda rotations: torch.cat([self.key_weights(rotations), volume_weights(rotations)], 1),
        )
