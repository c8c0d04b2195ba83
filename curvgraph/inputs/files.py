"""Reading a data file as a table, by its extension."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.inputs.decoding import detect_encoding, encoding_notes, open_text
from curvgraph.inputs.delimited import read_delimited
from curvgraph.inputs.table import Row, Table, streamed_table

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def read_table(path: Path, wanted: Iterable[str] = ()) -> Table:
    """`wanted` are names that the user gave for columns."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise CurvgraphError(
            f"{path} is of a type that curvgraph does not read: "
            f"give an image, or save it as one of {', '.join(TABLE_SUFFIXES)}."
        )
    if suffix in (".csv", ".tsv"):
        return read_delimited(path, wanted)
    if suffix == ".parquet":
        return streamed_table(str(path), lambda: _parquet_rows(path), folder=path.parent)
    encoding = detect_encoding(path)
    rows = {".txt": _text_rows, ".json": _json_rows}.get(suffix, _json_lines_rows)
    notes = encoding_notes(path, encoding)
    return streamed_table(str(path), lambda: rows(path, encoding), notes, path.parent)


def _text_rows(path: Path, encoding: str) -> Iterator[Row]:
    with open_text(path, encoding) as file:
        yield from ({"text": line.strip()} for line in file if line.strip())


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=256):
                yield from batch.to_pylist()
    except pa.ArrowException as error:
        raise CurvgraphError(
            f"{path} is not valid Parquet ({first_line(error)}): write or download it again."
        ) from error


def _json_lines_rows(path: Path, encoding: str) -> Iterator[Row]:
    with open_text(path, encoding) as file:
        if file.read(64).lstrip().startswith("["):
            yield from _json_rows(path, encoding)  # One array, despite the name.
            return
        file.seek(0)
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                yield _as_row(json.loads(line))
            except json.JSONDecodeError as error:
                raise _invalid_json(path, number, error) from error


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    try:
        document = json.loads(path.read_text(encoding))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or error.doc.lstrip().startswith("["):
            raise _invalid_json(path, error.lineno, error) from error
        return _json_lines_rows(path, encoding)  # pandas and datasets write lines to .json files.
    return map(_as_row, _json_records(path, document))


def _json_records(path: Path, document: Any) -> Iterable[Any]:
    """A list of records, alone or under one key, or an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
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


def _as_row(record: Any) -> Row:
    return record if isinstance(record, dict) else {"text": record}


def _invalid_json(path: Path, line: int, error: json.JSONDecodeError) -> CurvgraphError:
    return CurvgraphError(f"Line {line} of {path} is not valid JSON ({error.msg}): correct it.")
