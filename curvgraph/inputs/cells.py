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

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.limits import RECORD_LIMIT, is_too_deep, is_too_long

_WITHOUT_SPACES = re.compile("[\u0e00-\U0010ffff]")
_OPENS_A_STRUCTURE = re.compile(r"\s*[\[{]")


def plain(name: str) -> str:
    return name.strip().casefold()


def quoted_list(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(repr(name[:40]) for name in names[:most]) + (", ..." if names[most:] else "")


def is_prose(values: Sequence[Any], words: int = 3) -> bool:
    """Whether the values are running text, in a script with spaces or without."""
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    lengths = [max(len(t.split()), len(_WITHOUT_SPACES.findall(t)) / 2) for t in texts]
    return bool(lengths) and fmean(lengths) >= words


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def as_text(value: Any) -> str:
    """The cell as a text, which is empty if it is missing. Raises with the reason if it is none."""
    if isinstance(value, list | tuple | Mapping | bytes | np.ndarray):
        raise CurvgraphError(f"it is a {type(value).__name__}, not a text")
    if not isinstance(value, str):  # JSON gives 42 for the text "42".
        return "" if is_missing(value) else str(value)
    if is_too_long(value):
        raise CurvgraphError(f"it is longer than the limit of {RECORD_LIMIT}")
    return value.encode(errors="replace").decode()


def filled_text(value: Any, what: str = "text") -> str:
    if not (text := as_text(value)).strip():
        raise CurvgraphError(f"the {what} is empty")
    return text


def structure_in(value: Any) -> Any:
    """A list or a record, also from the JSON or the Python notation that a CSV file holds.

    Any other value is returned as it is.
    """
    if isinstance(value, str) and _OPENS_A_STRUCTURE.match(value):
        with warnings.catch_warnings(action="ignore"):
            for parse in (json.loads, _python_literal):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return value if is_too_deep(parsed := parse(value)) else parsed
    if isinstance(value, np.ndarray) and value.ndim == 1:  # pandas reads Parquet's lists so.
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _python_literal(text: str) -> Any:
    """Parse a literal. numpy prints no commas, and Python would join such strings into one."""
    item_ends = r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\d++(?:\.\d*+)?+|\})(\s++(?=['"{\d]))?"""
    return ast.literal_eval(re.sub(item_ends, lambda m: m[1] + "," * bool(m[2]), text.strip()))
