"""An avatar as a file for other programs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsf.avatar.rig import Rig
from nsf.body.clip import Motion
from nsf.body.engines import EngineSkeleton, check_bone_preset, engine_skeleton
from nsf.body.face import ARKIT
from nsf.body.skinning import blend, rotate, transform
from nsf.core.errors import NsfError
from nsf.core.files import readable
from nsf.core.notes import note
from nsf.export.gltf import GltfClip, Morphs, Skin, write_glb
from nsf.export.keys import strongest_keys
from nsf.export.meshes import write_obj, write_ply
from nsf.export.surface import TexturedMesh
from nsf.export.vrm import write_vrm
from nsf.export.vrm_meta import VrmMeta


def export_avatar(
    rig: Rig,
    path: str | Path,
    motion: Motion | Mapping[str, Motion] | None = None,
    *,
    bones: str = "smpl",
    keys: int | None = None,
    meta: VrmMeta | None = None,
) -> None:
    """Write .glb (skin, morph targets, maps, and a `motion` or several by name), .vrm, or the T-pose as .obj or .ply.

    `bones` is one of `BONE_PRESETS`. Only the strongest `keys` of the clothes are kept: by default all in a GLB, and
    none in a VRM, where nothing would drive them. `meta` names the avatar, and holds a VRM's licence.
    """
    path, meta = Path(path), meta or VrmMeta()
    kind, name = path.suffix.lower(), readable(meta.name.strip() or path.stem)
    motions = {name: motion} if isinstance(motion, Motion) else dict(motion or {})
    check_bone_preset(bones)
    if kind != ".glb" and (motions or kind not in (".vrm", ".obj", ".ply")):
        remedy = "End it in .glb, or without a motion in .vrm, .obj or .ply."
        raise NsfError("cannot be written as that kind.", remedy, file=path)
    if kind in (".obj", ".ply"):
        vertices = rig.shaped(torch.zeros_like(rig.joints)[None])[0]
        (write_obj if kind == ".obj" else write_ply)(path, _surface(rig, vertices))
        return
    if kind == ".vrm" and bones != "smpl":
        note(f"A VRM says itself which bone is which, so its bones are not {bones}'s.")
    engine = engine_skeleton("smpl" if kind == ".vrm" else bones, rig.skeleton, _array(rig.joints))
    keys = keys if keys is not None else 0 if kind == ".vrm" else len(rig.keys)
    surface, morphs, skin = _parts(rig, engine, list(motions.values()), keys)
    if kind == ".vrm":
        write_vrm(path, surface, morphs, skin, _optional(rig.garment), meta)
        return
    ends = accumulate(len(each.poses) for each in motions.values())
    clips = [
        GltfClip(readable(label), each.fps, slice(end - len(each.poses), end))
        for (label, each), end in zip(motions.items(), ends, strict=True)
    ]
    write_glb(path, surface, morphs=morphs, skin=skin, clips=clips, name=name)


def _parts(rig: Rig, engine: EngineSkeleton, motions: list[Motion], count: int) -> tuple[TexturedMesh, Morphs, Skin]:
    """With `count` keys of the clothes, then the face's, and with the frames of all `motions` in a row."""
    resting = rig.joints.new_tensor(engine.rest_pose)[None]
    at_rest = rig.bones(resting, rig.joints[:1])
    weights = torch.cat([rig.weights_of(each) for each in motions]) if motions else rig.key_weights(resting)
    kept = strongest_keys(rig, count, _array(weights))
    # Without a motion the mesh is bound in the engine's rest pose. Binding anew would move a motion's surface.
    rebound = not motions and bool(engine.rest_pose.any())
    baked = weights.mean(0)
    if not rebound:
        baked[kept] = 0
    vertices, offsets = rig.vertices + torch.tensordot(baked, rig.keys, 1), rig.keys[kept]
    shown, names = _array((weights - baked)[:, kept]), [rig.key_names[key] for key in kept]
    if rig.expressions is not None:
        offsets, names = torch.cat([offsets, rig.expressions.dense(len(vertices))]), [*names, *ARKIT]
        acted = [np.zeros((len(m.poses), len(ARKIT))) if m.expressions is None else m.expressions for m in motions]
        shown = np.hstack([shown, np.concatenate(acted or [np.zeros((1, len(ARKIT)))])])

    rest, roots = engine.posed(_array(at_rest))[0], engine.follows.index(0)
    skin = Skin(engine.names, engine.parents, engine.bind, np.pad(_array(rig.weights), ((0, 0), (roots, 0))))
    if rebound:
        blended = blend(rig.weights, at_rest[0])
        vertices, offsets, skin = transform(blended, vertices), rotate(blended, offsets), replace(skin, bind=rest)
    if motions:
        moves = (rig.bones(rig.poses_of(each), rig.joints.new_tensor(each.translations)) for each in motions)
        skin = replace(skin, rest=rest, frames=np.concatenate([engine.posed(_array(each)) for each in moves]))
    finishes: dict[str, Any] = {
        name: _optional(getattr(rig, name)) for name in ("materials", "normal_map", "roughness_map")
    }
    surface = replace(_surface(rig, vertices), **finishes)
    return surface, Morphs(_array(offsets), shown, names), skin


def _surface(rig: Rig, vertices: Tensor) -> TexturedMesh:
    return TexturedMesh(_array(vertices), _array(rig.faces), _optional(rig.uv), _optional(rig.texture), quads=rig.quads)


def _array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True)


def _optional(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else _array(values)
