"""VRM's spring bones for a loose garment: chains down it that swing, and capsules on the legs that push them aside."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from nsf.body.kinematics import dot, length
from nsf.body.skeleton import SMPL
from nsf.body.skinning import strongest_weights
from nsf.export.gltf import Skin

_CHAINS, _LINKS = 8, 3
_HIT_RADIUS = 0.015  # Metres.
# No gravity: the garment was captured hanging, so its rest shape already has it.
_SETTINGS = {"hitRadius": _HIT_RADIUS, "stiffness": 1.2, "dragForce": 0.45, "gravityPower": 0}
_THIGH = 0.08  # Metres of radius, for a leg whose surface the garment hides.
_CARRIERS = [SMPL["pelvis"], *SMPL.pair("hip")]
_LEG_BONES = list(zip(SMPL.pair("hip") + SMPL.pair("knee"), SMPL.pair("knee") + SMPL.pair("ankle"), strict=True))


@dataclass(frozen=True)
class Springs:
    chains: np.ndarray
    """(C, L + 1) bones, from the waist down. The last only marks the hem."""
    capsules: list[tuple[int, np.ndarray, float]]
    """Each one's bone, the vector to its other end, and its radius."""

    def to_json(self, nodes: list[int]) -> dict[str, Any]:
        """VRMC_springBone, for the glTF `nodes` of the bones."""
        colliders = [
            {"node": nodes[bone], "shape": {"capsule": {"offset": [0, 0, 0], "tail": tail.tolist(), "radius": radius}}}
            for bone, tail, radius in self.capsules
        ]
        springs = [
            {"name": "garment", "joints": [{"node": nodes[bone]} | _SETTINGS for bone in chain], "colliderGroups": [0]}
            for chain in self.chains
        ]
        groups = [{"name": "legs", "colliders": list(range(len(colliders)))}]
        return {"specVersion": "1.0", "colliders": colliders, "colliderGroups": groups, "springs": springs}


def with_springs(skin: Skin, vertices: np.ndarray, garment: np.ndarray) -> tuple[Skin, Springs]:
    """`skin`, whose first bones are SMPL's, with chains that carry the `garment` (V,) among its `vertices` (V, 3)."""
    points, own = vertices[garment], skin.weights[garment]
    centre, top = (points.min(0) + points.max(0)) / 2, points[:, 1].max()
    angles, headings = np.arctan2(*(points - centre)[:, ::2].T), (np.arange(_CHAINS) + 0.5) * 2 * np.pi / _CHAINS
    apart = np.abs((angles[:, None] - headings + np.pi) % (2 * np.pi) - np.pi) * _CHAINS / (2 * np.pi)
    around = np.maximum(1 - apart, 0)
    hems = np.where(apart <= np.maximum(apart.min(0), 0.5), points[:, 1:2], np.inf).min(0)
    down = _LINKS * (top - points[:, 1:2]) / np.maximum(top - around @ hems, 1e-6)[:, None]

    nearness = np.exp(-4 * apart**2)[..., None] * np.exp(-4 * (down - np.arange(_LINKS + 1)) ** 2)[:, None] + 1e-30
    radii = np.tensordot(length((points - centre)[:, ::2]), nearness, 1) / nearness.sum(0)
    heights = np.linspace(top, hems, _LINKS + 1, axis=1)
    x, z = centre[0] + radii * np.sin(headings)[:, None], centre[2] + radii * np.cos(headings)[:, None]
    heads = np.stack([x, heights, z], -1)

    # The waist keeps its own weights, and hands over to the chains along their first link.
    along = np.maximum(1 - np.abs(np.minimum(down - 0.5, _LINKS - 1) - np.arange(_LINKS + 1)), 0)
    chained = (around[..., None] * along[:, None]).reshape(len(points), -1)
    share = np.clip(2 * down, 0, 1)
    chained *= share / np.maximum(chained.sum(1, keepdims=True), 1e-9)
    weights = np.pad(skin.weights, ((0, 0), (0, chained.shape[1])))
    weights[garment] = strongest_weights(torch.from_numpy(np.hstack([own * (1 - share), chained]))).numpy()

    chains = len(skin.names) + np.arange(heads[..., 0].size).reshape(_CHAINS, -1)
    carried = own @ (np.array(skin.parents)[:, None] == _CARRIERS) * [0, 1, 1] + own[:, _CARRIERS]
    parents = chains - 1
    parents[:, 0] = np.take(_CARRIERS, ((around * down).T @ carried).argmax(1))
    bind = np.tile(np.eye(4, dtype=np.float32), (chains.size, 1, 1))
    bind[:, :3, 3] = heads.reshape(-1, 3)
    names = [f"garment{chain + 1}_{link + 1}" for chain in range(_CHAINS) for link in range(_LINKS + 1)]
    joints, tails = skin.bind[:, :3, 3], heads[:, 1:].reshape(-1, 3)
    capsules = []
    for start, end in _LEG_BONES:
        leg = _distances(vertices[~garment & (skin.weights[:, start] > 0.6)], joints[start], joints[end])
        room = _distances(tails, joints[start], joints[end]).min() - _HIT_RADIUS  # Or the garment would move at rest.
        radius = min(np.median(leg) if len(leg) else _THIGH, room)
        capsules.append((start, joints[end] - joints[start], max(float(radius), 0.0)))
    chained_skin = replace(skin, names=[*skin.names, *names], parents=[*skin.parents, *parents.ravel().tolist()])
    return replace(chained_skin, bind=np.concatenate([skin.bind, bind]), weights=weights), Springs(chains, capsules)


def _distances(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """From `points` (N, 3) to a segment."""
    along = np.clip(dot(points - start, end - start) / dot(end - start, end - start), 0, 1)
    return length(points - start - along[:, None] * (end - start))
