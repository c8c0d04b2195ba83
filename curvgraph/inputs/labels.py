"""Finding a table's labels, and numbering their classes."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.columns import LABEL_NAMES, listed, named_column, plain
from curvgraph.inputs.sources import Source
from curvgraph.inputs.table import Row

_SAMPLED_ROWS = 1000
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0*)?")
_FRACTION = re.compile(r"-?\d*\.\d+")


def label_column(source: Source, wanted: str | None) -> str | None:
    """None if the table has nothing but its inputs and their identifiers."""
    table = source.table
    if wanted is not None:
        if (
            column := named_column(table.name, table.columns, wanted, "--label-column")
        ) == source.column:
            raise CurvgraphError(
                f"{column!r} holds the inputs: give --label-column another column."
            )
        return column
    others = [column for column in table.columns if column != source.column and plain(column)]
    exact = [column for column in others if plain(column) in ("label", "labels")]
    known = [column for column in others if plain(column) in LABEL_NAMES]
    candidates = exact or known or [column for column in others if _repeats(source, column)]
    if len(candidates) > 1:
        raise CurvgraphError(
            f"It is not clear which column of {table.name} holds the labels: give --label-column "
            f"one of {listed(candidates)}, or --task for language modelling."
        )
    return next(iter(candidates), None)


def _repeats(source: Source, column: str) -> bool:
    spread = range(0, source.table.size, max(source.table.size // _SAMPLED_ROWS, 1))
    values = {str(row.get(column)) for row in source.table.rows_at(spread)}
    return 1 < len(values) < len(spread)


def label_of(source: Source, column: str, row: Row) -> str:
    """The label as text. Raises with the reason if the row has none."""
    value: Any = row.get(column)
    if isinstance(value, list | dict):
        raise CurvgraphError("it has several labels, and only one class per input is supported")
    if isinstance(value, int) and column in source.table.class_names:
        value = source.table.class_names[column][value] if value >= 0 else None
    if value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip():
        raise CurvgraphError("it has no label")
    whole = _WHOLE_NUMBER.fullmatch(label := str(value).strip())
    return whole[1] if whole else label


def number_classes(
    labels: Collection[str], trained: Sequence[str] | None
) -> tuple[list[str], dict[str, int]]:
    """The classes to train and each label's number, in the model's own numbering where it fits."""
    if fraction := next((label for label in labels if _FRACTION.fullmatch(label)), None):
        raise CurvgraphError(
            f"The label {fraction} is not a class, and regression is not supported: "
            "name a column of classes with --label-column."
        )
    if len(labels) < 2:
        raise CurvgraphError(
            f"Every input has the label {next(iter(labels))!r}: give data with two classes or more."
        )
    numeric = all(_WHOLE_NUMBER.fullmatch(label) for label in labels)
    classes = sorted(labels, key=int) if numeric else sorted(labels)
    if trained is not None:
        by_name = {plain(name): number for number, name in enumerate(trained)}
        if all(plain(label) in by_name for label in labels):
            return list(trained), {label: by_name[plain(label)] for label in labels}
        # Numbers are the model's own ids, unless they count up the classes of a smaller task.
        if numeric and 0 <= int(classes[0]) <= int(classes[-1]) < len(trained):
            consecutive = int(classes[0]) <= 1 and int(classes[-1]) - int(classes[0]) < len(classes)
            if len(classes) == len(trained) or not consecutive:
                return list(trained), {label: int(label) for label in labels}
    return classes, {label: number for number, label in enumerate(classes)}
