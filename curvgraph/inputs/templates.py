"""`--template`: a text made of any columns of a row."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import as_text, is_missing, structure_in
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.table import Row

_INDEXED_NAME = re.compile(r"(.+)\[(\d{1,6})\]")  # as in options[0]


class _Piece(NamedTuple):
    """A literal text, and the column that follows it in the template, if one does."""

    literal: str
    column: str | None = None
    list_index: int | None = None  # if only one item of the column's list is wanted


@dataclass(frozen=True)
class Template:
    pieces: Sequence[_Piece]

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
        pieces = []
        for literal, name, _, _ in parsed:
            if name is None:
                pieces.append(_Piece(literal))
                continue
            list_index = None
            if name not in columns and (indexed := _INDEXED_NAME.fullmatch(name)):
                name, list_index = indexed[1], int(indexed[2])
            if len(columns) == 1 and name in ("", "text"):
                column = columns[0]
            else:
                column = named_column(source, columns, name, "--template")
            pieces.append(_Piece(literal, column, list_index))
        return cls(pieces)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(piece.column for piece in self.pieces if piece.column is not None)
        )

    def fill(self, row: Row) -> str:
        if all(is_missing(row.get(column)) for column in self.columns):
            raise CurvgraphError("the columns of the template are empty")
        return "".join(
            literal + ("" if column is None else _cell_text(row, column, list_index))
            for literal, column, list_index in self.pieces
        )


def _cell_text(row: Row, column: str, list_index: int | None) -> str:
    """A cell, or one item of its list, as a text. A whole list is joined with commas."""
    if column not in row:
        raise CurvgraphError(f"it has no {column}")
    cell: Any = row[column]
    if list_index is not None:
        items = structure_in(cell)
        if not isinstance(items, list) or list_index >= len(items):
            raise CurvgraphError(f"its {column} has no item {list_index}")
        cell = items[list_index]
    if not isinstance(cell, str | Mapping):
        cell = structure_in(cell)
    if isinstance(cell, list):
        return ", ".join(map(as_text, cell))
    return as_text(cell)
