"""Grouping inputs into batches, and keeping count of those that are skipped."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.sources import ReadyBatches, Source
from curvgraph.models.encoding import Arguments, Encoder, ready_arguments


class Input(NamedTuple):
    """A row of inputs.csv."""

    input: int  # its position in the data
    name: str = ""
    truncated: bool = False


@dataclass(frozen=True)
class Batch:
    inputs: list[Input]
    arguments: Arguments


def encoded_batches(
    source: Source,
    encoder: Encoder,
    batch_size: int,
    skipped: list[dict[str, Any]],
) -> Iterator[Batch]:
    """Inputs that cannot be used are appended to `skipped`, with the reason."""
    inputs: list[Input] = []
    items: list[Arguments] = []
    for position, row in source.rows():
        try:
            item, truncated = encoder.encode(source.content(row))
        except CurvgraphError as reason:
            skipped.append(source.skip(position, row, reason))
            continue
        if items and (len(items) == batch_size or not _same_image_size(item, items[0])):
            yield Batch(inputs, encoder.collate(items))
            inputs, items = [], []
        inputs.append(Input(position, source.name(row), truncated))
        items.append(item)
    if items:
        yield Batch(inputs, encoder.collate(items))


def _same_image_size(item: Arguments, other: Arguments) -> bool:
    return "pixel_values" not in item or item["pixel_values"].shape == other["pixel_values"].shape


def ready_batches(source: ReadyBatches, limit: int | None) -> Iterator[Batch]:
    position = 0
    for given in source.batches:
        arguments = ready_arguments(given)
        tensors = {
            name: value
            for name, value in arguments.items()
            if isinstance(value, torch.Tensor)
            and value.ndim
            and (value.ndim > 1 or name == "input_ids")
        }
        sizes = {len(value) for value in tensors.values()}
        if len(sizes) != 1 or any(value.ndim < 2 for value in tensors.values()):
            shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in tensors.items())
            raise CurvgraphError(
                f"A batch's tensors do not share a first axis of inputs ({shapes}): "
                "give each the shape (inputs, ...)."
            )
        size = sizes.pop()
        if limit is not None and position + size > limit:
            size = limit - position
            arguments |= {name: value[:size] for name, value in tensors.items()}
        yield Batch([Input(position + k) for k in range(size)], arguments)
        position += size
        if position == limit:
            return
