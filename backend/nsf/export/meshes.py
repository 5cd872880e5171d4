"""Still meshes as Wavefront OBJ and binary PLY."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from nsf.core.files import followed, readable, replacing
from nsf.core.side_files import side_name, signed
from nsf.export.surface import TexturedMesh, png
from nsf.geometry.pixels import sample_texture, to_bytes


def write_obj(path: str | Path, surface: TexturedMesh) -> None:
    """With a texture, NAME.mtl and NAME_texture.png are written beside NAME.obj, with a number if a name is taken."""
    path, real = Path(path), followed(Path(path))
    # OBJ has no way to quote a name, and a leading dash starts an option.
    stem = re.sub(r"[\s#\\]|^-", "_", readable(real.stem))
    _, uv_faces, uv = surface.split_at_seams()
    files, text = {}, f"o {stem}\n" + _lines("v %.6f %.6f %.6f", surface.vertices)
    text += _lines("vn %.4f %.4f %.4f", surface.normals())
    if uv is not None:
        text += _lines("vt %.6f %.6f", uv)
    if uv is not None and surface.texture is not None:
        library, image = (side_name(real.with_name(stem + end), real.name) for end in (".mtl", "_texture.png"))
        material = os.fsencode(f"newmtl {stem}\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {image.name}\n")
        files = {library: signed(material, real.name), image: signed(png(surface.texture), real.name)}
        text = f"mtllib {library.name}\n{text}usemtl {stem}\n"
    corners = [surface.faces, surface.faces] if uv is None else [surface.faces, uv_faces, surface.faces]
    halves, triangles = np.split(np.stack(corners, -1) + 1, [2 * surface.quads])
    corner, quads = " %d//%d" if uv is None else " %d/%d/%d", np.concatenate([halves[::2], halves[1::2, 2:]], 1)
    text += "s 1\n" + _lines("f" + corner * 4, quads) + _lines("f" + corner * 3, triangles)
    with ExitStack() as stack:  # No file is replaced until all are written.
        for place, content in {path: os.fsencode(text), **files}.items():
            file = stack.enter_context(replacing(place))
            file.write(content)
            file.flush()


def _lines(layout: str, rows: np.ndarray) -> str:
    return (layout + "\n") * len(rows) % tuple(rows.ravel().tolist())


def write_ply(path: str | Path, surface: TexturedMesh) -> None:
    """The texture becomes vertex colours."""
    import trimesh  # Slow to load, and the other formats do without.

    uv, colors = surface.split_at_seams()[2], None
    if uv is not None and surface.texture is not None:
        own_uv = torch.tensor(uv[: len(surface.vertices)])
        colors = to_bytes(sample_texture(torch.tensor(surface.texture), own_uv)).numpy()
    mesh = trimesh.Trimesh(
        surface.vertices, surface.faces, vertex_normals=surface.normals(), vertex_colors=colors, process=False
    )
    with replacing(Path(path)) as file:
        file.write(trimesh.exchange.ply.export_ply(mesh, vertex_normal=True))
