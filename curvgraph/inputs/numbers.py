"""The one grammar for a number in a table, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection

from curvgraph.errors import CurvgraphError

MARKS = {"point": ".", "comma": ","}
_GRAMMARS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:[1-9]\d{{0,2}}(?P<thousands>[{other}\s'])\d{{3}}(?:(?P=thousands)\d{{3}})*+"
        rf"|\d++)(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eE][-+]?\d++)?"
    )
    for mark, other in (".,", ",.")
}
_EITHER_WAY = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def read_number(text: str, decimal_mark: str | None = None) -> float | None:
    """A finite number, or None. Without a `decimal_mark`, a lone point or comma is one."""
    text = text.strip()
    for mark in decimal_mark or (",." if text.count(",") == 1 else ".,"):
        if match := _GRAMMARS[mark].fullmatch(text):
            digits = text.replace(match["thousands"], "") if match["thousands"] else text
            number = float(digits.replace(",", ".").replace("−", "-"))
            return number if math.isfinite(number) else None
    return None


def is_number(value: object) -> bool:
    return read_number(str(value)) is not None


def decimal_mark_of(cells: Collection[str], where: str, chosen: str | None) -> str | None:
    """The mark that settles cells such as 1,250 in one column. None if it has no such cell."""
    if chosen is not None:
        return MARKS[chosen]
    if (doubtful := next(filter(_EITHER_WAY.fullmatch, cells), None)) is None:
        return None
    numbers = list(filter(is_number, cells))
    possible = [m for m in ".," if all(read_number(cell, m) is not None for cell in numbers)]
    if len(possible) == 1:
        return possible[0]
    # A column of nothing but 1.250 and its like was written with three decimals.
    if all("." in cell and "," not in cell for cell in numbers):
        return "."
    point, comma = (f"{read_number(doubtful, mark):g}" for mark in ".,")
    raise CurvgraphError(
        f"The number {doubtful} {where} may be {point} or {comma}: pass --decimal point for the "
        "first, or --decimal comma for the second."
    )
