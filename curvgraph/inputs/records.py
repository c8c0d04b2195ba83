"""Splitting delimited text into records without losing rows to stray quotes.

The csv module reads on from an opening quote to the next one, swallowing the rows between.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.decoding import MAX_RECORD_BYTES, RECORD_LIMIT

_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')
_INSIDE_QUOTES = re.compile(r'(?:[^"]|"")*+')
_OPENED = re.compile(r' *"(?:[^"]|"")*+')

Record = tuple[int, list[str]]  # its first line's number, and its fields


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
    """A quote that stays open this long is stray if the lines after it have all their fields."""
    if width == 1 or any(line.count(delimiter) < width - 1 for line in lines if line.strip()):
        raise CurvgraphError(
            f"The quote that opens in line {number} is not closed within the limit of "
            f"{RECORD_LIMIT}: close it, or split the text."
        )


def _split(text: str, delimiter: str) -> _Split:
    """A quote that does not wrap a whole field is part of the text."""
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
    """One row may start with a stray quote and a later one end with one.

    Only tab-separated files are read so: those are often written without any quoting.
    """
    return delimiter == "\t" and all(line.count(delimiter) == width - 1 > 0 for line in lines)
