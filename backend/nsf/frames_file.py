"""A mesh sequence, and its exchange format frames.npz, which anyone may have written."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from nsf.core.errors import NsfError
from nsf.core.files import replacing


@dataclass(frozen=True)
class Frames:
    vertices: np.ndarray
    """(T, V, 3) float32"""
    faces: np.ndarray
    """(F, 3)"""
    uv: np.ndarray | None = None
    """(F, 3, 2); v = 0 is the bottom row."""
    texture: np.ndarray | None = None
    """(H, W, 3) sRGB uint8"""
    joints: np.ndarray | None = None
    """(T, J, 3), from an animation. SMPL's 24 come first."""
    period: int | None = None
    """Frames in one cycle, 0 for none, from tracks."""
    outer: np.ndarray | None = None
    """(F,) the faces on the outside. The others, such as teeth or skin under a sleeve, are not scored as surface."""

    def save(self, path: str | Path) -> None:
        with replacing(Path(path)) as file:
            np.savez(file, **{name: value for name, value in vars(self).items() if value is not None})


@contextmanager
def writing_frames(path: str | Path, shape: tuple[int, ...], others: Mapping[str, Any]) -> Iterator[IO[bytes]]:
    """A file as `Frames.save` writes it. The block writes the bytes of float32 `vertices` of this `shape`, in order."""
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    with replacing(Path(path)) as file, ZipFile(file, "w") as archive:
        with archive.open("vertices.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            yield member
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)


@dataclass(frozen=True)
class Truth(Frames):
    """Ground truth, whose `faces` may also be (T, F, 3), padded with (0, 0, 0), when each frame has its own."""


def load_truth(path: str | Path) -> Truth:
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:  # type: ignore[arg-type]
                arrays = {
                    name: archive[name] for name in ("vertices", "faces", "uv", "texture", "outer") if name in archive
                }
        except (BadZipFile, ValueError, EOFError, zlib.error, RuntimeError, OSError, TokenError) as error:
            raise NsfError("is not a whole .npz file of plain arrays.", "Give a frames.npz.", file=path) from error
    if problem := _problem(arrays):
        raise NsfError(f"{problem}.", "Give a frames.npz, as `nsf animate` and `nsf reconstruct` write it.", file=path)
    texture = arrays["texture"][..., :3] if "texture" in arrays else None
    return Truth(arrays["vertices"], arrays["faces"], arrays.get("uv"), texture, outer=arrays.get("outer"))


def load_frames(path: str | Path) -> Frames:
    truth = load_truth(path)
    if truth.faces.ndim != 2:
        raise NsfError("has other faces in each frame.", "Give the folder of scans that it was made from.", file=path)
    return Frames(truth.vertices, truth.faces, truth.uv, truth.texture, outer=truth.outer)


def _problem(arrays: dict) -> str | None:
    if not all(
        isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size for array in arrays.values()
    ):
        return "holds an array that is empty or is not numbers"
    vertices, faces, uv, texture, outer = map(arrays.get, ("vertices", "faces", "uv", "texture", "outer"))
    if vertices is None or vertices.ndim != 3 or vertices.shape[2] != 3:
        return "has no `vertices` of shape (frames, V, 3)"
    if faces is None or faces.dtype.kind not in "iu" or faces.ndim < 2 or faces.shape[-1] != 3:
        return "has no whole-number `faces` of shape (F, 3)"
    if faces.shape[:-2] not in ((), vertices.shape[:1]) or faces.min() < 0 or faces.max() >= vertices.shape[1]:
        return "has `faces` that do not fit its `vertices`"
    if not np.isfinite([vertices.min(), vertices.max()]).all():
        return "has `vertices` that are not finite"
    if uv is not None and (uv.shape != (faces.shape[-2], 3, 2) or not np.isfinite(uv).all()):
        return "has a `uv` that is not finite and of shape (F, 3, 2)"
    if texture is not None and (texture.shape[2:] not in ((3,), (4,)) or texture.dtype != np.uint8):
        return "has a `texture` that is not (H, W, 3) uint8"
    if outer is not None and outer.shape != faces.shape[-2:-1]:
        return "has an `outer` that is not one value for each face"
    return None
