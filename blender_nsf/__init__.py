"""The Blender add-on. It uses bpy and numpy; whatever needs torch happens in the backend's process."""

import importlib
import sys
from pathlib import Path

# On an update Blender swaps the bundled wheel's files, but keeps the modules that it had loaded from the old one.
if Path(getattr(sys.modules.get("nsf"), "__file__", "")).match("extensions/.local/lib/*/site-packages/nsf/*"):
    for name in [name for name in sys.modules if name.partition(".")[0] == "nsf"]:
        del sys.modules[name]
importlib.invalidate_caches()


def register() -> None:
    from . import live, ui

    ui.register()
    live.register()


def unregister() -> None:
    from . import live, ui

    live.unregister()
    ui.unregister()
