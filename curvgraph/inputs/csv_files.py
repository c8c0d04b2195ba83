"""CSV and TSV files as people save them: any delimiter, titles, no header, stray quotes.

The csv module is not used: from a stray quote it reads on to the next, and loses the rows between.
"""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.sheets import Sheet
from curvgraph.inputs.table import (
    LABEL_NAMES,
    PAIR_NAMES,
    TEXT_NAMES,
    Row,
    Table,
    is_number,
    is_prose,
    plain,
    streamed_table,
)
from curvgraph.inputs.text_files import MAX_RECORD_BYTES, RECORD_LIMIT, TextFile

_NO_DELIMITER = "\0"
_SNIFFED_LINES = 400
_SNIFFED_LENGTH = 100_000
_TITLE_ROWS = 12
_OTHER_NAMES = ("file_name", "image", "messages", "conversations", "instruction")
_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')
_INSIDE_QUOTES = re.compile(r'(?:[^"]|"")*+')
_OPENED = re.compile(r' *"(?:[^"]|"")*+')

Record = tuple[int, list[str]]  # its first line's number, and its fields


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    columns: list[str]
    first_line: int  # of the data
    note: str | None = None
    spaced: Collection[int] = ()  # the columns whose name follows a space, as their cells then do


def read_delimited(file: TextFile | Sheet, delimiters: str, wanted: Iterable[str]) -> Table:
    """Read a table with one of the `delimiters`. The `wanted` columns help to find its header."""
    path = file.path
    start = [line[:_SNIFFED_LENGTH] for line in islice(file.lines(), _SNIFFED_LINES)]
    layout = _find_layout(path, start, delimiters, {plain(n) for n in wanted if not n.isdecimal()})
    width = len(layout.columns)
    doubtful: dict[int, int] = {}  # the last line of each such record, by its first

    def rows() -> Iterator[Row]:
        lines = islice(enumerate(file.lines(), 1), layout.first_line - 1, None)
        for line, fields in split_records(lines, layout.delimiter, width):
            if any(extra.strip() for extra in fields[width:]):
                raise CurvgraphError(
                    f"Line {line} of {path} has {len(fields)} fields where {width} are "
                    f"expected: put double quotes around texts that hold {layout.delimiter!r}."
                )
            if isinstance(file, TextFile) and _may_be_rows(fields, layout):
                doubtful[line] = line + sum(field.count("\n") for field in fields)
            if layout.spaced:
                fields = [
                    own.lstrip() if k in layout.spaced else own for k, own in enumerate(fields)
                ]
            # Files that were joined end to end repeat their header.
            if width == 1 or list(map(plain, fields)) != list(map(plain, layout.columns)):
                yield dict(zip(layout.columns, fields, strict=False))

    notes = filter(None, [*file.notes, layout.note])
    table = streamed_table(str(path), rows, notes, path.parent)
    if spans := [f"{first} to {last}" for first, last in islice(doubtful.items(), 5)]:
        more = f" (and {len(doubtful) - 5:,} more)" * (len(doubtful) > 5)
        table.notes.append(
            f"Quotes make one row of lines {', '.join(spans)}{more} of {path.name}. If each line "
            "is a row of its own, remove the stray quotes."
        )
    return table


def _may_be_rows(fields: list[str], layout: _Layout) -> bool:
    """Whether each line of a quoted text could also be a row, between two stray quotes."""
    if len(fields) == 1 or not any("\n" in field for field in fields):
        return False
    delimiter = re.escape(layout.delimiter) + "(?! )" * (not layout.spaced)
    lines = filter(str.strip, layout.delimiter.join(fields).split("\n"))
    return all(len(re.findall(delimiter, line)) == len(fields) - 1 for line in lines)


def _find_layout(path: Path, lines: list[str], delimiters: str, wanted: set[str]) -> _Layout:
    numbered = list(enumerate(lines, 1))
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's own hint
        delimiters, numbered = hint[1], numbered[1:]
    readings = {delimiter: list(split_records(numbered, delimiter)) for delimiter in delimiters}
    if not any(readings.values()):
        raise CurvgraphError(f"{path} is empty: give a file with a header and at least one row.")
    return _named_header(path, readings, wanted) or _guessed_header(path, readings)


def _named_header(
    path: Path, readings: dict[str, list[Record]], wanted: set[str]
) -> _Layout | None:
    """The first row that names a column we know, unless its neighbours show it to be data."""
    known = wanted | TEXT_NAMES | LABEL_NAMES | {*_OTHER_NAMES, *chain(*PAIR_NAMES)}
    found = []
    for delimiter, records in readings.items():
        for rank, (line, fields) in enumerate(records[:_TITLE_ROWS]):
            filled = [field for field in fields if field.strip()]
            is_titled = all(
                _filled(above) < max(len(filled), 2) or len(above) != len(fields)
                for _, above in records[:rank]
            )
            named = set(map(plain, filled))
            is_sure = named & (wanted | {"text", "label"})
            is_data = any(is_prose([field]) for field in filled) and not is_sure
            if named & known and is_titled and not is_data:
                found.append((-len(filled), line, rank, delimiter, fields))
    if not found:
        return None
    _, line, rank, delimiter, fields = min(found, key=lambda candidate: candidate[:2])
    return _header_layout(path, delimiter, (line, fields), is_obvious=rank == 0)


def _header_layout(path: Path, delimiter: str, header: Record, is_obvious: bool) -> _Layout:
    line, names = header
    return _Layout(
        delimiter if len(names) > 1 else _NO_DELIMITER,
        _unique(names),
        line + 1,
        None if is_obvious else f"Line {line} of {path.name} is read as its header.",
        spaced={k for k, name in enumerate(names) if name[:1].isspace()},
    )


def _guessed_header(path: Path, readings: dict[str, list[Record]]) -> _Layout:
    """Without a known name, take the delimiter that gives the most rows of one width."""

    def regularity(delimiter: str) -> tuple[float, int]:
        records = readings[delimiter]
        widths = Counter(len(fields) for _, fields in records if len(fields) > 1)
        width, count = widths.most_common(1)[0] if widths else (1, 0)
        # In running text a space follows each comma; between fields there is none.
        tight = sum(
            len(f) == width and not all(x.startswith(" ") for x in f[1:]) for _, f in records
        )
        return (count + tight) / max(2 * len(records), 1), width

    delimiter = max(readings, key=lambda candidate: regularity(candidate)[0])
    score, width = regularity(delimiter)
    records = readings[delimiter]
    if score <= 0.5 and not _is_spaced_table(records, width):
        whole_lines = [(line, [delimiter.join(fields)]) for line, fields in records]
        return _first_row_layout(path, _NO_DELIMITER, whole_lines)
    first = next((k for k, (_, f) in enumerate(records) if len(f) == width and _filled(f) > 1), 0)
    return _first_row_layout(path, delimiter, records[first:])


def _is_spaced_table(records: list[Record], width: int) -> bool:
    """Whether rows with a space after each delimiter are a table, and not running text."""
    rows = [fields for _, fields in records if len(fields) == width]
    others = [fields for _, fields in records if len(fields) != width]  # a title, or a footer
    if width == 1 or len(rows) <= max(len(others), 1) or len(others) > _TITLE_ROWS:
        return False
    has_names = all(re.fullmatch(r"\s*[\w.#-]*\w( \w+)?\s*", field) for field in rows[0])
    has_prose = any(map(is_prose, zip(*rows[1:], strict=True)))
    has_numbers = any(all(map(is_number, column)) for column in zip(*rows[1:], strict=True))
    return (has_numbers and not others) or (has_names and has_prose)


def _first_row_layout(path: Path, delimiter: str, records: list[Record]) -> _Layout:
    line, first = records[0]
    looks_like_data = len(records) == 1 or any(
        is_prose([field]) or is_number(field) or looks_like_image(field) for field in first
    )
    if looks_like_data:
        numbers = [str(k + 1) for k in range(len(first))]
        note = f"{path.name} seems to have no header: its data is read from line {line}."
        is_spaced = all(f.startswith(" ") for _, fields in records for f in fields[1:])
        return _Layout(delimiter, numbers, line, note, range(1, len(first) * is_spaced))
    return _header_layout(path, delimiter, records[0], is_obvious=False)


def _filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def _unique(names: list[str]) -> list[str]:
    """Make repeated column names distinct with trailing spaces, so that they stay ambiguous."""
    unique: list[str] = []
    for name in (name.strip() for name in names):
        while name in unique:
            name += " "
        unique.append(name)
    return unique


class _Split(NamedTuple):
    fields: list[str]
    unclosed: bool = False  # a quote is still open, so more lines may belong here
    broken: bool = False  # a line break lies outside quotes


def split_records(
    lines: Iterable[tuple[int, str]], delimiter: str, width: int = 0
) -> Iterator[Record]:
    """The records that are not blank. A `width` helps to tell a stray quote from a long field."""
    source = ((number, line.removesuffix("\n")) for number, line in lines)
    ahead: deque[tuple[int, str]] = deque()
    while current := (ahead.popleft() if ahead else next(source, None)):
        number, text = current
        fields, unclosed, _ = _split(text, delimiter)
        parts, length = [text], len(text)
        while unclosed:
            if length > MAX_RECORD_BYTES:
                _require_stray_quote(number, parts, delimiter, width)
                break
            if len(ahead) < len(parts):
                if (following := next(source, None)) is None:
                    break
                ahead.append(following)
            parts.append(ahead[len(parts) - 1][1])
            length += len(parts[-1]) + 1
            if '"' not in parts[-1] or _INSIDE_QUOTES.fullmatch(parts[-1]):
                continue
            joined, unclosed, broken = _split("\n".join(parts), delimiter)
            if not (unclosed or broken or _are_whole_rows(parts, delimiter, width)):
                fields = joined
                for _ in parts[1:]:
                    ahead.popleft()
        if any(field.strip() for field in fields):
            yield number, fields


def _require_stray_quote(number: int, lines: list[str], delimiter: str, width: int) -> None:
    """Refuse a quote that stays open past the limit, unless the lines after it are whole rows."""
    if width == 1 or any(line.count(delimiter) < width - 1 for line in lines if line.strip()):
        raise CurvgraphError(
            f"The quote that opens in line {number} is not closed within the limit of "
            f"{RECORD_LIMIT}: close it, or split the text."
        )


def _split(text: str, delimiter: str) -> _Split:
    """Split a record into fields. A quote that does not wrap a whole field is part of the text."""
    if '"' not in text:
        return _Split(text.split(delimiter))
    fields, start, unclosed, broken = [], 0, False, False
    while start <= len(text):
        quoted = _QUOTED.match(text, start)
        if quoted and text[quoted.end() : quoted.end() + 1] in (delimiter, ""):
            field, end = quoted[1].replace('""', '"'), quoted.end()
        else:
            end = text.find(delimiter, start) % (len(text) + 1)
            field = text[start:end]
            unclosed = unclosed or (not broken and bool(_OPENED.fullmatch(text, start)))
            broken = broken or "\n" in field
        fields.append(field)
        start = end + 1
    return _Split(fields, unclosed, broken)


def _are_whole_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether these lines are separate rows, although they start and end with stray quotes.

    Only tab-separated files are read so: those are often written without any quoting.
    """
    return delimiter == "\t" and all(line.count(delimiter) == width - 1 > 0 for line in lines)
