"""Finding a table's labels, and numbering their classes."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.sources import Source
from curvgraph.inputs.table import LABEL_NAMES, Row, listed, named_column, plain

_SAMPLED_ROWS = 1000
_FEWEST_TO_JUDGE = 8
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0*)?")
_FRACTION = re.compile(r"-?\d*\.\d+")


def label_column(
    source: Source, wanted: str | None, otherwise: str = "--task for language modelling"
) -> str | None:
    """Find the column of labels. None if the table has only inputs and their identifiers."""
    table = source.table
    if wanted is not None:
        column = named_column(table.name, table.columns, wanted, "--label-column")
        if column == source.column:
            raise CurvgraphError(f"{column!r} holds the inputs: give --label-column another.")
        return column
    others = [column for column in table.columns if column != source.column and plain(column)]
    exact = [column for column in others if plain(column) in ("label", "labels")]
    known = [column for column in others if plain(column) in LABEL_NAMES]
    candidates = exact or known or [column for column in others if _repeats(source, column)]
    if len(candidates) > 1:
        raise CurvgraphError(
            f"It is not clear which column of {table.name} holds the labels: give --label-column "
            f"one of {listed(candidates)}, or {otherwise}."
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


def match_classes(labels: Collection[str], classes: Sequence[str]) -> tuple[dict[str, int], bool]:
    """Each label's number among a trained model's classes, and whether the labels were ids."""
    by_name: dict[str, set[int]] = {}
    for number, name in enumerate(classes):  # ImageNet's names list synonyms, with commas.
        for synonym in name.split(","):
            by_name.setdefault(_loosely(synonym), set()).add(number)
    for spelling in (_loosely, str):  # A whole name goes before a synonym, an exact one before all.
        whole: dict[str, set[int]] = {}
        for number, name in enumerate(classes):
            whole.setdefault(spelling(name), set()).add(number)
        by_name |= whole
    found = {label: by_name.get(label) or by_name.get(_loosely(label), set()) for label in labels}
    if all(len(numbers) == 1 for numbers in found.values()):
        return {label: min(numbers) for label, numbers in found.items()}, False
    # If the classes are themselves named by numbers, a number is not an id.
    has_ids = all(label.isdecimal() for label in labels) and not all(map(str.isdecimal, classes))
    if has_ids and max(map(int, labels)) < len(classes):
        return {label: int(label) for label in labels}, True
    wrong = max(labels, key=int) if has_ids else min(k for k in labels if len(found[k]) != 1)
    raise CurvgraphError(
        f"The label {wrong!r} is {'several' if len(found[wrong]) > 1 else 'none'} of the model's "
        f"classes ({listed(classes[:6])}{', ...' * (len(classes) > 6)}): give their names or their "
        f"ids from 0 to {len(classes) - 1}, or pass --label-column none."
    )


def require_plausible_ids(labels: np.ndarray, predicted: np.ndarray) -> None:
    """Refuse numeric labels that seem to come from another task, or to be counted from 1."""
    right = (labels == predicted).mean()
    if len(labels) < _FEWEST_TO_JUDGE:
        return
    for shift in (1, -1):
        if (labels - shift == predicted).mean() > right + 0.5:
            raise CurvgraphError(
                f"The labels seem to be the model's ids {'plus' if shift > 0 else 'minus'} one: "
                "correct them, or give the classes' names."
            )
    if not right:
        raise CurvgraphError(
            "No prediction equals its label, so these numbers are hardly the model's ids: "
            "give the classes' names, or pass --label-column none."
        )


def _loosely(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", plain(name)))
