"""The few inputs that a callback profiles, read once so that every step gets the same."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import datasets
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import Arguments
from curvgraph.errors import CurvgraphError, OptionError, reraise_as_user_error
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.batch_sizes import sized_batches, token_count
from curvgraph.inputs.chats import messages_in
from curvgraph.inputs.hf_datasets import choose_split
from curvgraph.inputs.loader import data_notes
from curvgraph.inputs.ready_batches import ReadyLoader
from curvgraph.inputs.sources import Source, open_data
from curvgraph.inputs.table import Row
from curvgraph.models.loading import (
    body_of,
    open_checkpoint,
    pretrained_part,
    writes_with_a_decoder,
)
from curvgraph.models.media import each_input
from curvgraph.models.preprocessing import load_processor, processor_for
from curvgraph.notes import Note
from curvgraph.packing import packed_inputs, packed_spans
from curvgraph.profiling.options import ProfileKeywords

# The axes of a single input. A ready batch has one more.
_AXES = {"input_ids": 1, "input_values": 1, "input_features": 2, "pixel_values": 3}
_OF_TEXTS = "text_column pair_column answer_column template chat generate segment".split()
_NO_LABEL = -100


@dataclass(frozen=True)
class WatchedInputs:
    data: Source | list[Arguments]
    processor: Any
    name: str | None = None  # where a profile cannot tell it
    notes: list[Note] = field(default_factory=list)


def read_watched_inputs(
    data: Any, model: nn.Module, given: Any, options: ProfileKeywords
) -> WatchedInputs:
    """Draw `options.limit` inputs. The processor is `given`, or else the model's own."""
    checkpoint = open_checkpoint(model, options.revision, options.trust_remote_code)
    # A fast tokenizer remembers its last truncation, and the Trainer saves that in checkpoints.
    given = copy.deepcopy(given)
    if isinstance(data, Iterator):  # It must survive a look at its first item.
        data = list(islice(data, options.limit))
    rows = _prepared_rows(data, options)
    if rows and not _means_texts(rows[0], options):
        inputs = _from_rows(rows, pretrained_part(model), options)
    else:
        source = open_data(data, checkpoint.kinds, checkpoint.name, options, streams=False)
        if isinstance(source, Source):
            processor = processor_for(checkpoint, source.form.name, source.has_images, given)
            return WatchedInputs(_in_memory(source), processor)
        divided = partial(each_input, checkpoint.config)
        batches = ReadyLoader(source, options.limit, divided).batches()
        inputs = WatchedInputs([copy.deepcopy(batch.arguments) for batch in batches], None)
    if "text" in checkpoint.kinds:
        with suppress(CurvgraphError):  # It only names the tokens.
            return replace(inputs, processor=load_processor(checkpoint, "text", given))
    return inputs


def _means_texts(row: Row, options: ProfileKeywords) -> bool:
    """Whether an option asks for the texts that a dataset has beside its tokens."""
    asked = next((name for name in _OF_TEXTS if getattr(options, name)), None)
    if asked and not any(isinstance(own, str) or messages_in(own) for own in row.values()):
        remedy = "it needs texts or chats, and this dataset has only the model's inputs"
        raise OptionError(asked, getattr(options, asked), remedy)
    return asked is not None


def _in_memory(source: Source) -> Source:
    rows = dict(source.rows())
    table = replace(source.table, rows_at=lambda positions: [rows[k] for k in positions])
    return replace(source, table=table)


def _prepared_rows(data: Any, options: ProfileKeywords) -> list[Row]:
    """The drawn rows of a dataset that is prepared for the model. Empty for any other data."""
    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        data, _ = choose_split(data, "the dataset", options.split)
    if isinstance(data, Mapping) and _axes(ids := data.get("input_ids")) == 2 and type(ids) is list:
        # Columns, as from a tokenizer or a dataset's slice.
        with reraise_as_user_error(
            "The data's columns do not fit together", "give them one length"
        ):
            data = pd.DataFrame(dict(data))
    if isinstance(data, pd.DataFrame) and "input_ids" in data:
        data = data.to_dict("records")
    items: Iterator[Any]
    if isinstance(data, torch.utils.data.IterableDataset | datasets.IterableDataset):
        items = islice(data, options.limit)
    elif isinstance(data, Mapping | pd.DataFrame | pd.Series):
        return []
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        items = (data[k] for k in _drawn(len(data), options))
    else:
        return []
    has_no_transform = isinstance(data, datasets.Dataset) and data.format["type"] != "custom"
    if has_no_transform and not set(data.column_names) & set(_AXES):
        return []  # Unread, since a profile skips a bad image and the dataset would raise.
    with reraise_as_user_error("The data cannot be read", "check that its rows load"):
        first: Any = next(items, None)
        main = next((name for name in _AXES if isinstance(first, Mapping) and name in first), None)
        return [first, *items] if main and _axes(first[main]) == _AXES[main] else []


def _drawn(size: int, options: ProfileKeywords) -> list[int]:
    """The positions that a profile would draw."""
    return list(draw(np.arange(size), options.limit or size, (options.seed,)).tolist())


def _axes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def _from_rows(rows: Sequence[Row], model: Any, options: ProfileKeywords) -> WatchedInputs:
    names = {*inspect.signature(body_of(model).forward).parameters, "special_tokens_mask"}
    names |= {"labels"} if writes_with_a_decoder(model) else set()  # which that decoder reads
    with reraise_as_user_error(
        "The dataset's rows are not the model's inputs", "give its texts or images"
    ):
        items = [item for row in rows for item in _sequences(row, names)]
    items = [items[k] for k in _drawn(len(items), options)]
    limit = options.max_length
    cut = [_truncated(item, limit) if limit else item for item in items]
    truncated = sum(own is not item for own, item in zip(cut, items, strict=True))
    # Images and sounds may differ in size, and padding them would change their maps.
    size = options.batch_size if set(cut[0]) & set(_AXES) == {"input_ids"} else 1
    batches = list(map(_padded, sized_batches(cut, size, token_count)))
    return WatchedInputs(batches, None, "the prepared dataset", data_notes(truncated, limit, []))


def _sequences(row: Row, names: set[str]) -> Iterator[Arguments]:
    """The row's tensors without padding. A packed row gives each of its sequences."""
    item = {k: torch.as_tensor(row[k]).clone() for k in row if k in names and _axes(row[k])}
    if "input_ids" not in item:
        if not set(item) & set(_AXES):
            raise ValueError(f"it reads none of {', '.join(row)}")
        yield item
        return
    mask = item.setdefault("attention_mask", torch.ones_like(item["input_ids"]))
    places = mask.nonzero().flatten()
    if not len(places):
        raise ValueError("one has no tokens")
    if "seq_lengths" in row:  # as TRL packs
        parts = list(places.split([int(length) for length in row["seq_lengths"]]))
    else:
        spans = packed_spans({name: value[None] for name, value in item.items()})
        parts = [torch.arange(span.start, span.end) for span in packed_inputs(spans)] or [places]
    yield from (_at(item, part) for part in parts)


def _at(item: Arguments, places: torch.Tensor) -> Arguments:
    """Select tokens in every tensor that runs along `input_ids`."""
    length = len(item["input_ids"])
    return {
        name: value[places] if len(value) == length and not _is_apart(name) else value
        for name, value in item.items()
    }


def _is_apart(name: str) -> bool:
    return name.startswith(("decoder_", "labels", "pixel_", "image_"))


def _truncated(item: Arguments, limit: int) -> Arguments:
    """The item itself if it fits. Tokens that stand for an image cannot be cut."""
    if len(item.get("input_ids", ())) <= limit or "pixel_values" in item:
        return item
    return _at(item, torch.arange(limit))


def _padded(items: Sequence[Arguments]) -> Arguments:
    with reraise_as_user_error(
        "The dataset's rows do not fit together", "give them the same columns"
    ):
        return {
            name: pad_sequence([item[name] for item in items], True, _NO_LABEL * (name == "labels"))
            for name in items[0]
        }
