"""Rigged, textured avatars from depth. Names load on first use, so importing the package never imports torch."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Avatar": "nsf.avatar",
    "NsfError": "nsf.errors",
    "Progress": "nsf.progress",
    "Rig": "nsf.rig",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nsf' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
