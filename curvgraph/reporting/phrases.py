"""Numbers, intervals and names in words, for pages and terminals."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 head" and "1,024 heads"."""
    return f"{count:,} {plural(noun, count)}"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def listed(parts: Iterable[str]) -> str:
    """Join the parts as in "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def as_ranges(numbers: Iterable[int]) -> str:
    """Write ascending numbers as `--layers` takes them, as in 0-2,4."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def printable(text: str) -> str:
    """Put a user's text on one line, and escape the characters that a vector file cannot hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"


def resuming_hint(has_folder: bool) -> str:
    if has_folder:
        return "If it is interrupted, --resume continues it."
    return "Pass out= to keep its work if it is interrupted."


def head_name(row: Mapping[str, Any]) -> str:
    return f"{row['stack']} layer {row['layer']}, head {row['head']}"


def head_addresses(heads: Iterable[tuple[str | None, int, int]], with_stacks: bool) -> str:
    """Write heads as `--heads` takes them, as in 3.7,5.0."""
    return ",".join(
        f"{stack}.{layer}.{head}" if with_stacks and stack else f"{layer}.{head}"
        for stack, layer, head in heads
    )


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def number_text(value: float, style: str) -> str:
    """Format a number. With significant digits, as in ".3g", it is written without an exponent.

    So 1234.5 becomes 1,234. Only a number far from 1 keeps its exponent.
    """
    match = re.fullmatch(r"(\+?)z?(#?)\.(\d)g", style)
    if match is None or not (value == 0 or 1e-6 <= abs(value) < 1e9):
        return format(value, style)
    if value == 0:
        return "0"
    sign, keeps_zeros, digits = match.groups()
    rounded = float(f"{value:.{digits}g}")
    decimals = max(int(digits) - 1 - math.floor(math.log10(abs(rounded))), 0)
    text = f"{value:{sign},.{decimals}f}"
    return text if keeps_zeros or not decimals else text.rstrip("0").removesuffix(".")


def number_or_dash(value: Any, style: str = ".3f") -> str:
    return "-" if pd.isna(value) else number_text(value, style)


def with_interval(row: Any, column: str, style: str, prefix: str = "") -> str:
    """Write a row's value in this column, followed by its 95% interval if it has one."""
    low, high = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]
    estimate = number_or_dash(row[column], style)
    if pd.isna(low):
        return estimate
    return f"{estimate} (95% interval {number_text(low, style)} to {number_text(high, style)})"


def are_apart(first: Any, second: Any) -> bool:
    """Tell whether both rows have an interval, and the two intervals do not overlap."""
    return bool(first.ci_high < second.ci_low or second.ci_high < first.ci_low)


def overlap_caveat(first: Any, second: Any) -> str:
    """Return a clause that warns if the gap between two rows' numbers may be chance."""
    if pd.isna(first.ci_low) or pd.isna(second.ci_low):
        return ", with no interval to tell them apart"
    return "" if are_apart(first, second) else ", but their 95% intervals overlap"


def place_name(row: Any, rows: pd.DataFrame) -> str:
    """Name a head or a layer. Its stack is named only if `rows` has several stacks."""
    name = head_name(row) if "head" in row else f"{row['stack']} layer {row['layer']}"
    return name if rows["stack"].nunique() > 1 else name.removeprefix(f"{row['stack']} ")
