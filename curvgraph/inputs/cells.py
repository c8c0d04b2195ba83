"""One cell of a table, whether it came from JSON, from Python or as the text of a CSV file."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import Image

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.limits import RECORD_LIMIT, is_too_deep, is_too_long
from curvgraph.origins import FilledTemplate

# The range from Thai upward includes the scripts that put no spaces between words.
_UNSPACED_CHARACTER = re.compile("[\u0e00-\U0010ffff]")
_OPENS_A_STRUCTURE = re.compile(r"\s*[\[{]")
# A string, a number or the end of a record, and the gap after it if another item follows at once.
_ITEM_AND_GAP = r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\d++(?:\.\d*+)?+|\})(\s++(?=['"{\d]))?"""


def normalised_name(name: str) -> str:
    """The name in lowercase and without surrounding spaces, which is how names are compared."""
    return name.strip().casefold()


def quoted_list(names: Sequence[str], most: int = 20) -> str:
    """The first `most` names in quotes, for a message."""
    ellipsis = ", ..." if len(names) > most else ""
    return ", ".join(repr(name[:40]) for name in names[:most]) + ellipsis


def is_prose(values: Sequence[Any], words: int = 3) -> bool:
    """Whether the values are running text, with at least so many `words` on average.

    In a script without spaces, two characters count as a word.
    """
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    word_counts = [
        max(len(text.split()), len(_UNSPACED_CHARACTER.findall(text)) / 2) for text in texts
    ]
    return bool(word_counts) and fmean(word_counts) >= words


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def as_text(value: Any) -> str:
    """The cell as a text, or "" if it is missing. Raises with the reason if it cannot be a text."""
    if isinstance(value, list | tuple | Mapping | bytes | np.ndarray):
        raise CurvgraphError(f"it is a {type(value).__name__}, not a text")
    if isinstance(value, Image):
        raise CurvgraphError("it is an image, not a text")
    if not isinstance(value, str):  # JSON gives 42 for the text "42".
        return "" if is_missing(value) else str(value)
    if is_too_long(value):
        raise CurvgraphError(f"it is longer than the limit of {RECORD_LIMIT}")
    return value if isinstance(value, FilledTemplate) else value.encode(errors="replace").decode()


def filled_text(value: Any, what: str = "text") -> str:
    """The cell as a text. Raises if it is empty, and calls it `what` in the reason."""
    text = as_text(value)
    if not text.strip():
        raise CurvgraphError(f"the {what} is empty")
    return text


def structure_in(value: Any) -> Any:
    """The list or record in a cell, which a CSV file may hold as JSON or in Python's notation.

    Any other value is returned as it is.
    """
    if isinstance(value, str) and _OPENS_A_STRUCTURE.match(value):
        with warnings.catch_warnings(action="ignore"):
            for parse in (json.loads, _python_literal):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    parsed = parse(value)
                    return value if is_too_deep(parsed) else parsed
    if isinstance(value, np.ndarray) and value.ndim == 1:  # as pandas reads Parquet's lists
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _python_literal(text: str) -> Any:
    """Parse a Python literal, after adding the commas that NumPy leaves out when it prints.

    Without them, Python would join neighbouring strings into one.
    """

    def with_comma(match: re.Match[str]) -> str:
        item, gap = match.groups()
        return f"{item}," if gap else item

    return ast.literal_eval(re.sub(_ITEM_AND_GAP, with_comma, text.strip()))
