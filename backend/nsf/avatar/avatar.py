"""A fitted person, who gives a rig on any kind of mesh."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from nsf.avatar.edits import Edits
from nsf.avatar.file import AvatarData, read_avatar
from nsf.avatar.rig import Rig
from nsf.body.model import Body
from nsf.character.character import Character
from nsf.character.graft import features_of, graft, is_grafted, link
from nsf.character.joints import with_twists
from nsf.fusion.meshes import check_mesh_kind, remesh
from nsf.texture.atlas import unwrap_body
from nsf.texture.transfer import transfer_texture


@dataclass(frozen=True)
class Avatar(AvatarData):
    @property
    def joints(self) -> Tensor:
        """(J, 3): those of every rig."""
        return self.finest.joints if self.edits.joints is None else self.edits.joints

    def rig(self, mesh: str | None = None) -> Rig:
        """The avatar on one of `MESH_KINDS`: textured, skinned, and driven by the same field as any other."""
        kind = mesh or self.mesh
        return self.rig_on(kind, self.unedited_mesh(kind))

    def unedited_mesh(self, kind: str) -> Body:
        check_mesh_kind(kind)
        if kind in self.edits.layers:
            return self.edits.layers[kind].mesh
        if kind == str(self.resolution):
            return self.finest
        return self.with_character(remesh(self.surface, self.body, kind), graft if kind != "body" else link)

    def with_character(self, mesh: Body, join: Callable[[Body, Character], Body] = graft) -> Body:
        """A `mesh` of the fusion shape with the face, the hands and the twist joints, if this avatar has them."""
        if self.character is None:
            return mesh
        joined = join(mesh, self.character)
        return with_twists(joined, joined.joints, self.fitted.states[:, 1:], self.field.keeps_volume)

    def rig_on(self, kind: str, made: Body) -> Rig:
        """For the `unedited_mesh` of that kind. The field is read there, so sculpting leaves the clothes' motion."""
        rig, edited = Rig.of(made, self.field, *self.texture_on(kind, made)), self.edits.applied_to(made)
        rig = replace(rig, **vars(features_of(made, self.character))) if self.character else rig
        detail = None if kind == str(self.resolution) else self._fine_mesh
        return replace(rig, vertices=edited.vertices, weights=edited.weights, joints=edited.joints, detail=detail)

    def _fine_mesh(self) -> Body:
        return self.edits.applied_to(self.unedited_mesh(str(self.resolution)))

    def texture_on(self, kind: str, made: Body) -> tuple[Tensor | None, Tensor | None]:
        """UVs and texture for the `unedited_mesh` of that kind: the painted ones if there are any, else the fit's."""
        home, source, uv, texture = str(self.resolution), self.finest, self.uv, self.texture
        for name, layer in self.edits.layers.items():
            if layer.texture is not None:
                home, source, uv, texture = name, layer.mesh, layer.uv, layer.texture
        if kind == home or uv is None or texture is None:
            return uv, texture
        own, theirs = self._charts(made), self._charts(source)
        atlas = self.uv if kind == str(self.resolution) else unwrap_body(made, own)
        shared = 0 if own is None or theirs is None else len(own)
        return transfer_texture(source.vertices, source.faces, uv, texture, made.vertices, made.faces, atlas, shared)

    def _charts(self, made: Body) -> Tensor | None:
        return self.character.charts if self.character and is_grafted(made, self.character) else None

    def to(self, device: str | torch.device) -> "Avatar":
        device = torch.device(device)
        if device == self.surface.vertices.device:
            return self
        parts = {name: part for name, part in vars(self).items() if isinstance(part, Tensor | Body | Character | Edits)}
        moved: dict = {name: part.to(device) for name, part in parts.items()}
        fitted = replace(self.fitted, states=self.fitted.states.to(device))
        return replace(self, **moved, field=deepcopy(self.field).to(device), fitted=fitted)

    @staticmethod
    def load(path: str | Path, device: str | torch.device = "cpu") -> "Avatar":
        return Avatar(**vars(read_avatar(path))).to(device)
