"""One mesh as binary glTF, with any of: materials, morph targets, skin, animation and camera. y is up."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nsf.body.kinematics import as_rotations, axis_angles, turned
from nsf.core.errors import NsfError
from nsf.export.container import INDICES, VERTICES, Container, indices
from nsf.export.materials import add_materials
from nsf.export.surface import TexturedMesh
from nsf.texture.normal_map import corner_frames

_NEGLIGIBLE = 2e-6  # Of the mesh's size: a morph target's offsets below this are left out.
_UNMOVED = 2e-5  # Metres in its parent, below which a bone only turns.


@dataclass(frozen=True)
class Morphs:
    offsets: np.ndarray
    """(K, V, 3), added to the vertices before skinning."""
    weights: np.ndarray
    """(T, K) in each frame; one row for a still."""
    names: Sequence[str] | None = None


@dataclass(frozen=True)
class Skin:
    """Bones, each given by the matrix from its own axes to the world's, without scale. The first is the root."""

    names: Sequence[str]
    parents: Sequence[int]
    bind: np.ndarray
    """(B, 4, 4) where they leave the mesh as it is."""
    weights: np.ndarray
    """(V, B); the four largest of a row are kept."""
    rest: np.ndarray | None = None
    """(B, 4, 4) while no clip plays; by default `bind`."""
    frames: np.ndarray | None = None
    """(T, B, 4, 4)"""


@dataclass(frozen=True)
class GltfClip:
    name: str
    fps: float
    frames: slice
    """Its part of the T frames of the morphs, the skin and the camera."""


@dataclass(frozen=True)
class CameraPath:
    """A camera that looks along its own -z, with its y up."""

    rotations: np.ndarray
    """(T, 3, 3) from the camera's axes to the world's; T = 1 for a fixed camera."""
    positions: np.ndarray
    """(T, 3)"""
    aspect: float
    """Width over height."""
    height: float
    """How much it sees from bottom to top: a length if `orthographic`, else an angle in radians."""
    orthographic: bool = False


# The node, its property, and the values (T, ...) in each frame.
_Track = tuple[int, str, np.ndarray]


def write_glb(
    path: str | Path,
    surface: TexturedMesh,
    *,
    morphs: Morphs | None = None,
    skin: Skin | None = None,
    camera: CameraPath | None = None,
    fps: float | None = None,
    clips: Sequence[GltfClip] = (),
    name: str = "Mesh",
) -> None:
    """Write `surface` with its `clips`, or with one of all frames if `fps` is given.

    The first V vertices of the first primitive are the surface's; uv seams add more.
    """
    clips = [GltfClip(name, fps, slice(None))] if fps else clips
    build_glb(surface, morphs=morphs, skin=skin, camera=camera, clips=clips, name=name).write(Path(path))


def build_glb(
    surface: TexturedMesh,
    *,
    morphs: Morphs | None = None,
    skin: Skin | None = None,
    camera: CameraPath | None = None,
    clips: Sequence[GltfClip] = (),
    name: str = "Mesh",
) -> Container:
    """The mesh is node 0."""
    glb = Container()
    morphs = morphs if morphs is not None and len(morphs.offsets) else None
    if morphs and clips:
        morphs = _within_0_and_1(morphs)
    size = float(np.ptp(surface.vertices, axis=0).max())
    node = glb.add("nodes", name=name, mesh=_add_mesh(glb, surface, morphs, skin, name, size))
    roots, tracks = [node], []
    if morphs:
        tracks.append((node, "weights", morphs.weights))
    if skin:
        roots.append(len(glb.lists["nodes"]))
        glb.lists["nodes"][node]["skin"] = _add_skin(glb, skin, f"{name} armature", tracks)
    if camera:
        reach = float(np.linalg.norm(camera.positions - surface.vertices.mean(0), axis=1).max()) + size
        roots.append(_add_camera(glb, camera, reach, tracks))
    for clip in clips if tracks else ():
        _add_animation(glb, [(node, path, values[clip.frames]) for node, path, values in tracks], clip.fps, clip.name)
    glb.add("scenes", nodes=roots)
    return glb


def _names(morphs: Morphs) -> list[str]:
    return list(morphs.names or (f"key_{key:02}" for key in range(len(morphs.offsets))))


def _within_0_and_1(morphs: Morphs) -> Morphs:
    """The same shapes from weights between 0 and 1, because Blender and game engines clamp animated weights to that.

    Each weight counts up from its lowest value, and one more target, always fully on, holds all those lowest values.
    """
    if morphs.weights.min() >= 0 and morphs.weights.max() <= 1:
        return morphs
    low = np.minimum(morphs.weights.min(0), 0).astype(np.float32)
    span = np.maximum(morphs.weights.max(0) - low, 1).astype(np.float32)
    offsets = np.concatenate([morphs.offsets, np.tensordot(low, morphs.offsets, 1)[None]])
    offsets[:-1] *= span[:, None, None]
    weights = np.pad((morphs.weights - low) / span, ((0, 0), (0, 1)), constant_values=1)
    return Morphs(offsets, weights, [*_names(morphs), "key_base"])


def _add_mesh(
    glb: Container, surface: TexturedMesh, morphs: Morphs | None, skin: Skin | None, name: str, size: float
) -> int:
    origins, faces, uv = surface.split_at_seams()
    attributes = {"POSITION": surface.vertices[origins].astype(np.float32)}
    if uv is not None and surface.normal_map is not None:
        normals, corners = corner_frames(*map(torch.tensor, (surface.vertices, surface.faces, surface.uv)))
        tangents = np.tile(np.array([1, 0, 0, 1], np.float32), (len(origins), 1))
        tangents[faces] = corners.numpy()
        attributes |= {"NORMAL": normals.numpy()[origins], "TANGENT": tangents}
    else:
        attributes["NORMAL"] = surface.normals()[origins]
    if uv is not None:
        attributes["TEXCOORD_0"] = uv * (1, -1) + (0, 1)
    if skin:
        padded = np.pad(skin.weights, ((0, 0), (0, max(4 - len(skin.names), 0))))
        joints = np.argpartition(-padded, 3, axis=1)[:, :4]
        weights = np.take_along_axis(padded, joints, 1).astype(np.float32)
        joints = (joints * (weights > 0)).astype(np.uint8 if len(skin.names) <= 256 else np.uint16)
        attributes |= {"JOINTS_0": joints[origins], "WEIGHTS_0": (weights / weights.sum(1, keepdims=True))[origins]}
    primitives: list[dict[str, Any]] = []
    for material, chosen in add_materials(glb, surface, name):
        # The first has all vertices, so that they keep their order. Players hold each one's morph targets in full.
        used = np.unique(faces[chosen]) if primitives else np.arange(len(origins))
        primitive = {
            "attributes": {
                key: glb.accessor(values[used], VERTICES, bounds=key == "POSITION")
                for key, values in attributes.items()
            },
            "indices": glb.accessor(indices(np.searchsorted(used, faces[chosen].ravel()), len(used)), INDICES),
            "material": material,
        }
        if morphs:
            rows, least = origins[used], _NEGLIGIBLE * size
            primitive["targets"] = [{"POSITION": glb.offsets(key.take(rows, 0), least)} for key in morphs.offsets]
        primitives.append(primitive)
    if morphs is None:
        return glb.add("meshes", name=name, primitives=primitives)
    extras = {"targetNames": _names(morphs)}
    return glb.add("meshes", name=name, primitives=primitives, weights=morphs.weights[0].tolist(), extras=extras)


def _add_skin(glb: Container, skin: Skin, name: str, tracks: list[_Track]) -> int:
    first, rest = len(glb.lists["nodes"]), skin.bind if skin.rest is None else skin.rest
    frames = rest[None] if skin.frames is None else np.concatenate([rest[None], skin.frames])
    if not np.isfinite(frames).all():
        raise NsfError("The skeleton or its animation holds a NaN, which glTF cannot store.", "Fit it again.")
    for joint, parent in enumerate(skin.parents):
        turns, places = frames[:, joint, :3, :3], frames[:, joint, :3, 3]
        if parent >= 0:
            undone = frames[:, parent, :3, :3].swapaxes(1, 2)
            turns, places = undone @ turns, turned(undone, places - frames[:, parent, :3, 3])
        rotations = _quaternions(as_rotations(axis_angles(turns)))
        children = [first + child for child, above in enumerate(skin.parents) if above == joint]
        place = {
            "translation": places[0].tolist(),
            "rotation": rotations[0].tolist() if rotations[0, :3].any() else None,
        }
        node = glb.add("nodes", name=skin.names[joint], **place, children=children or None)
        if skin.frames is not None:
            tracks.append((node, "rotation", rotations[1:]))
            if np.abs(places - places[0]).max() > _UNMOVED:
                tracks.append((node, "translation", places[1:]))
    unbind = np.linalg.inv(skin.bind.astype(float)).swapaxes(1, 2)  # glTF stores matrices column by column.
    nodes = list(range(first, first + len(skin.names)))
    return glb.add("skins", name=name, joints=nodes, skeleton=first, inverseBindMatrices=glb.accessor(unbind))


def _add_camera(glb: Container, camera: CameraPath, reach: float, tracks: list[_Track]) -> int:
    height, aspect = float(camera.height), float(camera.aspect)
    lens = {"znear": reach / 1000, "zfar": reach * 10}
    if camera.orthographic:
        index = glb.add(
            "cameras", type="orthographic", orthographic=lens | {"xmag": height * aspect / 2, "ymag": height / 2}
        )
    else:
        index = glb.add("cameras", type="perspective", perspective=lens | {"yfov": height, "aspectRatio": aspect})
    rotations = _quaternions(Rotation.from_matrix(np.array(camera.rotations)))
    place = {"rotation": rotations[0].tolist(), "translation": camera.positions[0].tolist()}
    node = glb.add("nodes", name="Camera", camera=index, **place)
    tracks += [(node, "rotation", rotations), (node, "translation", camera.positions)]
    return node


def _quaternions(rotations: Rotation) -> np.ndarray:
    """(T, 4), each on the same side as the one before, so that players interpolate the short way."""
    quaternions = rotations.as_quat()
    quaternions[1:] *= np.cumprod(np.where((quaternions[1:] * quaternions[:-1]).sum(1) < 0, -1, 1))[:, None]
    return quaternions


def _add_animation(glb: Container, tracks: list[_Track], fps: float, name: str) -> None:
    counts = sorted({len(values) for _, _, values in tracks})
    times = {count: glb.accessor(np.arange(count) / fps, bounds=True) for count in counts}
    channels, samplers = [], []
    for index, (node, changed, values) in enumerate(tracks):
        output = glb.accessor((values.ravel() if changed == "weights" else values).astype(np.float32))
        samplers.append({"input": times[len(values)], "output": output})
        channels.append({"sampler": index, "target": {"node": node, "path": changed}})
    glb.add("animations", name=name, channels=channels, samplers=samplers)
