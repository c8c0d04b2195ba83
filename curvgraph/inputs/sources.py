"""From whatever a user gives as data to a numbered series of texts, images or ready batches."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from curvgraph.config import DataOptions
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.graph import is_tensor
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.files import TABLE_SUFFIXES
from curvgraph.inputs.images import looks_like_image, open_image
from curvgraph.inputs.paths import read_path, refuse_split, sample_table
from curvgraph.inputs.table import (
    TEXT_NAMES,
    Row,
    Table,
    image_column,
    named_column,
    plain,
    streamed_table,
    text_column,
)
from curvgraph.inputs.text_files import RECORD_LIMIT, is_too_long

_SAMPLED_ROWS = 100
_NAME_LENGTH = 120
_PLURAL = {"text": "text", "image": "images"}


@dataclass(frozen=True)
class Source:
    """The chosen rows of a table, and the column that holds their texts or images."""

    kind: str
    table: Table
    column: str
    positions: Sequence[int]
    stream: Iterator[Any] | None = None  # what follows the table, and can be read only once

    def rows(self) -> Iterator[tuple[int, Row]]:
        yield from zip(self.positions, self.table.rows_at(self.positions), strict=True)
        yield from enumerate(map(_as_row, self.stream or ()), self.table.size)

    def content(self, row: Row) -> Any:
        """The text or the decoded image. Raises with the reason if there is none."""
        value = row.get(self.column)
        if self.kind == "image":
            return open_image(value, self.table.folder)
        if isinstance(value, int | float) and value == value:  # JSON gives 42 for the text "42".
            value = str(value)
        if isinstance(value, list | dict | bytes):
            raise CurvgraphError(f"it is a {type(value).__name__}, not a text")
        if not isinstance(value, str) or not value.strip():
            raise CurvgraphError("the text is empty")
        if is_too_long(value):
            raise CurvgraphError(f"it is longer than the limit of {RECORD_LIMIT}")
        return value.encode(errors="replace").decode()

    def name(self, row: Row) -> str:
        """The start of a text on one line, or an image's file name."""
        value = row.get(self.column)
        if isinstance(value, Mapping):
            value = value.get("path")
        if isinstance(value, Path):
            value = value.name
        name = " ".join(value[: 100 * _NAME_LENGTH].split()) if isinstance(value, str) else ""
        return name[:_NAME_LENGTH].encode(errors="replace").decode()

    def describe(self) -> dict[str, Any]:
        size = None if self.stream else self.table.size
        return {"kind": self.kind, "name": self.table.name, "column": self.column, "size": size}

    def notes(self) -> list[str]:
        drawn = f"{len(self.positions)} of {self.table.size:,} inputs were drawn by the seed."
        return self.table.notes + [drawn] * (len(self.positions) < self.table.size)


@dataclass(frozen=True)
class ReadyBatches:
    """Batches of model arguments that the user prepared."""

    batches: Iterable[Mapping[str, Any]]
    kind: str = field(default="batch", init=False)

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": "ready batches"}

    def notes(self) -> list[str]:
        return []


def checksum(content: str | bytes | Image.Image) -> str:
    if isinstance(content, Image.Image):
        content = str(content.size).encode() + content.tobytes()
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content)
    return digest.hexdigest()[:16]


def open_data(
    data: Any, kinds: Sequence[str], model_name: str, options: DataOptions, streams: bool = True
) -> Source | ReadyBatches:
    """Open the data for a model that reads these `kinds` of input, the preferred one first.

    Without `streams`, an iterator is kept in memory so that it can be read again.
    """
    if isinstance(data, Source):
        return data
    if _is_ready_batch(data):
        return ReadyBatches([data])
    stream = None
    if _is_collection(data):
        items = iter(data)
        first = list(islice(items, 1))
        if first and _is_ready_batch(first[0]):
            return ReadyBatches(chain(first, items))
        if isinstance(data, Sized):
            data = [*first, *items]
        else:  # A stream may have no end, so there the limit takes its start.
            stream = islice(chain(first, items), options.limit)
            data = list(islice(stream, _SAMPLED_ROWS if streams else None))
    if not kinds:
        raise CurvgraphError(
            f"{model_name} reads neither text nor images: from Python, pass ready batches, "
            "as in curvgraph.profile(model, [{'input_features': ...}])."
        )
    try:
        table = sample_table(kinds[0]) if data is None else _as_table(data, options)
    except OSError as error:
        raise CurvgraphError(
            f"{error.filename} cannot be read ({error.strerror}): check the path."
        ) from error
    if not table.size:
        raise CurvgraphError(f"{table.name} holds no inputs: give at least one text or image.")
    kind, column = _choose_column(table, kinds, model_name, options.text_column)
    positions: Sequence[int] = range(table.size)
    if options.limit is not None and options.limit < table.size:
        positions = draw(np.arange(table.size), options.limit, (options.seed,)).tolist()
    return Source(kind, table, column, positions, stream if streams else None)


def _choose_column(
    table: Table, kinds: Sequence[str], model_name: str, wanted: str | None
) -> tuple[str, str]:
    sample = list(table.rows_at(range(min(table.size, _SAMPLED_ROWS))))
    images = None if wanted else image_column(table.name, table.columns, sample)
    if images is not None and "image" in kinds:
        return "image", images
    others = [column for column in table.columns if column != images]
    if "text" in kinds and wanted:
        return "text", named_column(table.name, table.columns, wanted, "--text-column")
    if "text" in kinds and (images is None or TEXT_NAMES & set(map(plain, others))):
        return "text", text_column(table.name, others, sample)
    given = "text" if images is None else "image"
    raise CurvgraphError(
        f"{model_name} reads {_PLURAL[kinds[0]]}, but {table.name} holds {_PLURAL[given]}: "
        f"give it {_PLURAL[kinds[0]]}, or choose a model for {_PLURAL[given]}."
    )


def _is_ready_batch(value: object) -> bool:
    return isinstance(value, Mapping) and (
        any(map(is_tensor, value.values()))
        or any(
            isinstance(value.get(name), np.ndarray)
            for name in ("input_ids", "pixel_values", "input_features", "input_values")
        )
    )


def _is_dataset(value: object) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(value, datasets.Dataset | datasets.DatasetDict)


def _is_collection(value: object) -> bool:
    single = isinstance(value, str | bytes | Mapping | pd.DataFrame) or is_tensor(value)
    one_image = looks_like_image(value) and getattr(value, "ndim", 0) < 4
    return isinstance(value, Iterable) and not (single or one_image or _is_dataset(value))


def _as_table(data: Any, options: DataOptions) -> Table:
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not _is_sentence(data)):
        return read_path(Path(data).expanduser(), options)
    if _is_dataset(data):
        from curvgraph.inputs.hf_datasets import dataset_table

        return dataset_table(data, "the dataset", options.split)
    refuse_split("the data", options)
    if isinstance(data, pd.DataFrame):
        data = data.rename(columns=str).to_dict("records")
    elif isinstance(data, str) or looks_like_image(data):
        data = [data]
    if not isinstance(data, list) or any(map(is_tensor, data)):
        raise CurvgraphError(
            f"Data of type {type(data).__name__} cannot be read: give a path, a list of texts or "
            "images, a datasets.Dataset, or dictionaries of tensors such as {'pixel_values': ...}."
        )
    return streamed_table("the data", lambda: map(_as_row, data))


def _as_row(item: Any) -> Row:
    return item if isinstance(item, Mapping) else {"input": item}


def _is_sentence(text: str) -> bool:
    """A string with spaces that could not be meant as a path."""
    like_a_file = text.lower().endswith(TABLE_SUFFIXES) or looks_like_image(text)
    return len(text.split()) > 1 and not (like_a_file or os.sep in text or os.path.exists(text))
