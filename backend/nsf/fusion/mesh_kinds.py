"""The meshes that an avatar can give. The command lists them in its help, so this imports nothing heavy."""

import re

from nsf.core.errors import NsfError

MESH_KINDS = ("game", "body", "body-subdivided", "128", "256", "512")
FEWEST_TRIANGLES, MOST_TRIANGLES = 2500, 32_000
"""Of the game mesh, whose lighter levels are kinds too, such as "game-8000"."""


def game_kind(triangles: int) -> str:
    if triangles < FEWEST_TRIANGLES:
        cause = f"{triangles:,} triangles cannot hold a face and fingers."
        raise NsfError(cause, f"Ask for at least {FEWEST_TRIANGLES:,}.")
    return "game" if triangles >= MOST_TRIANGLES else f"game-{triangles}"


def triangles_of(kind: str) -> int | None:
    """The most that this kind may have, if it is the game mesh or one of its levels."""
    found = re.fullmatch(r"game(?:-([1-9][0-9]{0,8}))?", kind)
    return int(found[1] or MOST_TRIANGLES) if found else None


def check_mesh_kind(kind: str) -> None:
    if kind not in MESH_KINDS and kind != game_kind(triangles_of(kind) or MOST_TRIANGLES):
        raise NsfError(f"Unknown mesh {kind!r}.", f"Choose {', '.join(MESH_KINDS)}.")
