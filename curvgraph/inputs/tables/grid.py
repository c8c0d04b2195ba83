"""A file as records of fields, before it is known which of them is the header."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from curvgraph.inputs.tables.splitting import Record
from curvgraph.notes import Note

_MAX_SAMPLED_RECORDS = 400
_MIN_SAMPLED_RECORDS = 15
_SAMPLED_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Vocabulary:
    """The column names by which a header is recognised, in lowercase."""

    is_usual: Callable[[str], object]
    certain: Collection[str] = ()  # those that the user gave, and those that no data would have
    is_edge_list: bool = False  # whether the file is read as an edge list


@dataclass(frozen=True)
class Grid:
    path: Path
    delimiter: str | None  # A workbook has none.
    description: str
    records: Callable[[], Iterator[Record]]
    notes: list[Note]

    @cached_property
    def sample(self) -> list[Record]:
        return sample_of(self.records())


def sample_of(records: Iterable[Record]) -> list[Record]:
    """The first records of a file. Fewer are taken if they are long."""
    sample: list[Record] = []
    characters = 0
    for record in records:
        sample.append(record)
        characters += sum(map(len, record.fields)) + len(record.fields)
        is_enough = characters > _SAMPLED_CHARACTERS and len(sample) >= _MIN_SAMPLED_RECORDS
        is_too_much = characters > 16 * _SAMPLED_CHARACTERS
        if is_enough or is_too_much or len(sample) == _MAX_SAMPLED_RECORDS:
            break
    return sample


def filled_count(record: Record) -> int:
    """How many of a record's fields are not blank."""
    return sum(map(bool, map(str.strip, record.fields)))


def usual_width(records: Sequence[Record]) -> int:
    """How many fields most records have, of those that have several."""
    widths = Counter(len(record.fields) for record in records if len(record.fields) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)
