"""A mesh's finishes and maps as glTF materials."""

from typing import Any

import numpy as np

from nsf.body.face import ROUGHNESS, Material
from nsf.export.container import Container
from nsf.export.surface import TexturedMesh, jpeg, png

LIGHT_FACES = 32_000  # Up to which a mesh is meant for games and the web, where PNG maps would be most of the file.
_SMALL_MAP = 256**2
_MAPPED = (Material.CLOTH, Material.SKIN)  # The fused surface has bare skin too, which only the map tells from cloth.
_CLAMP_TO_EDGE = 33071


def add_materials(glb: Container, surface: TexturedMesh, name: str) -> list[tuple[int, np.ndarray]]:
    """A material for each `Material` of the surface, or else one, each with the indices of its faces."""

    def texture(image: np.ndarray | None, label: str) -> dict[str, int] | None:
        if image is None or surface.uv is None:
            return None
        lossy = len(surface.faces) <= LIGHT_FACES and image.shape[0] * image.shape[1] > _SMALL_MAP
        kind, data = ("jpeg", jpeg(image)) if lossy else ("png", png(image))
        source = glb.add("images", name=name + label, mimeType=f"image/{kind}", bufferView=glb.view(data))
        if "samplers" not in glb.lists:
            glb.add("samplers", wrapS=_CLAMP_TO_EDGE, wrapT=_CLAMP_TO_EDGE)
        return {"index": glb.add("textures", source=source, sampler=0)}

    color, normals = texture(surface.texture, ""), texture(surface.normal_map, " normal")
    shading: dict[str, Any] = {"baseColorTexture": color} if color else {"baseColorFactor": [0.6, 0.6, 0.6, 1]}
    roughness = texture(surface.roughness_map, " roughness")

    def material(label: str, factor: float, mapped: bool = True) -> int:
        finish = {"metallicFactor": 0, "roughnessFactor": factor} | shading
        if roughness and mapped:
            finish |= {"metallicRoughnessTexture": roughness, "roughnessFactor": 1}
        return glb.add("materials", name=label, pbrMetallicRoughness=finish, normalTexture=normals, doubleSided=True)

    if surface.materials is None:
        return [(material(name, 0.8), np.arange(len(surface.faces)))]
    return [
        (
            material(f"{name} {kind.name.lower()}", ROUGHNESS[kind], kind in _MAPPED),
            np.flatnonzero(surface.materials == kind),
        )
        for kind in map(Material, np.unique(surface.materials))
    ]
