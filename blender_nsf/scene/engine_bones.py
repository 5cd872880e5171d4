"""Giving a stand-in a game engine's skeleton: its names, hierarchy, bone axes, rest pose and units."""

from collections.abc import Sequence
from math import pi

import bpy
import numpy as np
from mathutils import Matrix, Quaternion

from nsf.body.engines import engine_skeleton
from nsf.body.skeleton import Skeleton

from .arrays import points_of, positions_of, weights_of
from .bones import bone_names, joint_bones, pose_of, rest_of, skeleton_of
from .edits import in_armature
from .modifiers import skin_of
from .objects import editing_bones, place
from .poses import key_poses, rigid
from .skeleton import sample

Z_UP = np.array(Matrix.Rotation(pi / 2, 4, "X"), np.float32)
CENTIMETRES = np.diag([100, 100, 100, 1]).astype(np.float32)


def give_engine_bones(
    armature: bpy.types.Object, parts: Sequence[bpy.types.Object], preset: str, fbx: bool, frames: range
) -> None:
    """The `parts` look as they did over the `frames`, with the armature moved to the origin and facing ahead.

    For `fbx` its data is in centimetres with y up, as Mixamo's and Unreal's is, so that no node of the file is scaled.
    """
    skeleton, names, own = skeleton_of(armature), armature.pose.bones.keys(), joint_bones(armature)
    # From the armature's space to the engine's metres, and from those to its data's space.
    to_engine = Z_UP.T @ np.diag([*armature.matrix_world.to_scale(), 1]).astype(np.float32)
    to_data = CENTIMETRES if fbx else Z_UP
    rest = rest_of(armature, names)
    moves = to_engine @ pose_of(armature, names, sample(armature, frames).pose) @ np.linalg.inv(to_engine @ rest)
    rest, rows = rigid(to_engine @ rest), [names.index(name) for name in bone_names(armature, skeleton)]
    engine = engine_skeleton(preset, skeleton, rest[rows, :3, 3], fbx)

    # Each bone's way into the engine's rest pose. One that the user added goes with the joint above it.
    at_rest, resting = _forward(engine.rest_pose, rest[rows, :3, 3], skeleton), {}
    carriers = {own[joint]: at_rest[index] for index, joint in enumerate(skeleton.names) if joint in own}
    for bone in armature.data.bones:
        resting[bone.name] = next(
            (carriers[each.name] for each in (bone, *bone.parent_recursive) if each.name in carriers), np.eye(4)
        )
    added = [name for name in names if name not in carriers]
    kept = [bone for bone, joint in enumerate(engine.follows) if joint < 0 or skeleton.names[joint] in own]
    new_names = {own[skeleton.names[engine.follows[bone]]]: engine.names[bone] for bone in kept[1:]}
    new_names |= {name: f"{name} added" if name in engine.names else name for name in added}
    rests = dict(zip(engine.names, engine.posed(at_rest[None, :, :3])[0], strict=True))
    poses = dict(zip(engine.names, engine.posed(moves[:, rows, :3]).swapaxes(0, 1), strict=True))
    for name in added:
        rests[new_names[name]] = resting[name] @ rest[names.index(name)]
        poses[new_names[name]] = moves[:, names.index(name)] @ rest[names.index(name)]

    depsgraph, shift = bpy.context.evaluated_depsgraph_get(), Z_UP @ to_engine @ np.linalg.inv(armature.matrix_world)
    skinned = [each for each in parts if each.type == "MESH" and (skin := skin_of(each)) and skin.object == armature]
    others = sorted((each for each in parts if each not in (armature, *skinned)), key=_depth)
    worlds = {each: shift @ np.array(each.evaluated_get(depsgraph).matrix_world) for each in others}
    for each in skinned:
        _bind_anew(each, armature, to_engine, to_data, resting)
    armature.animation_data_clear()
    armature.matrix_world = Matrix((Z_UP @ np.linalg.inv(to_data)).tolist())
    parents = {engine.names[bone]: engine.names[engine.parents[bone]] for bone in kept[1:]}
    _rebuild(
        armature, new_names, engine.names[0], parents, {name: _in_data(each, to_data) for name, each in rests.items()}
    )
    key_poses(
        armature,
        {bone.name: _in_data(poses[bone.name], to_data) for bone in armature.data.bones},
        np.array(frames),
        "Clips",
    )
    for each, world in worlds.items():
        place(each, Matrix(world.tolist()))


def _forward(pose: np.ndarray, joints: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """The joints' rest-to-posed transforms (J, 4, 4) for an axis-angle `pose` (J, 3)."""
    transforms: list[Matrix] = []
    for turn, joint, parent in zip(pose, joints, skeleton.parents, strict=True):
        own = Matrix.LocRotScale(joint, Quaternion(turn), None) @ Matrix.Translation(-joint)
        transforms.append(transforms[parent] @ own if parent >= 0 else own)
    return np.array(transforms, np.float32)


def _in_data(matrices: np.ndarray, to_data: np.ndarray) -> np.ndarray:
    """Bones' `matrices` (..., 4, 4) in the new unit, which moves their heads and does not scale their axes."""
    unit = np.linalg.norm(to_data[0])
    return to_data @ matrices @ np.diag([1 / unit, 1 / unit, 1 / unit, 1]).astype(np.float32)


def _depth(child: bpy.types.Object) -> int:
    return 1 + _depth(child.parent) if child.parent else 0


def _bind_anew(
    owner: bpy.types.Object,
    armature: bpy.types.Object,
    to_engine: np.ndarray,
    to_data: np.ndarray,
    resting: dict[str, np.ndarray],
) -> None:
    """Skin the mesh and its keys by the bones' `resting` transforms, and make it a plain child in the data's space."""
    mesh = owner.data
    mesh.transform(Matrix((to_engine @ in_armature(owner, armature)).tolist()), shape_keys=True)
    if not np.allclose([*resting.values()], np.eye(4)):
        groups = [group for group in owner.vertex_groups if group.name in resting]
        weights = weights_of(owner)[:, [group.index for group in groups]]
        turns = np.array([resting[group.name] - np.eye(4) for group in groups], np.float32).reshape(-1, 4, 4)[:, :3]
        blended = np.tensordot(weights / weights.sum(1, keepdims=True).clip(min=1e-9), turns, 1)
        moved = np.flatnonzero(np.abs(blended).max((1, 2)) > 1e-6)
        keys = mesh.shape_keys.key_blocks if mesh.shape_keys else ()
        for target, points in ((mesh.vertices, positions_of(mesh)), *((key.points, points_of(key)) for key in keys)):
            points[moved] += np.einsum("vij,vj->vi", blended[moved, :, :3], points[moved]) + blended[moved, :, 3]
            target.foreach_set("co", points.ravel())
    mesh.transform(Matrix(to_data.tolist()), shape_keys=True)
    owner.animation_data_clear()
    owner.constraints.clear()
    owner.parent, owner.parent_type = armature, "OBJECT"
    owner.matrix_parent_inverse = owner.matrix_basis = Matrix()


def _rebuild(
    armature: bpy.types.Object, names: dict[str, str], root: str, parents: dict[str, str], rests: dict[str, np.ndarray]
) -> None:
    """Renaming a bone renames its vertex groups too, so each first gets a name that none will want."""
    bones = [armature.data.bones[name] for name in names]
    for step in ([f"NSF {number}" for number in range(len(names))], names.values()):
        for bone, name in zip(bones, step, strict=True):
            bone.name = name
    unit = 1 / armature.scale.x
    with editing_bones(armature) as edit_bones:
        edit_bones.new(root).tail = (0, 0.1, 0)
        for bone in edit_bones:
            bone.use_connect, bone.use_inherit_rotation, bone.use_local_location = False, True, True
        for bone in edit_bones:
            bone.length *= unit
            bone.matrix = Matrix(rests[bone.name].tolist())
            if bone.name != root:
                bone.parent = edit_bones.get(parents.get(bone.name, "")) or bone.parent or edit_bones[root]
