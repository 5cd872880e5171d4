"""Motion between files, other skeletons and an avatar in Blender."""

from pathlib import Path

from nsf.core.errors import about
from nsf.motion.armatures import pose_armature
from nsf.motion.live_link import with_face
from nsf.motion.loading import load_motion, save_motion
from nsf.motion.retarget import SkeletonAnimation, retarget
from nsf.protocol.common import Text
from nsf.protocol.motions import AddFace, BonePoses, Clip, LoadMotion, PoseArmature, Retarget, SaveMotion
from nsf.server.conversions import can_act, to_clip, to_motion, y_up


def load(request: LoadMotion) -> Clip:
    joints, bone_map = y_up(request.joints), request.bone_map_file or request.bone_map
    return to_clip(load_motion(request.path, joints, request.fps, bone_map, **vars(request.stated)), can_act(joints))


def add_face(request: AddFace) -> Clip:
    return to_clip(with_face(to_motion(request.acting), request.path, request.start), True)


def take(request: Retarget) -> Clip:
    other, joints = request.source, y_up(request.joints)
    animation = SkeletonAnimation(other.names, other.parents, other.rest, request.posed, request.fps, "z")
    with about(Path(other.name)):
        return to_clip(retarget(animation, joints, bone_map=other.bone_map), can_act(joints))


def give(request: PoseArmature) -> BonePoses:
    other, motion, joints = request.target, to_motion(request.acting), y_up(request.acting.joints)
    with about(Path(other.name)):
        bones, matrices = pose_armature(motion, joints, other.names, other.parents, other.rest, "z", other.bone_map)
    return BonePoses([other.names[bone] for bone in bones], matrices)


def save(request: SaveMotion) -> Text:
    save_motion(to_motion(request.acting), request.path, y_up(request.acting.joints), request.bones)
    return Text([])
