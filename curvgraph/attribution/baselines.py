"""Ways of scoring spans that need no model, and so show what attention must beat."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from curvgraph.attribution.spans import Spans
from curvgraph.inputs.references import contains_words, words_in

# A word of the question counts this much, beside a word of the answer.
_QUESTION_WEIGHT = 0.25


def matching_words(spans: Spans, answer: str) -> np.ndarray:
    """Score each span by the words that it shares with the answer and with the question."""
    with_question = _shared_words(spans, spans.question)
    return np.asarray(_shared_words(spans, answer) + _QUESTION_WEIGHT * with_question)


def _shared_words(spans: Spans, text: str) -> np.ndarray:
    """Add up the words that each span shares with the text, by their inverse span frequency."""
    words = set(words_in(text))
    shared = [sorted(words.intersection(words_in(row["text"]))) for row in spans.rows]
    frequency = Counter(word for span_words in shared for word in span_words)
    weight = {word: math.log((len(shared) + 1) / count) for word, count in frequency.items()}
    return np.array([sum(weight[word] for word in span_words) for span_words in shared], float)


def nearness_to_centre(spans: Spans) -> np.ndarray:
    """Score each region by how near the centre of its image it lies."""
    images = np.array([row["item"] for row in spans.rows])
    places = np.array([(row["row"], row["column"]) for row in spans.rows], float)
    for image in np.unique(images):
        places[images == image] -= places[images == image].mean(0)
    patch_counts = spans.by_group(np.ones(len(places)))
    return np.asarray(-np.hypot(*(spans.by_group(places.T) / patch_counts)))


def span_with_reference(spans: Spans, references: Sequence[str]) -> int | None:
    """Find the index of the span that holds a reference. Of several, the question decides."""
    holds_reference = [
        any(contains_words(row["text"], reference) for reference in references)
        for row in spans.rows
    ]
    if not any(holds_reference):
        return None
    return int(np.where(holds_reference, _shared_words(spans, spans.question), -1).argmax())
