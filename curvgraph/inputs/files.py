"""Reading a data file as a table, by its extension."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curvgraph.config import DataOptions
from curvgraph.errors import CurvgraphError, explained
from curvgraph.inputs.csv_files import read_delimited
from curvgraph.inputs.json_files import json_rows
from curvgraph.inputs.table import Row, Table, streamed_table
from curvgraph.inputs.text_files import TextFile

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def read_table(path: Path, options: DataOptions) -> Table:
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise CurvgraphError(
            f"{path} is of a type that curvgraph does not read: "
            f"give an image, or save it as one of {', '.join(TABLE_SUFFIXES)}."
        )
    if suffix == ".parquet":
        return streamed_table(str(path), lambda: _parquet_rows(path), folder=path.parent)
    file = TextFile.at(path, options.encoding)
    if suffix in (".csv", ".tsv"):
        named = [options.text_column, getattr(options, "label_column", None)]
        return read_delimited(file, filter(None, named))
    rows = _text_rows if suffix == ".txt" else json_rows
    return streamed_table(str(path), lambda: rows(file), file.notes, path.parent)


def _text_rows(file: TextFile) -> Iterator[Row]:
    return ({"text": line.strip()} for line in file.lines() if line.strip())


def _parquet_rows(path: Path) -> Iterator[Row]:
    problem, remedy = f"{path} is not valid Parquet", "write or download it again"
    with explained(problem, remedy, pa.ArrowException), pq.ParquetFile(path) as file:
        for batch in file.iter_batches(batch_size=256):
            yield from batch.to_pylist()
