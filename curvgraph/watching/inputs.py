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

from curvgraph.contents import NO_LABEL, Arguments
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
from curvgraph.models.media import split_batch_by_media
from curvgraph.models.preprocessing import load_processor, processor_for
from curvgraph.notes import Note
from curvgraph.packing import packed_inputs, packed_spans
from curvgraph.profiling.options import ProfileKeywords

# A single input has this many axes. A ready batch has one more.
_INPUT_AXES = {"input_ids": 1, "input_values": 1, "input_features": 2, "pixel_values": 3}
_TEXT_OPTIONS = "text_column pair_column answer_column template chat generate segment".split()
# Such arguments do not run along `input_ids`, even if they happen to have the same length.
_UNALIGNED_PREFIXES = ("decoder_", "labels", "pixel_", "image_")


@dataclass(frozen=True)
class WatchedInputs:
    data: Source | list[Arguments]
    processor: Any
    name: str | None = None  # the data's name, if a profile cannot tell it
    notes: list[Note] = field(default_factory=list)


def read_watched_inputs(
    data: Any, model: nn.Module, given_processor: Any, options: ProfileKeywords
) -> WatchedInputs:
    """Draw `options.limit` inputs. Without a `given_processor`, the model's own is used."""
    checkpoint = open_checkpoint(model, options.revision, options.trust_remote_code)
    # A fast tokenizer remembers its last truncation, and the Trainer saves that in checkpoints.
    given_processor = copy.deepcopy(given_processor)
    if isinstance(data, Iterator):  # A look at its first item would use that item up.
        data = list(islice(data, options.limit))
    rows = _prepared_rows(data, options)
    if rows and not _asks_for_texts(rows[0], options):
        inputs = _from_rows(rows, pretrained_part(model), options)
    else:
        source = open_data(data, checkpoint.kinds, checkpoint.name, options, streams=False)
        if isinstance(source, Source):
            processor = processor_for(
                checkpoint, source.form.name, source.has_images, given_processor
            )
            return WatchedInputs(_in_memory(source), processor)
        split_batch = partial(split_batch_by_media, checkpoint.config)
        batches = ReadyLoader(source, options.limit, split_batch).batches()
        inputs = WatchedInputs([copy.deepcopy(batch.arguments) for batch in batches], None)
    if "text" in checkpoint.kinds:
        with suppress(CurvgraphError):  # Here the processor only names the tokens.
            return replace(inputs, processor=load_processor(checkpoint, "text", given_processor))
    return inputs


def _asks_for_texts(row: Row, options: ProfileKeywords) -> bool:
    """Tell whether an option asks for the texts that a dataset has beside its tokens."""
    text_option = next((name for name in _TEXT_OPTIONS if getattr(options, name)), None)
    if text_option and not any(isinstance(cell, str) or messages_in(cell) for cell in row.values()):
        remedy = "it needs texts or chats, and this dataset has only the model's inputs"
        raise OptionError(text_option, getattr(options, text_option), remedy)
    return text_option is not None


def _in_memory(source: Source) -> Source:
    """Read the source's rows now, so that later profiles do not read the data again."""
    rows = dict(source.rows())
    table = replace(source.table, rows_at=lambda positions: [rows[k] for k in positions])
    return replace(source, table=table)


def _prepared_rows(data: Any, options: ProfileKeywords) -> list[Row]:
    """Draw rows from a dataset that is prepared for the model. Any other data gives no rows."""
    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        data, _ = choose_split(data, "the dataset", options.split)
    ids = data.get("input_ids") if isinstance(data, Mapping) else None
    if type(ids) is list and _count_axes(ids) == 2:
        # The data is a mapping of columns, as from a tokenizer or a dataset's slice.
        with reraise_as_user_error(
            "The data's columns do not fit together", "give them one length"
        ):
            data = pd.DataFrame(dict(data))
    if isinstance(data, pd.DataFrame) and "input_ids" in data:
        data = data.to_dict("records")
    rows: Iterator[Any]
    if isinstance(data, torch.utils.data.IterableDataset | datasets.IterableDataset):
        rows = islice(data, options.limit)
    elif isinstance(data, Mapping | pd.DataFrame | pd.Series):
        return []
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        rows = (data[k] for k in _drawn_positions(len(data), options))
    else:
        return []
    has_no_transform = isinstance(data, datasets.Dataset) and data.format["type"] != "custom"
    if has_no_transform and not set(data.column_names) & set(_INPUT_AXES):
        # No row is read here, since a bad image would raise, whereas a profile skips it.
        return []
    with reraise_as_user_error("The data cannot be read", "check that its rows load"):
        first_row: Any = next(rows, None)
        if not isinstance(first_row, Mapping):
            return []
        main_input = next((name for name in _INPUT_AXES if name in first_row), None)
        if main_input is None or _count_axes(first_row[main_input]) != _INPUT_AXES[main_input]:
            return []
        return [first_row, *rows]


def _drawn_positions(size: int, options: ProfileKeywords) -> list[int]:
    """Return the positions that a profile would draw."""
    return list(draw(np.arange(size), options.limit or size, (options.seed,)).tolist())


def _count_axes(cell: Any) -> int:
    """Count the axes of an array, a tensor or nested lists. Anything else has none."""
    if isinstance(cell, list | tuple):
        return 1 + (_count_axes(cell[0]) if cell else 0)
    return int(getattr(cell, "ndim", 0))


def _from_rows(rows: Sequence[Row], model: Any, options: ProfileKeywords) -> WatchedInputs:
    """Turn the rows of a prepared dataset into ready batches."""
    argument_names = {*inspect.signature(body_of(model).forward).parameters, "special_tokens_mask"}
    if writes_with_a_decoder(model):
        argument_names.add("labels")  # The decoder reads them as its input.
    with reraise_as_user_error(
        "The dataset's rows are not the model's inputs", "give its texts or images"
    ):
        examples = [example for row in rows for example in _examples_in(row, argument_names)]
    examples = [examples[k] for k in _drawn_positions(len(examples), options)]
    limit = options.max_length
    fitting = [_truncated(example, limit) if limit else example for example in examples]
    truncated_count = sum(cut is not whole for cut, whole in zip(fitting, examples, strict=True))
    # Images and sounds may differ in size, and padding them would change their maps.
    has_only_tokens = set(fitting[0]) & set(_INPUT_AXES) == {"input_ids"}
    batch_size = options.batch_size if has_only_tokens else 1
    batches = list(map(_padded_batch, sized_batches(fitting, batch_size, token_count)))
    notes = data_notes(truncated_count, limit, skipped=[])
    return WatchedInputs(batches, processor=None, name="the prepared dataset", notes=notes)


def _examples_in(row: Row, argument_names: set[str]) -> Iterator[Arguments]:
    """Yield the row's tensors without padding. A packed row gives each of its sequences."""
    tensors = {
        name: torch.as_tensor(row[name]).clone()
        for name in row
        if name in argument_names and _count_axes(row[name])
    }
    if "input_ids" not in tensors:
        if not set(tensors) & set(_INPUT_AXES):
            raise ValueError(f"it reads none of {', '.join(row)}")
        yield tensors
        return
    mask = tensors.setdefault("attention_mask", torch.ones_like(tensors["input_ids"]))
    real_positions = mask.nonzero().flatten()
    if not len(real_positions):
        raise ValueError("one has no tokens")
    if "seq_lengths" in row:  # TRL marks a packed row in this way.
        sequences = list(real_positions.split([int(length) for length in row["seq_lengths"]]))
    else:
        spans = packed_spans({name: tensor[None] for name, tensor in tensors.items()})
        sequences = [torch.arange(span.start, span.end) for span in packed_inputs(spans)]
        if not sequences:  # The row is not packed.
            sequences = [real_positions]
    yield from (_select_tokens(tensors, positions) for positions in sequences)


def _select_tokens(example: Arguments, positions: torch.Tensor) -> Arguments:
    """Select tokens in every tensor that runs along `input_ids`."""
    length = len(example["input_ids"])
    selected = {}
    for name, tensor in example.items():
        runs_along_ids = len(tensor) == length and not name.startswith(_UNALIGNED_PREFIXES)
        selected[name] = tensor[positions] if runs_along_ids else tensor
    return selected


def _truncated(example: Arguments, limit: int) -> Arguments:
    """Cut an example to `limit` tokens, or return the same object if it fits or has an image.

    Tokens that stand for an image cannot be cut.
    """
    if len(example.get("input_ids", ())) <= limit or "pixel_values" in example:
        return example
    return _select_tokens(example, torch.arange(limit))


def _padded_batch(examples: Sequence[Arguments]) -> Arguments:
    with reraise_as_user_error(
        "The dataset's rows do not fit together", "give them the same columns"
    ):
        return {
            name: pad_sequence(
                [example[name] for example in examples],
                batch_first=True,
                padding_value=NO_LABEL if name == "labels" else 0,
            )
            for name in examples[0]
        }
