"""Declaring a table's column once: its name, type, meaning and format.

The files' types, the pages' glossaries, the terminal's tables and docs/columns.md all follow from
these declarations. This imports no pandas, since the command line reads them too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

Layer = tuple[str, int]  # its stack and its number
Head = tuple[str, int, int]  # its stack, its layer and its number


@dataclass(frozen=True)
class Column:
    name: str
    meaning: str  # one plain sentence, which pages show beside the column
    type: type = float
    _: KW_ONLY
    format: str = "z.3f"  # of a float, on a page and in the terminal
    heading: str = ""  # in the terminal, if it is not the name
    details: str = ""  # what the manual adds to the meaning, in Markdown
    may_be_empty: bool = False  # A whole number or a truth value then has a nullable type.
    may_be_long: bool = False  # A text may be a whole passage.
    upper_end: str | None = None  # If this is the lower end of an interval, the other one's name.

    def named(self, name: str) -> Self:
        return replace(self, name=name)


@dataclass(frozen=True)
class TableSchema:
    """One table of a kind of run, which is stored as `<name>.csv`."""

    name: str
    description: str
    columns: tuple[Column, ...]
    _: KW_ONLY
    # These follow for each of the run's measures, with its name in place of NAME.
    columns_per_measure: tuple[Column, ...] = ()
    # Only some runs have these, and their record lists which.
    optional_columns: tuple[Column, ...] = ()
    details: str = ""  # what the manual adds to the description, in Markdown
    option: str | None = None  # the flag without which a run does not write this table

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __getitem__(self, name: str) -> Column:
        return {column.name: column for column in (*self.columns, *self.optional_columns)}[name]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def select(self, *names: str) -> list[Column]:
        return [self[name] for name in names]

    def with_measures(self, measures: Iterable[str]) -> Self:
        added = (
            column.named(column.name.replace("NAME", measure))
            for measure in measures
            for column in self.columns_per_measure
        )
        return replace(self, columns=(*self.columns, *added), columns_per_measure=())


def interval_columns(
    of: str, prefix: str = "", format: str = "z.3f", details: str = ""
) -> tuple[Column, Column]:
    """The two ends of the 95% interval `of` some quantity."""
    low = Column(
        f"{prefix}ci_low",
        f"The lower end of a 95% interval for {of}.",
        format=format,
        heading="95% interval",
        details=details,
        upper_end=f"{prefix}ci_high",
    )
    return low, Column(f"{prefix}ci_high", "The upper end of that interval.", format=format)


# ---- The columns that several kinds of run share ----

LAYER_COLUMNS = (
    Column(
        "stack",
        "The part of the model, such as its encoder or its decoder.",
        str,
        details="It is `encoder`, `decoder`, or a tower: `text` or `vision`. A decoder-only model "
        "has `decoder`.",
    ),
    Column("layer", "The layer, counted from 0 within the stack.", int),
)
HEAD_COLUMNS = (*LAYER_COLUMNS, Column("head", "The head, counted from 0 within the layer.", int))
LAYER = [column.name for column in LAYER_COLUMNS]
HEAD = [column.name for column in HEAD_COLUMNS]

INPUT_COLUMN = Column(
    "input", "The input's position in the data, from 0.", int, details="Blank lines do not count."
)
INPUT_IDENTITY_COLUMNS = (
    INPUT_COLUMN,
    Column(
        "name",
        "The first 120 characters of the texts or of a chat's first question, or the image's file "
        "name.",
        str,
    ),
    Column("truncated", "Whether the text was cut.", bool),
    Column(
        "checksum",
        "A checksum of the whole text or chat, of the decoded pixels, or of a ready batch's row "
        "without its padding.",
        str,
    ),
)
SOURCE_COLUMN = Column(
    "source_input",
    "The first input of its source, or the input itself if no other is related to it.",
    int,
    details="A [source](inputs.md#inputs-that-are-not-independent) is a set of inputs that are "
    "not independent.",
)
INPUT_COLUMNS = (
    *INPUT_IDENTITY_COLUMNS,
    Column("copy_of", "The first of its copies, or the input itself if it has none.", int),
    SOURCE_COLUMN,
)

# A curvature of exactly 0 is common, and comes out as ±1e-16. Below this it counts as negative.
NEGATIVE = -1e-9
# A smaller difference can come from the model's own float32 rounding.
ROUNDING = 1e-5
