"""Where the tensors live."""

import torch

from nsf.errors import NsfError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where torch finds a card, else the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise NsfError(f"Unknown device {name!r}. Choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise NsfError("torch finds no CUDA card. Use the cpu device, or install a CUDA build of torch.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
