"""The names in an edge list, where two spellings of one name would make two nodes."""

import re
import unicodedata

import numpy as np

from curvgraph.inputs.numbers import is_number, read_number
from curvgraph.notes import Note

_GAP = re.compile(r"nan|n/?a|null|none|#[a-z/0]+[!?]|#n/a", re.I)
# So many words among numbers are more likely to be slips than names.
_FEW = 4


def merged_spellings(names: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct names, and each given one's number among them.

    An accent may be a character of its own, and pandas and numpy write 7 as 7.0 or 7.000e+00.
    """
    spelled = [unicodedata.normalize("NFC", name) for name in names]
    values = {name: read_number(name, ".") for name in names if not name.isdecimal()}
    if all(
        value is not None and value.is_integer() and abs(value) < 2**53 for value in values.values()
    ):
        spelled = [f"{values[name]:z.0f}" if name in values else name for name in names]
    number: dict[str, int] = {}
    numbers = [number.setdefault(name, len(number)) for name in spelled]
    return list(number), np.array(numbers, np.int64)


def notes_on_names(names: list[str]) -> list[Note]:
    """What may be a slip, though it may as well be meant."""
    words = [name for name in names if not (name.isdecimal() or is_number(name))]
    are_strays = len(words) <= min(_FEW, len(names) // 3)
    odd = words if are_strays else list(filter(_GAP.fullmatch, words))
    notes = [Note("odd-node-name", f"{name!r} is read as the name of a node.") for name in odd[:1]]
    seen: dict[str, str] = {}
    for name in names:
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("0").split())
        if seen.setdefault(folded, name) != name:
            return [
                *notes,
                Note("similar-node-names", f"{seen[folded]!r} and {name!r} are read as two nodes."),
            ]
    return notes
