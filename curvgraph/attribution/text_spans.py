"""Cutting a prompt's context into sentences, lines, paragraphs or the items of a list."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sentencex
from scipy.sparse import csr_array

from curvgraph.attribution.spans import Spans
from curvgraph.contents import Chat, Segments, Text
from curvgraph.errors import CurvgraphError
from curvgraph.origins import UNKNOWN, Piece, pieces_of

_GAPS = {"lines": re.compile(r"\n"), "paragraphs": re.compile(r"\n[^\S\n]*\n")}


class _UserText(NamedTuple):
    """A text of a prompt that comes from the user's data."""

    piece: Piece
    role: str  # of its turn, or `text` outside a chat


def text_spans(prompt: Text, segments: Segments, context: str | None, unit: str | None) -> Spans:
    """Cut the segment `context` into this `unit`. Raises with the reason if it has no text."""
    texts = list(dict.fromkeys(_user_texts(prompt)))
    scored = _context_among(texts, context, unit)
    origins = segments.origins[: segments.prompt]
    tokens_by_text = defaultdict(list)
    for token, (field, item, start, _) in enumerate(origins.tolist()):
        if start != UNKNOWN:
            tokens_by_text[field, item].append(token)
    # A token may begin with the space after the span before, so its last character counts.
    last_characters = np.maximum(origins["end"] - 1, origins["start"])

    rows: list[dict[str, Any]] = []
    span_of_token = np.full(len(origins), UNKNOWN)
    first_number = 0
    for text in scored:
        piece = text.piece
        bounds = span_bounds(piece, unit)
        tokens = np.array(tokens_by_text[piece.field, piece.item], int)
        characters = last_characters[tokens] - piece.start
        span_in_text = np.searchsorted([start for start, _ in bounds[1:]], characters, "right")
        span_in_text[(characters < 0) | (characters >= len(piece.text))] = UNKNOWN
        for k, (start, end) in enumerate(bounds):
            if (span_in_text == k).any():  # A truncation may have left it no token.
                span_of_token[tokens[span_in_text == k]] = len(rows)
                rows.append(_row(first_number + k, text, start, end))
        # An empty item keeps its number, so that a span's number is that of its item.
        first_number += 1 if _is_one_span(piece, unit) else len(bounds)
    if not rows:
        raise CurvgraphError(f"it has no text in its {context or 'prompt'}")

    # What separates a list's items is removed with the item before it.
    is_separator = (origins["field"] == context) & (origins["start"] == UNKNOWN)
    for token in np.flatnonzero(is_separator[1:]) + 1:
        span_of_token[token] = span_of_token[token - 1]
    tokens = np.flatnonzero(span_of_token != UNKNOWN)
    entries = np.ones(len(tokens)), (tokens, span_of_token[tokens])
    question = " ".join(text.piece.text for text in texts if text not in scored)
    return Spans(
        rows, csr_array(entries, (len(origins), len(rows))), np.arange(len(rows)), question
    )


def span_bounds(piece: Piece, unit: str | None) -> list[tuple[int, int]]:
    """Return the start and the end of each span of a text, without the space around it."""
    text = piece.text
    if _is_one_span(piece, unit):
        starts = []
    elif unit in _GAPS:
        starts = [gap.end() for gap in _GAPS[unit].finditer(text)]
    else:
        starts = [part["start_index"] for part in sentencex.get_sentence_boundaries("en", text)]
    bounds = []
    for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
        part = text[start:end]
        if part.strip():
            bounds.append((end - len(part.lstrip()), start + len(part.rstrip())))
    return bounds


def _is_one_span(piece: Piece, unit: str | None) -> bool:
    """Whether this is an item of a list that is not to be cut further."""
    return unit is None and bool(piece.field) and piece.item != UNKNOWN


def _user_texts(prompt: Text) -> Iterator[_UserText]:
    if isinstance(prompt, Chat):
        pieces_by_role = [
            (turn.role, pieces)
            for number, turn in enumerate(prompt.turns)
            for _, pieces in turn.texts_with_pieces(number)
        ]
    else:
        assert isinstance(prompt, str)
        pieces_by_role = [("text", pieces_of(prompt))]
    for role, pieces in pieces_by_role:
        yield from (_UserText(piece, role) for piece in pieces if piece.start != UNKNOWN)


def _context_among(
    texts: list[_UserText], context: str | None, unit: str | None
) -> list[_UserText]:
    if context is not None:
        return [text for text in texts if context in (text.piece.field, text.role, "prompt")]
    if len(texts) > 1 and texts[-1].role == "user" and len(span_bounds(texts[-1].piece, unit)) == 1:
        return texts[:-1]  # The last turn is the question.
    return texts


def _row(number: int, text: _UserText, start: int, end: int) -> dict[str, Any]:
    piece = text.piece
    return {
        "span": number,
        "text": piece.text[start:end],
        "segment": piece.field or text.role,
        "item": None if piece.item == UNKNOWN else piece.item,
        "start": piece.start + start,
        "end": piece.start + end,
    }
