"""The user's own columns: kept as text while a profile runs, and typed when it ends."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from curvgraph.inputs.cells import is_missing

_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d{1,2})?")


def stored_text(value: Any, class_names: Sequence[str] | None) -> str | None:
    """The text that the journal keeps for a cell, or None if the cell is missing."""
    if class_names and isinstance(value, int):
        value = class_names[value] if value >= 0 else None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | Mapping):
        value = json.dumps(value, ensure_ascii=False, default=lambda part: type(part).__name__)
    elif isinstance(value, Image.Image):  # Its text would hold a memory address, which changes.
        value = "an image"
    return None if is_missing(value) else str(value).encode(errors="replace").decode()


def settled_types(
    columns: Mapping[str, str | None], details: Callable[[], Iterable[Any]]
) -> dict[str, str]:
    """Give each column of texts the narrowest type that loses nothing."""
    return {
        name: known_type
        or _narrowest_type(input_details["cells"].get(name) for input_details in details())
        for name, known_type in columns.items()
    }


def _narrowest_type(cells: Iterator[str | None]) -> str:
    """The name of the narrowest pandas type that holds all these cells."""
    distinct_cells: set[str | None] = set()
    for cell in cells:
        if cell is not None and not _is_truth_value(cell) and not _DECIMAL.fullmatch(cell):
            return "str"
        distinct_cells.add(cell)
    has_missing = None in distinct_cells
    texts = [cell for cell in distinct_cells if cell is not None]
    if all(map(_is_truth_value, texts)):
        return "boolean" if has_missing else "bool"
    # Different texts must stay different: the sections 1.1 and 1.10 are not one number.
    if not all(map(_DECIMAL.fullmatch, texts)) or len(set(map(float, texts))) < len(texts):
        return "str"
    return "int64" if all(map(_WHOLE.fullmatch, texts)) and not has_missing else "float64"


def _is_truth_value(text: str) -> bool:
    return text.lower() in ("true", "false")


def typed(cell: Any, kind: str) -> Any:
    """Convert a stored cell to a value of the pandas type `kind`."""
    if kind == "str":
        return cell or ""
    if kind in ("bool", "boolean"):
        return None if cell is None else cell.lower() == "true"
    if cell is None:
        return math.nan
    return int(cell) if kind == "int64" else float(cell)
