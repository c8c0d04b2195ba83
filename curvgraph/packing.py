"""Packed rows: several sequences in one row of a batch, without padding between them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

# Qwen2-VL and its kin put the text's own positions before the three of their rotary embedding.
_ROWS_WITH_TEXT_POSITIONS = 4


class Span(NamedTuple):
    """Where one sequence lies in a batch."""

    row: int
    start: int
    end: int


def packed_spans(arguments: Mapping[str, Any]) -> list[Span]:
    """The sequences of a model's arguments, if some row holds several. Else the list is empty.

    A sequence begins where `position_ids` start again, or as `cu_seq_lens_q` says.
    """
    tokens = arguments.get("input_ids")
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    if getattr(tokens, "ndim", 0) < 2:
        return []
    rows, length = tokens.shape[:2]  # type: ignore[union-attr]
    if (bounds := arguments.get("cu_seq_lens_q")) is not None and rows == 1:
        spans = [Span(0, start, end) for start, end in pairwise(bounds.tolist())]
        return spans if len(spans) > 1 else []
    positions, mask = arguments.get("position_ids"), arguments.get("attention_mask")
    if getattr(positions, "ndim", 0) == 3 and len(positions) == _ROWS_WITH_TEXT_POSITIONS:  # type: ignore[arg-type]
        positions = positions[0]  # type: ignore[index]
    if positions is None or getattr(positions, "shape", ())[1:] != (length,):
        return []
    numbers = np.broadcast_to(positions.tolist(), (rows, length))
    is_real = np.ones((rows, length), bool)
    if mask is not None and getattr(mask, "shape", None) == (rows, length):
        is_real = np.array(mask.tolist(), bool)
    spans = [span for row in range(rows) for span in _spans_in(row, numbers[row], is_real[row])]
    return spans if is_real.any(1).sum() < len(spans) < is_real.sum() else []


def packed_inputs(spans: Iterable[Span]) -> list[Span]:
    """The spans that are inputs. Collators pad a packed row with sequences of one token."""
    return [span for span in spans if span.end - span.start > 1]


def unpacked_rows(tensor: Any, spans: Iterable[Span]) -> list[Any]:
    """Each input's part of a tensor (rows, n, ...)."""
    return [tensor[row, start:end] for row, start, end in packed_inputs(spans)]


def _spans_in(row: int, positions: np.ndarray, is_real: np.ndarray) -> list[Span]:
    if not len(real := np.flatnonzero(is_real)):
        return []
    starts = real[positions[real] == positions[real[0]]].tolist()
    return [Span(row, start, end) for start, end in pairwise([*starts, int(real[-1]) + 1])]
