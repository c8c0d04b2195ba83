"""Replacing and swapping the words of a text."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import numpy as np

from curvgraph.contents import ALL_SEGMENTS, with_texts
from curvgraph.errors import CurvgraphError
from curvgraph.models.generation import Answerer
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.options.declaring import option
from curvgraph.probes.base import TEXT_PREDICTOR, Batch, Measurement, Probe

_FILLER = "AAA"


class WordSwap(Probe):
    """Accuracy or perplexity with a share of the words replaced by "AAA" (`replace`), or swapped
    with one another (`swap`).
    """

    name = "word-swap"
    needs = (TEXT_PREDICTOR,)
    is_quick = True
    replace: float = option(0.04, low=0, high=1)
    swap: float = option(0.4, low=0, high=1)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        encoder = batch.encoder
        assert isinstance(encoder, TextEncoder)
        contents = [sample.content for sample in batch.inputs]
        contents = [
            _part_that_is_read(content, encoder) if isinstance(content, str) else content
            for content in contents
        ]
        segments = batch.segment.split(":") if batch.segment else []
        if segments[:1] == ["answer"] and batch.encoded[0].answer is not None:
            # A generated answer changes only through its prompt, or through a field of that.
            segments = [name for name in segments if name not in ALL_SEGMENTS]
        segment = segments[0] if segments else None
        for name, change, share in (
            ("replace", replaced, self.replace),
            ("swap", swapped, self.swap),
        ):
            changed = (
                with_texts(content, partial(change, share=share, generator=generator), segment)
                for content, generator in zip(contents, batch.generators(name), strict=True)
            )
            encoded = encoder.completed(list(map(encoder.encode, changed)))
            arguments = encoder.collate([encoding.arguments for encoding in encoded])
            yield from batch.scored(arguments, name, share, encoded)


def replaced(text: str, share: float, generator: np.random.Generator) -> str:
    """Replace a random sample of the words by the filler."""
    parts = _split(text)
    for place in _draw_words(parts, share, fewest=1, generator=generator):
        parts[place] = _FILLER
    return "".join(parts)


def swapped(text: str, share: float, generator: np.random.Generator) -> str:
    """Rotate a random sample of the words in one cycle, so that none stays in its place."""
    parts = _split(text)
    places = _draw_words(parts, share, fewest=2, generator=generator)
    for place, word in zip(places, [parts[k] for k in np.roll(places, 1)], strict=True):
        parts[place] = word
    return "".join(parts)


def _split(text: str) -> list[str]:
    """Split a text so that its words are at the odd indices, between their spaces."""
    return re.split(r"(\S+)", text)


def _draw_words(
    parts: list[str], share: float, fewest: int, generator: np.random.Generator
) -> np.ndarray:
    """Sample the indices of words in `parts`.

    Their count is rounded at random, so that it is right on average. A count below `fewest` is
    rounded to 0 or to `fewest`.
    """
    word_count = len(parts) // 2
    unit = fewest if share * word_count < fewest else 1
    count = unit * int(share * word_count / unit + generator.random())
    return 2 * generator.permutation(word_count)[:count] + 1


def _part_that_is_read(text: str, encoder: TextEncoder) -> str:
    """Cut a text at the truncation, so that a swap cannot bring in words from beyond it."""
    if isinstance(encoder, Answerer) or not encoder.encode(text).truncated:
        return text

    def overflows(end: int) -> bool:
        try:
            return encoder.encode(text[:end]).truncated
        except CurvgraphError:  # This start of the text has no tokens.
            return False

    ends = [word.end() for word in re.finditer(r"\S+", text)]
    first_overflowing = bisect_left(ends, True, key=overflows)
    return text[: ends[first_overflowing]]
