"""A `DeformingMesh` as one safetensors file."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nsf.errors import NsfError
from nsf.files import replacing
from nsf.nrsfm.model import Decoder, DeformingMesh

FORMAT, VERSION = "nsf-deforming-mesh", 1
_PLAIN = ("mean", "codes", "rotations", "scales", "centres", "principal", "faces", "uv", "texture")
_NUMBERS = ("fps", "misfit", "focal")
_STEPS = np.iinfo(np.int16).max


def save_mesh(mesh: DeformingMesh, path: Path) -> None:
    """Keys are stored in 16 bits of their own range."""
    arrays = {name: getattr(mesh, name) for name in _PLAIN if getattr(mesh, name) is not None}
    arrays["key_steps"] = np.abs(mesh.keys).max((1, 2), keepdims=True).clip(1e-30) / np.float32(_STEPS)
    arrays["keys"] = np.rint(mesh.keys / arrays["key_steps"]).astype(np.int16)
    for layer, (matrix, bias) in enumerate(zip(mesh.decoder.matrices, mesh.decoder.biases, strict=True)):
        arrays[f"matrix{layer}"], arrays[f"bias{layer}"] = matrix, bias
    facts = {"format": FORMAT, "version": str(VERSION), **{name: str(getattr(mesh, name)) for name in _NUMBERS}}
    with replacing(path) as file:
        file.write(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, facts))


def load_mesh(path: Path) -> DeformingMesh:
    path.open("rb").close()
    try:
        with safe_open(path, "numpy") as file:
            facts = file.metadata() or {}
            if facts.get("format") != FORMAT:
                raise NsfError(f"{path}: is not a mesh from video. Give a file that `nsf nrsfm` saved.")
            if int(facts["version"]) > VERSION:
                raise NsfError(f"{path}: was written by a newer version. Update Blender NSF.")
            arrays = file.get_tensors()
        layers = range(sum(name.startswith("matrix") for name in arrays))
        decoder = Decoder(*(tuple(arrays[f"{part}{layer}"] for layer in layers) for part in ("matrix", "bias")))
        with np.errstate(all="ignore"):
            fields = {name: arrays[name] for name in _PLAIN if name in arrays}
            fields |= {name: float(facts[name]) for name in _NUMBERS}
            mesh = DeformingMesh(keys=arrays["keys"] * arrays["key_steps"], decoder=decoder, **fields)
            _check(mesh)
    except (SafetensorError, KeyError, TypeError, ValueError, IndexError) as error:
        raise NsfError(f"{path}: is damaged, or not a mesh from video. Reconstruct it again.") from error
    return mesh


def _check(mesh: DeformingMesh) -> None:
    (frames, keys), points, faces = mesh.weights.shape, len(mesh.mean), len(mesh.faces)
    expected = [
        (mesh.mean, (points, 3)),
        (mesh.keys, (keys, points, 3)),
        (mesh.weights, (frames, keys)),
        (mesh.rotations, (frames, 3, 3)),
        (mesh.scales, (frames,)),
        (mesh.centres, (frames, 2)),
        (mesh.principal, (2,)),
        (mesh.faces, (faces, 3)),
    ]
    if mesh.uv is not None:
        expected.append((mesh.uv, (faces, 3, 2)))
    if mesh.texture is not None:
        expected.append((mesh.texture, (*mesh.texture.shape[:2], 3)))
    sound = all(array.shape == shape and np.isfinite(array).all() for array, shape in expected)
    if not (sound and frames and keys and mesh.fps > 0 and ((mesh.faces >= 0) & (mesh.faces < points)).all()):
        raise ValueError("The arrays do not fit together.")
