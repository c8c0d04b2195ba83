"""`--template`: a text made of any columns of a row."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from curvgraph.contents import ALL_SEGMENTS
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import as_text, is_missing, normalised_name, structure_in
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.table import Row
from curvgraph.origins import UNKNOWN, FilledTemplate, Piece

_INDEXED_NAME = re.compile(r"(.+)\[(\d{1,6})\]")  # as in options[0]


class _Slot(NamedTuple):
    """A literal text, and the column that follows it in the template, if one does."""

    literal: str
    column: str | None = None
    list_index: int | None = None  # if only one item of the column's list is wanted


@dataclass(frozen=True)
class Template:
    slots: Sequence[_Slot]

    @classmethod
    def parse(cls, text: str, source: str, columns: Sequence[str]) -> Self:
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError:
            parsed = []
        names_a_column = any(name is not None for _, name, _, _ in parsed)
        has_formatting = any(format_spec or conversion for _, _, format_spec, conversion in parsed)
        if not names_a_column or has_formatting:
            remedy = "write each column as {name}, and a brace of the text as {{ or }}"
            raise OptionError("template", text, remedy)
        slots = []
        for literal, name, _, _ in parsed:
            if name is None:
                slots.append(_Slot(literal))
                continue
            list_index = None
            if name not in columns and (indexed := _INDEXED_NAME.fullmatch(name)):
                name, list_index = indexed[1], int(indexed[2])
            if len(columns) == 1 and name in ("", "text"):
                column = columns[0]
            else:
                column = named_column(source, columns, name, "--template")
            slots.append(_Slot(literal, column, list_index))
        return cls(slots)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(slot.column for slot in self.slots if slot.column is not None))

    def fill(self, row: Row) -> FilledTemplate:
        if all(is_missing(row.get(column)) for column in self.columns):
            raise CurvgraphError("the columns of the template are empty")
        pieces = []
        for literal, column, list_index in self.slots:
            pieces.append(Piece(as_text(literal)))
            if column is not None:
                pieces.extend(_pieces_of_cell(row, column, list_index))
        return FilledTemplate.of(pieces)


def field_segment(column: str) -> str:
    """Name the segment of a template's field, in a way that `--segment` can take."""
    name = re.sub(r"\W+", "_", normalised_name(column)) or "unnamed"
    return f"data_{name}" if name in ALL_SEGMENTS else name


def _pieces_of_cell(row: Row, column: str, list_index: int | None) -> Iterator[Piece]:
    """A cell, or one item of its list. The items of a whole list are joined with commas."""
    if column not in row:
        raise CurvgraphError(f"it has no {column}")
    field = field_segment(column)
    cell: Any = row[column]
    if list_index is not None:
        items = structure_in(cell)
        if not isinstance(items, list) or list_index >= len(items):
            raise CurvgraphError(f"its {column} has no item {list_index}")
        cell = items[list_index]
    if not isinstance(cell, str | Mapping):
        cell = structure_in(cell)
    if not isinstance(cell, list):
        yield Piece(as_text(cell), field, UNKNOWN if list_index is None else list_index, start=0)
        return
    for number, item in enumerate(cell):
        if number:
            yield Piece(", ", field)
        yield Piece(as_text(item), field, number, start=0)
