"""Cutting an input's context into spans of text or into patches, and finding their tokens."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sentencex
from PIL import Image
from scipy.sparse import csr_array

from curvgraph.contents import Chat, Encoded, Segments, Text, images_in, patch_name, split_answer
from curvgraph.errors import CurvgraphError
from curvgraph.models.patches import Patches, PatchFinder, centres_of
from curvgraph.origins import UNKNOWN, Piece, pieces_of

# One patch is too small to matter alone, so an image's patches are removed in a grid of regions.
REGIONS_PER_SIDE = 4
_GAPS = {"lines": re.compile(r"\n"), "paragraphs": re.compile(r"\n[^\S\n]*\n")}


@dataclass(frozen=True)
class Spans:
    """The spans of one input. A *group* is what is removed at once: a span, or a region."""

    rows: list[dict[str, Any]]  # each span's cells in sources.csv, apart from those of its score
    shares: csr_array  # (tokens of the prompt, spans): how attention to a token divides among them
    group_of_span: np.ndarray
    question: str = ""  # the user's text in the prompt outside the context

    @property
    def group_count(self) -> int:
        return int(self.group_of_span.max()) + 1

    def by_group(self, scores: np.ndarray) -> np.ndarray:
        """Add up scores (..., spans) within each group."""
        return np.asarray(
            (scores.reshape(-1, len(self.rows)) @ self._membership).reshape(*scores.shape[:-1], -1)
        )

    def tokens_by_group(self) -> list[np.ndarray]:
        """Return each group's tokens. A token that lies across groups goes to its main one."""
        shares = self.shares @ self._membership
        tokens = np.flatnonzero(shares.sum(1))
        groups = np.ravel(shares[tokens].argmax(1))
        return [tokens[groups == group] for group in range(self.group_count)]

    @property
    def _membership(self) -> csr_array:
        count = len(self.rows)
        return csr_array((np.ones(count), (np.arange(count), self.group_of_span)))


@dataclass(frozen=True)
class SpanFinder:
    context: str | None  # the segment to cut, or None for the prompt without a lone question
    unit: str | None  # sentences, lines or paragraphs
    patch_finder: PatchFinder

    def spans(self, content: Text, encoded: Encoded) -> Spans:
        """Find an input's spans. Raises with the reason if it has none."""
        assert encoded.segments is not None
        prompt, _ = split_answer(content)
        if self.context != "image":
            return self._text_spans(prompt, encoded.segments)
        images = images_in(prompt)
        if not images:
            raise CurvgraphError("it has no image")
        patches = self.patch_finder.patches(encoded, images)
        return _patch_spans(images, patches, encoded.segments.prompt)

    def _text_spans(self, prompt: Text, segments: Segments) -> Spans:
        texts = list(dict.fromkeys(_users_texts(prompt)))
        context = [text for text in texts if self._is_context(*text, texts)]
        origins = segments.origins[: segments.prompt]
        tokens_of_text = defaultdict(list)
        for token, (field, item, start, _) in enumerate(origins.tolist()):
            if start != UNKNOWN:
                tokens_of_text[field, item].append(token)
        rows: list[dict[str, Any]] = []
        span_of_token = np.full(len(origins), UNKNOWN)
        number = 0
        for segment, piece in context:
            tokens = np.array(tokens_of_text[piece.field, piece.item], int)
            # A token may begin with the space after the span before, so its last character counts.
            characters = np.maximum(origins["end"][tokens] - 1, origins["start"][tokens])
            characters -= piece.start
            is_inside = (characters >= 0) & (characters < len(piece.text))
            bounds = self._cut(piece)
            starts = [start for start, _ in bounds[1:]]
            span_in_piece = np.searchsorted(starts, characters, "right")
            for k, (start, end) in enumerate(bounds):
                tokens_of_span = tokens[is_inside & (span_in_piece == k)]
                if len(tokens_of_span):  # A truncation may have left none.
                    span_of_token[tokens_of_span] = len(rows)
                    rows.append(_text_row(number + k, segment, piece, start, end))
            number += max(len(bounds), self._is_one_span(piece))
        if not rows:
            raise CurvgraphError(f"it has no text in its {self.context or 'prompt'}")
        # What separates a list's items is removed with the item before it.
        is_separator = (origins["field"] == self.context) & (origins["start"] == UNKNOWN)
        for token in np.flatnonzero(is_separator[1:]) + 1:
            span_of_token[token] = span_of_token[token - 1]
        tokens = np.flatnonzero(span_of_token != UNKNOWN)
        entries = np.ones(len(tokens)), (tokens, span_of_token[tokens])
        in_context = set(context)
        question = " ".join(text[1].text for text in texts if text not in in_context)
        shares = csr_array(entries, (len(origins), len(rows)))
        return Spans(rows, shares, np.arange(len(rows)), question)

    def _is_context(self, segment: str, piece: Piece, texts: Sequence[tuple[str, Piece]]) -> bool:
        if self.context is not None:
            is_in_role = bool(piece.field) and self.context in ("user", "text")
            return self.context in (segment, "prompt") or is_in_role
        # A last turn of one span is the question, and what comes before it is the context.
        is_last_turn = len(texts) > 1 and (segment, piece) == texts[-1] and segment == "user"
        return not (is_last_turn and len(self._cut(piece)) == 1)

    def _is_one_span(self, piece: Piece) -> bool:
        """Whether this is an item of a list that is not to be cut further."""
        return self.unit is None and bool(piece.field) and piece.item != UNKNOWN

    def _cut(self, piece: Piece) -> list[tuple[int, int]]:
        """Return the start and the end of each span of a text, without the space around it."""
        text = piece.text
        if self._is_one_span(piece):
            starts = []
        elif self.unit in _GAPS:
            starts = [gap.end() for gap in _GAPS[self.unit].finditer(text)]
        else:
            starts = [part["start_index"] for part in sentencex.get_sentence_boundaries("en", text)]
        bounds = []
        for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
            part = text[start:end]
            if part.strip():
                bounds.append((end - len(part.lstrip()), start + len(part.rstrip())))
        return bounds


def _users_texts(prompt: Text) -> Iterator[tuple[str, Piece]]:
    """Yield each text of a prompt that comes from the user's data, with its narrowest segment."""
    if isinstance(prompt, Chat):
        named_pieces = [
            (turn.role, pieces)
            for number, turn in enumerate(prompt.turns)
            for _, pieces in turn.texts_with_pieces(number)
        ]
    else:
        assert isinstance(prompt, str)
        named_pieces = [("text", pieces_of(prompt))]
    for name, pieces in named_pieces:
        for piece in pieces:
            if piece.start != UNKNOWN:
                yield piece.field or name, piece


def _text_row(number: int, segment: str, piece: Piece, start: int, end: int) -> dict[str, Any]:
    return {
        "span": number,
        "text": piece.text[start:end],
        "segment": segment,
        "item": None if piece.item == UNKNOWN else piece.item,
        "start": piece.start + start,
        "end": piece.start + end,
    }


def _patch_spans(images: Sequence[Image.Image], patches: Sequence[Patches], tokens: int) -> Spans:
    """Make a span of each patch of the finest grid. A coarser token divides among those in it."""
    rows: list[dict[str, Any]] = []
    entries = []
    for number, (image, (positions, boxes, places)) in enumerate(zip(images, patches, strict=True)):
        is_fine = places[:, 0] != UNKNOWN
        grid_places, first_tokens = np.unique(places[is_fine], axis=0, return_index=True)
        grid_boxes = boxes[is_fine][first_tokens]
        x, y = centres_of(grid_boxes).T
        left, top, right, bottom = boxes.T[..., None]
        token, patch = np.nonzero((left <= x) & (x < right) & (top <= y) & (y < bottom))
        entries.append((1 / np.bincount(token)[token], positions[token], len(rows) + patch))
        grid = grid_places.max(0) + 1
        region_places = grid_places * np.minimum(grid, REGIONS_PER_SIDE) // grid
        _, regions = np.unique(region_places @ [REGIONS_PER_SIDE, 1], return_inverse=True)
        regions += rows[-1]["region"] + 1 if rows else 0
        pixels = np.rint(grid_boxes.clip(0, 1) * np.tile(image.size, 2)).astype(int)
        for (row, column), region, box in zip(
            grid_places.tolist(), regions.tolist(), pixels.tolist(), strict=True
        ):
            rows.append(
                {"span": len(rows), "text": patch_name(row, column), "segment": "image"}
                | {"item": number, "row": row, "column": column, "region": region}
                | dict(zip(("left", "top", "right", "bottom"), box, strict=True))
            )
    shares, *indices = map(np.concatenate, zip(*entries, strict=True))
    return Spans(
        rows,
        csr_array((shares, indices), (tokens, len(rows))),
        group_of_span=np.array([row["region"] for row in rows]),
    )
