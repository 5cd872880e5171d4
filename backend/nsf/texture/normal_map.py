"""A tangent-space normal map, which shades a coarse mesh as a fine one. Its frames are those of Blender and glTF."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.geometry.mesh import face_areas, interpolate
from nsf.geometry.nearest import closest_triangles, nearest_points
from nsf.geometry.pixels import Coverage
from nsf.texture.atlas import to_texture

_FINER = 1.5  # Times the faces, below which the fine mesh has no detail worth a map.
_TEXELS_PER_FACE = 6  # Of the fine mesh, counting the gaps between charts.
_SAME_PLACE = 1e-5  # Metres.
_OTHER_SIDE, _SAME_SIDE = 0.2, 0.5  # Cosines between the two normals. The nearest surface may be a fold's other wall.


@torch.no_grad()
def bake_normal_map(
    fine_vertices: Tensor, fine_faces: Tensor, vertices: Tensor, faces: Tensor, uv: Tensor
) -> Tensor | None:
    """(S, S, 3) uint8 for the mesh with `uv` (F, 3, 2), with green along +v. None if the fine mesh is hardly finer."""
    if len(fine_faces) < _FINER * len(faces):
        return None
    fine_normals, (normals, tangents) = smooth_normals(fine_vertices, fine_faces), corner_frames(vertices, faces, uv)
    centres, fine_centres = vertices[faces].mean(1), fine_vertices[fine_faces].mean(1)
    # Both meshes may have the very same hands and face, which need no search.
    is_shared = (fine_centres[nearest_points(centres, fine_centres, 1)[:, 0]] - centres).norm(dim=1) < _SAME_PLACE

    def colors_of(texels: Coverage) -> Tensor:
        normal, (tangent, sign) = texels.of_vertices(normals), texels.of_corners(tangents).split(3, 1)
        own, baked = normalize(normal), (~is_shared[texels.face]).nonzero()[:, 0]
        wanted = own.clone()
        if len(baked):
            face, weights = closest_triangles(texels.of_vertices(vertices)[baked], fine_vertices, fine_faces, 3)
            wanted[baked] = normalize(interpolate(fine_normals, fine_faces[face], weights))
        trust = ((wanted * own).sum(1, keepdim=True) - _OTHER_SIDE) / (_SAME_SIDE - _OTHER_SIDE)
        wanted = own.lerp(wanted, trust.clamp(0, 1))
        # A shader adds up the interpolated axes as they are, so this solves for their shares by Cramer's rule.
        bitangent = sign * torch.linalg.cross(normal, tangent)
        pairs = (bitangent, normal), (normal, tangent), (tangent, bitangent)
        shares = sign * torch.stack([(torch.linalg.cross(*pair) * wanted).sum(1) for pair in pairs], 1)
        shares[:, 2].clamp_(min=1e-6)
        return 127.5 * (normalize(shares) + 1)

    return to_texture(faces, uv, 2 ** round(math.log2(_TEXELS_PER_FACE * len(fine_faces)) / 2), colors_of)


def corner_frames(vertices: Tensor, faces: Tensor, uv: Tensor) -> tuple[Tensor, Tensor]:
    """`smooth_normals` (V, 3), and MikkTSpace's tangent (F, 3, 4) at each corner, followed by the bitangent's sign."""
    normals, triangles = smooth_normals(vertices, faces), vertices[faces]
    sides, steps = triangles[:, 1:] - triangles[:, :1], uv[:, 1:] - uv[:, :1]
    signs = torch.where(steps[:, 0, 0] * steps[:, 1, 1] >= steps[:, 0, 1] * steps[:, 1, 0], 1.0, -1.0)[:, None, None]
    along_u = signs * (steps[:, 1:, 1:] * sides[:, :1] - steps[:, :1, 1:] * sides[:, 1:])
    at_corners, signs = normals[faces], signs.expand(-1, 3, 1)

    def flattened(vectors: Tensor) -> Tensor:
        return normalize(vectors - (vectors * at_corners).sum(2, keepdim=True) * at_corners, dim=2, eps=1e-30)

    angles = _angles(*(flattened(triangles.roll(shift, 1) - triangles) for shift in (1, -1)))
    # Corners share a tangent if they have one vertex, one place in the texture and one orientation there.
    places = (uv.clamp(0, 1) * 0xFFFF).long()
    groups = ((faces << 33) | (places[..., 0] << 17) | (places[..., 1] << 1) | (signs[..., 0] > 0)).flatten()
    groups = groups.unique(return_inverse=True)[1]
    sums = vertices.new_zeros(len(groups), 3).index_add_(0, groups, (angles * flattened(along_u)).flatten(0, 1))
    # The faint second part decides where the UVs have no area.
    tangents = flattened(sums[groups].view(-1, 3, 3) + 1e-9 * at_corners.roll(1, 2) * (1 + uv.new_ones(3).cumsum(0)))
    return normals, torch.cat([tangents, signs], 2)


def smooth_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """(V, 3) as Blender has them: each face counts by its angle at the vertex. One with no face points along +y."""
    triangles = vertices[faces]
    angles = _angles(*(normalize(triangles.roll(shift, 1) - triangles, dim=2, eps=1e-30) for shift in (1, -1)))
    shares = angles * normalize(face_areas(vertices, faces), eps=1e-30)[:, None]
    sums = torch.zeros_like(vertices).index_add_(0, faces.flatten(), shares.flatten(0, 1))
    sums[:, 1] += sums.norm(dim=1) < 1e-12
    return normalize(sums)


def _angles(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True).clamp(-1, 1).acos()
