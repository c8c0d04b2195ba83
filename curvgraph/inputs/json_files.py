"""JSON and JSON Lines, told apart by their content. Lists and lines are read as a stream."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import json_stream

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.inputs.chats import messages_in
from curvgraph.inputs.limits import MAX_RECORD_BYTES, record_too_long, too_deep
from curvgraph.inputs.parts import SPLIT_NAMES, choose_part, refuse_split
from curvgraph.inputs.table import Row, Table, as_row, streamed_table
from curvgraph.inputs.text_files import TextFile, is_larger
from curvgraph.notes import Note

_MAX_OBJECT_BYTES = 200_000_000
_SQUAD_LEVELS = ("data", "paragraphs", "qas")


def read_json(file: TextFile, is_lines: bool, split: str | None) -> Table:
    """`is_lines` says that the file's name promises JSON Lines."""
    path, notes = file.path, list(file.notes)
    with file.open() as stream:
        opening = next(filter(str.strip, iter(lambda: stream.read(1), "")), "")
    records: Callable[[], Iterable[Any]]
    if _has_lines(file) or not opening or (is_lines and opening != "["):
        refuse_split(path, split, None)
        shape, records = "JSON Lines", lambda: _line_records(file)
    elif opening == "[":
        refuse_split(path, split, None)
        shape, records = "a JSON list", lambda: _list_records(file)
    else:
        held, more_notes = _object_records(path, _whole_document(file), split)
        shape, records, notes = "a JSON object", lambda: held, notes + more_notes

    def rows() -> Iterator[Row]:
        return (row for record in records() for row in _questions_in(as_row(record, "text")))

    return streamed_table(str(path), rows, notes, path.parent, f"{shape}, in {file.encoding}")


@contextmanager
def _parsing(path: Path, line: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except CurvgraphError:
        raise
    except RecursionError:
        raise too_deep(f"The record in line {line()} of {path}") from None
    except MemoryError:
        raise CurvgraphError(
            f"{path} does not fit in the memory that is free: save it as a list or as JSON Lines."
        ) from None
    except ValueError as error:
        number = line() + getattr(error, "lineno", 1) - 1
        why, remedy = getattr(error, "msg", first_line(error)), "correct it"
        if "integer string conversion" in why:
            why, remedy = "it has a number that is too long to read", "put it in double quotes"
        elif "surrogate" in why:  # Half an emoji, which only the parser of lists refuses.
            remedy = "correct it, or save the file as JSON Lines"
        raise CurvgraphError(
            f"Line {number} of {path} is not valid JSON ({why}): {remedy}."
        ) from error


def _has_lines(file: TextFile) -> bool:
    """Whether a file holds JSON Lines, whatever its name, as pandas and datasets write it."""
    with suppress(ValueError, RecursionError, MemoryError):
        first, _ = islice((text for _, text in file.lines() if text.strip()), 2)
        json.loads(first)
        return True
    return False


def _line_records(file: TextFile) -> Iterator[Any]:
    number = 0
    with _parsing(file.path, lambda: number):
        for number, text in file.lines():  # noqa: B007
            if text.strip():
                yield json.loads(text)


@dataclass
class _CountingReader:
    """Hands the parser a line at a time, and ends early if one record has no end."""

    file: TextIO
    line: int = 0
    record_length: int = 0
    _is_at_line_start: bool = True

    def seekable(self) -> bool:
        return False

    def read(self, size: int = -1) -> str:
        text = self.file.readline(size) if self.record_length <= MAX_RECORD_BYTES else ""
        self.record_length += len(text)
        if text:
            self.line += self._is_at_line_start
            self._is_at_line_start = text.endswith("\n")
        return text


def _list_records(file: TextFile) -> Iterator[Any]:
    with file.open() as stream:
        reader = _CountingReader(stream)
        try:
            with _parsing(file.path, lambda: reader.line):
                for items in json_stream.load_many(reader, correct_cursor=False):
                    if not isinstance(items, json_stream.base.StreamingJSONList):
                        raise ValueError("Extra data after the list")
                    for item in items:
                        record = json_stream.to_standard_types(item)
                        repr(record)  # This fails now, and not later, on a number too long to show.
                        yield record
                        reader.record_length = 0
        except CurvgraphError:
            if reader.record_length > MAX_RECORD_BYTES:
                raise record_too_long(f"The record in line {reader.line} of {file.path}") from None
            raise


def _whole_document(file: TextFile) -> Any:
    if is_larger(file.path, _MAX_OBJECT_BYTES):
        raise CurvgraphError(
            f"{file.path} is one JSON object, and larger than the limit of "
            f"{_MAX_OBJECT_BYTES // 10**6} MB for those: save it as a list or as JSON Lines."
        )
    with _parsing(file.path, lambda: 1), file.open() as stream:
        return json.load(stream)


def _object_records(path: Path, document: Any, split: str | None) -> tuple[list[Any], list[Note]]:
    """Find the records in one JSON object: a list under one key, or an object of columns."""
    is_one_record = not isinstance(document, dict) or any(map(messages_in, document.values()))
    entries = {} if is_one_record else document
    lists = {key: value for key, value in entries.items() if isinstance(value, list)}
    of_records = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    if {"columns", "data"} <= set(lists) <= {"columns", "index", "data"} and not of_records:
        with _parsing(path, lambda: 1), suppress(TypeError):  # DataFrame.to_json(orient="split")
            names = list(map(str, lists["columns"]))
            return [dict(zip(names, row, strict=True)) for row in lists["data"]], []
    are_columns = len(set(map(len, lists.values()))) == 1 and SPLIT_NAMES.isdisjoint(lists)
    if lists and (of_records or not are_columns):
        likely = of_records if SPLIT_NAMES.isdisjoint(lists) else []
        key, notes = choose_part(path, "split", list(lists), split, likely)
        return lists[key], notes
    refuse_split(path, split, None)
    if lists:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)], []
    if entries and all(isinstance(column, dict) for column in entries.values()):
        index = next(iter(entries.values()))  # What DataFrame.to_json writes by default.
        if all(key.isdecimal() for key in index):
            return [{name: cells.get(key) for name, cells in entries.items()} for key in index], []
        return list(entries.values()), []
    return [document], []


def _questions_in(row: Row, levels: tuple[str, ...] = _SQUAD_LEVELS) -> Iterator[Row]:
    """SQuAD's layout gives a row for each question, with the fields of the levels above it."""
    for depth, key in enumerate(levels):
        inner, below = row.get(key), levels[depth + 1 :]
        if not (isinstance(inner, list) and inner and all(isinstance(r, dict) for r in inner)):
            continue
        if (below[0] if below else "question") in inner[0]:
            outer = {name: cell for name, cell in row.items() if name != key}
            for record in inner:
                yield from _questions_in(outer | record, below)
            return
    yield row
