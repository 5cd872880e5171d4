"""The library's share of an export from Blender."""

from nsf.avatar.rig import Rig
from nsf.core.errors import about
from nsf.export.avatars import export_avatar
from nsf.export.keys import strongest_keys
from nsf.export.vrm_meta import VrmMeta
from nsf.protocol.common import Text
from nsf.protocol.exports import ChooseKeys, ChosenKeys, WriteVrm
from nsf.server.rigs import avatar_in


def choose_keys(rig: Rig, request: ChooseKeys) -> ChosenKeys:
    kept = strongest_keys(rig, len(rig.keys) if request.count is None else request.count, request.weights)
    names = rig.key_names
    return ChosenKeys(kept, [names[key] for key in kept])


def write_vrm(request: WriteVrm) -> Text:
    meta = VrmMeta(request.name, request.author, request.allow, request.licence_url)
    with about(request.source):
        rig = avatar_in(request.data, request.source).rig(request.mesh or None)
    export_avatar(rig, request.path, keys=request.keys, meta=meta)
    return Text([])
