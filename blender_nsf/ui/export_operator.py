# mypy: disable-error-code="valid-type"
"""Export, and its options at the side of the file browser."""

from typing import ClassVar

import bpy
from bpy.props import EnumProperty

from .. import exports
from ..installed import session
from .asking import MayLose
from .files import Saves, shown_files
from .tasks import OnAvatar, Quick, selected

FORMATS = {suffix: each for suffix, each in exports.FORMATS.items() if each.available}


class NSF_OT_export(OnAvatar, Saves, MayLose, Quick):
    """Write the avatar over the scene's frame range, as the viewport shows it, with the objects attached to it"""

    bl_idname, bl_label, suffixes = "nsf.export", "Export", tuple(FORMATS)
    bl_options: ClassVar[set[str]] = set()
    filter_glob: shown_files(";".join(f"*{suffix}" for suffix in FORMATS))
    kind: EnumProperty(
        name="Format",
        items=[(suffix, f"{each.name} ({suffix})", "") for suffix, each in FORMATS.items()],
        options={"HIDDEN"},
    )

    def act(self, context: bpy.types.Context) -> str:
        exports.export(session, selected(), self.checked_path(), self.anyway)
        return f"Exported {self.path}"
