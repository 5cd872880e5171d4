# mypy: disable-error-code="valid-type"
"""Operators that ask for a file."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import BoolProperty, StringProperty

from .tasks import full_path, selected


def shown_files(patterns: str) -> Any:
    return StringProperty(default=patterns, options={"HIDDEN"})


class Opens:
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if self.filepath:  # Dropped into the window.
            return self.execute(context)  # type: ignore[attr-defined]
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}


class Saves:
    """The class has a `suffix`, which the name gets if it lacks it."""

    filepath: StringProperty(subtype="FILE_PATH")
    check_existing: BoolProperty(default=True, options={"HIDDEN"})

    @property
    def path(self) -> Path:
        return full_path(bpy.path.ensure_ext(self.filepath, self.suffix))  # type: ignore[attr-defined]

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        name = bpy.path.clean_name(selected().body.name.removesuffix(" body"))
        self.filepath = str(Path(self.filepath or bpy.data.filepath).parent / f"{name}{self.suffix}")  # type: ignore[attr-defined]
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def check(self, context: bpy.types.Context) -> bool:
        """Show the real name in the file browser, which then warns if that file exists."""
        before, self.filepath = self.filepath, str(self.path) if Path(self.filepath).stem else self.filepath
        return before != self.filepath
