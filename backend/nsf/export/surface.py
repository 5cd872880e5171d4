"""What every format stores: a triangle mesh with optional maps."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from nsf.geometry.mesh import vertex_normals


@dataclass(frozen=True)
class TexturedMesh:
    vertices: np.ndarray
    """(V, 3), y up."""
    faces: np.ndarray
    """(F, 3), counter-clockwise from outside."""
    uv: np.ndarray | None = None
    """(F, 3, 2); v = 0 is the bottom row."""
    texture: np.ndarray | None = None
    """(H, W, 3) sRGB uint8; needs `uv`."""
    materials: np.ndarray | None = None
    """(F,): each face's `Material`."""
    normal_map: np.ndarray | None = None
    """(H, W, 3) uint8 in the frames of `corner_frames`."""
    roughness_map: np.ndarray | None = None
    """(H, W) uint8, in place of the roughness of cloth and skin."""
    quads: int = 0
    """How many pairs of faces, from the first on, are the halves (a, b, c) and (a, c, d) of a quad."""

    def normals(self) -> np.ndarray:
        """(V, 3), all of unit length, even where a vertex has no area around it."""
        vertices, faces = np.array(self.vertices, np.float64), np.array(self.faces, np.int64)
        normals = vertex_normals(torch.from_numpy(vertices), torch.from_numpy(faces)).numpy()
        normals[np.linalg.norm(normals, axis=1) < 0.999] = (0, 1, 0)
        return normals

    def split_at_seams(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Vertices with one uv each: where each came from (N,), the faces over them (F, 3), and their uv (N, 2).

        The first V are the mesh's own, in their order; the copies that seams need follow.
        """
        count = len(self.vertices)
        if self.uv is None:
            return np.arange(count), self.faces, None
        corners, corner_uv = self.faces.ravel().astype(np.int64), np.array(self.uv, np.float32).reshape(-1, 2)
        uv = np.zeros((count, 2), np.float32)
        uv[corners] = corner_uv
        others = np.flatnonzero((uv[corners] != corner_uv).any(1))
        copies, copy = np.unique(np.column_stack([corners[others], corner_uv[others]]), axis=0, return_inverse=True)
        corners[others] = count + copy.ravel()
        origins = np.concatenate([np.arange(count), copies[:, 0].astype(np.int64)])
        return origins, corners.reshape(-1, 3), np.concatenate([uv, copies[:, 1:].astype(np.float32)])


def png(image: np.ndarray) -> bytes:
    return _encoded(image, ".png")


def jpeg(image: np.ndarray) -> bytes:
    """With colour at full resolution, or it would bleed across the edges of UV islands."""
    return _encoded(
        image,
        ".jpg",
        cv2.IMWRITE_JPEG_QUALITY,
        92,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    )


def _encoded(image: np.ndarray, suffix: str, *settings: int) -> bytes:
    """RGB (H, W, 3) or grey (H, W)."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image, settings)[
        1
    ].tobytes()
