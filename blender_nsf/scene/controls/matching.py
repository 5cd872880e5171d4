"""Putting the controls, FK and IK alike, where they give a pose or a motion of the avatar's bones."""

import bpy
import numpy as np
from mathutils import Matrix

from nsf.body.skeleton import CHARACTER

from ..bones import joint_bones, pose_of, rest_of
from ..curves import channels_of, new_action
from ..poses import keep_pose, key_transform, rigid, to_rest
from .parts import EYES, LIMBS, LOOK, PARTS, Limb, follower

# Metres. A limb that is bent out by less than this is nearly straight, and its pole goes by the upper bone's roll.
STRAIGHT = 0.02
PLAIN_FK = {"IK_FK": 1.0, "neck_follow": 1.0, "head_follow": 1.0, "FK_limb_follow": 0.0}


def take_motion(rig: bpy.types.Object, armature: bpy.types.Object, pose: np.ndarray, frames: range, name: str) -> None:
    """Key the `pose` (T, B, 4, 4) of the avatar's bones on the controls, as a new action.

    The limbs are left in FK, which holds any motion exactly. An IK elbow or knee is a pure hinge.
    """
    bones = {joint: bone for joint, bone in joint_bones(armature).items() if follower(joint) in rig.data.bones}
    moves = _moves(rig, dict(zip(bones, rigid(pose_of(armature, [*bones.values()], pose)).swapaxes(0, 1), strict=True)))
    still = np.eye(4, dtype=np.float32)
    wanted = {PARTS[joint].control: (moves[joint], _parent(joint, moves, still)) for joint in moves if joint in PARTS}
    for limb in LIMBS.values():
        wanted |= _ik_moves(rig, limb, moves, still)
    wanted |= _gaze(rig, moves)
    to_rest(rig)
    to_plain_fk(rig)
    channels, fk = new_action(rig, name), {part.control for part in PARTS.values()} - {"torso"}
    for control, (own, parent) in wanted.items():
        (rest,), bone = rest_of(rig, [control]), rig.pose.bones[control]
        basis = np.linalg.inv(parent @ rest) @ own @ rest
        if control in fk or control.startswith("toe"):
            basis[:, :3, 3] = 0
        bone.matrix_basis = Matrix(basis[0].tolist())
        key_transform(channels, bone, np.array(frames), basis)


def to_plain_fk(rig: bpy.types.Object) -> bool:
    """Make any Rigify rig a plain chain of FK controls. Gives whether it is one."""
    found = [(bone, name) for bone in rig.pose.bones for name in PLAIN_FK if name in bone and "rig_id" in rig.data]
    for bone, name in found:
        bone[name] = PLAIN_FK[name]
    rig.update_tag()
    return bool(found)


def switch(rig: bpy.types.Object, limb: Limb) -> None:
    """From IK to FK or back, with the other set of controls first snapped to the present pose."""
    bones, layer = rig.pose.bones, bpy.context.view_layer
    evaluated = rig.evaluated_get(bpy.context.evaluated_depsgraph_get())
    moves = _moves(rig, {joint: rigid(pose_of(evaluated, [follower(joint)])) for joint in limb.joints})
    to_fk = bones[limb.settings]["IK_FK"] < 0.5
    wanted = {PARTS[joint].control: moves[joint] for joint in limb.joints}
    if not to_fk:
        wanted = {control: own for control, (own, _) in _ik_moves(rig, limb, moves, np.eye(4)).items()}
        for control in limb.extras:
            bones[control].matrix_basis = Matrix()
    for control, move in wanted.items():
        layer.update()
        scale, bones[control].matrix = bones[control].scale[:], Matrix((move[0] @ rest_of(rig, [control])[0]).tolist())
        bones[control].scale = scale
    bones[limb.settings]["IK_FK"] = float(to_fk)
    rig.update_tag()
    if bpy.context.scene.tool_settings.use_keyframe_insert_auto or _is_keyed(rig, limb):
        bones[limb.settings].keyframe_insert('["IK_FK"]')
        for control in (*wanted, *(() if to_fk else limb.extras)):
            keep_pose(bones[control])


def _is_keyed(rig: bpy.types.Object, limb: Limb) -> bool:
    channels = channels_of(rig)
    return bool(channels and channels.fcurves.find(f'pose.bones["{limb.settings}"]["IK_FK"]'))


def _moves(rig: bpy.types.Object, poses: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each joint's bone, the transforms (T, 4, 4) that take it from the controls' rest pose to its `poses`."""
    rests = np.linalg.inv(rest_of(rig, [follower(joint) for joint in poses]))
    return {joint: pose @ rest for (joint, pose), rest in zip(poses.items(), rests, strict=True)}


def _parent(joint: str, moves: dict[str, np.ndarray], root: np.ndarray) -> np.ndarray:
    return root if joint == "pelvis" else moves[CHARACTER.names[CHARACTER.parents[CHARACTER[joint]]]]


def _ik_moves(
    rig: bpy.types.Object, limb: Limb, moves: dict[str, np.ndarray], root: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each IK control's transform from rest, and its parent's."""
    *heads, pole = rest_of(rig, [*map(follower, limb.joints[:3]), limb.pole])[:, :, 3]
    start, middle, end = ((moves[joint] @ head)[:, :3] for joint, head in zip(limb.joints, heads, strict=False))
    along, reach = _unit(end - start), np.linalg.norm(pole - heads[1])
    out = middle - start + STRAIGHT * _unit((moves[limb.joints[0]] @ (pole - heads[1]))[:, :3])
    out = _unit(out - (out * along).sum(1, keepdims=True) * along)
    wanted = {limb.pole: (_shifts(middle + reach * out - pole[:3]), root)}
    for control, joint in zip(limb.ends, limb.joints[2:], strict=True):
        wanted[control] = moves[joint], root if joint == limb.joints[2] else moves[limb.joints[2]]
    return wanted


def _gaze(rig: bpy.types.Object, moves: dict[str, np.ndarray]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The same for the eyes' targets. What the two eyes share goes to the target that carries both."""
    head, shifts = moves["head"], {}
    for joint in EYES.keys() & moves.keys():
        target = rest_of(rig, [EYES[joint]])[0, :, 3]
        shifts[EYES[joint]] = (np.linalg.inv(head) @ moves[joint] @ target - target)[:, :3]
    if not shifts:
        return {}
    both = head @ _shifts(np.mean([*shifts.values()], 0))
    return {LOOK: (both, head)} | {name: (head @ _shifts(shift), both) for name, shift in shifts.items()}


def _shifts(offsets: np.ndarray) -> np.ndarray:
    matrices = np.tile(np.eye(4, dtype=np.float32), (len(offsets), 1, 1))
    matrices[:, :3, 3] = offsets
    return matrices


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
