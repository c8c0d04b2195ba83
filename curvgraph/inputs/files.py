"""Reading a data file as a table, by its extension."""

import json
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curvgraph.config import DataOptions
from curvgraph.errors import CurvgraphError, explained
from curvgraph.inputs.csv_files import read_delimited
from curvgraph.inputs.json_files import json_rows
from curvgraph.inputs.sheets import Sheet
from curvgraph.inputs.table import Row, Table, streamed_table, without_negative_classes
from curvgraph.inputs.text_files import COMPRESSIONS, TextFile

TEXT_SUFFIXES = (".txt", ".md")
SAVED_DATASET = ("state.json", "dataset_dict.json")  # Either marks a folder from save_to_disk.
_COMPRESSIBLE = (*TEXT_SUFFIXES, ".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_SUFFIXES = (*_COMPRESSIBLE, ".parquet", ".xlsx")
_SNIFFED_LINES = 400


def suffix_of(path: Path) -> str:
    """A file's extension in lowercase, without that of its compression."""
    inner = Path(path.stem).suffix.lower()
    is_compressed = path.suffix.lower() in COMPRESSIONS and inner in _COMPRESSIBLE
    return inner if is_compressed else path.suffix.lower()


def is_table_file(path: Path) -> bool:
    return suffix_of(path) in _SUFFIXES


def read_table(path: Path, options: DataOptions) -> Table:
    if (suffix := suffix_of(path)) not in _SUFFIXES:
        raise CurvgraphError(
            f"{path} is of a type that curvgraph does not read: "
            f"give an image, or save it as one of {', '.join(_SUFFIXES)}."
        )
    if suffix == ".parquet":
        return streamed_table(str(path), lambda: _parquet_rows(path), folder=path.parent)
    if suffix == ".xlsx":
        return read_delimited(Sheet.at(path), ",", options.named_columns)
    file = TextFile.at(path, options.encoding)
    if suffix in (".csv", ".tsv"):
        return read_delimited(file, ",;\t|" if suffix == ".csv" else "\t,;|", options.named_columns)
    if suffix in TEXT_SUFFIXES:
        rows = _paragraphs if suffix == ".md" else _lines
        return streamed_table(str(path), lambda: rows(file), file.notes, path.parent)
    is_lines = suffix != ".json"
    return streamed_table(str(path), lambda: json_rows(file, is_lines), file.notes, path.parent)


def _lines(file: TextFile) -> Iterator[Row]:
    return ({"text": line.strip()} for line in file.lines() if line.strip())


def _paragraphs(file: TextFile) -> Iterator[Row]:
    """Markdown wraps its paragraphs. A file without blank lines is a list of texts."""
    start = "".join(islice(file.lines(), _SNIFFED_LINES)).strip()
    if all(line.strip() for line in start.split("\n")):
        return _lines(file)
    blocks = (lines for is_blank, lines in groupby(file.lines(), str.isspace) if not is_blank)
    return ({"text": "".join(lines).strip()} for lines in blocks)


def _parquet_rows(path: Path) -> Iterator[Row]:
    problem, remedy = f"{path} is not valid Parquet", "write or download it again"
    with explained(problem, remedy, pa.ArrowException), pq.ParquetFile(path) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {}).items()
        classes = [name for name, own in features if "names" in own]
        for batch in file.iter_batches(batch_size=256):
            yield from without_negative_classes(batch.to_pylist(), classes)
