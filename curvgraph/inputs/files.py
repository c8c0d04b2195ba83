"""Reading a data file as a table: by its extension, or by its content if that is unknown."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curvgraph.errors import reraise_as_user_error
from curvgraph.inputs.cells import normalised_name
from curvgraph.inputs.columns import is_usual_name
from curvgraph.inputs.json_files import read_json
from curvgraph.inputs.parts import refuse_split
from curvgraph.inputs.table import Row, Table, streamed_table, without_negative_classes
from curvgraph.inputs.tables.dialects import split_file
from curvgraph.inputs.tables.grid import Grid, Vocabulary
from curvgraph.inputs.tables.layouts import Layout
from curvgraph.inputs.tables.splitting import NO_DELIMITER
from curvgraph.inputs.tables.workbooks import read_sheet
from curvgraph.inputs.text_files import TextFile, open_unpacked, suffix_of
from curvgraph.notes import warning
from curvgraph.options.common import DataOptions

TEXT_SUFFIXES = (".txt", ".md")
SAVED_DATASET = ("state.json", "dataset_dict.json")  # Either marks a folder from save_to_disk.
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_KNOWN_SUFFIXES = (*TEXT_SUFFIXES, *_JSON_SUFFIXES, ".csv", ".tsv", ".parquet", ".xlsx")
_SIGNATURES = {b"PAR1\x15": ".parquet", b"PK\x03\x04": ".xlsx"}
_OPENS_JSON = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*(\[\s*)+"([^"\\\n]|\\.)*"\s*(,|\]\s*$)')
_SNIFFED_LINES = 400
_SNIFFED_CHARACTERS = 100_000


def is_table_file(path: Path) -> bool:
    return suffix_of(path) in _KNOWN_SUFFIXES


def read_table(path: Path, options: DataOptions) -> Table:
    suffix = suffix_of(path)
    if suffix not in _KNOWN_SUFFIXES:
        suffix = _suffix_by_content(path)
    named_columns = {
        normalised_name(name) for name in options.named_columns if not name.isdecimal()
    }
    vocabulary = Vocabulary(is_usual_name, certain={"text", "label", *named_columns})
    refuse_split(path, split=None, subset=options.subset)
    if suffix == ".xlsx":
        sheet = read_sheet(path, options.split or options.sheet)
        return _table_from_grid(sheet, vocabulary, options)
    if suffix == ".parquet":
        refuse_split(path, options.split, subset=None)
        return streamed_table(
            str(path), lambda: _parquet_rows(path), folder=path.parent, description="Parquet"
        )
    file = TextFile.at(path, options.encoding)
    return replace(_read_text_file(file, suffix, vocabulary, options), text_file=file)


def _suffix_by_content(path: Path) -> str:
    """The extension that a file's first bytes imply. Any other file is taken for text."""
    with open_unpacked(path) as stream:
        start = stream.read(5)
    for signature, suffix in _SIGNATURES.items():
        if start.startswith(signature):
            return suffix
    return ".txt"


def _read_text_file(
    file: TextFile, suffix: str, vocabulary: Vocabulary, options: DataOptions
) -> Table:
    path = file.path
    if suffix in _JSON_SUFFIXES or (suffix == ".txt" and not options.delimiter and _is_json(file)):
        return read_json(file, is_lines=suffix in (".jsonl", ".ndjson"), split=options.split)
    refuse_split(path, options.split, subset=None)
    if suffix == ".md" and _has_paragraphs(file):
        description = f"one text a paragraph, in {file.encoding}"
        return streamed_table(
            str(path), lambda: _paragraphs(file), file.notes, path.parent, description
        )
    if suffix == ".md":
        options = replace(options, delimiter=options.delimiter or "none")
    grid = split_file(file, options, vocabulary, file.lines, may_be_prose=suffix in TEXT_SUFFIXES)
    if suffix not in TEXT_SUFFIXES:
        return _table_from_grid(grid, vocabulary, options)
    if grid.delimiter != NO_DELIMITER:
        text = f"{path.name} is read as a table; --delimiter none reads whole lines."
        grid.notes.append(warning("text-read-as-table", text))
        return _table_from_grid(grid, vocabulary, options)

    def lines() -> Iterator[Row]:
        records = islice(grid.records(), 1 if options.header else 0, None)
        return ({"text": record.fields[0].strip()} for record in records)

    description = f"one text a line, in {file.encoding}"
    return streamed_table(str(path), lines, file.notes, path.parent, description)


def _table_from_grid(grid: Grid, vocabulary: Vocabulary, options: DataOptions) -> Table:
    layout = Layout.find(
        grid, vocabulary, options.header, may_be_ragged=bool(options.named_columns)
    )

    def rows() -> Iterator[Row]:
        return (dict(zip(layout.columns, fields, strict=False)) for _, fields in layout.rows())

    table = streamed_table(str(grid.path), rows, folder=grid.path.parent)
    return replace(table, notes=layout.all_notes(), description=layout.describe())


def _is_json(file: TextFile) -> bool:
    with file.open() as stream:
        return bool(_OPENS_JSON.match(stream.read(_SNIFFED_CHARACTERS)))


def _has_paragraphs(file: TextFile) -> bool:
    """Whether blank lines divide a Markdown file. Without them, each line is one text."""
    start = "\n".join(line.strip() for _, line in islice(file.lines(), _SNIFFED_LINES))
    return "\n\n" in start.strip()


def _paragraphs(file: TextFile) -> Iterator[Row]:
    blocks = groupby((line for _, line in file.lines()), lambda line: bool(line.strip()))
    return ({"text": "\n".join(lines).strip()} for is_filled, lines in blocks if is_filled)


def _parquet_rows(path: Path) -> Iterator[Row]:
    problem, remedy = f"{path} is not valid Parquet", "write or download it again"
    with reraise_as_user_error(problem, remedy, pa.ArrowException), pq.ParquetFile(path) as file:
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        class_columns = [name for name, feature in features.items() if "names" in feature]
        for batch in file.iter_batches(batch_size=256):
            yield from without_negative_classes(batch.to_pylist(), class_columns)
