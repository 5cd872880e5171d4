"""The two ways in which work stops without a bug being the cause."""


class NsfError(Exception):
    """Something the user can put right. The message is one line: the file, the cause and the remedy."""


class Cancelled(Exception):
    """Raised by a progress listener to stop the work."""


def explain(error: Exception) -> str | None:
    """The line to show a user for `error`, or None if it is a bug that deserves its traceback."""
    if isinstance(error, NsfError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    # By name and text, because this module must load without torch.
    if type(error).__name__ == "OutOfMemoryError":
        return "The graphics card ran out of memory. Close other programs that use it, or choose the cpu device."
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return "The machine ran out of memory. Close other programs, or use fewer frames or a coarser mesh."
    return None
