"""A table's columns and rows, with an account of every line that is not a row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import plain
from curvgraph.inputs.limits import MAX_COLUMNS, too_many_columns
from curvgraph.inputs.tables.grid import Grid, Vocabulary, usual_width
from curvgraph.inputs.tables.headers import find_header, names_columns
from curvgraph.inputs.tables.splitting import Record
from curvgraph.notes import Note, warning


@dataclass
class Layout:
    grid: Grid
    first: Record  # the header, or else the first row
    has_header: bool
    columns: list[str]  # a name for every field that a row may have
    width: int  # how many of those every row gets
    spaced: Sequence[int]  # the columns whose cells follow a space
    notes: list[Note]
    # These are counted as the rows are read.
    repeated_headers: list[int] = field(default_factory=list)
    continued_lines: int = 0

    @classmethod
    def find(
        cls, grid: Grid, vocabulary: Vocabulary, header: bool | None, may_be_ragged: bool = False
    ) -> Self:
        """If it `may_be_ragged`, a row may have more fields than the others."""
        if not grid.sample:
            raise CurvgraphError(f"{grid.path} is empty: give a file with at least one row.")
        for record in grid.sample:
            _trimmed(record, grid)
        rank, has_header = find_header(grid, vocabulary, header)
        first, rows, name = grid.sample[rank], grid.sample[rank:], grid.path.name
        notes = list(grid.notes)
        if rank:
            title = [record.line for record in grid.sample[:rank]]
            notes.append(warning("title", f"Left out of {name} as a title: {line_numbers(title)}."))
        if header is None and not has_header and not vocabulary.is_of_edges:
            notes.append(
                Note("no-header", f"{name} has no header: its data is read from line {first.line}.")
            )
        elif header is None and has_header and not names_columns(first, vocabulary):
            notes.append(
                warning(
                    "header-assumed",
                    f"Line {first.line} of {name} is its header; --no-header reads it as data.",
                )
            )
        most = len(first.fields) if has_header else usual_width(rows)
        width = max(len(_trimmed(row, grid)[:most]) for row in (rows[:1] if has_header else rows))
        if grid.delimiter is None or (may_be_ragged and grid.delimiter == "\t" and not has_header):
            most = MAX_COLUMNS
        columns = _names(first.fields[:width], most) if has_header else map(str, range(1, most + 1))
        telling_rows = [row.fields for row in (rows[:1] if has_header else rows)]
        spaced = [
            k
            for k in range(1, width)
            if all("".join(row[k : k + 1])[:1] == " " for row in telling_rows)
        ]
        return cls(grid, first, has_header, list(columns), width, spaced, notes)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line, and at least `width` fields."""
        header = list(map(plain, _trimmed(self.first, self.grid)))
        may_repeat = self.has_header and len(header) > 1  # Files that were joined end to end do.
        self.repeated_headers, self.continued_lines = [], 0
        for record in self.grid.records():
            if record.line < self.first.line + self.has_header:
                continue
            fields = _trimmed(record, self.grid)
            if len(fields) > len(self.columns):
                raise self._too_many_fields(record.line, len(fields))
            if (
                may_repeat
                and plain(fields[-1]) == header[-1]
                and list(map(plain, fields)) == header
            ):
                self.repeated_headers.append(record.line)
                continue
            self.continued_lines += max(len(record.quoted_lines) - 1, 0)
            fields = fields + [""] * (self.width - len(fields))
            for k in self.spaced:
                fields[k] = fields[k].lstrip()
            yield record.line, fields

    def all_notes(self) -> list[Note]:
        """Once the rows have been read."""
        if not self.repeated_headers:
            return self.notes
        lines = line_numbers(self.repeated_headers)
        text = f"Left out of {self.grid.path.name} as a repeated header: {lines}."
        return [*self.notes, warning("repeated-header", text)]

    def describe(self) -> str:
        """Once the rows have been read."""
        header = f"its header in line {self.first.line}" if self.has_header else "no header"
        breaks = (
            f", and {self.continued_lines:,} quoted line breaks" if self.continued_lines else ""
        )
        return f"{self.grid.description}, with {header}{breaks}"

    def _too_many_fields(self, line: int, count: int) -> CurvgraphError:
        remedy = f"put double quotes around a field that holds {self.grid.delimiter!r}"
        if self.grid.delimiter == "\t" and not self.has_header:
            remedy += ", or give the columns to read by their numbers"
        return CurvgraphError(
            f"Line {line} of {self.grid.path} has {count} fields where {len(self.columns)} are "
            f"expected: {remedy}, or name another --delimiter."
        )


def line_numbers(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:5]))
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"{'line' if len(numbers) == 1 else 'lines'} {shown}{more}"


def _trimmed(record: Record, grid: Grid) -> list[str]:
    """The fields, without empty ones at the end."""
    fields, end = record.fields, len(record.fields)
    if end > MAX_COLUMNS:
        if any(rest.strip(f"{grid.delimiter} ") for rest in fields[MAX_COLUMNS:]):
            raise too_many_columns(f"Line {record.line} of {grid.path}")
        end = MAX_COLUMNS
    while end > 1 and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def _names(header: Sequence[str], count: int) -> list[str]:
    """Distinct names for `count` columns. A name that several have gets each one's number."""
    names = [name.strip() for name in header] + [""] * (count - len(header))
    uses = Counter(names)
    return [
        name if uses[name] == 1 or (k, name) == (1, "") else f"{name or 'column'} ({k})"
        for k, name in enumerate(names, 1)
    ]
