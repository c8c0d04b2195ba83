"""Splitting lines into records and fields. A quote that wraps no whole field is part of the text.

The csv module is not used: from a stray quote it reads on to the next, and loses the rows between.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.limits import MAX_COLUMNS, MAX_RECORD_BYTES, MAX_RECORD_LINES, RECORD_LIMIT

Line = tuple[int, str]  # its number and its text
NO_DELIMITER, SPACES = "\0", " "

_QUOTED = re.compile(r' *+"((?:[^"]++|"")*+)" *+')
_QUOTED_WITH_BACKSLASHES = re.compile(r' *+"((?:[^"\\]++|\\.)*+)" *+')  # as Spark writes
_OPENING = re.compile(r' *+"((?:[^"]++|"")*+)')
_INSIDE_QUOTES = re.compile(r'((?:[^"]++|"")*+)(" *+)?')
_BETWEEN_SPACES = re.compile(r'"((?:[^"]++|"")*+)"(?!\S)|(\S+)')
_MOST_OPENINGS = 50  # in one record, while the table's width is unknown


class Record(NamedTuple):
    line: int
    fields: list[str]
    quoted_lines: Sequence[str] = ()  # its lines as the file has them, if they hold a quote
    has_stray_quote: bool = False


class _Split(NamedTuple):
    fields: list[str]
    has_stray_quote: bool
    opening: tuple[int, str] | None  # the first field whose quote stays open, and its text so far


@dataclass(frozen=True)
class Splitter:
    delimiter: str
    # csv: quotes may hold line breaks. lines: they may not. none: they are plain text.
    # rows: as csv, unless each of the lines could be a row.
    quoting: str = "csv"
    width: int = 0  # how many fields most records have, if that is known
    is_spaced: bool = False  # whether a space follows each delimiter

    def records(self, lines: Iterable[Line]) -> Iterator[Record]:
        """The records that are not blank."""
        unread, put_back = iter(lines), deque[Line]()

        def next_line() -> Line | None:
            return put_back.popleft() if put_back else next(unread, None)

        for number, text in iter(next_line, None):
            if self.quoting == "none" or '"' not in text:
                delimiter = None if self.delimiter == SPACES else self.delimiter
                record = Record(number, text.split(delimiter, MAX_COLUMNS))
            else:
                split = self._split(text)
                record = Record(number, split.fields, [text], split.has_stray_quote)
                if split.opening and self.quoting != "lines":
                    taken = [(number, text)]
                    if joined := self._joined(split, taken, iter(next_line, None)):
                        record = joined
                    else:
                        put_back.extendleft(reversed(taken[1:]))
            if any(map(str.strip, record.fields)):
                yield record

    def as_rows(self, lines: Sequence[str]) -> list[list[str]]:
        """The lines that are whole rows by themselves, if the first and most others are."""
        # In running text a space follows each comma. Between fields there is none.
        skips_spaced = not self.is_spaced and self.delimiter != "\t"
        rows = [self._split(line).fields for line in lines if line.strip()]
        fits = [
            1 + sum(not (skips_spaced and field[:1] == " ") for field in row[1:]) == self.width
            for row in rows
        ]
        if len(rows) < 2 or not fits[0] or 2 * sum(fits) <= len(rows):
            return []
        return [row for row, fit in zip(rows, fits, strict=True) if fit]

    def _split(self, text: str) -> _Split:
        if self.delimiter == SPACES:
            matches = _BETWEEN_SPACES.findall(text)
            return _Split(
                [quoted.replace('""', '"') or bare for quoted, bare in matches], False, None
            )
        split = self._fields_from(text, 0)
        # Files with tabs are often written without quoting, so a pair of quotes may span fields.
        if self.delimiter == "\t" and len(split.fields) < self.width == text.count("\t") + 1:
            return _Split(text.split("\t"), True, None)
        return split

    def _fields_from(self, text: str, start: int) -> _Split:
        fields: list[str] = []
        has_stray_quote, opening = False, None
        while start <= len(text) and len(fields) < MAX_COLUMNS:
            field, end = self._wrapped_field(text, start) or (None, 0)
            if field is None:
                end = text.find(self.delimiter, start) % (len(text) + 1)
                field = text[start:end]
                if '"' in field:
                    has_stray_quote = True
                    if not opening and (match := _OPENING.fullmatch(text, start)):
                        opening = len(fields), match[1]
            fields.append(field)
            start = end + 1
        if start <= len(text):
            fields.append(text[start:])
        return _Split(fields, has_stray_quote, opening)

    def _wrapped_field(self, text: str, start: int) -> tuple[str, int] | None:
        """The field at `start` and its end, if quotes wrap the whole of it."""
        if not (match := _QUOTED.match(text, start)):
            return None
        if self._ends_field(text, match):
            return match[1].replace('""', '"'), match.end()
        if (match := _QUOTED_WITH_BACKSLASHES.match(text, start)) and self._ends_field(text, match):
            return re.sub(r'\\(["\\])', r"\1", match[1]), match.end()
        return None

    def _ends_field(self, text: str, match: re.Match[str]) -> bool:
        return text[match.end() : match.end() + 1] in (self.delimiter, "")

    def _joined(self, split: _Split, taken: list[Line], following: Iterator[Line]) -> Record | None:
        """The record that an open quote makes of several lines. Those that it reads are `taken`."""
        fields: list[str] = []
        for _ in range(self.width or _MOST_OPENINGS):
            assert split.opening is not None
            index, first_part = split.opening
            fields += split.fields[:index]
            parts = [first_part]
            if (closing := self._closing_quote(parts, taken, following)) is None:
                return None
            fields.append("\n".join(parts).replace('""', '"'))
            split = self._fields_from(closing.string, closing.end() + 1)
            if split.opening is None:
                lines = [text for _, text in taken]
                if self.quoting == "rows" and self.as_rows(lines):
                    return None
                return Record(taken[0][0], fields + split.fields, lines, split.has_stray_quote)
        return None

    def _closing_quote(
        self, parts: list[str], taken: list[Line], following: Iterator[Line]
    ) -> re.Match[str] | None:
        length = 0
        for number, text in following:
            taken.append((number, text))
            match = _INSIDE_QUOTES.match(text)
            assert match is not None
            parts.append(match[1])
            if match[2]:
                return match if self._ends_field(text, match) else None
            length += len(text) + 1
            if length > MAX_RECORD_BYTES or len(taken) > MAX_RECORD_LINES:
                first_lines = [text for _, text in taken[:100]]
                if not self.width or (self.width > 1 and self.as_rows(first_lines)):
                    return None
                limit = RECORD_LIMIT if length > MAX_RECORD_BYTES else f"{MAX_RECORD_LINES:,} lines"
                raise CurvgraphError(
                    f"The quote that opens in line {taken[0][0]} is not closed within the limit "
                    f"of {limit}: split the text, or pass --quoting lines."
                )
        return None
