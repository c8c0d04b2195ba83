"""JSON and JSON Lines, told apart by their content. Lists and lines are read as a stream."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.chats import messages_in
from curvgraph.inputs.table import Row, as_row
from curvgraph.inputs.text_files import MAX_RECORD_BYTES, TextFile, record_too_long

_MAX_OBJECT_BYTES = 200_000_000
_READ_AT_ONCE = 1 << 16
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def json_rows(file: TextFile, is_lines: bool) -> Iterator[Row]:
    """`is_lines` says that the file's name promises JSON Lines."""
    path = file.path
    try:
        yield from (as_row(record, "text") for record in _records(file, is_lines))
    except RecursionError as error:
        raise CurvgraphError(f"{path} is nested too deeply: save a list of records.") from error
    except MemoryError:
        raise CurvgraphError(
            f"{path} does not fit in the memory that is free: save it as a list or as JSON Lines."
        ) from None
    except CurvgraphError:
        raise
    except ValueError as error:  # Python's limit on the digits of an integer
        raise CurvgraphError(
            f"{path} holds a number that is too long to read: put it in double quotes."
        ) from error


def _records(file: TextFile, is_lines: bool) -> Iterator[Any]:
    path = file.path
    with file.open() as stream:
        is_list = (reader := _ListReader(path, stream)).take("[")
        if is_list and not _has_lines(file):
            yield from reader.items()
            return
    if is_lines or _has_lines(file):
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                yield _parsed(line, path, number)
        return
    with file.open() as stream:  # A compressed file's size tells nothing.
        text = (
            stream.read(_MAX_OBJECT_BYTES + 1) if path.stat().st_size <= _MAX_OBJECT_BYTES else None
        )
    if text is None or len(text) > _MAX_OBJECT_BYTES:
        raise CurvgraphError(
            f"{path} is one JSON object, and larger than the limit of "
            f"{_MAX_OBJECT_BYTES // 10**6} MB for those: save it as a list or as JSON Lines."
        )
    yield from _json_records(path, _parsed(text, path, 1))


def _has_lines(file: TextFile) -> bool:
    """Whether a file holds JSON Lines, whatever its name, as pandas and datasets write it."""
    with suppress(ValueError):
        first, _ = islice(filter(str.strip, file.lines()), 2)
        json.loads(first)
        return True
    return False


class _ListReader:
    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.file = path, file
        self.text, self.place, self.first_line = "", 0, 1

    def items(self) -> Iterator[Any]:
        is_closed = self.take("]")
        while not is_closed:
            yield self._item()
            is_closed = self.take("]")
            if not (is_closed or self.take(",")):
                raise self._invalid("Expecting ',' or ']'", self.place)
        if self._next_character():
            raise self._invalid("Extra data", self.place)

    def _item(self) -> Any:
        self._next_character()
        while True:
            try:
                item, end = _DECODER.raw_decode(self.text, self.place)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or len(self.text) - error.pos < 16
                if not (is_cut and self._read_more()):
                    raise self._invalid(error.msg, error.pos) from error
                continue
            # A number that ends with what was read may go on.
            if len(self.text) - end > 2 or not self._read_more():
                self.place = end
                return item

    def take(self, character: str) -> bool:
        found = self._next_character() == character
        self.place += found
        return found

    def _next_character(self) -> str:
        while True:
            space = _SPACE.match(self.text, self.place)
            self.place = space.end() if space else self.place
            if self.place < len(self.text) or not self._read_more():
                return self.text[self.place : self.place + 1]

    def _read_more(self) -> bool:
        held = len(self.text) - self.place
        if held > MAX_RECORD_BYTES:
            raise record_too_long(f"The record in line {self._line(self.place)} of {self.path}")
        if more := self.file.read(max(held, _READ_AT_ONCE)):
            self.first_line = self._line(self.place)
            self.text, self.place = self.text[self.place :] + more, 0
        return bool(more)

    def _line(self, place: int) -> int:
        return self.first_line + self.text.count("\n", 0, place)

    def _invalid(self, why: str, place: int) -> CurvgraphError:
        return _invalid_json(self.path, self._line(place), why)


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise _invalid_json(path, first_line + error.lineno - 1, error.msg) from error


def _json_records(path: Path, document: Any) -> Iterable[Any]:
    """Find the records in one JSON object: a list under one key, or an object of columns."""
    if not isinstance(document, dict) or any(map(messages_in, document.values())):
        return [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    nested = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    if len(nested) == 1:
        return lists[nested[0]]
    if not nested and len({len(column) for column in lists.values()}) == 1:
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    if lists:
        raise CurvgraphError(
            f"{path} holds several lists ({', '.join(lists)}): save one list of texts or records."
        )
    if document and all(isinstance(column, dict) for column in document.values()):
        index = next(iter(document.values()))  # What DataFrame.to_json writes by default.
        if all(key.isdecimal() for key in index):
            return ({name: column.get(key) for name, column in document.items()} for key in index)
        return document.values()
    return [document]


def _invalid_json(path: Path, line: int, why: str) -> CurvgraphError:
    return CurvgraphError(f"Line {line} of {path} is not valid JSON ({why}): correct it.")
