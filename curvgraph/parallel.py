"""Working in parallel: threads within a process, and the processes that torchrun started."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.options.declaring import checked

Item = TypeVar("Item")
Value = TypeVar("Value")

# One process may finish its part of the data long before another.
_TIMEOUT = timedelta(days=30)


def thread_count(threads: int | None, shared: bool = False) -> int:
    """Return the number of threads to use, which by default is the number of cores.

    With `shared`, that default is divided among torchrun's processes on this machine.
    """
    if threads is not None:
        return int(checked("threads", threads, int, low=1))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if shared else 1
    return max((cores or 1) // local_processes, 1)


def map_threads(
    function: Callable[[Item], Value], items: Sequence[Item], threads: int
) -> list[Value]:
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with thread_pool(threads) as pool:
        return list(pool.map(function, items))


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool that ends with the block, so that a later fork inherits no threads."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="curvgraph")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)  # After an error or Ctrl-C, start nothing more.


@dataclass(frozen=True)
class Processes:
    """The processes that share a run, and this one's rank among them."""

    rank: int = 0
    count: int = 1
    group: Any = None

    def gather(self, value: Value) -> list[Value]:
        """Return every process's value. This is also a barrier."""
        values = [value] * self.count
        if self.count > 1:
            with _torch_distributed() as dist:
                dist.all_gather_object(values, value, self.group)
        return values

    def on_first(self, work: Callable[[], Value]) -> Value:
        """After a barrier, rank 0 does the work. Every rank gets its result, or its error."""
        if self.count == 1:
            return work()
        self.gather(None)
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = work()
            except CurvgraphError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, CurvgraphError):
            raise outcome
        return outcome  # type: ignore[no-any-return]


ONE_PROCESS = Processes()


def world_size() -> int:
    dist = sys.modules.get("torch.distributed")  # There is no process group without it.
    if dist is not None and dist.is_available() and dist.is_initialized():
        return int(dist.get_world_size())
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def process_group(distributed: bool) -> Iterator[Processes]:
    """Connect to the other processes, if there are any, until the block ends.

    Only small objects are exchanged, so the gloo backend serves on any device.
    """
    if not distributed or world_size() == 1:
        yield ONE_PROCESS
        return
    group = None
    with _torch_distributed() as dist:
        if dist.is_initialized():
            group = dist.new_group(timeout=_TIMEOUT, backend="gloo")
        else:
            dist.init_process_group("gloo", timeout=_TIMEOUT)
    try:
        yield Processes(dist.get_rank(), dist.get_world_size(), group)
    finally:
        dist.destroy_process_group(group)


@contextmanager
def _torch_distributed() -> Iterator[Any]:
    """Yield `torch.distributed`, and turn its errors into one line of ours."""
    import torch.distributed  # It is imported late, since comparing and plotting do without torch.

    remedy = "see their errors, and start them all with torchrun or accelerate launch"
    with reraise_as_user_error(
        "The other processes cannot be reached", remedy, (RuntimeError, ValueError)
    ):
        yield torch.distributed
