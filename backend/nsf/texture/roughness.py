"""A roughness map: each material's own finish, with bare skin told from cloth and hair by its colour."""

import torch
from torch import Tensor

from nsf.body.face import ROUGHNESS, Material
from nsf.geometry.pixels import Coverage, sample_texture
from nsf.texture.atlas import to_texture
from nsf.texture.settings import TextureSettings
from nsf.texture.skin import unlikeness

_SIZE = 512


@torch.no_grad()
def bake_roughness_map(faces: Tensor, uv: Tensor, materials: Tensor, texture: Tensor | None) -> Tensor:
    """(S, S) uint8, for each face's `Material` (F,)."""
    table = uv.new_tensor([ROUGHNESS[material] for material in Material])
    colors = None if texture is None else texture.float()
    skin = None if colors is None else sample_texture(colors, uv[materials == Material.SKIN].mean(1)).median(0).values

    def roughness_of(texels: Coverage) -> Tensor:
        material = materials[texels.face].long()
        roughness = table[material]
        if colors is not None and skin is not None:
            bare = (2 - unlikeness(sample_texture(colors, texels.of_corners(uv)), skin, TextureSettings())).clamp(0, 1)
            roughness = (
                table[Material.CLOTH].lerp(table[Material.SKIN], bare).where(material <= Material.SKIN, roughness)
            )
        return 255 * roughness[:, None]

    return to_texture(faces, uv, _SIZE, roughness_of)[..., 0]
