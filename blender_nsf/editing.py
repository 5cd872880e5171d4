"""An avatar's edits in Blender, carried into its .nsf file and onto another mesh."""

from pathlib import Path

import bpy

from nsf.core.errors import NsfError
from nsf.core.files import replacing
from nsf.protocol.avatars import Edited, MakeRig, MatchMeshes, RecordEdits
from nsf.protocol.common import Surface

from . import avatars
from .client import Steps
from .losses import check_losses
from .scene import additions
from .scene.arrays import pixels_of
from .scene.avatar import SceneAvatar, State, out_of_edit_mode, replace_mesh
from .scene.edits import Snapshot, take_snapshot
from .session import Session


def save(session: Session, avatar: SceneAvatar, path: Path, anyway: bool = False) -> Steps[None]:
    data = yield from edited_file(session, avatar, "A .nsf file", anyway)
    with replacing(path) as file:
        file.write(data)


def edited_file(session: Session, avatar: SceneAvatar, subject: str, anyway: bool) -> Steps[bytes]:
    """The .nsf with its sculpting, weights, joints and paint. Only those, and another mesh, need the backend."""
    with out_of_edit_mode(avatar.body):
        data, left = avatar.data, additions.not_in_file(avatar.body, avatar.armature)
    edited = yield from _record(session, avatar, _snapshot(avatar), bool(avatar.record["mesh"] and session.command()))
    check_losses(subject, edited.lost + edited.simplified + left, "The .blend keeps all of it.", anyway)
    return edited.data or data


def change_mesh(session: Session, avatar: SceneAvatar, mesh: str, anyway: bool = False) -> Steps[None]:
    name, data, before = avatar.body.name, avatar.data, _snapshot(avatar)
    if not len(before.surface.faces):
        raise NsfError("has no faces.", "Undo that edit, or import the avatar again.", file=name)
    with out_of_edit_mode(avatar.body):
        left, images = additions.not_carried(avatar.body), additions.carried_images(avatar.body)
    pixels = {image.name: pixels_of(image) for image in images}
    edited = yield from _record(session, avatar, before)
    check_losses("Another mesh", edited.lost + left, "Duplicate the avatar to keep it as it is.", anyway)
    data = edited.data or data
    character = yield from avatars.make_rig(session, MakeRig(data, mesh, name))
    target = Surface(character.surface.vertices, character.surface.faces, character.surface.uv)
    match = yield from session.backend().request(MatchMeshes(before.surface, target, list(pixels.values())))

    body = bpy.data.objects.get(name)  # Looked up again, because an undo meanwhile ends all references.
    if body is None:
        raise NsfError("was renamed or deleted while its mesh was made.", "Try again.", file=name)
    avatar, images = SceneAvatar(body), additions.carried_images(body)
    same_images = [each.name for each in images] == list(pixels)
    if not same_images or any((pixels_of(each) != pixels[each.name]).any() for each in images):
        raise NsfError("was painted while its new mesh was made.", "Try again.", file=name)
    if _snapshot(avatar).digests != before.digests:
        raise NsfError("was edited while its new mesh was made.", "Try again.", file=name)
    with out_of_edit_mode(body):
        added = additions.carried(additions.read_additions(body, avatar.armature), before.surface.faces, match)
    baked, laid_out = avatar.state == State.BAKED, dict(zip(images, match.images, strict=True))
    replace_mesh(avatar, data, mesh, character, added, laid_out, keeps_skin=bool(edited.simplified))
    avatars.bake(session, avatar) if baked else avatars.go_live(avatar)


def _snapshot(avatar: SceneAvatar) -> Snapshot:
    with out_of_edit_mode(avatar.body):
        return take_snapshot(avatar.body, avatar.armature)


def _record(session: Session, avatar: SceneAvatar, now: Snapshot, always: bool = False) -> Steps[Edited]:
    made, digests = dict(avatar.record.get("made", {})), now.digests
    if made == digests and not always:
        return Edited(None, [], [])
    texture = None if made.get("paint") == digests["paint"] else now.texture
    request = RecordEdits(avatar.reopening, now.surface, now.bones, now.weights, now.joints, texture)
    return (yield from session.backend().request(request))
