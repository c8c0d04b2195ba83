"""Writing and reading tables so that text stays text and numbers keep every digit."""

import json
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.reporting.schema import COLUMNS, column_type

FORMATS = ("csv", "parquet", "json")

# A spreadsheet runs a cell that starts with one of these as a formula, unless ' comes first.
# A leading ' is escaped too, so that reading can undo it.
_FORMULA_START = r"^([=+\-@\t\r\n'])"
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_JSON_ROWS = 50_000


def write_table(frame: pd.DataFrame, file: BinaryIO, format: str) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if format == "parquet":
        pyarrow.parquet.write_table(table, file)
    elif format == "json":
        _write_json(table, file)
    else:
        options = pyarrow.csv.WriteOptions(quoting_header="none")
        pyarrow.csv.write_csv(_rewrite_text(table, _FORMULA_START, r"'\1"), file, options)


def read_csv(path: Path, name: str, rows: int) -> pd.DataFrame:
    """Read the run's table `name`, which must have all its columns and `rows` rows."""
    types = {column: _ARROW_TYPES[column_type(column)] for column in COLUMNS[name]}
    remedy = "restore the file, or profile again"
    try:
        table = pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types),
        )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise CurvgraphError(
            f"{path} cannot be read ({first_line(error)[:160]}): {remedy}."
        ) from error
    if missing := [column for column in types if column not in table.column_names]:
        raise CurvgraphError(f"{path} lacks the column {missing[0]}: {remedy}.")
    if table.num_rows != rows:
        raise CurvgraphError(
            f"{path} has {table.num_rows} rows, but {rows} were written: {remedy}."
        )
    frame: pd.DataFrame = _rewrite_text(table, "^'", "").to_pandas()
    return frame


def _rewrite_text(table: pa.Table, pattern: str, replacement: str) -> pa.Table:
    for index, field in enumerate(table.schema):
        if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
            text = pc.replace_substring_regex(table[index], pattern, replacement)
            table = table.set_column(index, field.name, text)
    return table


def _write_json(table: pa.Table, file: BinaryIO) -> None:
    """One array of records, with null for an empty statistic. pandas would round the numbers."""
    separator = "\n"
    file.write(b"[")
    for batch in table.to_batches(_JSON_ROWS):
        for record in batch.to_pylist():
            file.write((separator + json.dumps(record, ensure_ascii=False)).encode())
            separator = ",\n"
    file.write(b"\n]\n")
