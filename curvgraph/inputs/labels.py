"""Finding a table's labels, and numbering their classes."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import normalised_name, quoted_list, structure_in
from curvgraph.inputs.columns import (
    IDENTIFIER,
    LABEL_NAMES,
    SCORE_NAMES,
    named_column,
    nested_columns,
)
from curvgraph.inputs.label_values import LabelKind, Labels
from curvgraph.inputs.references import REFERENCE_NAMES
from curvgraph.inputs.sources import Source
from curvgraph.inputs.table import Row
from curvgraph.notes import Note, warning
from curvgraph.paths import shown_path

_SAMPLED_ROWS = 1000
_MIN_LABELS_TO_JUDGE_IDS = 8
_WHOLE_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})")


def label_columns(
    source: Source, wanted: str | None, otherwise: str = "--task for language modelling"
) -> tuple[str, ...]:
    """Find the labels: in one column, or in one for each class. Empty if there are only inputs."""
    if wanted is not None:
        return named_label_columns(source, wanted)
    others = _other_columns(source)
    is_pair = source.form.name == "pair"
    scores = [column for column in others if is_pair and normalised_name(column) in SCORE_NAMES]
    candidates = _named_as_labels(others) or scores or _columns_that_repeat(source, others)
    if len(candidates) > 1:
        raise CurvgraphError(
            f"It is not clear which column of {source.table.name} holds the labels: give "
            f"--label-column one of {quoted_list(candidates)}, or {otherwise}."
        )
    return tuple(candidates)


def named_label_columns(source: Source, wanted: str | None) -> tuple[str, ...]:
    """The columns that the user named, or else the only one that has a label's name."""
    table = source.table
    if wanted is None:
        candidates = _named_as_labels(_other_columns(source))
        return tuple(candidates) if len(candidates) == 1 else ()
    if wanted == "none" and wanted not in table.columns:
        return ()
    names = (
        [wanted]
        if normalised_name(wanted) in map(normalised_name, table.columns)
        else wanted.split(",")
    )
    columns = [named_column(table.name, table.columns, name, "--label-column") for name in names]
    taken = set(columns) & set(source.form.columns)
    if taken and source.template is None:
        raise CurvgraphError(f"{taken.pop()!r} holds the inputs: give --label-column another.")
    return tuple(columns)


def reference_column(source: Source, wanted: str | None) -> str | None:
    """The column of the reference answers, against which generated ones are scored."""
    table = source.table
    if wanted == "none":
        return None
    if wanted is not None:
        return named_column(table.name, table.columns, wanted, "--label-column")
    candidates = [
        column for column in _other_columns(source) if normalised_name(column) in REFERENCE_NAMES
    ]
    return candidates[0] if len(candidates) == 1 else None


def _other_columns(source: Source) -> list[str]:
    """The columns that are no part of the inputs, and so may hold labels."""
    taken = {*source.form.columns, *nested_columns(source.table.columns)}
    [row] = source.table.rows_at([0])
    words = structure_in(row.get(source.form.columns[0])) if source.form.name == "text" else None
    if isinstance(words, list):  # A tag for each word is no label of the text.
        for column in row:
            tags = structure_in(row[column])
            if isinstance(tags, list) and len(tags) == len(words):
                taken.add(column)
    return [
        column for column in source.table.columns if column not in taken and normalised_name(column)
    ]


def _named_as_labels(columns: Sequence[str]) -> list[str]:
    exact = [column for column in columns if normalised_name(column) in ("label", "labels")]
    return exact or [column for column in columns if normalised_name(column) in LABEL_NAMES]


def _columns_that_repeat(source: Source, columns: Sequence[str]) -> list[str]:
    """The columns whose values vary and repeat. An id such as `topic_id` is the last resort."""
    if not columns:
        return []
    positions = range(0, source.table.size, max(source.table.size // _SAMPLED_ROWS, 1))
    distinct = {column: set[int]() for column in columns}
    for row in source.table.rows_at(positions):
        for column, hashes in distinct.items():
            hashes.add(hash(str(row.get(column))))
    repeating = [column for column, hashes in distinct.items() if 1 < len(hashes) < len(positions)]
    return [column for column in repeating if not IDENTIFIER.fullmatch(column.strip())] or repeating


def number_classes(
    labels: Collection[str], trained: Sequence[str] | None
) -> tuple[list[str], dict[str, int]]:
    """The classes to train, and each label's number.

    If the labels fit the classes that the model was `trained` on, its numbering is kept.
    """
    if not labels:
        raise CurvgraphError("No input has a label: give data with two classes or more.")
    if len(labels) == 1:
        raise CurvgraphError(
            f"Every input has the label {next(iter(labels))!r}: give data with two classes or more."
        )
    are_numbers = all(_WHOLE_NUMBER.fullmatch(label) for label in labels)
    classes = sorted(labels, key=int) if are_numbers else sorted(labels)
    if trained is not None:
        by_name = {normalised_name(name): number for number, name in enumerate(trained)}
        if all(normalised_name(label) in by_name for label in labels):
            return list(trained), {label: by_name[normalised_name(label)] for label in labels}
        # Numbers are the model's own ids, unless they count up the classes of a smaller task.
        if are_numbers:
            lowest, highest = int(classes[0]), int(classes[-1])
            are_valid_ids = lowest >= 0 and highest < len(trained)
            count_up = lowest <= 1 and highest - lowest < len(classes)
            if are_valid_ids and (len(classes) == len(trained) or not count_up):
                return list(trained), {label: int(label) for label in labels}
    return classes, {label: number for number, label in enumerate(classes)}


def match_classes(
    labels: Collection[str], classes: Sequence[str], numbered: Sequence[str] | None = None
) -> tuple[dict[str, int], bool]:
    """Each label's number among a trained model's classes, and whether the labels were ids.

    `numbered` holds a dataset's classes in their order. It is used if the model's have no names.
    """
    by_name: dict[str, set[int]] = {}
    for number, name in enumerate(classes):  # ImageNet's names list synonyms, with commas.
        for synonym in name.split(","):
            by_name.setdefault(_loose_spelling(synonym), set()).add(number)
    # Later entries replace earlier ones: a whole name beats a synonym, and an exact name beats all.
    for spelling in (_loose_spelling, str):
        by_whole_name: dict[str, set[int]] = {}
        for number, name in enumerate(classes):
            by_whole_name.setdefault(spelling(name), set()).add(number)
        by_name |= by_whole_name
    matches = {
        label: by_name.get(label) or by_name.get(_loose_spelling(label), set()) for label in labels
    }
    if all(len(numbers) == 1 for numbers in matches.values()):
        return {label: min(numbers) for label, numbers in matches.items()}, False
    if numbered and list(classes) == [f"LABEL_{k}" for k in range(len(numbered))]:
        return {label: list(numbered).index(label) for label in labels}, True
    # If the classes are themselves named by numbers, a number is not an id.
    are_numbers = all(re.fullmatch(r"\d{1,9}", label) for label in labels)
    has_ids = are_numbers and not all(map(str.isdecimal, classes))
    if has_ids and max(map(int, labels)) < len(classes):
        return {label: int(label) for label in labels}, True
    if has_ids:
        wrong = max(labels, key=int)
    else:
        wrong = min(label for label in labels if len(matches[label]) != 1)
    how_many = "several" if len(matches[wrong]) > 1 else "none"
    raise CurvgraphError(
        f"The label {wrong!r} is {how_many} of the model's "
        f"classes ({quoted_list(classes, 6)}): give their names or their ids from 0 to "
        f"{len(classes) - 1}, or pass --label-column none."
    )


def not_scored(reason: object) -> Note:
    return warning("not-scored", f"The predictions are not scored. {reason}")


class ClassLabels:
    """A table's labels, matched to a trained classifier's classes. An input may lack a label."""

    def __init__(
        self, source: Source, wanted: str | None, kind: LabelKind, classes: Sequence[str]
    ) -> None:
        """Labels that are not the model's are an error if their column is `wanted`, else a note."""
        self.columns = named_label_columns(source, wanted)
        self._classes = classes
        self.notes: list[Note] = []
        self.has_ids = False
        self._labels: Labels | None = None
        try:
            if self.columns:
                labels = Labels.read(source, self.columns, kind, classes)
                self._numbers, self.has_ids = match_classes(
                    labels.classes, classes, labels.class_names
                )
                self._labels = labels
                self.notes = labels.notes()
        except CurvgraphError as error:
            if wanted:
                raise
            reason = str(error).replace(source.table.name, shown_path(source.table.name))
            self.notes.append(not_scored(reason))
        if self.has_ids:
            readings = [
                f"{label} as {classes[number]}" for label, number in sorted(self._numbers.items())
            ]
            examples = ", ".join(readings[:3])
            if len(readings) > 3:
                examples += ", and so on"
            self.notes.append(
                Note("labels-are-ids", f"The labels are read as the model's ids: {examples}.")
            )

    def __bool__(self) -> bool:
        return self._labels is not None

    def truth(self, row: Row) -> list[int] | None:
        """The numbers of a row's classes, or None if it has no label."""
        try:
            label = self._labels.of(row) if self._labels else None
        except CurvgraphError:
            return None
        if label is None:
            return None
        names = list(map(str, label if isinstance(label, tuple) else [label]))
        if unseen := set(names) - set(self._numbers):  # A stream is not read in advance.
            new_numbers, _ = match_classes(unseen, self._classes)
            self._numbers |= new_numbers
        return sorted(self._numbers[name] for name in names)


def require_plausible_ids(labels: np.ndarray, predicted: np.ndarray) -> None:
    """Refuse numeric labels that seem to come from another task, or to be counted from 1."""
    accuracy = (labels == predicted).mean()
    if len(labels) < _MIN_LABELS_TO_JUDGE_IDS:
        return
    for shift in (1, -1):
        if (labels - shift == predicted).mean() > accuracy + 0.5:
            raise CurvgraphError(
                f"The labels seem to be the model's ids {'plus' if shift > 0 else 'minus'} one: "
                "correct them, or give the classes' names."
            )
    if accuracy == 0:
        raise CurvgraphError(
            "No prediction equals its label, so these numbers are hardly the model's ids: "
            "give the classes' names, or pass --label-column none."
        )


def _loose_spelling(name: str) -> str:
    """The name in lowercase, with one space for each run of spaces, underscores and hyphens."""
    return " ".join(re.split(r"[\s_-]+", normalised_name(name)))
