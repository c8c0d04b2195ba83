"""Batches of model arguments that the user prepared, as numbered inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from curvgraph.contents import NO_LABEL, Arguments
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import Input, InputBatch, Progress
from curvgraph.inputs.sources import ReadyBatches, checksum
from curvgraph.packing import packed_inputs, packed_spans

_PER_TOKEN_ARGUMENTS = (
    "input_ids",
    "inputs_embeds",
    "token_type_ids",
    "mm_token_type_ids",
    "cross_attention_mask",
    "position_ids",
    "special_tokens_mask",
    "attention_mask",
)


@dataclass
class ReadyLoader(Progress):
    """Numbers the inputs of ready batches, as `Loader` does the rows of a table."""

    source: ReadyBatches
    limit: int | None
    # Divides a batch into single inputs, if the model must run on them one at a time.
    divided: Callable[[Arguments], Iterable[Arguments]] = lambda batch: [batch]

    def batches(self) -> Iterator[InputBatch]:
        """This process's batches, without the inputs that are done."""
        start = 0
        padded = map(_padded_on_the_right, self.source.batches)
        divided = chain.from_iterable(map(self.divided, padded))
        unpacked = chain.from_iterable(map(_unpacked, divided))
        for number, arguments in enumerate(unpacked):
            tensors, size = _input_tensors(arguments)
            count = size if self.limit is None else min(size, self.limit - start)
            pending = self._pending_inputs(tensors, start, count) if self.owns(number) else {}
            if pending:
                kept_rows = {}
                if len(pending) < size:
                    kept_rows = {name: tensor[list(pending)] for name, tensor in tensors.items()}
                yield InputBatch(list(pending.values()), arguments | kept_rows)
            start += count
            if start == self.limit:
                return

    def _pending_inputs(
        self, tensors: Mapping[str, torch.Tensor], start: int, count: int
    ) -> dict[int, Input]:
        """Count a batch's first `count` inputs, and return those that are not done, by row."""
        pending = {}
        for row in range(count):
            position = start + row
            digest = _row_checksum(tensors, row)
            order = self.count(position, digest)
            if position not in self.done:
                pending[row] = Input(position, "", truncated=False, checksum=digest, order=order)
        return pending


def _padded_on_the_right(batch: Mapping[str, Any]) -> Arguments:
    """A user's batch with its padding moved to the right, where it changes no position."""
    arguments = {
        name: torch.as_tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }
    for prefix in ("", "decoder_"):
        mask = arguments.get(f"{prefix}attention_mask")
        has_tokens = any(prefix + name in arguments for name in ("input_ids", "inputs_embeds"))
        if not has_tokens or not isinstance(mask, torch.Tensor) or mask.ndim != 2:
            continue
        order = torch.argsort((mask == 0).int(), dim=1, stable=True)
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        for name in _PER_TOKEN_ARGUMENTS:
            if (tensor := arguments.get(prefix + name)) is not None:
                arguments[prefix + name] = tensor.expand(len(mask), *tensor.shape[1:])[rows, order]
    return arguments


def _unpacked(batch: Arguments) -> Iterator[Arguments]:
    """The batch, or each of its inputs alone if a row holds several and their positions restart."""
    spans = packed_spans(batch)
    if not spans:
        yield batch
        return
    shape = batch.get("input_ids", batch.get("inputs_embeds")).shape[:2]  # type: ignore[union-attr]
    positions = batch.get("position_ids")
    if positions is not None and positions.ndim == 2:
        batch = batch | {"position_ids": positions.expand(shape)}
    for row, start, end in packed_inputs(spans):
        yield {
            name: _slice_argument(name, value, row, slice(start, end), shape)
            for name, value in batch.items()
            if not name.startswith(("cu_seq", "max_length_", "seq_idx"))
        }


def _slice_argument(name: str, value: Any, row: int, tokens: slice, shape: torch.Size) -> Any:
    """The part of a packed batch's argument that belongs to one input."""
    if name == "position_ids" and getattr(value, "ndim", 0) == 3:
        return value[:, row : row + 1, tokens]
    if not isinstance(value, torch.Tensor) or value.shape[:1] != shape[:1]:
        return value
    value = value[row : row + 1]
    if name == "attention_mask" and value.ndim > 2:
        return value[..., tokens, tokens]
    return value[:, tokens] if value.shape[1:2] == shape[1:] else value


def _input_tensors(arguments: Arguments) -> tuple[dict[str, torch.Tensor], int]:
    """The tensors that have a row for each input, and the number of inputs."""
    # Flat input_ids are kept, so that they are refused below.
    tensors = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, torch.Tensor) and value.ndim >= (1 if name == "input_ids" else 2)
    }
    ids = tensors.get("input_ids")
    if ids is not None and ids.shape[:-1] == (1,):
        # Every tensor belongs to that one input, however many images it has.
        in_one_row = {
            name: tensor if len(tensor) == 1 else tensor[None] for name, tensor in tensors.items()
        }
        return in_one_row, 1
    sizes = {len(tensor) for tensor in tensors.values()}
    if len(sizes) != 1 or any(tensor.ndim < 2 for tensor in tensors.values()):
        shapes = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise CurvgraphError(
            f"A batch's tensors do not share a first axis of inputs ({shapes}): "
            "give each the shape (inputs, ...)."
        )
    return tensors, sizes.pop()


def _row_checksum(tensors: Mapping[str, torch.Tensor], row: int) -> str:
    """The checksum of one input, without its padding, which depends on the rest of the batch."""
    parts = []
    for name, tensor in sorted(tensors.items()):
        values = tensor[row].detach().cpu()
        prefix = "decoder_" if name.startswith("decoder_") else ""
        mask = tensors.get(f"{prefix}attention_mask")
        if name == "labels":
            values = values[values != NO_LABEL]
        elif mask is not None and mask.ndim == 2 and mask.shape[1] == len(values):
            values = values[mask[row].bool().cpu()]
        parts.append(values.double().numpy().tobytes())
    return checksum(b"".join(parts))
