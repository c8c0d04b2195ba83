"""What a terminal shows: a progress bar during a run, and a short summary at its end."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.console import Console, ConsoleOptions
from rich.table import Table
from tqdm import tqdm

from curvgraph.reporting.page import PAGE_FILE

Numbers = Mapping[Any, tuple[str, str]]  # each column's heading and format
Column = Sequence[str]  # its heading, and then its cells

_TEXTS = ("probe", "condition", "metric", "stack", "measure", "group", "by", "order")
_KEYS = ["probe", "condition", "level", "metric", "measure", "group", "by", "order", "step"]
_KEYS += ["stack", "layer", "layer_a", "layer_b", "head"]


class Summary(NamedTuple):
    headline: str
    tables: Sequence["Listing"]
    notes: Sequence[str]

    def print(self, folder: Path) -> None:
        # Names and texts come from users, so nothing in them is read as markup.
        console = Console(markup=False, emoji=False, highlight=False)
        if not console.is_terminal:  # A log file has no width to wrap at.
            console.width = 200
        console.print(self.headline, soft_wrap=True)
        for own in self.tables:
            console.print(own)
        page = folder / PAGE_FILE
        saved = f"Saved in {folder}" + f"; open {page}" * page.exists()
        for line in (*(f"Note: {note}" for note in self.notes), saved):
            console.print(line, soft_wrap=True)


def curvature_numbers(measures: Iterable[str]) -> dict[str, tuple[str, str]]:
    return {
        "mean": ("mean", ".3f"),
        "ci_low": ("95% interval", ".3f"),
        "frac_negative": ("negative", ".1%"),
    } | {name: (name.replace("_", " "), "#.3g") for name in measures}


@dataclass(frozen=True)
class Listing:
    """A table whose further columns go below the first ones if the terminal is too narrow."""

    title: str
    keys: Sequence[Column]
    numbers: Sequence[Column]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[Table]:
        parts: list[list[Column]] = [[]]
        for column in self.numbers:
            if parts[-1] and sum(map(_width, [*self.keys, *parts[-1], column])) > options.max_width:
                parts.append([])
            parts[-1].append(column)
        for number, part in enumerate(parts):
            columns = [*self.keys, *part]
            made = Table(
                title=" " if number else f"\n{self.title}",
                title_justify="left",
                box=box.SIMPLE_HEAD,
                show_edge=False,
                collapse_padding=True,
                min_width=len(self.title),
            )
            for name, *_cells in columns:
                made.add_column(
                    name, overflow="fold", justify="left" if name in _TEXTS else "right"
                )
            for cells in zip(*(column[1:] for column in columns), strict=True):
                made.add_row(*cells)
            yield made


def _width(column: Column) -> int:
    return max(map(len, column)) + 2


def table(title: str, rows: pd.DataFrame, numbers: Numbers) -> Listing:
    """The columns that identify a row, and then its `numbers`. `ci_low` shows the interval."""
    records = rows.to_dict("records")
    return Listing(
        title,
        [[key, *(_key(row[key]) for row in records)] for key in _KEYS if key in rows],
        [
            [name, *(_number(row, column, style) for row in records)]
            for column, (name, style) in numbers.items()
            if column in rows
        ],
    )


def _key(value: Any) -> str:
    return ("" if math.isnan(value) else f"{value:.3g}") if isinstance(value, float) else str(value)


def _number(row: Mapping[str, Any], column: str, style: str) -> str:
    if math.isnan(row[column]):
        return "-"
    upper = f" to {row['ci_high']:{style}}" if column == "ci_low" else ""
    return format(row[column], style) + upper


@contextmanager
def progress_bar(
    total: int | None, shown: bool, title: str, unit: str, start: int = 0
) -> Iterator[Callable[[float], object]]:
    """Yields a function that takes how many units are done, fractions included."""
    from curvgraph.geometry.solver.compiling import seconds_compiling

    compiled_before = seconds_compiling()

    class Bar(tqdm):  # type: ignore[misc]
        @property
        def format_dict(self) -> dict[str, Any]:
            """The time that is left follows from the pace of the work, without the compiling."""
            values: dict[str, Any] = super().format_dict
            working = values["elapsed"] - (seconds_compiling() - compiled_before)
            return values | {"elapsed": max(working, 0), "rate": None}

    layout = "{desc}: {n:.0f} {unit}"
    if total is not None:
        layout = "{desc} {bar:30} {n:.0f}/{total} {unit}, {remaining} left"
    is_log = not sys.stderr.isatty()
    pace: dict[str, Any] = {"miniters": 0, "smoothing": 0, "leave": is_log}
    if is_log:  # A log file gets a line now and then.
        layout, pace = f"{layout}\n", pace | {"mininterval": 30, "maxinterval": 30, "delay": 30}
    with Bar(
        desc=title,
        total=total,
        unit=unit,
        initial=start,
        disable=not shown,
        bar_format=layout,
        **pace,
    ) as bar:
        yield lambda done: bar.update(min(done, total or done) - bar.n)
