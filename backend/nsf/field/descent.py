"""Gradient descent on one network that several people share, in one process or many.

Every step takes one batch from every person, drawn from a seed of its own. So the result does not depend on how the
people are divided among processes, nor on where a run was stopped and resumed.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nsf.field import team
from nsf.field.arrays import under, within
from nsf.field.checkpoint import Checkpoint
from nsf.progress import Progress

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Lesson:
    """One person's part in the training."""

    person: int
    """Their place among the people of all processes."""
    own: nn.Parameter
    """Their features or code."""
    loss: Callable[[int], Tensor]
    """On a random batch, given the step."""
    buffers: Mapping[str, Tensor]
    """What else of theirs a checkpoint must hold."""


@dataclass(frozen=True)
class Course:
    name: str
    seed: int
    steps: int
    network_rate: float
    own_rate: float
    decay: Callable[[int], float]
    """The factor on both rates, given the step."""
    slow: Sequence[Tensor] = ()
    """Parameters of the network that learn at a hundredth of its rate."""


def tied_copy(network: Network) -> Network:
    """For one person: the same parameters, with buffers of their own."""
    return deepcopy(network, {id(part): part for part in network.parameters()})


@contextmanager
def seeded(device: torch.device, *seeds: int | str) -> Iterator[None]:
    """Random numbers that depend on `seeds` alone, and leave the caller's as they were."""
    seed, cards = zlib.crc32(repr(seeds).encode()), [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cards):
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed(seed)
        yield


class _Shared(nn.Module):
    """Shows DistributedDataParallel the network's parameters, and no one's own."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ParameterList(network.parameters())

    def forward(self, loss: Callable[[int], Tensor], step: int) -> Tensor:
        return loss(step)


def descend(
    network: nn.Module, lessons: Sequence[Lesson], course: Course, checkpoint: Checkpoint, progress: Progress
) -> None:
    """Minimise the mean loss of all people. Parameters that need no gradient are left as they are."""
    shared = {f"network.{name}": part for name, part in network.named_parameters() if part.requires_grad}
    own = {f"{lesson.person}.own": lesson.own for lesson in lessons}
    slow = {id(part) for part in course.slow}
    groups = [
        {"params": parts, "rate": course.network_rate / (100 if slowly else 1)}
        for slowly in (False, True)
        if (parts := [part for part in shared.values() if (id(part) in slow) == slowly])
    ]
    optimisers = [
        torch.optim.Adam(each, fused=True)
        for each in (groups, [{"params": list(own.values()), "rate": course.own_rate}])
        if each
    ]
    state = _State(shared | own, optimisers, lessons)
    first = state.restore(checkpoint.recall(course.name))
    model: nn.Module = _Shared(network)
    parallel = DistributedDataParallel(model) if team.size() > 1 and shared else None
    share = 1 / sum(team.gathered(len(lessons)))
    for step in range(first, course.steps):
        progress(step / course.steps)
        for lesson in lessons:
            waiting = parallel.no_sync() if parallel and lesson is not lessons[-1] else nullcontext()
            with waiting, seeded(lesson.own.device, course.seed, course.name, step, lesson.person), torch.enable_grad():
                (parallel or model)(lesson.loss, step).backward()
        for part in shared.values():  # DistributedDataParallel took the mean over processes, not over people.
            assert part.grad is not None
            part.grad *= share * team.size()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["rate"] * course.decay(step)
            optimiser.step()
            optimiser.zero_grad()
        if step == course.steps - 1 or checkpoint.due():
            checkpoint.keep(course.name, state.arrays(step + 1))


@dataclass(frozen=True)
class _State:
    """All that changes during a descent."""

    parameters: Mapping[str, nn.Parameter]
    optimisers: Sequence[torch.optim.Optimizer]
    lessons: Sequence[Lesson]

    def arrays(self, done: int) -> dict[str, Tensor]:
        arrays = self._tensors() | {"done": torch.tensor(done, device="cpu")}
        for name, moments in self._moments():
            arrays |= within(f"adam.{name}", moments)
        return arrays

    def restore(self, arrays: Mapping[str, Tensor]) -> int:
        """The number of steps that `arrays` had done."""
        if not arrays:
            return 0
        for name, tensor in self._tensors().items():
            tensor.detach().copy_(arrays[name])
        for name, moments in self._moments():
            device = self.parameters[name].device
            moments.update({key: value.to(device, copy=True) for key, value in under(f"adam.{name}", arrays).items()})
        return int(arrays["done"])

    def _tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = dict(self.parameters)
        for lesson in self.lessons:
            tensors |= within(str(lesson.person), lesson.buffers)
        return tensors

    def _moments(self) -> Iterator[tuple[str, dict[str, Tensor]]]:
        names = {id(part): name for name, part in self.parameters.items()}
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                yield from ((names[id(part)], optimiser.state[part]) for part in group["params"])
