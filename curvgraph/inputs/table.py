"""Rows with named columns, wherever they come from, and finding the column of the inputs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.images import looks_like_image

Row = Mapping[str, Any]
Rows = Sequence[Row]
TEXT_NAMES = frozenset(
    "text texts sentence content prompt question review body document article comment message "
    "caption query utterance tweet".split()
)
LABEL_NAMES = frozenset("label labels category class target intent sentiment".split())


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    size: int
    rows_at: Callable[[Sequence[int]], Iterable[Row]]  # takes increasing positions
    notes: list[str] = field(default_factory=list)
    folder: Path = Path()  # where its file names start from
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of numbered labels


def streamed_table(
    name: str,
    rows: Callable[[], Iterable[Row]],
    notes: Iterable[str] = (),
    folder: Path = Path(),
) -> Table:
    """Read the rows once through, so that a bad one is found before any work is done."""
    columns: dict[str, None] = {}
    size = 0
    for row in rows():
        columns.update(dict.fromkeys(row))
        size += 1

    def rows_at(positions: Sequence[int]) -> Iterator[Row]:
        numbered = enumerate(rows())
        for wanted in positions:
            yield next(row for position, row in numbered if position == wanted)

    return Table(name, list(columns), size, rows_at, list(notes), folder)


def joined_table(name: str, tables: Sequence[Table]) -> Table:
    """The rows of several files, one after the other."""
    return streamed_table(
        name,
        lambda: (row for table in tables for row in table.rows_at(range(table.size))),
        [note for table in tables for note in table.notes],
        tables[0].folder,
    )


def plain(name: str) -> str:
    return name.strip().casefold()


def is_prose(values: Sequence[Any]) -> bool:
    """Whether the values are running text, in a script with spaces or without."""
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    return (
        bool(texts)
        and fmean(max(len(t.split()), sum(c >= "\u0e00" for c in t) / 2) for t in texts) >= 3
    )


def is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", str(value)))


def named_column(source: str, columns: Sequence[str], wanted: str, flag: str) -> str:
    """A column by its name, in any case, or by its number from 1."""
    alike = [c for c in columns if plain(c) == plain(wanted)]
    matches = [wanted] if wanted in alike else alike
    if len(matches) == 1:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    raise CurvgraphError(
        f"{source} has no single column {wanted!r}: give {flag} one of {listed(columns)}."
    )


def text_column(source: str, columns: Sequence[str], sample: Rows) -> str:
    if len(columns) == 1 and plain(columns[0]) not in LABEL_NAMES:
        return columns[0]
    strings = [c for c in columns if any(isinstance(row.get(c), str) for row in sample)]
    unlabelled = [c for c in strings if plain(c) not in LABEL_NAMES]
    prose = [c for c in unlabelled if is_prose([row.get(c) for row in sample])]
    known = [c for c in strings if plain(c) in TEXT_NAMES]
    for candidates in (
        [c for c in strings if plain(c) == "text"],
        list({*prose, *known}),
        [c for c in unlabelled if not all(is_number(row.get(c)) for row in sample)],
    ):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    raise CurvgraphError(
        f"It is not clear which column of {source} holds the text: "
        f"give --text-column one of {listed(columns)}."
    )


def image_column(source: str, columns: Sequence[str], sample: Rows) -> str | None:
    found = [c for c in columns if any(looks_like_image(row.get(c)) for row in sample)]
    preferred = [c for c in found if plain(c) in ("file_name", "image", "img")]
    if len(preferred or found) > 1:
        raise CurvgraphError(
            f"{source} has images in {listed(found)}: name the column to read file_name or image."
        )
    return next(iter(preferred or found), None)


def listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in columns[:20]) + ", ..." * (len(columns) > 20)
