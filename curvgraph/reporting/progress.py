"""A progress bar with the time left."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 30


@contextmanager
def progress_bar(
    total: int | None, shown: bool, title: str, unit: str, start: int = 0
) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes how many units are done, fractions included."""
    console = Console(stderr=True)
    count = "{task.completed:.0f}" + ("" if total is None else f"/{total}") + f" {unit}"
    columns: list[str | ProgressColumn] = [
        TextColumn(title),
        BarColumn(),
        TextColumn(count),
        TimeRemainingColumn(),
        "left",
    ]
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        speed_estimate_period=600,
        disable=not (shown and console.is_interactive),
    )
    task = bar.add_task("", total=total, completed=start)
    logged = time.monotonic()

    def update(done: float) -> None:
        nonlocal logged
        bar.update(task, completed=min(done, total or done))
        due = time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES
        if shown and due and not console.is_interactive:  # A log file gets a line now and then.
            logged = time.monotonic()
            console.print(bar.get_renderable())

    if bar.disable:
        yield update
    else:
        with bar:
            yield update
