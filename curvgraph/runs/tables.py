"""Writing and reading tables in pieces, so that text stays text and numbers keep every digit."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from curvgraph.columns import Column, TableSchema
from curvgraph.errors import CurvgraphError, reraise_as_user_error

# This is what pandas 3 means by str. In pandas 2, str would turn a missing text into "None".
TEXT = pd.StringDtype(na_value=np.nan)
# A spreadsheet runs a cell that starts with one of these as a formula, unless ' comes first.
# A leading ' is escaped too, so that reading can undo it.
_FORMULA_START = r"^([=+\-@\t\r\n'])"
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TYPES_BY_PANDAS_NAME = {"str": str, "int64": int, "float64": float, "bool": bool, "boolean": bool}
_NULLABLE_TYPES = {int: "Int64", bool: "boolean"}
# A row must fit into one block, and a column of the user's may hold whole documents.
_BLOCK_BYTES = 1 << 20
_BLOCK_BYTES_WITH_TEXTS = 1 << 26
_JSON_ROWS_AT_ONCE = 50_000
_REMEDY = "restore the file, or run the command again"


@dataclass(frozen=True)
class LongTable:
    """A table that need not fit in memory. It has at least one piece, perhaps empty."""

    rows: int
    pieces: Callable[[], Iterable[pd.DataFrame]]

    def __len__(self) -> int:
        return self.rows

    def whole(self) -> pd.DataFrame:
        return pd.concat(self.pieces(), ignore_index=True)


AnyTable: TypeAlias = pd.DataFrame | LongTable


def make_table(columns: Iterable[Column], data: Any) -> pd.DataFrame:
    """Make a table with its columns in order and of the right types, even if it has no rows."""
    types = {column.name: _pandas_type(column) for column in columns}
    table = pd.DataFrame(data, columns=list(types))
    # Only the columns of another type are converted, since pandas takes long over each.
    converted = {
        name: table[name].astype(types[name])
        for name, dtype in table.dtypes.items()
        if dtype != types[name]
    }
    return table.assign(**converted)


def _pandas_type(column: Column) -> Any:
    if column.type is str:
        return TEXT
    return _NULLABLE_TYPES[column.type] if column.may_be_empty else column.type


def pieces_of(table: AnyTable) -> Iterable[pd.DataFrame]:
    return table.pieces() if isinstance(table, LongTable) else [table]


def read_whole(tables: Mapping[str, AnyTable]) -> dict[str, AnyTable]:
    """Read the long tables into memory, so that they outlive the journal that they come from."""
    return {
        name: table.whole() if isinstance(table, LongTable) else table
        for name, table in tables.items()
    }


def rows_where(table: pd.DataFrame, place: Mapping[str, Any]) -> pd.DataFrame:
    """Return the rows that have the values in `place`, such as a layer and a head."""
    for column, value in place.items():
        table = table[table[column] == value]
    return table


def write_table(table: AnyTable, file: BinaryIO, format: str) -> None:
    parts = (
        pa.Table.from_pandas(piece, preserve_index=False, nthreads=1).replace_schema_metadata()
        for piece in pieces_of(table)
    )
    writers = {"csv": _write_csv, "parquet": _write_parquet, "json": _write_json}
    writers[format](parts, file)


def stored_table(
    path: Path,
    columns: TableSchema,
    required: Sequence[str],
    rows: int | None,
    further_columns: Mapping[str, str],
) -> LongTable:
    """Open a CSV file that must have the `required` columns, and `rows` rows if that is known.

    Any other of the `columns` that the file lacks is empty. The `further_columns` are those of this
    run alone, with the names of their pandas types.
    """
    state_when_opened = _size_and_time(path)
    declared_types = {column.name: _ARROW_TYPES[column.type] for column in columns}
    types = declared_types | {
        name: _ARROW_TYPES[_TYPES_BY_PANDAS_NAME[dtype]] for name, dtype in further_columns.items()
    }
    pandas_types = {column.name: _pandas_type(column) for column in columns if column.may_be_empty}
    pandas_types |= further_columns
    has_long_texts = "str" in further_columns.values() or any(
        column.may_be_long for column in columns
    )
    block_bytes = _BLOCK_BYTES_WITH_TEXTS if has_long_texts else _BLOCK_BYTES

    def pieces() -> Iterator[pd.DataFrame]:
        if _size_and_time(path) != state_when_opened:
            raise CurvgraphError(f"{path} has changed since it was opened: load it again.")
        rows_read = 0
        for part in _read_csv(path, [*required, *further_columns], types, block_bytes):
            rows_read += part.num_rows
            for name in declared_types:
                if name not in part.column_names:
                    part = part.append_column(name, pa.nulls(part.num_rows, types[name]))
            part = _rewrite_text(part, "^'", "")  # This undoes the escaping of formulas.
            piece = part.to_pandas(types_mapper={pa.string(): TEXT}.get)
            yield piece.astype(pandas_types) if pandas_types else piece
        if rows is not None and rows_read != rows:
            raise CurvgraphError(
                f"{path} has {rows_read} rows, but {rows} were written: {_REMEDY}."
            )

    return LongTable(rows or 0, pieces)


def _size_and_time(path: Path) -> tuple[int, int]:
    with reraise_as_user_error(f"{path} cannot be read", _REMEDY, OSError):
        return path.stat().st_size, path.stat().st_mtime_ns


def _read_csv(
    path: Path, columns: Sequence[str], types: Mapping[str, Any], block_bytes: int
) -> Iterator[pa.Table]:
    """Yield a CSV file block by block. A file without rows yields one empty table."""
    options = {
        "read_options": pyarrow.csv.ReadOptions(block_size=block_bytes),
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types={_escape_formula(name): arrow_type for name, arrow_type in types.items()}
        ),
    }
    with (
        reraise_as_user_error(
            f"{path} cannot be read", _REMEDY, (pa.ArrowException, OSError, UnicodeError)
        ),
        pyarrow.csv.open_csv(path, **options) as reader,
    ):
        names = [name.removeprefix("'") for name in reader.schema.names]
        if missing := [column for column in columns if column not in names]:
            raise CurvgraphError(f"{path} lacks the column {missing[0]}: {_REMEDY}.")
        first = next(reader, None)
        first_batches = [] if first is None else [first]
        yield pa.Table.from_batches(first_batches, reader.schema).rename_columns(names)
        for batch in reader:
            yield pa.Table.from_batches([batch], reader.schema).rename_columns(names)


def _escape_formula(text: str) -> str:
    return re.sub(_FORMULA_START, r"'\1", text)


def _rewrite_text(table: pa.Table, pattern: str, replacement: str) -> pa.Table:
    """Replace a regular expression in every column of text."""
    for index, field in enumerate(table.schema):
        if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
            text = pc.replace_substring_regex(table[index], pattern, replacement)
            table = table.set_column(index, field.name, text)
    return table


def _write_csv(parts: Iterator[pa.Table], file: BinaryIO) -> None:
    for number, part in enumerate(parts):
        part = part.rename_columns(list(map(_escape_formula, part.column_names)))
        needs_quotes = bool(re.search(r'[",\r\n]', "".join(part.column_names)))
        if number == 0 and not needs_quotes:  # pyarrow would quote every name.
            file.write(f"{','.join(part.column_names)}\n".encode())
        options = pyarrow.csv.WriteOptions(include_header=number == 0 and needs_quotes)
        pyarrow.csv.write_csv(_rewrite_text(part, _FORMULA_START, r"'\1"), file, options)


def _write_parquet(parts: Iterator[pa.Table], file: BinaryIO) -> None:
    first = next(parts)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _write_json(parts: Iterator[pa.Table], file: BinaryIO) -> None:
    """Write one array of records, with null for an empty statistic. pandas would round numbers."""
    separator = "\n"
    file.write(b"[")
    for batch in chain.from_iterable(part.to_batches(_JSON_ROWS_AT_ONCE) for part in parts):
        for record in batch.to_pylist():
            file.write((separator + json.dumps(record, ensure_ascii=False)).encode())
            separator = ",\n"
    file.write(b"\n]\n")
