"""Rows with named columns, wherever they come from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.limits import MAX_COLUMNS, is_too_deep, too_deep, too_many_columns
from curvgraph.inputs.text_files import TextFile
from curvgraph.notes import Note

Row = Mapping[str, Any]
Rows = Sequence[Row]
_MAX_NOTES = 3
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


@dataclass(frozen=True)
class Table:
    """Rows that can be read again and again, by their positions."""

    name: str
    columns: list[str]
    size: int
    rows_at: Callable[[Sequence[int]], Iterable[Row]]  # takes increasing positions
    notes: list[Note] = field(default_factory=list)
    folder: Path = Path()  # the folder that file names in its cells are relative to
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of numbered labels
    description: str = ""  # of the file, as it was read
    text_file: TextFile | None = None


def streamed_table(
    name: str,
    rows: Callable[[], Iterable[Row]],
    notes: Iterable[Note] = (),
    folder: Path = Path(),
    description: str = "",
) -> Table:
    """Make a table that calls `rows` again whenever it is read.

    The rows are read once through now, so that a bad one is reported before any work is done.
    """
    columns: dict[str, None] = {}
    size = 0
    for row in rows():
        columns.update(dict.fromkeys(row))
        if len(columns) > MAX_COLUMNS:
            raise too_many_columns(name)
        if not _SCALAR_TYPES.issuperset(map(type, row.values())) and is_too_deep(row):
            raise too_deep(f"Input {size} of {name}")
        size += 1

    def rows_at(positions: Sequence[int]) -> Iterator[Row]:
        numbered = enumerate(rows())
        for wanted in positions:
            yield next(row for position, row in numbered if position == wanted)

    return Table(name, list(columns), size, rows_at, list(notes), folder, description=description)


def joined_table(name: str, tables: Sequence[Table]) -> Table:
    """The rows of several files, one after the other."""
    return streamed_table(
        name,
        lambda: (row for table in tables for row in table.rows_at(range(table.size))),
        first_few_notes([note for table in tables for note in table.notes]),
        tables[0].folder,
        f"{len(tables):,} files, the first as {tables[0].description}",
    )


def first_few_notes(notes: Sequence[Note]) -> list[Note]:
    """The first few of the notes on many files, and a note that counts the others."""
    more = len(notes) - _MAX_NOTES
    if more <= 0:
        return list(notes)
    return [*notes[:_MAX_NOTES], Note("more-notes", f"There are {more:,} more notes like these.")]


def as_row(item: Any, name: str = "input") -> Row:
    """Make a row of one item of the data.

    A record stays as it is. A text with another text is a pair, and with anything else a labelled
    text. A list with numbers gets numbered columns. Any other item is the one column `name`.
    """
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        text, second = item
        second_column = "text_pair" if isinstance(second, str | None) else "label"
        return {"text": text, second_column: second}
    if isinstance(item, list) and any(isinstance(cell, int | float) for cell in item):
        return {str(k): cell for k, cell in enumerate(item, 1)}
    return {name: item}


def flattened(row: Row) -> Row:
    """The row, and after its columns the fields of its records, named as in `translation.en`."""
    nested_fields = {
        f"{column}.{key}": value
        for column, cell in row.items()
        if isinstance(cell, Mapping) and not looks_like_image(cell)
        for key, value in flattened(cell).items()
    }
    if not nested_fields:
        return row
    # The row comes first for the order of its columns, and last so that they win a clash of names.
    return {**row, **nested_fields, **row}


def with_nested_columns(table: Table, sample: Rows) -> tuple[Table, Rows]:
    """The table and its sample, with a column for each field of the records in the sample."""
    sample = list(map(flattened, sample))
    columns = list(dict.fromkeys([*table.columns, *(name for row in sample for name in row)]))

    def rows_at(positions: Sequence[int]) -> Iterator[Row]:
        return map(flattened, table.rows_at(positions))

    return replace(table, columns=columns, rows_at=rows_at), sample


def class_columns(features: Any) -> list[str]:
    """The columns that the features of a dataset declare as numbered classes."""
    if not isinstance(features, Mapping):
        return []
    return [column for column, feature in features.items() if hasattr(feature, "names")]


def without_negative_classes(rows: Iterable[Any], columns: Collection[str]) -> Iterator[Any]:
    """The rows with None for the class -1, which the datasets library gives to unlabelled ones."""
    for row in rows:
        unlabelled = [column for column in columns if row.get(column) == -1]
        yield {**row, **dict.fromkeys(unlabelled)} if unlabelled else row
