"""Output that is whole or absent, never half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from nsf.errors import NsfError


def _unwritable(path: Path, error: OSError) -> NsfError:
    return NsfError(f"{path}: cannot be written ({error.strerror or error}). Choose another place, or make room.")


def check_writable(path: Path) -> None:
    """Fail now, not after a long job, if `path` could not be written."""
    if path.is_dir():
        raise NsfError(f"{path}: is a folder. Give the name of a file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path)
    partial = path.with_name(f".{uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        partial.unlink(missing_ok=True)
