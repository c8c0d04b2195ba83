"""What a terminal shows: a progress bar during a run, and a short summary at its end."""

import math
import os
import sys
import textwrap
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

from curvgraph.columns import Column
from curvgraph.reporting.page import PAGE_FILE, Answer
from curvgraph.reporting.phrases import number_text, printable

_WIDTH_OF_A_LOG = 80
_LONGEST_LINE = 100


class ListedColumn(NamedTuple):
    """A column of a `Listing`, with its cells already formatted."""

    heading: str
    cells: Sequence[str]
    is_text: bool = False

    @property
    def width(self) -> int:
        return max(map(len, [self.heading, *self.cells])) + 2


class Summary(NamedTuple):
    """What the terminal shows at the end of a run."""

    answer: Answer
    tables: Sequence["Listing"]

    def print(self, folder: Path) -> None:
        # Names and texts come from users, so nothing in them is read as markup.
        console = Console(markup=False, emoji=False, highlight=False)
        if not _has_width(console):
            console.width = _WIDTH_OF_A_LOG
        findings, cautions, details, notes = self.answer
        print_paragraph(" ".join(findings))
        if cautions:
            print("\nKeep in mind:")
        for caution in cautions:
            print_paragraph(caution, "- ")
        for listed_table in self.tables:
            console.print(listed_table)
        print()
        for detail in details:
            print_paragraph(detail)
        for note in notes:
            print_paragraph(note, "Note: ")
        page = folder / PAGE_FILE
        print_paragraph(
            f"Saved in {folder}; open {page}" if page.exists() else f"Saved in {folder}"
        )


def _has_width(console: Console) -> bool:
    return console.is_terminal or "COLUMNS" in os.environ


def print_paragraph(text: str, marker: str = "") -> None:
    """Print a text, broken between words to the terminal's width. A log file gets one line."""
    console, text = Console(), marker + printable(text)
    if _has_width(console):
        text = textwrap.fill(
            text,
            min(console.width, _LONGEST_LINE),
            subsequent_indent="  " if marker else "",
            break_long_words=False,
            break_on_hyphens=False,
        )
    print(text)


@dataclass(frozen=True)
class Listing:
    """A table for the terminal. Columns that do not fit go into further tables below it."""

    title: str
    keys: Sequence[ListedColumn]
    numbers: Sequence[ListedColumn]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[Table]:
        for index, numbers in enumerate(self._split_numbers(options.max_width)):
            columns = [*self.keys, *numbers]
            table = Table(
                title=f"\n{self.title}" if index == 0 else " ",
                title_justify="left",
                box=box.SIMPLE_HEAD,
                show_edge=False,
                collapse_padding=True,
                min_width=len(self.title),
            )
            for column in columns:
                table.add_column(
                    column.heading, overflow="fold", justify="left" if column.is_text else "right"
                )
            for cells in zip(*(column.cells for column in columns), strict=True):
                table.add_row(*cells)
            yield table

    def _split_numbers(self, max_width: int) -> list[list[ListedColumn]]:
        """Split the columns of numbers into groups, each of which fits beside the keys."""
        groups: list[list[ListedColumn]] = [[]]
        for column in self.numbers:
            width = sum(other.width for other in (*self.keys, *groups[-1], column))
            if groups[-1] and width > max_width:
                groups.append([])
            groups[-1].append(column)
        return groups


def listing(
    title: str, rows: pd.DataFrame, keys: Iterable[Column], numbers: Iterable[Column]
) -> Listing:
    """List the `keys` that identify each row, and then its `numbers`.

    Columns that `rows` lacks are left out, and so is the stack if there is only one. The column of
    an interval's lower end shows the whole interval.
    """
    if "stack" in rows and rows["stack"].nunique() == 1:
        rows = rows.drop(columns="stack")
    records = rows.to_dict("records")

    def listed_columns(columns: Iterable[Column], missing: str) -> list[ListedColumn]:
        return [
            ListedColumn(
                column.heading or column.name,
                [_cell_text(row, column, missing) for row in records],
                is_text=column.type is str,
            )
            for column in columns
            if column.name in rows
        ]

    return Listing(title, listed_columns(keys, missing=""), listed_columns(numbers, missing="-"))


def _cell_text(row: Mapping[str, Any], column: Column, missing: str) -> str:
    value = row[column.name]
    if not isinstance(value, float):
        return printable(str(value))  # A user's text must not send the terminal a command.
    if math.isnan(value):
        return missing
    if column.upper_end is None:
        return number_text(value, column.format)
    return " to ".join(number_text(end, column.format) for end in (value, row[column.upper_end]))


@contextmanager
def progress_bar(
    total: int | None, shown: bool, title: str, unit: str, start: int = 0
) -> Iterator[Callable[[float], object]]:
    """Show a bar, and yield a function to call with how many units are done, fractions included."""
    if not shown:
        yield lambda _: None
        return
    from curvgraph.geometry.solver.compiling import seconds_compiling

    compiled_before = seconds_compiling()

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Otherwise each bar would leave a thread behind.

        @property
        def format_dict(self) -> dict[str, Any]:
            """Leave out the time spent compiling, so that the time left follows the work's pace."""
            fields: dict[str, Any] = super().format_dict
            seconds_working = fields["elapsed"] - (seconds_compiling() - compiled_before)
            return fields | {"elapsed": max(seconds_working, 0), "rate": None}

    if total is None:
        bar_format = "{desc}: {n:.0f} {unit}"
    else:
        bar_format = "{desc} {bar:30} {n:.0f}/{total} {unit}, {remaining} left"
    is_log = not sys.stderr.isatty()
    options: dict[str, Any] = {"miniters": 0, "smoothing": 0, "leave": is_log}
    if is_log:  # A log file gets a line now and then.
        bar_format += "\n"
        options |= {"mininterval": 30, "maxinterval": 30, "delay": 30}
    with Bar(
        desc=title,
        total=total,
        unit=unit,
        initial=start,
        bar_format=bar_format,
        **options,
    ) as bar:
        yield lambda done: bar.update(min(done, total or done) - bar.n)
