"""Numbers, intervals and names in words, for pages and terminals."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import pandas as pd


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(noun, count)}"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def listed(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def as_ranges(numbers: Iterable[int]) -> str:
    """Rising numbers as `--layers` takes them, as in 0-2,4."""
    runs = groupby(enumerate(numbers), lambda entry: entry[1] - entry[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def printable(text: str) -> str:
    """Users' text on one line, without the characters that a vector file cannot hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
    low, high = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]
    interval = f" (95% interval {low:{style}} to {high:{style}})" if pd.notna(low) else ""
    return number_or_dash(row[column], style) + interval


def are_apart(first: Any, second: Any) -> bool:
    """Whether two rows both have an interval, and those do not meet."""
    return bool(first.ci_high < second.ci_low or second.ci_high < first.ci_low)


def overlap_caveat(first: Any, second: Any) -> str:
    """What to add to two rows' numbers, so that a gap that may be chance is not read as one."""
    if pd.isna(first.ci_low) or pd.isna(second.ci_low):
        return ", with no interval to tell them apart"
    return "" if are_apart(first, second) else ", but their 95% intervals overlap"


def place_name(row: Any, rows: pd.DataFrame) -> str:
    """The name of a head or a layer, with its stack only if `rows` have several."""
    name = head_name(row) if "head" in row else f"{row['stack']} layer {row['layer']}"
    return name if rows["stack"].nunique() > 1 else name.removeprefix(f"{row['stack']} ")
