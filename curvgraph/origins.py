"""Where a token comes from in the user's data: its template field, and its characters there."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

UNKNOWN = -1
# A token's origin. `item` is a turn of a chat or an item of a field's list. `start` and `end` count
# the characters of that item, or else of the field or the text.
ORIGIN = np.dtype([("field", object), ("item", np.int32), ("start", np.int32), ("end", np.int32)])


class Piece(NamedTuple):
    """A stretch of a text that has one origin."""

    text: str
    field: str = ""  # the segment of the template field that it belongs to
    item: int = UNKNOWN
    start: int = UNKNOWN  # where it begins in the user's text, if it is no word of the template


class FilledTemplate(str):
    """A text that remembers which of its pieces came from which fields. So does a slice of it."""

    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> Self:
        all_pieces = tuple(pieces)
        text = cls("".join(piece.text for piece in all_pieces))
        text.pieces = all_pieces
        return text

    def __getitem__(self, key: Any) -> str:
        if not isinstance(key, slice) or key.step is not None:
            return super().__getitem__(key)
        start, stop, _ = key.indices(len(self))
        kept = []
        for position, piece in _with_positions(self.pieces):
            cut = max(start - position, 0)
            text = piece.text[cut : max(stop - position, 0)]
            if text or (start <= position <= stop and not piece.text):
                new_start = UNKNOWN if piece.start == UNKNOWN else piece.start + cut
                kept.append(piece._replace(text=text, start=new_start))
        return self.of(kept)

    def with_field_changed(self, field: str, change: Callable[[str], str]) -> Self:
        return self.of(
            piece._replace(text=change(piece.text))
            if piece.field == field and piece.start != UNKNOWN
            else piece
            for piece in self.pieces
        )


def pieces_of(text: str, item: int = UNKNOWN, start: int = 0) -> tuple[Piece, ...]:
    """Return a filled template's pieces, or any other text as one piece with this origin."""
    return text.pieces if isinstance(text, FilledTemplate) else (Piece(text, "", item, start),)


def unknown_origins(count: int) -> np.ndarray:
    return np.array([("", UNKNOWN, UNKNOWN, UNKNOWN)], ORIGIN).repeat(count)


def trace(
    origins: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    pieces: Iterable[Piece],
    position: int = 0,
) -> None:
    """Fill in the origins of those of the `tokens` that overlap the pieces.

    `offsets` (n, 2) are the characters of every token in the text that was tokenized. The pieces
    follow each other in that text from `position` on.
    """
    starts, ends = offsets[tokens].T
    # Some tokenizers give a lone space no width.
    reaches = np.maximum.accumulate(np.maximum(ends, starts + 1))
    # A token that lies across a join goes to the user's text, so that is written last.
    placed = sorted(_with_positions(pieces, position), key=lambda pair: pair[1].start != UNKNOWN)
    for first, piece in placed:
        length = len(piece.text)
        if not length:
            continue
        inside = slice(reaches.searchsorted(first, "right"), starts.searchsorted(first + length))
        origins[tokens[inside]] = (piece.field, piece.item, UNKNOWN, UNKNOWN)
        if piece.start != UNKNOWN:
            for name, characters in (("start", starts), ("end", ends)):
                in_piece = (characters[inside] - first).clip(0, length)
                origins[name][tokens[inside]] = piece.start + in_piece


def _with_positions(pieces: Iterable[Piece], position: int = 0) -> Iterator[tuple[int, Piece]]:
    for piece in pieces:
        yield position, piece
        position += len(piece.text)
