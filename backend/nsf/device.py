"""Where the tensors live."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

from nsf.errors import NsfError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where torch finds a card, else the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise NsfError(f"Unknown device {name!r}. Choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise NsfError("torch finds no CUDA card. Use the cpu device, or install a CUDA build of torch.")
    # Numba shares torch's OpenMP, and on starting would replace torch's number of threads with its own.
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """For long runs of tiny operations, where threads only wait for each other, and on a busy machine wait long."""
    before = torch.get_num_threads(), numba.get_num_threads()
    torch.set_num_threads(1)
    numba.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        numba.set_num_threads(before[1])


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
