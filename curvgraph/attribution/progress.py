"""Counting the forward passes of `sources`, and warning early of a long run."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from curvgraph.options.common import OutputOptions
from curvgraph.parallel import Processes
from curvgraph.reporting.phrases import duration, resuming_hint
from curvgraph.reporting.terminal import progress_bar

_LONG_SECONDS = 300


@contextmanager
def counting_passes(
    total: int, most_for_an_input: int, options: OutputOptions, processes: Processes
) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each pass."""
    started = time.monotonic()
    passes_here = 0

    def on_pass() -> None:
        nonlocal passes_here
        passes_here += 1
        done = passes_here * processes.count  # The other processes are assumed to keep pace.
        show(done)
        # The passes of one input differ in length, so the pace is known only after them all.
        if passes_here == most_for_an_input and processes.rank == 0:
            seconds_left = (time.monotonic() - started) / done * (total - done)
            if seconds_left > _LONG_SECONDS:
                logging.getLogger("curvgraph").warning(
                    "Note: at this rate the run takes roughly %s. A --limit, fewer --checks, or "
                    "--heads from an earlier run would shorten it. %s",
                    duration(seconds_left),
                    resuming_hint(bool(options.out)),
                )

    with progress_bar(total, options.progress and processes.rank == 0, "Tracing", "passes") as show:
        yield on_pass
