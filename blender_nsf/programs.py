"""The programs that set-up runs: their progress, the cause of their failure, and their end. Nothing here needs bpy."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nsf.core.errors import NsfError
from nsf.protocol.common import Status

from .client import NO_CONSOLE, Job, Steps

# What pip, uv and Python print, its cause and the remedy. The first that matches counts: pip, for one, ends a failure
# to connect by saying that it found no such package.
_FAILURES = (
    (
        r"No space left|not enough space|quota exceeded",
        "the disk is full.",
        "Make room for 2 GB, or 10 GB with a graphics card, and try again.",
    ),
    (
        r"WinError 206|Long Path support|(?:name|extension is) too long",
        "a path is longer than the system allows.",
        'On Windows, turn on "Enable long paths" in its settings, and try again.',
    ),
    (
        r"Errno (?:13|30)\]|WinError (?:5|32)\]|os error (?:13|30|32)\)|Access is denied",
        "a file is protected or in use.",
        "Close other Blenders, see that you may write to the add-on's folder, and try again.",
    ),
    (
        r"WinError (?:126|1114)\]|DLL load failed",
        "a system library is missing or too old.",
        "Install the latest Microsoft Visual C++ Redistributable, and try again.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate",
        "the server's certificate is not trusted.",
        "Check the computer's date. Behind a company's proxy, name its certificate in pip's `cert` setting.",
    ),
    (
        r"connection broken|Connect\w*Error|ProxyError|timed out|error sending request|Failed to (?:connect|download)",
        "the download server cannot be reached.",
        "Check the connection, and try again.",
    ),
    (
        r"(?:No matching distribution found for|Failed building wheel for|Failed to build) '?(?P<package>[\w.=<>-]+)",
        "no build of {package} was found for this system and this Python.",
        "Update the system or Blender. If pip is set to use a mirror, see that it has the package.",
    ),
)


def failure(stage: str, output: str) -> NsfError:
    """Why a program failed, by its `output`."""
    for pattern, cause, remedy in _FAILURES:
        if found := re.search(pattern, output, re.IGNORECASE):
            return NsfError(f"{stage} failed: {cause.format(**found.groupdict())}", remedy)
    lines = output.strip().splitlines() or ["it gave no reason"]
    errors = [line.strip() for line in lines if re.match(r"\w*error\b", line, re.IGNORECASE)]
    return NsfError(f"{stage} failed: {(errors or lines)[-1].rstrip('.'):.200}.", "Blender's console has the details.")


def run_program(
    stage: str, fraction: float, command: Sequence[str | Path], variables: Mapping[str, str] | None = None
) -> Steps[str]:
    """Run a command, showing the package that it is working on. Gives its output."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env={**os.environ, **(variables or {})},
            creationflags=NO_CONSOLE,
            start_new_session=True,
        )
    except OSError as error:
        raise NsfError(f"cannot be started ({error.strerror}).", file=command[0]) from error

    def follow(job: Job) -> str:
        job.status, output = Status(stage, fraction), ""
        with process:
            for line in process.stdout or ():
                output += line
                if download := re.search(r"Downloading (?:\S*/)?(\w+)\S* (\(.*\))", line):
                    job.status = Status(f"Downloading {download[1]} {download[2]}", fraction)
                else:
                    job.status = Status(stage, fraction)
        if process.returncode:
            print(output, end="", file=sys.stderr)
            raise failure(stage, output)
        return output

    return (yield from Job(follow, lambda: _kill_with_children(process)))


def _kill_with_children(process: subprocess.Popen) -> None:
    """venv, pip and uv all leave their work to programs of their own."""
    if process.returncode is not None:
        return
    if sys.platform == "win32":
        subprocess.run(
            ["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, creationflags=NO_CONSOLE
        )
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group that has just ended.
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
