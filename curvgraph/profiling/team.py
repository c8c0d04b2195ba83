"""The processes that torchrun or accelerate started for one profile."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.geometry.parallel import thread_count

Value = TypeVar("Value")

# One process may finish its share long before another.
_PATIENCE = timedelta(days=30)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    group: Any = None

    def gather(self, value: Value) -> list[Value]:
        """Every process's value. It also waits for them all."""
        values = [value] * self.size
        if self.size > 1:
            with _explained():
                dist.all_gather_object(values, value, self.group)
        return values

    def first_does(self, work: Callable[[], Value]) -> Value:
        """The first process works once all have come this far. All get its result, or its error."""
        if self.size == 1:
            return work()
        self.gather(None)
        outcome: Any = None
        try:
            outcome = work() if self.rank == 0 else None
        except CurvgraphError as error:
            outcome = error
        if isinstance(outcome := self.gather(outcome)[0], CurvgraphError):
            raise outcome
        return outcome  # type: ignore[no-any-return]


def launched_processes() -> int:
    return dist.get_world_size() if _is_joined() else int(os.environ.get("WORLD_SIZE", 1))


def own_cores() -> int:
    """This process's share of the machine."""
    return max(thread_count(None) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


@contextmanager
def joining(distributed: bool) -> Iterator[Team]:
    """Only small objects are exchanged, so gloo serves on any device."""
    if not distributed or launched_processes() == 1:
        yield Team()
        return
    group = None
    with _explained():
        if _is_joined():
            group = dist.new_group(timeout=_PATIENCE, backend="gloo")
        else:
            dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield Team(dist.get_rank(), dist.get_world_size(), group)
    finally:
        dist.destroy_process_group(group)


def _is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CurvgraphError(
            f"The other processes cannot be reached ({first_line(error)[:160]}): "
            "see their errors, and start them all with torchrun or accelerate launch."
        ) from error
