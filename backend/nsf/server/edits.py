"""What was done to a mesh in Blender: into its avatar, and onto another mesh."""

import numpy as np
import torch
from torch import Tensor

from nsf.avatar.editing import EditedMesh, record_edits
from nsf.core.errors import NsfError, about
from nsf.core.progress import Progress
from nsf.geometry.nearest import closest_triangles
from nsf.protocol.avatars import Correspondence, Edited, MatchMeshes, RecordEdits
from nsf.protocol.common import Surface
from nsf.server.conversions import y_up
from nsf.server.rigs import as_made, file_of
from nsf.texture.transfer import transfer_texture

CANDIDATES = 12  # Faces tried for each point. Sculpting leaves them less even than marching cubes does.


def record(request: RecordEdits) -> Edited:
    avatar, kind, made = as_made(request.rig)
    names, source = made.skeleton.names, request.rig.source
    if missing := [name for name in names if name not in request.bones]:
        raise NsfError(f"has lost the bone of {', '.join(missing)}.", "Undo its deletion.", file=source)
    own = [request.bones.index(name) for name in names]
    weights, joints = torch.from_numpy(request.weights[:, own]), torch.from_numpy(y_up(request.joints[own]))
    mesh = EditedMesh(*_mesh(request.surface), weights, joints, _tensor(request.surface.uv), _tensor(request.texture))
    with about(source):
        recorded = record_edits(avatar, kind, made, mesh)
    used = (name for name, column in zip(request.bones, request.weights.T, strict=True) if column.any())
    added = [f'the added bone "{name}"' for name in used if name not in names]
    data = None if recorded.avatar is avatar else file_of(recorded.avatar)
    return Edited(data, recorded.lost, added + recorded.simplified)


def match(request: MatchMeshes, progress: Progress) -> Correspondence:
    source, (vertices, faces) = _mesh(request.source), _mesh(request.target)
    under, barycentrics = closest_triangles(vertices, *source, CANDIDATES)
    under_faces = closest_triangles(vertices[faces].mean(1), *source, CANDIDATES)[0]
    uv, atlas = torch.as_tensor(request.source.uv if request.images else []), _tensor(request.target.uv)
    images = [
        transfer_texture(*source, uv, torch.from_numpy(image), vertices, faces, atlas)[1].numpy()
        for image in progress.over(request.images)
    ]
    return Correspondence(under.numpy(), barycentrics.numpy(), under_faces.numpy(), images)


def _mesh(surface: Surface) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(y_up(surface.vertices)), torch.from_numpy(surface.faces).long()


def _tensor(array: np.ndarray | None) -> Tensor | None:
    return None if array is None else torch.from_numpy(array)
