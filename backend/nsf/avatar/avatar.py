"""A fitted person, who gives a rig on any kind of mesh."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from nsf.avatar.file import AvatarData, read_avatar
from nsf.avatar.rig import Rig
from nsf.body.model import Body
from nsf.fusion.meshes import check_mesh_kind, remesh
from nsf.texture.atlas import unwrap_body
from nsf.texture.transfer import transfer_texture


@dataclass(frozen=True)
class Avatar(AvatarData):
    @property
    def joints(self) -> Tensor:
        """(J, 3): those of every rig."""
        return self.surface.joints if self.edits.joints is None else self.edits.joints

    def rig(self, mesh: str | None = None) -> Rig:
        """The avatar on one of `MESH_KINDS`: textured, skinned, and driven by the same field as any other."""
        kind = mesh or self.mesh
        return self.rig_on(kind, self.unedited_mesh(kind))

    def unedited_mesh(self, kind: str) -> Body:
        check_mesh_kind(kind)
        if kind in self.edits.layers:
            return self.edits.layers[kind].mesh
        return self.surface if kind == str(self.resolution) else remesh(self.surface, self.body, kind)

    def rig_on(self, kind: str, made: Body) -> Rig:
        """For the `unedited_mesh` of that kind. The field is read there, so sculpting leaves the clothes' motion."""
        rig, edited = Rig.of(made, self.field, *self.texture_on(kind, made)), self.edits.applied_to(made)
        detail = None if kind == str(self.resolution) else self._fine_mesh
        return replace(rig, vertices=edited.vertices, weights=edited.weights, joints=edited.joints, detail=detail)

    def _fine_mesh(self) -> Body:
        return self.edits.applied_to(self.unedited_mesh(str(self.resolution)))

    def texture_on(self, kind: str, made: Body) -> tuple[Tensor | None, Tensor | None]:
        """UVs and texture for the `unedited_mesh` of that kind: the painted ones if there are any, else the fit's."""
        home, source, uv, texture = str(self.resolution), self.surface, self.uv, self.texture
        for name, layer in self.edits.layers.items():
            if layer.texture is not None:
                home, source, uv, texture = name, layer.mesh, layer.uv, layer.texture
        if kind == home or uv is None or texture is None:
            return uv, texture
        atlas = self.uv if kind == str(self.resolution) else unwrap_body(made)
        return transfer_texture(source.vertices, source.faces, uv, texture, made.vertices, made.faces, atlas)

    def to(self, device: str | torch.device) -> "Avatar":
        device = torch.device(device)
        if device == self.surface.vertices.device:
            return self
        uv, texture = (None if part is None else part.to(device) for part in (self.uv, self.texture))
        fitted = replace(self.fitted, states=self.fitted.states.to(device))
        surface, body, field = self.surface.to(device), self.body.to(device), deepcopy(self.field).to(device)
        moved = replace(self, surface=surface, body=body, field=field, uv=uv, texture=texture, fitted=fitted)
        return replace(moved, edits=self.edits.to(device))

    @staticmethod
    def load(path: str | Path, device: str | torch.device = "cpu") -> "Avatar":
        return Avatar(**vars(read_avatar(path))).to(device)
