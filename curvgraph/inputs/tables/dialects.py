"""Finding a file's delimiter and what its quotes mean, or stopping if that is unclear."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from curvgraph.config import TableOptions
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary, filled, sample_of, usual_width
from curvgraph.inputs.tables.headers import TITLE_ROWS, cell_kind, names_columns
from curvgraph.inputs.tables.splitting import NO_DELIMITER, SPACES, Line, Record, Splitter
from curvgraph.inputs.text_files import TextFile

DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": SPACES}
_DECIMAL_COMMA = re.compile(r"\s*[^\s,]+ +[^\s,]+ +\d+,\d+\s*")


@dataclass(frozen=True)
class _Reading:
    """The start of a file, split by one delimiter."""

    delimiter: str
    records: list[Record]

    @property
    def usual_rows(self) -> list[list[str]]:
        width = usual_width(self.records)
        return [r.fields for r in self.records if len(r.fields) == width and filled(r) > 1]

    @property
    def regularity(self) -> float:
        """The share of rows of one width. Those with a space after each delimiter count half."""
        rows = self.usual_rows
        return (2 * len(rows) - sum(map(_is_spaced, rows))) / max(2 * len(self.records), 1)

    @property
    def has_labels(self) -> bool:
        """Whether nearly all rows fit, and a column holds numbers or the last one a few names."""
        rows = self.usual_rows
        if len(rows) < max(0.9 * len(self.records), 2):
            return False
        columns = list(zip(*rows, strict=True))
        labels = set(columns[-1])
        repeats = len(labels) < len(rows) and "sentence" not in map(cell_kind, labels)
        return repeats or any(all(map(is_number, column[1:])) for column in columns)


def _is_spaced(fields: Sequence[str]) -> bool:
    return len(fields) > 1 and all(field.startswith(" ") for field in fields[1:])


def split_file(
    file: TextFile,
    options: TableOptions,
    vocabulary: Vocabulary,
    lines: Callable[[], Iterable[Line]],
    may_be_prose: bool = False,
) -> Grid:
    """Split the `lines` of a file. If it `may_be_prose`, only a plain table is split at all."""
    first_lines = [text for _, text in islice(lines(), 1)]
    hint = re.fullmatch(r'"?sep=(.)"?\s*', "".join(first_lines))  # Excel's own hint

    def records(splitter: Splitter) -> Iterator[Record]:
        return splitter.records(islice(lines(), bool(hint), None))

    if options.delimiter is not None:
        delimiter = DELIMITERS.get(options.delimiter, NO_DELIMITER)
    elif hint:
        delimiter = hint[1]
    else:
        readings = [
            _Reading(delimiter, sample_of(records(Splitter(delimiter, options.quoting or "csv"))))
            for delimiter in DELIMITERS.values()
            if delimiter != SPACES or vocabulary.is_of_edges
        ]
        delimiter = _choose_delimiter(readings, vocabulary, may_be_prose)
    quoting: str | None = "none" if may_be_prose and delimiter == NO_DELIMITER else options.quoting
    splitter = Splitter(delimiter, quoting or "csv")
    sample = sample_of(records(splitter))
    is_spaced = any(_is_spaced(record.fields) for record in sample[:1])
    splitter = replace(splitter, width=usual_width(sample), is_spaced=is_spaced)
    if quoting is None:
        quoting = _choose_quoting(file.path, splitter, records(splitter), sample, vocabulary)
        splitter = replace(splitter, quoting=quoting)
    name = next((name for name, mark in DELIMITERS.items() if mark == delimiter), repr(delimiter))
    shape = "one column" if delimiter == NO_DELIMITER else f"a table with the delimiter {name}"
    description = f"{shape}, in {file.encoding}"
    return Grid(file.path, delimiter, description, lambda: records(splitter), list(file.notes))


def _choose_delimiter(readings: list[_Reading], vocabulary: Vocabulary, may_be_prose: bool) -> str:
    headers = [
        (filled(record), len(record.fields), -record.line, reading.delimiter)
        for reading in readings
        if reading.delimiter != SPACES and not (may_be_prose and reading.regularity <= 0.5)
        for record in reading.records[: 1 if may_be_prose else TITLE_ROWS]
        if names_columns(record, vocabulary)
    ]
    if headers:
        _, width, minus_line, delimiter = max(headers)
        if width > 1:
            return delimiter
        if -minus_line == readings[0].records[0].line and not vocabulary.is_of_edges:
            return NO_DELIMITER

    if vocabulary.is_of_edges:
        return _delimiter_of_edges(readings)
    best = max(readings, key=lambda reading: reading.regularity)
    if may_be_prose and best.delimiter != "\t":
        is_table = best.regularity > 0.5 and best.has_labels
    else:
        first_rows = best.usual_rows[:1]
        has_names = all(cell_kind(cell) == "name" for row in first_rows for cell in row)
        is_regular = len(best.usual_rows) > max(len(best.records) - TITLE_ROWS, 2)
        is_table = best.regularity > 0.5 or best.has_labels or (has_names and is_regular)
    return best.delimiter if is_table else NO_DELIMITER


def _delimiter_of_edges(readings: list[_Reading]) -> str:
    """Names may hold spaces, so spaces part the fields only if nothing else does."""
    records = {reading.delimiter: reading.records for reading in readings}
    counts = {mark: sum(filled(record) > 1 for record in records[mark]) for mark in records}
    counts[","] -= sum(bool(_DECIMAL_COMMA.fullmatch(",".join(r.fields))) for r in records[","])
    enough = max(0.9 * counts.pop(SPACES), 1)
    others = [reading for reading in readings if counts.get(reading.delimiter, 0) >= enough]
    return max(others, key=lambda reading: reading.regularity).delimiter if others else SPACES


def _choose_quoting(
    path: Path,
    splitter: Splitter,
    records: Iterable[Record],
    sample: list[Record],
    vocabulary: Vocabulary,
) -> str:
    """Weigh the whole file's signs of proper quoting against those of stray quotes."""
    seen = {(k, field) for record in sample for k, field in enumerate(record.fields)}
    doubtful = []  # the lines of records that could also be several rows
    has_proper_quotes = has_stray_quotes = needs_quotes = False
    are_like_rows = True
    for record in records:
        if not (lines := record.quoted_lines):
            continue
        if rows := splitter.as_rows(lines):
            doubtful.append(f"{record.line} to {record.line + len(lines) - 1}")
            are_like_rows = are_like_rows and _share_a_column(rows, seen)
            has_stray_quotes |= len(record.fields) != splitter.width
            has_proper_quotes |= any('"' in field for field in record.fields)
        elif record.has_stray_quote:
            has_stray_quotes = True
        else:
            has_proper_quotes = True
            needs_quotes |= len(lines) > 1 or any("\t" in field for field in record.fields)
    if splitter.delimiter == "\t" and has_stray_quotes and not needs_quotes:
        return "none"
    for_rows = has_stray_quotes + (are_like_rows or vocabulary.is_of_edges)
    for_quoting = has_proper_quotes or (len(doubtful) > 1 and not for_rows)
    if not doubtful or for_rows != for_quoting:
        return "rows" if for_rows > for_quoting else "csv"
    more = f" (and {len(doubtful) - 3:,} more)" if len(doubtful) > 3 else ""
    raise CurvgraphError(
        f"Lines {', '.join(doubtful[:3])}{more} of {path} may be one row with a quoted line break, "
        "or several rows with stray quotes: pass --quoting csv for the first, or --quoting lines "
        "for the second."
    )


def _share_a_column(rows: list[list[str]], seen: set[tuple[int, str]]) -> bool:
    """Whether in some column every row has a number, or a label that other rows have too."""
    return len(rows[0]) > 1 and any(
        all(map(is_number, column)) or all((k, cell) in seen for cell in column)
        for k, column in enumerate(zip(*rows, strict=False))
    )
