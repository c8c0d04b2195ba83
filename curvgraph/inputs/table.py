"""Rows with named columns, wherever they come from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    size: int
    rows_at: Callable[[Sequence[int]], Iterable[Row]]  # takes increasing positions
    notes: list[str] = field(default_factory=list)
    folder: Path = Path()  # where its file names start from
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of numbered labels


def streamed_table(
    name: str,
    rows: Callable[[], Iterable[Row]],
    notes: Iterable[str] = (),
    folder: Path = Path(),
) -> Table:
    """Read the rows once through, so that a bad one is found before any work is done."""
    columns: dict[str, None] = {}
    size = 0
    for row in rows():
        columns.update(dict.fromkeys(row))
        size += 1

    def rows_at(positions: Sequence[int]) -> Iterator[Row]:
        numbered = enumerate(rows())
        for wanted in positions:
            yield next(row for position, row in numbered if position == wanted)

    return Table(name, list(columns), size, rows_at, list(notes), folder)


def joined_table(name: str, tables: Sequence[Table]) -> Table:
    """The rows of several files, one after the other."""
    return streamed_table(
        name,
        lambda: (row for table in tables for row in table.rows_at(range(table.size))),
        [note for table in tables for note in table.notes],
        tables[0].folder,
    )
