"""`--template`: a text made of any columns of a row."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import as_text, is_missing, structure_in
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.table import Row

_ITEM = re.compile(r"(.+)\[(\d{1,6})\]")


@dataclass(frozen=True)
class Template:
    # Each literal text, then the column that follows it and the item of its list, if any.
    pieces: Sequence[tuple[str, str | None, int | None]]

    @classmethod
    def parse(cls, text: str, source: str, columns: Sequence[str]) -> Self:
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError:
            parsed = []
        if all(own[1] is None for own in parsed) or any(own[2] or own[3] for own in parsed):
            remedy = "write each column as {name}, and a brace of the text as {{ or }}"
            raise OptionError("template", text, remedy)
        pieces: list[tuple[str, str | None, int | None]] = []
        for literal, name, _, _ in parsed:
            item = None
            if name is not None:
                if name not in columns and (indexed := _ITEM.fullmatch(name)):
                    name, item = indexed[1], int(indexed[2])
                is_the_one = len(columns) == 1 and name in ("", "text")
                name = (
                    columns[0] if is_the_one else named_column(source, columns, name, "--template")
                )
            pieces.append((literal, name, item))
        return cls(pieces)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, name, _ in self.pieces if name is not None))

    def fill(self, row: Row) -> str:
        if all(is_missing(row.get(name)) for name in self.columns):
            raise CurvgraphError("the columns of the template are empty")
        return "".join(
            literal + ("" if name is None else _field(row, name, item))
            for literal, name, item in self.pieces
        )


def _field(row: Row, column: str, item: int | None) -> str:
    if column not in row:
        raise CurvgraphError(f"it has no {column}")
    value: Any = row[column]
    if item is not None:
        if not isinstance(value := structure_in(value), list) or item >= len(value):
            raise CurvgraphError(f"its {column} has no item {item}")
        value = value[item]
    if isinstance(value, str | Mapping) or not isinstance(value := structure_in(value), list):
        return as_text(value)
    return ", ".join(map(as_text, value))
