"""Numbers, intervals and names in words, for pages and terminals."""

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


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def number_or_dash(value: float | None, style: str = ".3f") -> str:
    return "-" if pd.isna(value) else format(value, style)


def with_interval(row: Any, column: str, style: str, prefix: str = "") -> str:
    """Write a row's value in this column, followed by its 95% interval if it has one."""
    low, high = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]
    interval = f" (95% interval {low:{style}} to {high:{style}})" if pd.notna(low) else ""
    return number_or_dash(row[column], style) + interval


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
