"""An avatar as a file for other programs."""

from pathlib import Path

from nsf.avatar.rig import Rig
from nsf.body.clip import Motion
from nsf.body.skeleton import SMPL
from nsf.core.errors import NsfError
from nsf.core.files import readable
from nsf.export.gltf import Morphs, Skin, write_glb
from nsf.export.meshes import write_obj, write_ply
from nsf.export.surface import TexturedMesh


def export_avatar(rig: Rig, path: str | Path, motion: Motion | None = None) -> None:
    """Write .glb (skin, morph targets, texture, and `motion` if given), or the T-pose as .obj or .ply."""
    path = Path(path)
    kind = path.suffix.lower()
    if kind != ".glb" and (motion is not None or kind not in (".obj", ".ply")):
        raise NsfError(
            "cannot be written as that kind.", "End it in .glb, or without a motion in .obj or .ply.", file=path
        )
    poses = rig.whole_poses(rig.vertices.new_zeros(1, len(SMPL), 3)) if motion is None else rig.poses_of(motion)
    faces = rig.faces.numpy(force=True)
    uv, texture = (None if values is None else values.numpy(force=True) for values in (rig.uv, rig.texture))
    if kind != ".glb":
        write = write_obj if kind == ".obj" else write_ply
        write(path, TexturedMesh(rig.shaped(poses)[0].numpy(force=True), faces, uv, texture))
        return
    vertices, keys, joints, weights, key_weights = (
        values.numpy(force=True) for values in (rig.vertices, rig.keys, rig.joints, rig.weights, rig.key_weights(poses))
    )
    moves = () if motion is None else (poses.numpy(force=True), motion.translations)
    write_glb(
        path,
        TexturedMesh(vertices, faces, uv, texture),
        morphs=Morphs(keys, key_weights),
        skin=Skin(rig.skeleton.names, rig.skeleton.parents, joints, weights, *moves),
        fps=None if motion is None else motion.fps,
        name=readable(path.stem),
    )
