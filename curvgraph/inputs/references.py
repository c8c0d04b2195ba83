"""Reference answers, and whether a generated answer gives one of them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from curvgraph.inputs.cells import is_missing, structure_in
from curvgraph.inputs.label_values import spelled

REFERENCE_NAMES = ("answers", "answer", "references", "reference")
_ARTICLES = ("a", "an", "the")
# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")


def references_in(cell: Any) -> list[str]:
    """The answers in a cell: one, a list, or a record as in SQuAD and TriviaQA."""
    cell = structure_in(cell)
    if isinstance(cell, Mapping):
        cell = [cell.get(key) for key in ("text", "value", "aliases")]
    if isinstance(cell, list):
        return [answer for item in cell for answer in references_in(item)]
    return [] if is_missing(cell) else [spelled(cell) if isinstance(cell, float) else str(cell)]


def is_correct(answer: str, references: Sequence[str]) -> bool:
    """Whether the answer contains a reference's words, but for case, punctuation and articles."""

    def contains(reference: str) -> bool:
        dropped = _ARTICLES if _words(reference, _ARTICLES) else ()  # The answer may be option A.
        wanted = _words(reference, dropped)
        return f" {wanted} " in f" {_words(answer, dropped)} " if wanted else reference in answer

    return any(map(contains, references))


def _words(text: str, dropped: Sequence[str]) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(c for c in text if unicodedata.category(c)[0] not in "PS")
    return " ".join(word for word in _UNSPACED.sub(r" \1 ", text).split() if word not in dropped)
