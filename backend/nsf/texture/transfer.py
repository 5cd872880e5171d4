"""Carrying a texture over to another mesh of the same surface."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.geometry.mesh import interpolate
from nsf.geometry.nearest import closest_triangles
from nsf.geometry.pixels import Coverage, sample_texture
from nsf.texture.atlas import subdivided, to_texture, unwrap

_SEAM = 3.0  # A face whose sides map to this many times their expected length lies across one of the source's seams.


@torch.no_grad()
def transfer_texture(
    source_vertices: Tensor,
    source_faces: Tensor,
    uv: Tensor,
    texture: Tensor,
    vertices: Tensor,
    faces: Tensor,
    atlas: Tensor | None = None,
    shared: int = 0,
) -> tuple[Tensor, Tensor]:
    """The `atlas` (F, 3, 2), or a new one, and a texture for `vertices`, `faces`, within about 1 cm of the source.

    The last `shared` faces of the two are the same ones.
    """
    size, new_uv = max(texture.shape[:2]), unwrap(vertices, faces) if atlas is None else atlas
    both = torch.cat([new_uv, pad(uv[len(uv) - shared :], (0, 0, 0, 0, len(faces) - shared, 0))], 2)
    source_vertices, source_faces, uv, _ = subdivided(source_vertices, source_faces, uv, size)
    vertices, faces, both, splits = subdivided(vertices, faces, both, size)
    (fine_uv, shared_uv), first_shared = both.chunk(2, 2), len(faces) - shared * 4 ** len(splits)

    def source_uv(points: Tensor) -> Tensor:
        face, weights = closest_triangles(points, source_vertices, source_faces)
        return (weights[..., None] * uv[face]).sum(1)

    # Between seams the source's UVs can be interpolated, so only texels near a seam need a search of their own.
    at_vertices, source = source_uv(vertices), texture.float()
    density = (_perimeters(uv) / _perimeters(source_vertices[source_faces])).nanmedian()
    on_seam = _perimeters(at_vertices[faces]) > _SEAM * density * _perimeters(vertices[faces]).clamp(min=0.01)
    on_seam[first_shared:] = False

    def colors_of(texels: Coverage) -> Tensor:
        places, searched = texels.of_vertices(at_vertices), on_seam[texels.face].nonzero()[:, 0]
        if len(searched):
            places[searched] = source_uv(interpolate(vertices, texels.corners[searched], texels.weights[searched]))
        if shared:
            places = texels.of_corners(shared_uv.contiguous()).where(texels.face[:, None] >= first_shared, places)
        return sample_texture(source, places)

    return new_uv, to_texture(faces, fine_uv, size, colors_of)


def _perimeters(triangles: Tensor) -> Tensor:
    return (triangles - triangles.roll(1, 1)).norm(dim=2).sum(1)
