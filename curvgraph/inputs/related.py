"""Which inputs are not independent of each other.

Copies of an input, and inputs that share a passage, have one *source*. A source stays on one side
of a split, and counts once in every test and interval.
"""

import hashlib
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from curvgraph.contents import Chat, Encoded
from curvgraph.geometry.sampling import draw
from curvgraph.notes import RELATED_INPUTS, Note, warning
from curvgraph.statistics.sources import joined_sources

# Counted in UTF-8 and without spaces, this is about 20 English words, which do not recur by chance.
_SHORTEST_PASSAGE_BYTES = 100


@dataclass
class ContentHashes:
    """Hashes of what inputs contain, with the position of the input that contains each."""

    positions: array = field(default_factory=lambda: array("q"))
    hashes: array = field(default_factory=lambda: array("q"))

    def add(self, position: int, contents: Iterable[bytes]) -> None:
        for content in contents:
            self.positions.append(position)
            digest = hashlib.blake2b(content, digest_size=8).digest()
            self.hashes.append(int.from_bytes(digest, signed=True))

    def extend(self, other: "ContentHashes", offset: int) -> None:
        self.positions.extend(position + offset for position in other.positions)
        self.hashes.extend(other.hashes)

    def pairs(self) -> np.ndarray:
        """The distinct rows of (position, hash)."""
        return np.unique(np.column_stack([self.positions, self.hashes]).astype(np.int64), axis=0)


@dataclass
class Relations:
    """What ties the inputs of a run together, gathered as they are read."""

    wholes: ContentHashes = field(
        default_factory=ContentHashes
    )  # Inputs that share one of these are copies.
    passages: ContentHashes = field(default_factory=ContentHashes)

    def add_checksum(self, position: int, checksum: str) -> None:
        self.wholes.add(position, [checksum.encode()])

    def add_content(
        self, position: int, content: Any, cells: Iterable[Any], pieces: Sequence[Encoded]
    ) -> None:
        """Add an input. `cells` are the fields that it was made from, and `pieces` its tokens."""
        parts = list(_parts_of(content))
        texts = [part for part in parts if isinstance(part, str)]
        images = [part.tobytes() for part in parts if isinstance(part, Image.Image)]
        if texts:
            self.wholes.add(position, [b"\0".join([*map(_normalised, texts), *images])])
            self.passages.add(position, images)
        if len(pieces) == 1 and not images:
            arguments = pieces[0].arguments
            tokens = (arguments[name] for name in sorted(arguments) if name.endswith("input_ids"))
            self.wholes.add(position, [repr([ids.tolist() for ids in tokens]).encode()])
        self.passages.add(position, passages_in([*texts, *cells]))

    def extend(self, other: "Relations", offset: int = 0) -> None:
        """Add the inputs of another process, or with an `offset` those of other data."""
        self.wholes.extend(other.wholes, offset)
        self.passages.extend(other.passages, offset)

    def table(self, related: str) -> pd.DataFrame:
        """The columns `copy_of` and `source_input`, by position."""
        copies = self.sources("none" if related == "none" else "copies")
        return pd.DataFrame({"copy_of": copies, "source_input": self.sources(related)})

    def sources(self, related: str) -> pd.Series:
        """For each position, the first position of its source. `related` is the option's value."""
        wholes = self.wholes.pairs()
        positions = np.unique(wholes[:, 0])
        links = [] if related == "none" else [wholes]
        if related == "passages":
            links.append(without_common_passages(self.passages.pairs(), len(positions)))
        members = []
        for pairs in links:
            marked_positions, hashes = pairs.T
            members.append((positions.searchsorted(marked_positions), hashes))
        return pd.Series(positions[joined_sources(len(positions), members)], positions)


def passages_in(cells: Iterable[Any]) -> Iterator[bytes]:
    """The long texts among the cells, and their long lines, without regard to case or spacing."""
    for cell in cells:
        if isinstance(cell, list | tuple | np.ndarray):
            yield from passages_in(cell)
        elif isinstance(cell, str):
            for text in {cell, *cell.splitlines()}:
                passage = _normalised(text)
                if len(passage) >= _SHORTEST_PASSAGE_BYTES:
                    yield passage


def without_common_passages(pairs: np.ndarray, input_count: int) -> np.ndarray:
    """The rows of (position, hash), without the passages that more than half of the inputs have.

    Such a passage, a system prompt for instance, is their common setting and not a source.
    """
    _, passages, counts = np.unique(pairs[:, 1], return_inverse=True, return_counts=True)
    return np.asarray(pairs[2 * counts[passages] <= input_count])


def draw_sources(sources: pd.Series, wanted: int, key: tuple[int, ...]) -> np.ndarray:
    """The positions of about `wanted` inputs, drawn as whole sources, and never all of those."""
    source_ids, sizes = np.unique(sources, return_counts=True)
    # One source that is larger than the whole draw would make up most of it.
    is_small_enough = sizes <= max(wanted, sizes.min())
    count = np.clip(round(wanted / sizes[is_small_enough].mean()), 1, len(source_ids) - 1)
    candidates = source_ids[is_small_enough]
    chosen = candidates[draw(candidates, int(count), key)]
    return np.asarray(sources.index[sources.isin(chosen)])


def describe_sources(sources: Iterable[int], inputs: str = "inputs") -> list[Note]:
    """A note on the inputs that are not independent, if there are any."""
    source_ids = np.asarray(sources)
    count = len(np.unique(source_ids))
    if count == len(source_ids):
        return []
    noun = "source" if count == 1 else "sources"
    text = (
        f"The {len(source_ids):,} {inputs} count as {count:,} independent {noun}, since some are "
        "copies or share a passage."
    )
    return [warning(RELATED_INPUTS, text)]


def _parts_of(content: Any) -> Iterator[Any]:
    """The texts and images in a content. A turn's extras, such as tool calls, count as a text."""
    if isinstance(content, Chat):
        for turn in content.turns:
            yield from turn.parts
            if turn.extras:
                yield repr(turn.extras)
    elif isinstance(content, tuple):
        yield from content
    else:
        yield content


def _normalised(text: str) -> bytes:
    """The text as bytes, without case or spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).encode(errors="replace")
