"""The one grammar for a number in a table, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection

from curvgraph.errors import CurvgraphError

MARKS = {"point": ".", "comma": ","}
# The grammar for each decimal mark. The other mark, a space or an apostrophe may group thousands.
_GRAMMARS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:[1-9]\d{{0,2}}(?P<thousands>[{other}\s'])\d{{3}}(?:(?P=thousands)\d{{3}})*+"
        rf"|\d++)(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eE][-+]?\d++)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def read_number(text: str, decimal_mark: str | None = None) -> float | None:
    """The finite number in a text, or None.

    If no `decimal_mark` is given, a lone point or comma is taken for the decimal mark.
    """
    text = text.strip()
    if decimal_mark:
        marks_to_try = decimal_mark
    elif text.count(",") == 1:
        marks_to_try = ",."
    else:
        marks_to_try = ".,"
    for mark in marks_to_try:
        if match := _GRAMMARS[mark].fullmatch(text):
            digits = text.replace(match["thousands"], "") if match["thousands"] else text
            number = float(digits.replace(",", ".").replace("−", "-"))
            return number if math.isfinite(number) else None
    return None


def is_number(value: object) -> bool:
    return read_number(str(value)) is not None


def decimal_mark_of(cells: Collection[str], where: str, chosen: str | None) -> str | None:
    """The decimal mark of a column with ambiguous cells such as 1,250, or None if it has none."""
    if chosen is not None:
        return MARKS[chosen]
    ambiguous = next(filter(_AMBIGUOUS_NUMBER.fullmatch, cells), None)
    if ambiguous is None:
        return None
    numbers = list(filter(is_number, cells))
    possible_marks = [
        mark for mark in ".," if all(read_number(cell, mark) is not None for cell in numbers)
    ]
    if len(possible_marks) == 1:
        return possible_marks[0]
    # A column of nothing but 1.250 and its like was written with three decimals.
    if all("." in cell and "," not in cell for cell in numbers):
        return "."
    with_point, with_comma = (f"{read_number(ambiguous, mark):g}" for mark in ".,")
    raise CurvgraphError(
        f"The number {ambiguous} {where} may be {with_point} or {with_comma}: pass --decimal point "
        "for the first, or --decimal comma for the second."
    )
