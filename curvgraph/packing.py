"""Packed rows: several sequences in one row of a batch, without padding between them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

# In Qwen2-VL and its kin, `position_ids` has a row of text positions before the three rows of the
# rotary embedding.
_ROWS_WITH_TEXT_POSITIONS = 4


class Span(NamedTuple):
    """Where one sequence lies in a batch."""

    row: int
    start: int
    end: int


def packed_spans(arguments: Mapping[str, Any]) -> list[Span]:
    """Find the sequences in a model's arguments. The list is empty unless a row holds several.

    A sequence begins where `position_ids` start again, or as `cu_seq_lens_q` says.
    """
    tokens = arguments.get("input_ids")
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    if getattr(tokens, "ndim", 0) < 2:
        return []
    rows, length = tokens.shape[:2]  # type: ignore[union-attr]
    bounds = arguments.get("cu_seq_lens_q")
    if bounds is not None and rows == 1:
        spans = [Span(0, start, end) for start, end in pairwise(bounds.tolist())]
        return spans if len(spans) > 1 else []
    positions, mask = arguments.get("position_ids"), arguments.get("attention_mask")
    if getattr(positions, "ndim", 0) == 3 and len(positions) == _ROWS_WITH_TEXT_POSITIONS:  # type: ignore[arg-type]
        positions = positions[0]  # type: ignore[index]
    if positions is None or getattr(positions, "shape", ())[1:] != (length,):
        return []
    position_rows = np.broadcast_to(positions.tolist(), (rows, length))
    is_real = np.ones((rows, length), bool)
    if mask is not None and getattr(mask, "shape", None) == (rows, length):
        is_real = np.array(mask.tolist(), bool)
    spans = []
    for row in range(rows):
        spans += _spans_in_row(row, position_rows[row], is_real[row])
    # Packing gives more sequences than rows. If every token starts one, the positions say nothing.
    is_packed = is_real.any(1).sum() < len(spans) < is_real.sum()
    return spans if is_packed else []


def packed_inputs(spans: Iterable[Span]) -> list[Span]:
    """Keep the spans that are inputs. Collators pad a packed row with sequences of one token."""
    return [span for span in spans if span.end - span.start > 1]


def unpacked_rows(tensor: Any, spans: Iterable[Span]) -> list[Any]:
    """Return each input's part of a tensor (rows, n, ...)."""
    return [tensor[row, start:end] for row, start, end in packed_inputs(spans)]


def _spans_in_row(row: int, positions: np.ndarray, is_real: np.ndarray) -> list[Span]:
    """Split a row wherever its positions return to that of its first real token."""
    real_tokens = np.flatnonzero(is_real)
    if not len(real_tokens):
        return []
    starts = real_tokens[positions[real_tokens] == positions[real_tokens[0]]].tolist()
    return [Span(row, start, end) for start, end in pairwise([*starts, int(real_tokens[-1]) + 1])]
