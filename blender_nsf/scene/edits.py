"""The part of an avatar's mesh that a .nsf file can hold: its shape, weights, joints and texture."""

import hashlib
from dataclasses import dataclass, replace

import bpy
import numpy as np

from nsf.protocol.common import Surface

from .arrays import pixels_of, read, surface_of, transformed, weights_of
from .bones import joint_bones
from .materials import texture_of


@dataclass(frozen=True)
class Snapshot:
    """As `RecordEdits` has them, in the armature's space."""

    surface: Surface
    bones: list[str]
    weights: np.ndarray
    joints: np.ndarray
    texture: np.ndarray | None

    @property
    def digests(self) -> dict[str, str]:
        """What shows, with no backend, that nothing was edited."""
        shape = self.surface.vertices, self.surface.faces, self.weights, self.joints
        return {"shape": _digest(*shape), "paint": _digest(self.surface.faces, self.surface.uv, self.texture)}


def take_snapshot(body: bpy.types.Object, armature: bpy.types.Object, weights: np.ndarray | None = None) -> Snapshot:
    """The mesh must not be in Edit Mode. `weights` (V, G) spare reading those of its vertex groups, which is slow."""
    armature.update_from_editmode()
    surface, bones, image = surface_of(body.data), armature.data.bones, texture_of(body)
    joints = {name: joint for joint, name in joint_bones(armature).items()}
    of_groups = np.pad(weights_of(body) if weights is None else weights, ((0, 0), (0, 1)))
    return Snapshot(
        replace(surface, vertices=transformed(surface.vertices, in_armature(body, armature))),
        [joints.get(name, f"{name} " if name in joints.values() else name) for name in bones.keys()],  # noqa: SIM118
        of_groups[:, [body.vertex_groups.find(bone.name) for bone in bones]],
        read(bones, "head_local", 3),
        image and pixels_of(image)[..., :3],
    )


def in_armature(body: bpy.types.Object, armature: bpy.types.Object) -> np.ndarray:
    """(4, 4) from the mesh's space to the armature's. They differ once a transform is applied to only one of them."""
    if body.parent == armature and body.parent_type == "OBJECT":  # Exact, and right before the scene is evaluated.
        return np.array(body.matrix_parent_inverse @ body.matrix_basis)
    return np.linalg.pinv(armature.matrix_world) @ np.array(body.matrix_world)


def _digest(*arrays: np.ndarray | None) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays if array is not None)).hexdigest()[:32]
