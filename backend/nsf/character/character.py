"""The parts that are grafted onto the fusion shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor

from nsf.body.face import ARKIT, Material
from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER
from nsf.geometry.mesh import interpolate


@dataclass(frozen=True)
class Character:
    """A face with its eyes, teeth and tongue, and two hands: V vertices, of which the head's H come first."""

    mesh: Body
    """At rest, on the `CHARACTER` skeleton."""
    charts: Tensor
    """(F, 3, 2) metres: the faces laid flat, enlarged by how closely they are looked at."""
    materials: Tensor
    """(F,) uint8"""
    outer: Tensor
    """(F,) bool: false inside the head."""
    expressions: Tensor
    """(52, H, 3) offsets."""
    face_rim: Tensor
    """(R,) vertices along which the face is sewn on, in the direction of its faces' edges. So are the next two."""
    left_rim: Tensor
    right_rim: Tensor
    landmark_corners: Tensor
    """(468, 3): with the next, where MediaPipe's face landmarks lie."""
    landmark_barycentrics: Tensor
    linked: Tensor
    """(N,) the vertices of the body's own mesh that lie on these parts, and with the next two, where they do."""
    link_corners: Tensor
    link_barycentrics: Tensor
    cuffs: Tensor = field(default_factory=lambda: torch.zeros(2, device="cpu"))
    """Metres by which the left and the right sleeve reach past the wrist: below 0 if it is bare, and 0 if not known."""

    @property
    def head(self) -> slice:
        return slice(self.expressions.shape[1])

    def made_of(self, *materials: Material) -> Tensor:
        """(V,) bool: the vertices of faces with any of these materials."""
        chosen = torch.isin(self.materials, self.materials.new_tensor(materials))
        return chosen.new_zeros(len(self.mesh.vertices)).index_fill_(0, self.mesh.faces[chosen].flatten(), True)

    def at_landmarks(self, values: Tensor) -> Tensor:
        """Per-vertex `values` (V or H, ...) at the landmarks: (468, ...)."""
        flat = interpolate(values.flatten(1).contiguous(), self.landmark_corners, self.landmark_barycentrics)
        return flat.unflatten(1, values.shape[1:])

    def to(self, device: torch.device) -> "Character":
        return replace(self, **{name: part.to(device) for name, part in vars(self).items()})

    def arrays(self) -> dict[str, Tensor]:
        """All but the mesh, in small types."""
        parts = {name: part for name, part in vars(self).items() if name != "mesh"}
        small = {name: part.short() if part.dtype == torch.int64 else part for name, part in parts.items()}
        return small | {"expressions": self.expressions.half()}

    @staticmethod
    def from_arrays(mesh: Body, arrays: Mapping[str, Tensor]) -> "Character":
        """Raises ValueError or LookupError unless the `arrays` belong to `mesh`."""
        parts = {each.name: arrays[each.name] for each in fields(Character)[1:] if each.name in arrays}
        wide = {torch.int16: torch.int64, torch.float16: torch.float32}
        character = Character(mesh, **{name: part.to(wide.get(part.dtype, part.dtype)) for name, part in parts.items()})
        character._check()
        return character

    def _check(self) -> None:
        faces, links, count = len(self.mesh.faces), len(self.linked), len(self.mesh.vertices)
        head = min(self.expressions.shape[1], count)
        shapes = {"charts": (faces, 3, 2), "materials": (faces,), "outer": (faces,), "cuffs": (2,)}
        shapes |= {"expressions": (len(ARKIT), head, 3), "link_corners": (links, 3), "link_barycentrics": (links, 3)}
        shapes |= dict.fromkeys(("landmark_corners", "landmark_barycentrics"), (468, 3))
        indices = self.face_rim, self.left_rim, self.right_rim, self.landmark_corners, self.link_corners
        if self.mesh.skeleton != CHARACTER or any(getattr(self, name).shape != shapes[name] for name in shapes):
            raise ValueError("the character's arrays do not fit its mesh")
        if any(((each < 0) | (each >= count)).any() for each in indices) or self.materials.max() > max(Material):
            raise ValueError("the character names missing vertices or materials")
