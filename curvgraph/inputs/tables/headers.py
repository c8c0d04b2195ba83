"""Finding a table's header below any title, or stopping if a row may be a header or data."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_prose, normalised_name, quoted_list
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary, filled_count, usual_width
from curvgraph.inputs.tables.splitting import Record

TITLE_ROWS = 12
_MISSING_MARKERS = ("", "na", "n/a", "nan", "null", "none", "-", "?")
# A first row is data if another row could easily be as odd, and a header if hardly any could.
_LIKELY, _UNLIKELY = 0.5, 0.05


def cell_kind(cell: str) -> str | None:
    """What a cell holds, or None if it marks a missing value.

    The kinds are number, image, list, sentence, code (a name with digits) and name.
    """
    if normalised_name(cell) in _MISSING_MARKERS:
        return None
    if is_number(cell):
        return "number"
    if looks_like_image(cell):
        return "image"
    if re.match(r"""\s*\[\s*[{'"]""", cell):  # of messages, words or labels
        return "list"
    if is_prose([cell[:100]], words=4) or cell.rstrip().endswith(tuple(".!?。")):
        return "sentence"
    return "code" if re.search(r"\d", cell) else "name"


def names_columns(record: Record, vocabulary: Vocabulary) -> bool:
    """Whether a record has a column's usual name, and no sentence that would make it data."""
    has_usual_name = any(vocabulary.is_usual(normalised_name(field)) for field in record.fields)
    return has_certain_name(record, vocabulary) or (
        has_usual_name and "sentence" not in map(cell_kind, record.fields)
    )


def has_certain_name(record: Record, vocabulary: Vocabulary) -> bool:
    """Whether a record has a name that the user gave, or one that no data would have."""
    return any(normalised_name(field) in vocabulary.certain for field in record.fields)


def find_header(grid: Grid, vocabulary: Vocabulary, choice: bool | None) -> tuple[int, bool]:
    """The rank of the first record below any title, and whether that record is a header.

    `choice` is what the user said with --header or --no-header, if anything.
    """
    if choice is False:
        return 0, False
    top = grid.sample[:TITLE_ROWS]
    width = usual_width(grid.sample)

    def verdict_on(rank: int) -> bool | None:
        return True if choice else _is_header(grid, rank, vocabulary)

    for rank, record in enumerate(top):
        if names_columns(record, vocabulary) and _follows_a_title(top, rank):
            verdict = verdict_on(rank)
            if rank > 0 and width == 1 and record.line == top[rank - 1].line + 1 and not choice:
                # With no blank line between, the lines above may as well be texts.
                verdict = None if has_certain_name(record, vocabulary) else False
            if verdict is not False:
                return rank, _require_verdict(grid, record, verdict)
    # A title has text in its first field alone.
    below_title = next(
        (k for k, record in enumerate(top) if any(map(str.strip, record.fields[1:]))), 0
    )
    first_full = next(
        (k for k, record in enumerate(top) if filled_count(record) >= width), below_title
    )
    if len(top[below_title].fields) < width and _is_header(grid, first_full, vocabulary):
        return first_full, True
    if _require_verdict(grid, top[below_title], verdict_on(below_title)):
        return below_title, True
    # A row that has all its delimiters is data with gaps, and not a title.
    return next((k for k in range(below_title) if len(top[k].fields) == width), below_title), False


def _follows_a_title(records: Sequence[Record], rank: int) -> bool:
    """Whether every record above this `rank` is too sparse or too wide to be a row of its table."""
    header = records[rank]
    return all(
        filled_count(above) < max(filled_count(header), 2) or len(above.fields) > len(header.fields)
        for above in records[:rank]
    )


def _require_verdict(grid: Grid, record: Record, verdict: bool | None) -> bool:
    """The verdict on whether a record is a header. Raises if it could be either."""
    if verdict is None:
        raise CurvgraphError(
            f"Line {record.line} of {grid.path} ({quoted_list(record.fields, 4)}) may name the "
            "columns, or be data: pass --header for the first, or --no-header for the second."
        )
    return verdict


def _is_header(grid: Grid, rank: int, vocabulary: Vocabulary) -> bool | None:
    """Whether a record is a header, judged by those below it. None if it could as well be data."""
    record = grid.sample[rank]
    names = list(map(normalised_name, record.fields))
    usual_names = sum(bool(vocabulary.is_usual(name)) for name in set(names))
    if usual_names > 1 or has_certain_name(record, vocabulary):
        return True
    rows = [list(map(normalised_name, below.fields)) for below in grid.sample[rank + 1 :]]
    if not names[0] and rows and all(row[0] == str(k) for k, row in enumerate(rows)):
        return True  # The first column is the index that pandas writes.
    cell_counts = Counter(cell for row in rows if row != names for cell in row)
    columns = _summarise_columns(names, rows, cell_counts)
    has_pandas_default_names = names == [str(k) for k in range(len(names))]
    if has_pandas_default_names and not all(column.kinds["number"] for column in columns):
        return True

    uniform = [
        column for column in columns if set(column.kinds) in ({"number"}, {"image"}, {"list"})
    ]
    names_above_sentences = sum(
        column.first.isidentifier() and set(column.kinds) == {"sentence"} for column in columns
    )
    looks_like_header = (
        names_columns(record, vocabulary)
        or any(not column.alike for column in uniform)
        or names_above_sentences > 1
    )
    looks_like_data = any(cell_counts[column.first] for column in columns) or (
        any(column.alike for column in uniform) and not has_pandas_default_names
    )
    if looks_like_header and looks_like_data:
        return None
    if looks_like_header or looks_like_data:
        return looks_like_header

    chance = _chance_of_such_a_row(columns)
    enough_for_data = 1 if vocabulary.is_edge_list else _LIKELY
    if chance >= enough_for_data and not (has_pandas_default_names and rows):
        return False
    if _values_recur(grid, record):
        return False
    are_names = "sentence" not in map(cell_kind, names) and not vocabulary.is_edge_list
    return True if chance < _UNLIKELY and are_names else None


def _values_recur(grid: Grid, record: Record) -> bool:
    """Whether any of a record's values is in a different row further down the whole file."""
    values = {field for field in record.fields if field.strip()}
    later_rows = (later.fields for later in grid.records() if later.line > record.line)
    return any(fields != record.fields and not values.isdisjoint(fields) for fields in later_rows)


class _Column(NamedTuple):
    """A column's first cell, which may be its name, and a summary of the cells below."""

    first: str
    kind: str  # of the first cell
    kinds: Counter[str]  # of the cells below it
    lone_values: int  # how many of those occur only once

    @property
    def alike(self) -> int:
        """How many of the cells below are of the first cell's kind."""
        return self.kinds[self.kind]


def _summarise_columns(
    first_row: Sequence[str], rows: Sequence[Sequence[str]], cell_counts: Counter[str]
) -> list[_Column]:
    """The columns that have a value both in the first row and below it."""
    columns = []
    for first, *cells in zip_longest(first_row, *rows, fillvalue=""):
        kind = cell_kind(first)
        if kind is None:
            continue
        if kinds := Counter(filter(None, map(cell_kind, cells))):
            lone_values = sum(cell_counts[cell] == 1 for cell in cells)
            columns.append(_Column(first, kind, kinds, lone_values))
    return columns


def _chance_of_such_a_row(columns: Sequence[_Column]) -> float:
    """How likely a row of data is to have cells of these kinds, with values that no other has."""
    others = [column for column in columns if column.kind != "sentence" or not column.alike]
    if len(others) < len(columns):  # Beside a sentence, a new label is no surprise.
        return math.prod((column.alike + 1) / (column.kinds.total() + 1) for column in others)
    return math.prod(
        (min(column.alike, column.lone_values) + 1) / (column.kinds.total() + 1)
        for column in others
    )
