"""The names in an edge list, where two spellings of one name would make two nodes."""

import re
import unicodedata

import numpy as np

from curvgraph.inputs.numbers import is_number, read_number
from curvgraph.notes import Note

_MISSING_VALUE = re.compile(r"nan|n/?a|null|none|#[a-z/0]+[!?]|#n/a", re.I)
# Up to this many words among numbers are more likely to be slips than names.
_MOST_STRAY_WORDS = 4


def merged_spellings(names: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct names, and the number that each of `names` has among them.

    An accent may be a character of its own, and pandas and numpy write 7 as 7.0 or 7.000e+00.
    """
    spellings = [unicodedata.normalize("NFC", name) for name in names]
    floats = {name: read_number(name, ".") for name in names if not name.isdecimal()}
    if all(
        value is not None and value.is_integer() and abs(value) < 2**53 for value in floats.values()
    ):
        spellings = [f"{floats[name]:z.0f}" if name in floats else name for name in names]
    number_of: dict[str, int] = {}
    numbers = [number_of.setdefault(name, len(number_of)) for name in spellings]
    return list(number_of), np.array(numbers, np.int64)


def notes_on_names(names: list[str]) -> list[Note]:
    """Note the first odd name and the first two similar ones, which may be slips or be meant."""
    words = [name for name in names if not (name.isdecimal() or is_number(name))]
    are_strays = len(words) <= min(_MOST_STRAY_WORDS, len(names) // 3)
    odd_names = words if are_strays else list(filter(_MISSING_VALUE.fullmatch, words))
    notes = []
    if odd_names:
        notes.append(Note("odd-node-name", f"{odd_names[0]!r} is read as the name of a node."))
    first_spellings: dict[str, str] = {}
    for name in names:
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("0").split())
        first_spelling = first_spellings.setdefault(folded, name)
        if first_spelling != name:
            text = f"{first_spelling!r} and {name!r} are read as two nodes."
            notes.append(Note("similar-node-names", text))
            break
    return notes
