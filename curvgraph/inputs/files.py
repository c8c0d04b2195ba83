"""Reading a data file as a table, by its extension."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.inputs.decoding import detect_encoding, encoding_notes, read_lines
from curvgraph.inputs.delimited import read_delimited
from curvgraph.inputs.json_files import json_rows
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
    rows = _text_rows if suffix == ".txt" else json_rows
    notes = encoding_notes(path, encoding)
    return streamed_table(str(path), lambda: rows(path, encoding), notes, path.parent)


def _text_rows(path: Path, encoding: str) -> Iterator[Row]:
    return ({"text": line.strip()} for line in read_lines(path, encoding) if line.strip())


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=256):
                yield from batch.to_pylist()
    except pa.ArrowException as error:
        raise CurvgraphError(
            f"{path} is not valid Parquet ({first_line(error)}): write or download it again."
        ) from error
