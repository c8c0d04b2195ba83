"""Finding a file's delimiter, and splitting the file by it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary, filled_count, sample_of, usual_width
from curvgraph.inputs.tables.headers import TITLE_ROWS, cell_kind, has_certain_name, names_columns
from curvgraph.inputs.tables.quoting import choose_quoting
from curvgraph.inputs.tables.splitting import NO_DELIMITER, SPACES, Line, Record, Splitter
from curvgraph.inputs.text_files import TextFile
from curvgraph.options.common import TableOptions

DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": SPACES}
# An edge whose only comma is the decimal mark of its weight, as in `a b 0,5`.
_EDGE_WITH_DECIMAL_COMMA = re.compile(r"\s*[^\s,]+ +[^\s,]+ +\d+,\d+\s*")


@dataclass(frozen=True)
class _Reading:
    """The start of a file, split by one delimiter."""

    delimiter: str
    records: list[Record]

    @property
    def usual_rows(self) -> list[list[str]]:
        """The rows that have the usual width, and text in several fields."""
        width = usual_width(self.records)
        return [
            record.fields
            for record in self.records
            if len(record.fields) == width and filled_count(record) > 1
        ]

    @property
    def regularity(self) -> float:
        """The share of rows of one width. Those with a space after each delimiter count half."""
        rows = self.usual_rows
        return (2 * len(rows) - sum(map(_is_spaced, rows))) / max(2 * len(self.records), 1)

    def keeps_width_from(self, rank: int) -> bool:
        """Whether most records from this `rank` on are as wide as the one at it."""
        widths = [len(record.fields) for record in self.records[rank:]]
        return 2 * widths.count(widths[0]) > len(widths)

    @property
    def has_labels(self) -> bool:
        """Whether nearly all rows fit, and a column holds numbers or the last one a few names."""
        rows = self.usual_rows
        if len(rows) < max(0.9 * len(self.records), 2):
            return False
        columns = list(zip(*rows, strict=True))
        labels = set(columns[-1])
        labels_repeat = len(labels) < len(rows) and "sentence" not in map(cell_kind, labels)
        return labels_repeat or any(all(map(is_number, column[1:])) for column in columns)


class _Header(NamedTuple):
    """A record that looks like a header when the file is split by this delimiter."""

    record: Record
    delimiter: str


def _is_spaced(fields: Sequence[str]) -> bool:
    """Whether a space follows every delimiter, as it follows the commas of running text."""
    return len(fields) > 1 and all(field.startswith(" ") for field in fields[1:])


def split_file(
    file: TextFile,
    options: TableOptions,
    vocabulary: Vocabulary,
    lines: Callable[[], Iterable[Line]],
    may_be_prose: bool = False,
) -> Grid:
    """Split the `lines` of a file. If it `may_be_prose`, only a plain table is split at all."""
    _, first_line = next(iter(lines()), (0, ""))
    hint = re.fullmatch(r'"?sep=(.)"?\s*', first_line)  # Excel's way to name the delimiter

    def records(splitter: Splitter) -> Iterator[Record]:
        return splitter.records(islice(lines(), 1 if hint else 0, None))

    if options.delimiter is not None:
        delimiter = DELIMITERS.get(options.delimiter, NO_DELIMITER)
    elif hint:
        delimiter = hint[1]
    else:
        readings = [
            _Reading(mark, sample_of(records(Splitter(mark, options.quoting or "csv"))))
            for mark in DELIMITERS.values()
            if mark != SPACES or vocabulary.is_edge_list
        ]
        delimiter = _choose_delimiter(readings, vocabulary, may_be_prose)
    quoting: str | None = "none" if may_be_prose and delimiter == NO_DELIMITER else options.quoting
    splitter = Splitter(delimiter, quoting or "csv")
    sample = sample_of(records(splitter))
    is_spaced = bool(sample) and _is_spaced(sample[0].fields)
    splitter = replace(splitter, width=usual_width(sample), is_spaced=is_spaced)
    if quoting is None:
        quoting = choose_quoting(file.path, splitter, records(splitter), sample, vocabulary)
        splitter = replace(splitter, quoting=quoting)
    name = next((name for name, mark in DELIMITERS.items() if mark == delimiter), repr(delimiter))
    shape = "one column" if delimiter == NO_DELIMITER else f"a table with the delimiter {name}"
    description = f"{shape}, in {file.encoding}"
    return Grid(file.path, delimiter, description, lambda: records(splitter), list(file.notes))


def _choose_delimiter(readings: list[_Reading], vocabulary: Vocabulary, may_be_prose: bool) -> str:
    """The delimiter that gives the best header, or else the most regular table, or else none."""
    searched_rows = 1 if may_be_prose else TITLE_ROWS
    headers = [
        _Header(record, reading.delimiter)
        for reading in readings
        if reading.delimiter != SPACES and not (may_be_prose and reading.regularity <= 0.5)
        for rank, record in enumerate(reading.records[:searched_rows])
        if names_columns(record, vocabulary) and (rank == 0 or reading.keeps_width_from(rank))
    ]
    if headers:
        header, delimiter = max(
            headers, key=lambda candidate: _likeness_to_a_header(candidate.record, vocabulary)
        )
        if len(header.fields) > 1:
            return delimiter
        if header.line == readings[0].records[0].line and not vocabulary.is_edge_list:
            return NO_DELIMITER
    if vocabulary.is_edge_list:
        return _delimiter_of_edges(readings)
    best = max(readings, key=lambda reading: reading.regularity)
    if may_be_prose and best.delimiter != "\t":
        has_spaces = any(cell.startswith(" ") for row in best.usual_rows for cell in row[1:])
        is_table = best.has_labels and not has_spaces
    else:
        rows = best.usual_rows
        is_regular = len(rows) > max(len(best.records) - TITLE_ROWS, 2)
        is_regular_below_names = is_regular and all(cell_kind(cell) == "name" for cell in rows[0])
        is_table = best.regularity > 0.5 or best.has_labels or is_regular_below_names
    return best.delimiter if is_table else NO_DELIMITER


def _likeness_to_a_header(record: Record, vocabulary: Vocabulary) -> tuple[int, ...]:
    """A key to rank headers: a certain name counts most, then several columns, then being first."""
    has_columns = len(record.fields) > 1
    return has_certain_name(record, vocabulary), has_columns, -record.line, filled_count(record)


def _delimiter_of_edges(readings: list[_Reading]) -> str:
    """Choose an edge list's delimiter. Names may hold spaces, so spaces are the last resort."""
    records = {reading.delimiter: reading.records for reading in readings}
    edge_counts = {
        mark: sum(filled_count(record) > 1 for record in records[mark]) for mark in records
    }
    for record in records[","]:
        if _EDGE_WITH_DECIMAL_COMMA.fullmatch(",".join(record.fields)):
            edge_counts[","] -= 1
    enough = max(0.9 * edge_counts.pop(SPACES), 1)
    others = [reading for reading in readings if edge_counts.get(reading.delimiter, 0) >= enough]
    return max(others, key=lambda reading: reading.regularity).delimiter if others else SPACES
