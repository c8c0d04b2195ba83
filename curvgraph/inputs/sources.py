"""Opening whatever a user gives as data, as a numbered series of contents or as ready batches."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from curvgraph.contents import Chat, images_in
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.checks import is_tensor
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.chats import is_lone_message, is_message, messages_in
from curvgraph.inputs.files import is_table_file
from curvgraph.inputs.forms import Form, choose_form
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.parts import refuse_split
from curvgraph.inputs.paths import read_path, sample_table
from curvgraph.inputs.table import (
    Row,
    Table,
    as_row,
    class_columns,
    flattened,
    streamed_table,
    with_nested_columns,
    without_negative_classes,
)
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions
from curvgraph.paths import shown_path

_SAMPLED_ROWS = 100
_NAME_LENGTH = 120
_MAX_LONE_MESSAGES = 1000
_OPTIONS_FOR_TEXTS = ("pair_column", "answer_column", "template", "chat", "generate")


@dataclass(frozen=True)
class Source:
    """The chosen rows of a table, and how they become contents."""

    table: Table
    form: Form
    positions: Sequence[int]
    options: DataOptions  # those that the data was opened with
    stream: Iterator[Any] | None = None  # what follows the table, and can be read only once
    has_images: bool = False  # whether its chats hold images

    @property
    def template(self) -> str | None:
        return self.options.template

    @property
    def kind(self) -> str:
        return "image" if self.form.name == "image" else "text"

    @property
    def has_answers(self) -> bool:
        return self.form.name in ("chat", "completion")

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each chosen row with its position, and then the rest of any stream."""
        yield from zip(self.positions, self.table.rows_at(self.positions), strict=True)
        yield from enumerate(map(flattened, map(as_row, self.stream or ())), self.table.size)

    def content(self, row: Row) -> Any:
        """The text, pair, chat or decoded image. Raises with the reason if there is none."""
        return self.form.read(row)

    def name(self, row: Row, content: Any = None) -> str:
        """The start of the row's texts on one line, or an image's file name."""
        cells: list[Any] = [row.get(column) for column in self.form.columns]
        if isinstance(content, Chat):
            questions = [turn.text for turn in content.turns if turn.role == "user"]
            cells = questions[:1]
        cells = [cell.get("path") if isinstance(cell, Mapping) else cell for cell in cells]
        texts = [cell.name if isinstance(cell, Path) else cell for cell in cells]
        if self.form.name == "image":
            texts = [shown_path(text) for text in texts if isinstance(text, str)]
        room = _NAME_LENGTH // max(len(texts), 1)
        # Only the start of a long text is split into words.
        starts = (
            " ".join(text[: 100 * room].split())[:room] for text in texts if isinstance(text, str)
        )
        return " | ".join(starts).encode(errors="replace").decode()

    def describe(self) -> dict[str, Any]:
        column, *others = self.form.columns
        return {
            "kind": self.kind,
            "name": shown_path(self.table.name),
            "column": column,
            "size": None if self.stream else self.table.size,
            "form": None if self.form.name == self.kind else self.form.name,
            "other_columns": others or None,
            "template": self.template,
        }

    def notes(self) -> list[Note]:
        notes = [*self.table.notes, *self.form.notes]
        if len(self.positions) < self.table.size:
            text = f"{len(self.positions):,} of {self.table.size:,} inputs were sampled at random."
            notes.append(Note("inputs-drawn", text))
        return notes


@dataclass(frozen=True)
class ReadyBatches:
    """Batches of model arguments that the user prepared."""

    batches: Iterable[Mapping[str, Any]]
    kind: str = field(default="batch", init=False)

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": "ready batches"}

    def notes(self) -> list[Note]:
        return []


def checksum(content: Any) -> str:
    """A short hash of a text, a pair, a chat, an image or bytes."""
    if isinstance(content, Image.Image):
        content = str(content.size).encode() + content.tobytes()
    elif isinstance(content, tuple):
        parts = [type(content).__name__, content]
        content = json.dumps(parts, default=_checksum_or_text, sort_keys=True)
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content)
    return digest.hexdigest()[:16]


def _checksum_or_text(part: Any) -> str:
    return checksum(part) if isinstance(part, Image.Image) else str(part)


def open_data(
    data: Any, kinds: Sequence[str], model_name: str, options: DataOptions, streams: bool = True
) -> Source | ReadyBatches:
    """Open the data for a model that reads these `kinds` of input, the preferred one first.

    Without `streams`, an iterator is kept in memory so that it can be read again.
    """
    if isinstance(data, Source):
        return data
    if _is_ready_batch(data):
        return _ready_batches([data], options)
    stream = None
    if _is_collection(data):
        unread = without_negative_classes(data, class_columns(getattr(data, "features", None)))
        peeked = list(islice(unread, 1))
        if peeked and _is_ready_batch(peeked[0]):
            return _ready_batches(chain(peeked, unread), options)
        if isinstance(data, Sized):
            data = [*peeked, *unread]
        else:  # A stream may have no end, so the limit takes its first inputs and draws none.
            stream = islice(chain(peeked, unread), options.limit)
            data = list(islice(stream, _SAMPLED_ROWS if streams else None))
    if not kinds:
        raise CurvgraphError(
            f"{model_name} reads neither text nor images: from Python, pass ready batches, "
            "as in curvgraph.profile(model, [{'input_features': ...}])."
        )
    table = _read_nonempty_table(data, kinds, options)
    if stream is None and not (options.text_column or options.template):
        table = _as_one_chat(table)
    first_rows = list(table.rows_at(range(min(table.size, _SAMPLED_ROWS))))
    table, sample = with_nested_columns(table, first_rows)
    form = choose_form(table, sample, kinds, model_name, options)
    _require_options_fit_form(form, options)
    positions: Sequence[int] = range(table.size)
    if options.limit is not None and options.limit < table.size:
        positions = draw(np.arange(table.size), options.limit, (options.seed,)).tolist()
    has_images = form.name == "chat" and any(_has_images(form, row) for row in sample)
    return Source(table, form, positions, options, stream if streams else None, has_images)


def _read_nonempty_table(data: Any, kinds: Sequence[str], options: DataOptions) -> Table:
    try:
        table = sample_table(kinds[0]) if data is None else _as_table(data, kinds, options)
    except OSError as error:
        raise CurvgraphError(
            f"{error.filename} cannot be read ({error.strerror}): check the path."
        ) from error
    if not table.size:
        raise CurvgraphError(f"{table.name} holds no inputs: give at least one text or image.")
    return table


def _ready_batches(batches: Iterable[Mapping[str, Any]], options: DataOptions) -> ReadyBatches:
    for name in (*_OPTIONS_FOR_TEXTS, "segment", "label_column", "keep"):
        value = getattr(options, name, None)
        if value and value != "none":
            raise OptionError(name, value, "ready batches have no columns or segments; give texts")
    return ReadyBatches(batches)


def _require_options_fit_form(form: Form, options: DataOptions) -> None:
    if form.name == "image":
        for name in _OPTIONS_FOR_TEXTS:
            if value := getattr(options, name):
                raise OptionError(name, value, "it is for texts, and the data holds images")
    segments = list(form.segments)
    if options.generate:
        segments += [segment for segment in ("prompt", "answer") if segment not in segments]
    if options.segment and not set(options.segment.split(":")) <= set(segments):
        remedy = f"the segments of this data are {', '.join(segments)}"
        if "answer" in options.segment and "answer" not in segments and form.name != "image":
            remedy += "; --generate or --answer-column adds an answer"
        raise OptionError("segment", options.segment, remedy)


def _has_images(form: Form, row: Row) -> bool:
    with suppress(CurvgraphError):
        return bool(images_in(form.read(row)))
    return False


def _as_one_chat(table: Table) -> Table:
    """Make one chat of a table that holds nothing but messages. Any other is returned as it is."""
    if table.size > _MAX_LONE_MESSAGES or not is_message(dict.fromkeys(table.columns)):
        return table
    rows = list(table.rows_at(range(table.size)))
    if not all(map(is_lone_message, rows)):
        return table
    notes = [
        *table.notes,
        Note(
            "one-chat",
            f"The {table.size} messages of {shown_path(table.name)} are read as one chat.",
        ),
    ]
    chat = {"messages": rows}
    return streamed_table(table.name, lambda: [chat], notes, table.folder, table.description)


def _is_ready_batch(value: object) -> bool:
    return isinstance(value, Mapping) and (
        any(map(is_tensor, value.values()))
        or any(
            isinstance(value.get(name), np.ndarray)
            for name in ("input_ids", "pixel_values", "input_features", "input_values")
        )
    )


def _is_dataset(value: object) -> bool:
    datasets = sys.modules.get("datasets")  # Nobody holds a dataset without having imported it.
    return datasets is not None and isinstance(value, datasets.Dataset | datasets.DatasetDict)


def _is_collection(value: object) -> bool:
    """Whether the data is a list or a stream of inputs, and not one input or a whole table."""
    is_single = isinstance(value, str | bytes | Mapping | pd.DataFrame) or is_tensor(value)
    is_one_image = looks_like_image(value) and getattr(value, "ndim", 0) < 4
    return isinstance(value, Iterable) and not (is_single or is_one_image or _is_dataset(value))


def _as_table(data: Any, kinds: Sequence[str], options: DataOptions) -> Table:
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not _is_sentence(data)):
        return read_path(Path(data).expanduser(), kinds, options)
    if _is_dataset(data):
        from curvgraph.inputs.hf_datasets import dataset_table

        return dataset_table(data, "the dataset", options.split)
    refuse_split("the data", options.split, options.subset)
    is_one_chat = isinstance(data, Mapping) and any(map(messages_in, data.values()))
    if isinstance(data, pd.DataFrame):
        data = data.rename(columns=str).to_dict("records")
    elif isinstance(data, str) or looks_like_image(data) or is_one_chat:
        data = [data]
    if not isinstance(data, list) or any(map(is_tensor, data)):
        raise CurvgraphError(
            f"Data of type {type(data).__name__} cannot be read: give a path, a list of texts or "
            "images, a datasets.Dataset, or dictionaries of tensors such as {'pixel_values': ...}."
        )
    return streamed_table("the data", lambda: map(as_row, data))


def _is_sentence(text: str) -> bool:
    """Whether a string has several words, and could not be meant as a path."""
    folder = os.path.dirname(os.path.expanduser(text))
    like_a_path = text.startswith((os.sep, "./", "../", "~/")) or os.path.isdir(folder)
    like_a_file = is_table_file(Path(text)) or looks_like_image(text)
    return len(text.split()) > 1 and not (like_a_file or like_a_path or os.path.exists(text))
