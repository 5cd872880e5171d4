"""The GLB container: glTF's JSON and one buffer of arrays."""

import json
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from nsf import __version__
from nsf.core.errors import NsfError
from nsf.core.files import replacing

VERTICES, INDICES = 34962, 34963
_COMPONENTS = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}
_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


def indices(values: np.ndarray, count: int) -> np.ndarray:
    """`values` below `count` in the smaller type that holds them; its largest value is reserved."""
    return values.astype(np.uint16 if count < 2**16 else np.uint32)


class Container:
    """Each method appends to one of glTF's lists and returns the new index."""

    def __init__(self) -> None:
        self.lists: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.extensions: dict[str, dict[str, Any]] = {}
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, kind: str, **fields: Any) -> int:
        self.lists[kind].append({name: value for name, value in fields.items() if value is not None})
        return len(self.lists[kind]) - 1

    def view(self, data: bytes, target: int | None = None) -> int:
        start, padding = self._size, bytes(-len(data) % 4)
        self._chunks += [data, padding]
        self._size += len(data) + len(padding)
        return self.add("bufferViews", buffer=0, byteOffset=start, byteLength=len(data), target=target)

    def accessor(self, values: np.ndarray, target: int | None = None, *, bounds: bool = False) -> int:
        """Floats are stored in 32 bits, and integers as they are."""
        values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
        return self._describe(values, bounds, bufferView=self.view(values.tobytes(), target))

    def offsets(self, values: np.ndarray, negligible: float) -> int:
        """A morph target (N, 3). Where that is smaller, only the rows above `negligible` are stored."""
        values = values.astype(np.float32, copy=False)
        large = ~(np.abs(values) <= negligible)
        kept = large[:, 0] | large[:, 1] | large[:, 2]
        kept[0] |= not kept.any()  # A sparse accessor may not be empty.
        rows = indices(np.flatnonzero(kept), len(values))
        if rows.nbytes + 12 * len(rows) >= values.nbytes:
            return self.accessor(values, VERTICES, bounds=True)
        sparse = {
            "count": len(rows),
            "indices": {"bufferView": self.view(rows.tobytes()), "componentType": _COMPONENTS[rows.dtype.name]},
            "values": {"bufferView": self.view(values[kept].tobytes())},
        }
        return self._describe(values * kept[:, None], True, sparse=sparse)

    def _describe(self, values: np.ndarray, bounds: bool, **fields: Any) -> int:
        if not np.isfinite(values).all():
            raise NsfError("The mesh or its animation holds a NaN, which glTF cannot store.", "Fit it again.")
        if bounds:
            columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
            fields |= {"min": columns.min(1).tolist(), "max": columns.max(1).tolist()}
        layout = {"componentType": _COMPONENTS[values.dtype.name], "type": _TYPES[values.shape[1:]]}
        return self.add("accessors", count=len(values), **layout, **fields)

    def write(self, path: Path) -> None:
        asset = {"version": "2.0", "generator": f"Blender NSF {__version__}"}
        document = {"asset": asset, "scene": 0, "buffers": [{"byteLength": self._size}], **self.lists}
        if used := sorted(
            {*self.extensions, *(name for node in self.lists["nodes"] for name in node.get("extensions", ()))}
        ):
            document |= {"extensionsUsed": used, "extensions": self.extensions}
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % 4)
        total = 28 + len(text) + self._size
        if total >= 2**32:
            raise NsfError("would be over GLB's limit of 4 GB.", "Choose a coarser mesh or fewer frames.", file=path)
        with replacing(path) as file:
            file.write(struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON") + text)
            file.write(struct.pack("<I4s", self._size, b"BIN"))
            file.writelines(self._chunks)
