"""Setting the backend up, and asking it which device it has."""

from typing import ClassVar

import bpy

from nsf.core.errors import NsfError
from nsf.protocol.common import DescribeDevice

from ..client import Steps
from ..installed import environment, preferences, session
from .tasks import Long


def note_device() -> Steps[str]:
    name = (yield from session.backend().request(DescribeDevice(preferences().device))).lines[0]
    if preferences().device_in_use != name:
        preferences().device_in_use, bpy.context.preferences.is_dirty = name, True
    return f"The backend runs on: {name}"


class NSF_OT_set_up(Long):
    """Download PyTorch and the backend's other libraries into a folder of the add-on's own (1 to 7 GB)"""

    bl_idname, bl_label = "nsf.set_up", "Set up backend"
    bl_options: ClassVar[set[str]] = set()

    def steps(self) -> Steps[str]:
        if not bpy.app.online_access:
            raise NsfError("Set-up downloads libraries.", 'Turn on "Allow Online Access" first.')
        session.close()
        yield from environment().set_up(["recordings", "smplx"] if preferences().smpl_file else ["recordings"])
        return (yield from note_device())


class NSF_OT_check_backend(Long):
    """Start the backend and show the device that it fits on"""

    bl_idname, bl_label = "nsf.check_backend", "Check backend"
    bl_options: ClassVar[set[str]] = set()

    def steps(self) -> Steps[str]:
        return note_device()


CLASSES = (NSF_OT_set_up, NSF_OT_check_backend)
