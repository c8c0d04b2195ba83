"""Notes: what a run tells its user beside the numbers.

Code recognises a note by its `code`, and never by its words, so any sentence can be reworded.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

# The codes that several kinds of run look for. Any other is declared where its note is made.
TRUNCATED = "truncated"
SKIPPED = "skipped"
UNKNOWN_TOKENS = "unknown-tokens"
RELATED_INPUTS = "related-inputs"
HALF_PRECISION = "half-precision"
UNPAIRED = "unpaired"

# An encoder's remark on one input. It completes the sentence "In 3 of the inputs, ...".
UNKNOWN_TOKENS_REMARK = "many of the tokens are unknown to the tokenizer"


@dataclass(frozen=True)
class Note:
    code: str
    text: str
    # Whether it bears on the result, and is therefore also a warning in Python.
    is_warning: bool = False
    # What other sentences need of it, as JSON can store it.
    values: dict[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.text


def warning(code: str, text: str, **values: Any) -> Note:
    """A note that bears on the result."""
    return Note(code, text, is_warning=True, values=values)


def has_note(notes: Iterable[Note], code: str) -> bool:
    return any(note.code == code for note in notes)
