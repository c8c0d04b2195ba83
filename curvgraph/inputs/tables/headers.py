"""Finding a table's header below any title, or stopping if a row may be a header or data."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_prose, plain, quoted_list
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary, filled, usual_width
from curvgraph.inputs.tables.splitting import Record

TITLE_ROWS = 12
_GAPS = ("", "na", "n/a", "nan", "null", "none", "-", "?")
# A first row is data if another row could easily be as odd, and a header if hardly any could.
_LIKELY, _UNLIKELY = 0.5, 0.05


def cell_kind(cell: str) -> str | None:
    """number, image, list, sentence, code (a name with digits) or name. None for a gap."""
    if plain(cell) in _GAPS:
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
    has_usual_name = any(vocabulary.is_usual(plain(field)) for field in record.fields)
    return names_for_certain(record, vocabulary) or (
        has_usual_name and "sentence" not in map(cell_kind, record.fields)
    )


def names_for_certain(record: Record, vocabulary: Vocabulary) -> bool:
    return any(plain(field) in vocabulary.certain for field in record.fields)


def find_header(grid: Grid, vocabulary: Vocabulary, choice: bool | None) -> tuple[int, bool]:
    """Which record follows any title, and whether it is a header. `choice` is the user's word."""
    if choice is False:
        return 0, False
    top, width = grid.sample[:TITLE_ROWS], usual_width(grid.sample)
    first_full = next(
        (k for k, record in enumerate(top) if any(map(str.strip, record.fields[1:]))), 0
    )
    for rank, record in enumerate(top):
        if names_columns(record, vocabulary) and _follows_a_title(top, rank):
            verdict = choice or _is_header(grid, rank, vocabulary)
            if rank and width == 1 and record.line == top[rank - 1].line + 1 and not choice:
                # With no blank line between, the lines above may as well be texts.
                verdict = None if names_for_certain(record, vocabulary) else False
            if verdict is not False:
                return rank, _settled(grid, record, verdict)
    first_usual = next((k for k, record in enumerate(top) if filled(record) >= width), first_full)
    if len(top[first_full].fields) < width and _is_header(grid, first_usual, vocabulary):
        return first_usual, True
    if _settled(grid, top[first_full], choice or _is_header(grid, first_full, vocabulary)):
        return first_full, True
    # A row that has all its delimiters is data with gaps, and not a title.
    return next((k for k in range(first_full) if len(top[k].fields) == width), first_full), False


def _follows_a_title(records: Sequence[Record], rank: int) -> bool:
    header = records[rank]
    return all(
        filled(above) < max(filled(header), 2) or len(above.fields) > len(header.fields)
        for above in records[:rank]
    )


def _settled(grid: Grid, record: Record, verdict: bool | None) -> bool:
    if verdict is None:
        raise CurvgraphError(
            f"Line {record.line} of {grid.path} ({quoted_list(record.fields, 4)}) may name the "
            "columns, "
            "or be data: pass --header for the first, or --no-header for the second."
        )
    return verdict


def _is_header(grid: Grid, rank: int, vocabulary: Vocabulary) -> bool | None:
    """Judge a record by those below it. None if it could be either."""
    record = grid.sample[rank]
    names = list(map(plain, record.fields))
    usual_names = sum(bool(vocabulary.is_usual(name)) for name in set(names))
    if usual_names > 1 or names_for_certain(record, vocabulary):
        return True
    rows = [list(map(plain, below.fields)) for below in grid.sample[rank + 1 :]]
    if not names[0] and rows and all(row[0] == str(k) for k, row in enumerate(rows)):
        return True  # pandas' index
    counts = Counter(cell for row in rows if row != names for cell in row)
    columns = [
        _Column(name, kind, kinds, sum(counts[cell] == 1 for cell in cells))
        for name, *cells in zip_longest(names, *rows, fillvalue="")
        if (kind := cell_kind(name)) and (kinds := Counter(filter(None, map(cell_kind, cells))))
    ]
    is_from_pandas = names == [str(k) for k in range(len(names))]  # Its default names.
    if is_from_pandas and not all(column.kinds["number"] for column in columns):
        return True
    uniform = [
        column for column in columns if set(column.kinds) in ({"number"}, {"image"}, {"list"})
    ]
    for_header = (
        names_columns(record, vocabulary)
        or any(not column.alike for column in uniform)
        or sum(c.first.isidentifier() and set(c.kinds) == {"sentence"} for c in columns) > 1
    )
    for_data = any(counts[column.first] for column in columns) or (
        any(column.alike for column in uniform) and not is_from_pandas
    )
    if for_header or for_data:
        return None if for_header and for_data else for_header

    chance = _chance_of_such_a_row(columns)
    if chance >= (1 if vocabulary.is_of_edges else _LIKELY) and not (is_from_pandas and rows):
        return False
    later_rows = (later.fields for later in grid.records() if later.line > record.line)
    given = {field for field in record.fields if field.strip()}
    if any(fields != record.fields and not given.isdisjoint(fields) for fields in later_rows):
        return False
    are_names = "sentence" not in map(cell_kind, names) and not vocabulary.is_of_edges
    return True if chance < _UNLIKELY and are_names else None


class _Column(NamedTuple):
    first: str
    kind: str  # of the first cell
    kinds: Counter[str]  # of the cells below it
    lone_values: int  # how many of those occur only once

    @property
    def alike(self) -> int:
        return self.kinds[self.kind]


def _chance_of_such_a_row(columns: Sequence[_Column]) -> float:
    """How likely a row of data is to have cells of these kinds, with values that no other has."""
    others = [column for column in columns if column.kind != "sentence" or not column.alike]
    if len(others) < len(columns):  # Beside a sentence, a new label is no surprise.
        return math.prod((column.alike + 1) / (column.kinds.total() + 1) for column in others)
    return math.prod((min(c.alike, c.lone_values) + 1) / (c.kinds.total() + 1) for c in others)
