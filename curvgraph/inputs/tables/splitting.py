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
_UNCLOSED_QUOTE = re.compile(r' *+"((?:[^"]++|"")*+)')
_INSIDE_QUOTES = re.compile(r'((?:[^"]++|"")*+)(" *+)?')
_FIELD_BETWEEN_SPACES = re.compile(r'"((?:[^"]++|"")*+)"(?!\S)|(\S+)')
_MAX_MULTILINE_FIELDS = 50  # in one record, while the table's width is unknown


class Record(NamedTuple):
    line: int
    fields: list[str]
    quoted_lines: Sequence[str] = ()  # its lines as the file has them, if they hold a quote
    has_stray_quote: bool = False


class _SplitLine(NamedTuple):
    fields: list[str]
    has_stray_quote: bool
    # The index of the first field whose quote stays open, and that field's text so far.
    open_quote: tuple[int, str] | None


@dataclass(frozen=True)
class Splitter:
    """Splits lines into records, by one delimiter and one way of reading quotes."""

    delimiter: str
    # csv: quotes may hold line breaks. lines: they may not. none: they are plain text.
    # rows: as csv, unless each of the quoted lines could be a row by itself.
    quoting: str = "csv"
    width: int = 0  # how many fields most records have, if that is known
    is_spaced: bool = False  # whether a space follows each delimiter

    def records(self, lines: Iterable[Line]) -> Iterator[Record]:
        """The records that are not blank."""
        unread = iter(lines)
        put_back = deque[Line]()  # lines that were read ahead in vain for a closing quote

        def next_line() -> Line | None:
            return put_back.popleft() if put_back else next(unread, None)

        for number, text in iter(next_line, None):
            if self.quoting == "none" or '"' not in text:
                delimiter = None if self.delimiter == SPACES else self.delimiter
                record = Record(number, text.split(delimiter, MAX_COLUMNS))
            else:
                split = self._split_line(text)
                record = Record(number, split.fields, [text], split.has_stray_quote)
                if split.open_quote and self.quoting != "lines":
                    taken = [(number, text)]
                    if joined := self._multiline_record(split, taken, iter(next_line, None)):
                        record = joined
                    else:
                        put_back.extendleft(reversed(taken[1:]))
            if any(map(str.strip, record.fields)):
                yield record

    def as_rows(self, lines: Sequence[str]) -> list[list[str]]:
        """The lines that are whole rows by themselves, if the first and most others are."""
        # In running text a space follows each comma. Between fields there is none.
        skips_spaced = not self.is_spaced and self.delimiter != "\t"
        rows = [self._split_line(line).fields for line in lines if line.strip()]

        def has_usual_width(row: list[str]) -> bool:
            false_splits = sum(field.startswith(" ") for field in row[1:]) if skips_spaced else 0
            return len(row) - false_splits == self.width

        whole_rows = list(filter(has_usual_width, rows))
        if len(rows) < 2 or not has_usual_width(rows[0]) or 2 * len(whole_rows) <= len(rows):
            return []
        return whole_rows

    def _split_line(self, text: str) -> _SplitLine:
        if self.delimiter == SPACES:
            matches = _FIELD_BETWEEN_SPACES.findall(text)
            fields = [quoted.replace('""', '"') or bare for quoted, bare in matches]
            return _SplitLine(fields, has_stray_quote=False, open_quote=None)
        split = self._fields_from(text, 0)
        # Files with tabs are often written without quoting, so a pair of quotes may span fields.
        if self.delimiter == "\t" and len(split.fields) < self.width == text.count("\t") + 1:
            return _SplitLine(text.split("\t"), has_stray_quote=True, open_quote=None)
        return split

    def _fields_from(self, text: str, start: int) -> _SplitLine:
        """Split a line from `start` on. Past the limit on columns, the rest is one field."""
        fields: list[str] = []
        has_stray_quote = False
        open_quote: tuple[int, str] | None = None
        while start <= len(text) and len(fields) < MAX_COLUMNS:
            if wrapped := self._wrapped_field(text, start):
                field, end = wrapped
            else:
                end = text.find(self.delimiter, start)
                if end == -1:
                    end = len(text)
                field = text[start:end]
                if '"' in field:
                    has_stray_quote = True
                    if not open_quote and (match := _UNCLOSED_QUOTE.fullmatch(text, start)):
                        open_quote = len(fields), match[1]
            fields.append(field)
            start = end + 1
        if start <= len(text):
            fields.append(text[start:])
        return _SplitLine(fields, has_stray_quote, open_quote)

    def _wrapped_field(self, text: str, start: int) -> tuple[str, int] | None:
        """The field at `start` and its end, if quotes wrap the whole of it."""
        match = _QUOTED.match(text, start)
        if not match:
            return None
        if self._ends_field(text, match):
            return match[1].replace('""', '"'), match.end()
        match = _QUOTED_WITH_BACKSLASHES.match(text, start)
        if match and self._ends_field(text, match):
            return re.sub(r'\\(["\\])', r"\1", match[1]), match.end()
        return None

    def _ends_field(self, text: str, match: re.Match[str]) -> bool:
        """Whether the delimiter or the line's end comes right after a match."""
        return text[match.end() : match.end() + 1] in (self.delimiter, "")

    def _multiline_record(
        self, split: _SplitLine, taken: list[Line], following: Iterator[Line]
    ) -> Record | None:
        """The record that an open quote makes of several lines, or None if it makes none.

        Each of the `following` lines that is read is added to `taken`.
        """
        fields: list[str] = []
        for _ in range(self.width or _MAX_MULTILINE_FIELDS):
            assert split.open_quote is not None
            index, first_part = split.open_quote
            fields += split.fields[:index]
            parts = [first_part]
            closing = self._closing_quote(parts, taken, following)
            if closing is None:
                return None
            fields.append("\n".join(parts).replace('""', '"'))
            split = self._fields_from(closing.string, closing.end() + 1)
            if split.open_quote is None:
                lines = [text for _, text in taken]
                if self.quoting == "rows" and self.as_rows(lines):
                    return None
                first_number, _ = taken[0]
                return Record(first_number, fields + split.fields, lines, split.has_stray_quote)
        return None

    def _closing_quote(
        self, parts: list[str], taken: list[Line], following: Iterator[Line]
    ) -> re.Match[str] | None:
        """Read on to the quote that closes a field, and add the field's lines to `parts`.

        Returns the match that ends at that quote, or None if the opening quote was a stray one.
        """
        length = 0
        for number, text in following:
            taken.append((number, text))
            match = _INSIDE_QUOTES.match(text)
            assert match is not None
            quoted_text, closing_quote = match.groups()
            parts.append(quoted_text)
            if closing_quote:
                return match if self._ends_field(text, match) else None
            length += len(text) + 1
            if length > MAX_RECORD_BYTES or len(taken) > MAX_RECORD_LINES:
                first_lines = [text for _, text in taken[:100]]
                if not self.width or (self.width > 1 and self.as_rows(first_lines)):
                    return None
                limit = RECORD_LIMIT if length > MAX_RECORD_BYTES else f"{MAX_RECORD_LINES:,} lines"
                first_number, _ = taken[0]
                raise CurvgraphError(
                    f"The quote that opens in line {first_number} is not closed within the limit "
                    f"of {limit}: split the text, or pass --quoting lines."
                )
        return None
