"""A table's columns and rows, with an account of every line that is not a row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import normalised_name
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
        """Find a grid's header and columns. If it `may_be_ragged`, a row may have extra fields."""
        if not grid.sample:
            raise CurvgraphError(f"{grid.path} is empty: give a file with at least one row.")
        for record in grid.sample:
            _trimmed_fields(record, grid)  # This raises if there are too many columns.
        rank, has_header = find_header(grid, vocabulary, header)
        first = grid.sample[rank]
        file_name = grid.path.name

        notes = list(grid.notes)
        if rank > 0:
            title_lines = line_numbers([record.line for record in grid.sample[:rank]])
            notes.append(warning("title", f"Left out of {file_name} as a title: {title_lines}."))
        if header is None and not has_header and not vocabulary.is_edge_list:
            text = f"{file_name} has no header: its data is read from line {first.line}."
            notes.append(Note("no-header", text))
        elif header is None and has_header and not names_columns(first, vocabulary):
            text = f"Line {first.line} of {file_name} is its header; --no-header reads it as data."
            notes.append(warning("header-assumed", text))

        # The header alone shows the table's shape. Without one, all sampled rows do.
        shaping_records = [first] if has_header else grid.sample[rank:]
        max_fields = len(first.fields) if has_header else usual_width(shaping_records)
        width = max(len(_trimmed_fields(record, grid)[:max_fields]) for record in shaping_records)
        if grid.delimiter is None or (may_be_ragged and grid.delimiter == "\t" and not has_header):
            max_fields = MAX_COLUMNS
        if has_header:
            columns = _distinct_names(first.fields[:width], max_fields)
        else:
            columns = [str(number) for number in range(1, max_fields + 1)]
        spaced = [
            k
            for k in range(1, width)
            if all(
                k < len(record.fields) and record.fields[k].startswith(" ")
                for record in shaping_records
            )
        ]
        return cls(grid, first, has_header, columns, width, spaced, notes)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its fields, of which there are at least `width`."""
        header = list(map(normalised_name, _trimmed_fields(self.first, self.grid)))
        # Files that were joined end to end repeat their header.
        may_repeat = self.has_header and len(header) > 1
        first_data_line = self.first.line + 1 if self.has_header else self.first.line
        self.repeated_headers = []
        self.continued_lines = 0
        for record in self.grid.records():
            if record.line < first_data_line:
                continue
            fields = _trimmed_fields(record, self.grid)
            if len(fields) > len(self.columns):
                raise self._too_many_fields(record.line, len(fields))
            if (
                may_repeat
                and normalised_name(fields[-1]) == header[-1]
                and list(map(normalised_name, fields)) == header
            ):
                self.repeated_headers.append(record.line)
                continue
            self.continued_lines += max(len(record.quoted_lines) - 1, 0)
            fields = fields + [""] * (self.width - len(fields))
            for k in self.spaced:
                fields[k] = fields[k].lstrip()
            yield record.line, fields

    def all_notes(self) -> list[Note]:
        """The notes, with one on any repeated headers. Call it once the rows have been read."""
        if not self.repeated_headers:
            return self.notes
        lines = line_numbers(self.repeated_headers)
        text = f"Left out of {self.grid.path.name} as a repeated header: {lines}."
        return [*self.notes, warning("repeated-header", text)]

    def describe(self) -> str:
        """How the file was read, in words. Call it once the rows have been read."""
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
    """The first few line numbers for a message, as in `lines 2, 5`."""
    noun = "line" if len(numbers) == 1 else "lines"
    first_few = ", ".join(map(str, numbers[:5]))
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"{noun} {first_few}{more}"


def _trimmed_fields(record: Record, grid: Grid) -> list[str]:
    """The fields, without empty ones at the end."""
    fields = record.fields
    end = len(fields)
    if end > MAX_COLUMNS:
        if any(rest.strip(f"{grid.delimiter} ") for rest in fields[MAX_COLUMNS:]):
            raise too_many_columns(f"Line {record.line} of {grid.path}")
        end = MAX_COLUMNS
    while end > 1 and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def _distinct_names(header: Sequence[str], count: int) -> list[str]:
    """Distinct names for `count` columns. A name that several have gets each one's number."""
    names = [name.strip() for name in header] + [""] * (count - len(header))
    uses = Counter(names)
    distinct = []
    for number, name in enumerate(names, 1):
        is_unnamed_index = number == 1 and name == ""
        if uses[name] == 1 or is_unnamed_index:
            distinct.append(name)
        else:
            distinct.append(f"{name or 'column'} ({number})")
    return distinct
