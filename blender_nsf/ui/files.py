# mypy: disable-error-code="valid-type"
"""Operators that ask for a file."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar

import bpy
from bpy.props import BoolProperty, StringProperty

from nsf.core.files import check_outputs

from ..installed import preferences
from ..motions import SOURCE
from ..scene.avatar import all_avatars
from .tasks import full_path, selected

FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".exr", ".pgm", ".npy", ".ply", ".pcd")
FILE_SUFFIX = re.compile(r"\.(?!v?\d+$)\w{1,8}")  # Not the end of "walk.001" or "me.v2".


def shown_files(patterns: str) -> Any:
    return StringProperty(default=patterns, options={"HIDDEN"})


def files_in_use() -> list[Path]:
    """The .blend, and every file that it or the panel reads apart from the recording."""
    settings, kinds = bpy.context.scene.nsf, (bpy.data.images, bpy.data.movieclips, bpy.data.cache_files)
    linked = [each for kind in kinds for each in kind if each.filepath and not getattr(each, "packed_file", None)]
    typed = [getattr(settings, name) for name in ("intrinsics", "face", "video", "mask")]
    typed += bpy.data.filepath, preferences().smpl_file, preferences().hand_model
    return [
        *map(full_path, filter(None, typed)),
        *(Path(bpy.path.abspath(each.filepath, library=each.library)) for each in linked),
        *(Path(os.fsdecode(action[SOURCE])) for action in bpy.data.actions if SOURCE in action),
    ]


def _recordings() -> list[Path]:
    """The chosen one, and those that the avatars were fitted to."""
    fitted = [Path(os.fsdecode(each.record["recording"])) for each in all_avatars() if "recording" in each.record]
    chosen = [full_path(text) for text in [bpy.context.scene.nsf.recording] if text]
    return [*fitted, *(each.parent if each.suffix.lower() in FRAME_SUFFIXES else each for each in chosen)]


class Opens:
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if self.filepath:  # Dropped into the window.
            return self.execute(context)  # type: ignore[attr-defined]
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}


class Saves:
    """The class has the `suffixes` that it writes, and the `suffix` that a name without any gets."""

    filepath: StringProperty(subtype="FILE_PATH")
    check_existing: BoolProperty(default=True, options={"HIDDEN"})
    suffixes: ClassVar[tuple[str, ...]]

    @property
    def suffix(self) -> str:
        return getattr(self, "kind", self.suffixes[0])

    @property
    def path(self) -> Path:
        path = full_path(self.filepath)
        return path if FILE_SUFFIX.fullmatch(path.suffix) else Path(f"{path}{self.suffix}")

    def checked_path(self) -> Path:
        """The .nsf that an avatar was imported from is no input: writing over that is an ordinary save."""
        check_outputs([*_recordings(), *files_in_use()], (self.path, self.suffixes))
        return self.path

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if getattr(self, "anyway", False) and self.filepath:  # The user chose the file before being asked.
            return self.execute(context)  # type: ignore[attr-defined]
        name = bpy.path.clean_name(selected().body.name.removesuffix(" body"))
        self.filepath = str(Path(self.filepath or bpy.data.filepath).parent / f"{name}{self.suffix}")
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def check(self, context: bpy.types.Context) -> bool:
        """Show the real name in the file browser, which then warns if that file exists."""
        before, self.filepath = self.filepath, str(self.path) if Path(self.filepath).stem else self.filepath
        return before != self.filepath
