"""Grouping inputs into batches, and sharing the batches out among processes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.sources import ReadyBatches, Source, checksum
from curvgraph.models.encoding import Arguments, Encoder, image_size, ready_arguments
from curvgraph.reporting.workplace import data_changed


class Input(NamedTuple):
    """A row of inputs.csv."""

    input: int  # its position in the data
    name: str
    truncated: bool
    checksum: str


@dataclass(frozen=True)
class Batch:
    inputs: list[Input]
    arguments: Arguments
    first: int  # how many of this process's usable inputs came before


@dataclass
class Share:
    """One process's part of the data, and its count of what it found there.

    Processes take whole batches in turn. So neither their number nor a resumption changes an
    input's batch, and with that the rounding of its maps.
    """

    rank: int
    processes: int
    done: Mapping[int, str]  # the checksums of inputs that an earlier start finished
    usable: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)

    def owns(self, batch: int) -> bool:
        return batch % self.processes == self.rank

    def require_unchanged(self, position: int, digest: str) -> None:
        if self.done.get(position, digest) != digest:
            raise data_changed(f"input {position} is another")


def encoded_batches(
    source: Source, encoder: Encoder, batch_size: int, share: Share
) -> Iterator[Batch]:
    for number, group in groupby(enumerate(source.rows()), lambda row: row[0] // batch_size):
        if not share.owns(number):
            continue
        encoded = []
        for _, (position, row) in group:
            try:
                content = source.content(row)
                digest = checksum(content)
                if position not in share.done:
                    item, truncated = encoder.encode(content)
                    entry = Input(position, source.name(row), truncated, digest)
                    encoded.append((entry, item, share.usable))
            except CurvgraphError as reason:
                share.skipped.append(source.skip(position, row, reason))
                continue
            share.require_unchanged(position, digest)
            share.usable += 1
        for _, alike in groupby(encoded, lambda found: image_size(found[1])):
            inputs, items, counts = zip(*alike, strict=True)
            yield Batch(list(inputs), encoder.collate(items), counts[0])


def ready_batches(source: ReadyBatches, limit: int | None, share: Share) -> Iterator[Batch]:
    position = 0
    for number, given in enumerate(source.batches):
        arguments = ready_arguments(given)
        tensors, size = _input_tensors(arguments)
        count = size if limit is None else min(size, limit - position)
        if share.owns(number):
            inputs = [
                Input(position + k, "", False, _row_checksum(tensors, k)) for k in range(count)
            ]
            for entry in inputs:
                share.require_unchanged(entry.input, entry.checksum)
            left = [k for k in range(count) if position + k not in share.done]
            if len(left) < size:
                arguments |= {name: value[left] for name, value in tensors.items()}
            if left:
                yield Batch([inputs[k] for k in left], arguments, share.usable + left[0])
            share.usable += count
        position += count
        if position == limit:
            return


def _input_tensors(arguments: Arguments) -> tuple[dict[str, torch.Tensor], int]:
    """The tensors that have a row for each input, and the number of inputs."""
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
    return tensors, sizes.pop()


def _row_checksum(tensors: Mapping[str, torch.Tensor], row: int) -> str:
    """Without padding, which depends on the rest of the batch."""
    parts = []
    for name, tensor in sorted(tensors.items()):
        values = tensor[row].detach().cpu()
        mask = tensors.get("decoder_" * name.startswith("decoder_") + "attention_mask")
        if name == "labels":
            values = values[values != -100]
        elif mask is not None and mask.ndim == 2 and mask.shape[1] == len(values):
            values = values[mask[row].bool().cpu()]
        parts.append(values.double().numpy().tobytes())
    return checksum(b"".join(parts))
