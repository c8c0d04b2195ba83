"""JSON and JSON Lines, told apart by their content. Lists and lines are read as a stream."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import json_stream

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.inputs.chats import messages_in
from curvgraph.inputs.limits import MAX_RECORD_BYTES, record_too_long, too_deep
from curvgraph.inputs.parts import SPLIT_NAMES, choose_part, refuse_split
from curvgraph.inputs.table import Row, Table, as_row, streamed_table
from curvgraph.inputs.text_files import TextFile, is_larger_than
from curvgraph.notes import Note

_MAX_OBJECT_BYTES = 200_000_000
_SQUAD_LEVELS = ("data", "paragraphs", "qas")


def read_json(file: TextFile, is_lines: bool, split: str | None) -> Table:
    """Read any JSON file as a table. `is_lines` says that its name promises JSON Lines."""
    path = file.path
    notes = list(file.notes)
    opening = _first_visible_character(file)
    records: Callable[[], Iterable[Any]]
    if _is_json_lines(file) or not opening or (is_lines and opening != "["):
        refuse_split(path, split, subset=None)
        shape = "JSON Lines"
        records = partial(_line_records, file)
    elif opening == "[":
        refuse_split(path, split, subset=None)
        shape = "a JSON list"
        records = partial(_list_records, file)
    else:
        records_in_memory, split_notes = _object_records(path, _whole_document(file), split)
        notes += split_notes
        shape = "a JSON object"
        records = records_in_memory.copy

    def rows() -> Iterator[Row]:
        return (row for record in records() for row in _questions_in(as_row(record, "text")))

    return streamed_table(str(path), rows, notes, path.parent, f"{shape}, in {file.encoding}")


def _first_visible_character(file: TextFile) -> str:
    """The first character that is not white space, or "" if the file has none."""
    with file.open() as stream:
        while character := stream.read(1):
            if not character.isspace():
                return character
    return ""


@contextmanager
def _explaining_parse_errors(path: Path, line: Callable[[], int]) -> Iterator[None]:
    """Turn a parser's errors into ours. `line` tells which line is being read at the time."""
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
        line_number = line() + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", first_line(error))
        remedy = "correct it"
        if "integer string conversion" in reason:
            reason = "it has a number that is too long to read"
            remedy = "put it in double quotes"
        elif "surrogate" in reason:  # This is half an emoji, which only the list parser refuses.
            remedy = "correct it, or save the file as JSON Lines"
        raise CurvgraphError(
            f"Line {line_number} of {path} is not valid JSON ({reason}): {remedy}."
        ) from error


def _is_json_lines(file: TextFile) -> bool:
    """Whether a file holds JSON Lines, whatever its name, as pandas and datasets write it."""
    with suppress(ValueError, RecursionError, MemoryError):
        # The unpacking raises a ValueError unless there is a second line.
        first_line_text, _ = islice((text for _, text in file.lines() if text.strip()), 2)
        json.loads(first_line_text)
        return True
    return False


def _line_records(file: TextFile) -> Iterator[Any]:
    number = 0
    with _explaining_parse_errors(file.path, lambda: number):
        for number, text in file.lines():  # noqa: B007
            if text.strip():
                yield json.loads(text)


@dataclass
class _CountingReader:
    """Hands the parser a line at a time, and fakes the file's end once a record is too long."""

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
            if self._is_at_line_start:
                self.line += 1
            self._is_at_line_start = text.endswith("\n")
        return text


def _list_records(file: TextFile) -> Iterator[Any]:
    with file.open() as stream:
        reader = _CountingReader(stream)
        try:
            with _explaining_parse_errors(file.path, lambda: reader.line):
                for document in json_stream.load_many(reader, correct_cursor=False):
                    if not isinstance(document, json_stream.base.StreamingJSONList):
                        raise ValueError("Extra data after the list")
                    for streamed_record in document:
                        record = json_stream.to_standard_types(streamed_record)
                        repr(record)  # A number that is too long to show fails now, and not later.
                        yield record
                        reader.record_length = 0
        except CurvgraphError:
            if reader.record_length > MAX_RECORD_BYTES:
                raise record_too_long(f"The record in line {reader.line} of {file.path}") from None
            raise


def _whole_document(file: TextFile) -> Any:
    if is_larger_than(file.path, _MAX_OBJECT_BYTES):
        raise CurvgraphError(
            f"{file.path} is one JSON object, and larger than the limit of "
            f"{_MAX_OBJECT_BYTES // 10**6} MB for those: save it as a list or as JSON Lines."
        )
    with _explaining_parse_errors(file.path, lambda: 1), file.open() as stream:
        return json.load(stream)


def _object_records(path: Path, document: Any, split: str | None) -> tuple[list[Any], list[Note]]:
    """Find the records in one JSON object: a list under one key, or an object of columns."""
    is_one_record = not isinstance(document, dict) or any(map(messages_in, document.values()))
    entries = {} if is_one_record else document
    lists = {key: value for key, value in entries.items() if isinstance(value, list)}
    record_keys = [key for key, values in lists.items() if values and isinstance(values[0], dict)]
    # DataFrame.to_json(orient="split") writes these keys.
    if {"columns", "data"} <= set(lists) <= {"columns", "index", "data"} and not record_keys:
        with _explaining_parse_errors(path, lambda: 1), suppress(TypeError):
            names = list(map(str, lists["columns"]))
            return [dict(zip(names, row, strict=True)) for row in lists["data"]], []
    has_split_names = not SPLIT_NAMES.isdisjoint(lists)
    are_columns = len(set(map(len, lists.values()))) == 1 and not has_split_names
    if lists and (record_keys or not are_columns):
        likely = [] if has_split_names else record_keys
        chosen, notes = choose_part(path, "split", list(lists), split, likely)
        return lists[chosen], notes
    refuse_split(path, split, subset=None)
    if lists:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)], []
    if entries and all(isinstance(column, dict) for column in entries.values()):
        # By default, DataFrame.to_json writes each column as an object with the index as its keys.
        index = next(iter(entries.values()))
        if all(key.isdecimal() for key in index):
            return [{name: cells.get(key) for name, cells in entries.items()} for key in index], []
        return list(entries.values()), []
    return [document], []


def _questions_in(row: Row, levels: tuple[str, ...] = _SQUAD_LEVELS) -> Iterator[Row]:
    """Give a row for each question in SQuAD's layout, with the fields of the levels above it.

    Any other row is given as it is.
    """
    for depth, level in enumerate(levels):
        records = row.get(level)
        if not isinstance(records, list) or not records:
            continue
        if not all(isinstance(record, dict) for record in records):
            continue
        lower_levels = levels[depth + 1 :]
        expected_key = lower_levels[0] if lower_levels else "question"
        if expected_key in records[0]:
            shared_fields = {name: cell for name, cell in row.items() if name != level}
            for record in records:
                yield from _questions_in(shared_fields | record, lower_levels)
            return
    yield row
