"""Reading labels as people write them: classes in any spelling, numbers, and lists of classes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any, Literal, Self

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_missing, quoted_list, structure_in
from curvgraph.inputs.numbers import decimal_mark_of, is_number, read_number
from curvgraph.inputs.sources import Source
from curvgraph.inputs.table import Row, Table
from curvgraph.notes import Note, warning

LabelKind = Literal["class", "classes", "number"]
Label = str | float | tuple[str, ...]

_MISSING_MARKER = re.compile(r"n/?a|nan|null|<na>|\\n|#n/a|#(div/0|value|ref|num|null)!|#name\?")
_MISSING_NUMBER_MARKERS = ("none", "-", "?", ".", "--")
_SEPARATORS = re.compile(r"[|;,]")
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def label_as_text(value: Any, decimal_mark: str | None = None) -> str:
    """A label as text. Each number has one spelling, so +1, 1.0 and 1 are the same."""
    text = str(value).strip()
    number = read_number(text, decimal_mark)
    if number is None or text.isdecimal() or abs(number) > 2**53:  # 007 is a code.
        return text
    return str(int(number)) if number.is_integer() else repr(number)


def _class_key(label: str) -> str:
    """What all spellings of one class share. Among single letters, A and a are two classes."""
    return label if len(label) == 1 else " ".join(label.casefold().split())


def merge_spellings(
    counts: Mapping[str, int], known: Collection[str] = (), gaps: Iterable[str] | None = None
) -> dict[str, str | None]:
    """Map each label to the most common spelling of its class, or to None if it marks a gap.

    A gap is a missing label. The `known` classes of a model stay apart and are never gaps, however
    they are spelled. The user may say which labels are `gaps`.
    """
    known_names = {synonym.strip() for name in known for synonym in (name, *name.split(","))}
    known_per_key = Counter(map(_class_key, known_names))
    unmarked = {label for label in counts if not _MISSING_MARKER.fullmatch(label.casefold())}
    are_numbers = all(
        is_number(label) or label.casefold() in _MISSING_NUMBER_MARKERS for label in unmarked
    )
    are_codes = (
        len(unmarked) > 1
        and all(re.fullmatch("[A-Z]{2,5}", label) for label in unmarked)
        and not {label.lower() for label in unmarked} <= {*_TRUTHS, "pos", "neg"}
    )

    def is_gap(label: str) -> bool:
        if gaps is not None:
            return label in gaps
        if label == "NA" and are_codes:  # Among codes such as EU and APAC, it is one of them.
            return False
        if label not in unmarked:
            return True
        return are_numbers and label.casefold() in _MISSING_NUMBER_MARKERS

    most_common: dict[str, str] = {}
    spellings: dict[str, str | None] = {}
    for label in sorted(counts, key=lambda label: -counts[label]):
        key = _class_key(label)
        if known_per_key[key] > 1:
            spellings[label] = label
        elif is_gap(label) and not known_per_key[key]:
            spellings[label] = None
        else:
            spellings[label] = most_common.setdefault(key, label)
    return spellings


@dataclass(frozen=True)
class Labels:
    """The labels of a table: in one column, or with one column of 0 and 1 for each class."""

    columns: tuple[str, ...]
    kind: LabelKind
    class_names: Sequence[str] | None  # of a dataset that numbers its labels
    spellings: Mapping[str, str | None]
    vector_length: int | None = None  # if each list has a 0 or a 1 for every class
    decimal_mark: str | None = None

    @classmethod
    def read(
        cls,
        source: Source,
        columns: Sequence[str],
        kind: LabelKind | None = None,
        known: Collection[str] = (),
    ) -> Self:
        """Read the labels of all rows.

        If no `kind` is given, lists mean several classes an input, and fractions mean numbers.
        """
        table, options = source.table, source.options
        where = f"in the column {columns[0]!r} of {table.name}"
        draft = cls(tuple(columns), "classes", table.class_names.get(columns[0]), spellings={})
        if len(columns) > 1 and kind not in (None, "classes"):
            raise CurvgraphError("Several columns are several labels: give --label-column one.")
        if len(columns) > 1:
            return replace(draft, spellings={name: name for name in columns})

        cells = map(draft._hashable_cell, table.rows_at(range(table.size)))
        cell_counts = Counter(cell for cell in cells if cell is not None)
        lists = [cell for cell in cell_counts if isinstance(cell, tuple)]
        if kind is None and lists:
            kind = "classes"
        elif kind != "classes" and lists:
            raise CurvgraphError(
                f"The column {columns[0]!r} of {table.name} holds lists, where one label is "
                "needed: name another with --label-column."
            )
        if (length := _vector_length(lists)) is not None:
            class_numbers = {str(k): str(k) for k in range(length)}
            return replace(draft, spellings=class_numbers, vector_length=length)

        may_be_numbers = kind in (None, "number") and not draft.class_names
        has_typed_numbers = _has_typed_numbers(table, columns[0])
        decimal_mark = None
        if may_be_numbers and not has_typed_numbers and cell_counts:
            decimal_mark = decimal_mark_of(list(map(str, cell_counts)), where, options.decimal)

        label_counts: Counter[str] = Counter()
        for cell, count in cell_counts.items():
            cell_labels: Sequence[Any] = _labels_in(cell) if kind == "classes" else [cell]
            for label in cell_labels:
                label_counts[label_as_text(label, decimal_mark)] += count
        spellings = merge_spellings(label_counts, known, options.missing_labels)
        classes = {label for label in spellings.values() if label is not None}
        if options.missing_labels is None and not all(map(_is_number_or_truth, classes)):
            _require_rare_gaps(label_counts, spellings, where)

        if kind is None:
            numbers = filter(None, map(read_number, classes))
            if may_be_numbers and not all(number.is_integer() for number in numbers):
                kind = "number"
            else:
                kind = "class"
                _require_single_labels(classes, where)
        if kind == "number":
            _require_numbers(classes, where)
        return replace(draft, kind=kind, spellings=spellings, decimal_mark=decimal_mark)

    @property
    def classes(self) -> set[str]:
        return {label for label in self.spellings.values() if label is not None}

    def spelled_like(self, other: "Labels") -> Self:
        """These labels, with each class spelled as the `other` table spells it."""
        their_spellings = {_class_key(name): name for name in other.classes}
        spellings: dict[str, str | None] = {}
        for label, spelling in self.spellings.items():
            if label in other.spellings:
                spellings[label] = other.spellings[label]
            elif spelling:
                spellings[label] = their_spellings.get(_class_key(spelling), spelling)
            else:
                spellings[label] = spelling
        return replace(self, spellings=spellings)

    def notes(self) -> list[Note]:
        merged = [
            f"{label!r} as {spelling!r}"
            for label, spelling in self.spellings.items()
            if spelling not in (label, None)
        ]
        gaps = [label for label, spelling in self.spellings.items() if spelling is None]
        notes = []
        if merged:
            notes.append(
                Note(
                    "label-spellings", f"Labels are read in one spelling: {', '.join(merged[:5])}."
                )
            )
        if gaps:
            notes.append(warning("missing-labels", f"{quoted_list(gaps)} stands for no label."))
        return notes

    def of(self, row: Row) -> Label:
        """A row's label. Raises with the reason if it has none."""
        if len(self.columns) > 1:
            return _marked_classes(self.columns, [row.get(column) for column in self.columns])
        cell = self._hashable_cell(row)
        if cell is None:
            raise CurvgraphError("it has no label")
        if self.vector_length is not None:
            return _marked_classes(list(self.spellings), _labels_in(cell))
        cell_labels: Sequence[Any] = _labels_in(cell) if self.kind == "classes" else [cell]
        written = [label_as_text(label, self.decimal_mark) for label in cell_labels]
        merged = [self.spellings.get(label, label) for label in written]
        labels = [label for label in merged if label is not None]
        # Nothing but gaps is a missing label, whereas an empty list says that no class applies.
        if merged and not labels:
            raise CurvgraphError("it has no label")
        if self.kind == "classes":
            return tuple(sorted(set(labels)))
        return float(labels[0]) if self.kind == "number" else labels[0]

    def _hashable_cell(self, row: Row) -> str | tuple[str, ...] | None:
        """A row's label cell as a text or a tuple of texts, or None if it is empty."""

        def label_text(label: Any) -> str:
            if self.class_names and isinstance(label, int):
                return self.class_names[label] if label >= 0 else ""
            return "" if is_missing(label) else str(label).strip()

        cell = structure_in(row.get(self.columns[0]))
        if isinstance(cell, list):
            return tuple(filter(None, map(label_text, cell)))
        return label_text(cell) or None


def _vector_length(lists: Sequence[tuple[str, ...]]) -> int | None:
    """The number of classes if each list has a 0 or a 1 for every class, or else None."""
    lengths = set(map(len, lists))
    if len(lengths) != 1:
        return None
    [length] = lengths
    marks = {label_as_text(mark).lower() for vector in lists for mark in vector}
    return length if length > 1 and marks <= set(_TRUTHS) else None


def _has_typed_numbers(table: Table, column: str) -> bool:
    """Whether the first rows hold ints or floats, whose decimal mark is not in doubt."""
    cells = (row.get(column) for row in table.rows_at(range(min(table.size, 100))))
    return any(isinstance(cell, int | float) and cell == cell for cell in cells)  # NaN is a gap.


def _labels_in(cell: str | tuple[str, ...]) -> list[str]:
    """The labels in a cell that may have several, as a list or between separators."""
    labels = cell if isinstance(cell, tuple) else _SEPARATORS.split(cell)
    return [label for label in labels if label.strip()]


def _marked_classes(classes: Sequence[str], marks: Sequence[Any]) -> tuple[str, ...]:
    """The classes whose mark is 1, true or yes."""
    truths = [_TRUTHS.get(label_as_text(mark).lower()) for mark in marks]
    if None in truths or len(truths) != len(classes):
        raise CurvgraphError("it does not have a 0 or a 1 for each class")
    return tuple(name for name, truth in zip(classes, truths, strict=True) if truth)


def _is_number_or_truth(label: str) -> bool:
    return is_number(label) or label.lower() in _TRUTHS


def _require_rare_gaps(
    counts: Counter[str], spellings: Mapping[str, str | None], where: str
) -> None:
    """Raise if a marker such as NA is as common as a usual class, since it may well be one."""
    usual_count = median_low(
        count for label, count in counts.items() if spellings[label] is not None
    )
    for label, count in counts.items():
        if spellings[label] is None and count >= max(usual_count, 2):
            raise CurvgraphError(
                f"The label {label!r} {where}, which {count:,} inputs have, may be a class or mark "
                "a missing label: pass --missing-labels '' for the first, or --missing-labels "
                f"{label!r} for the second."
            )


def _require_numbers(labels: Collection[str], where: str) -> None:
    for label in sorted(labels):
        if read_number(label, ".") is None or "," in label:
            raise CurvgraphError(
                f"The label {label[:40]!r} {where} is not a number, as regression needs: "
                "correct it, or name another column with --label-column."
            )


def _require_single_labels(classes: Collection[str], where: str) -> None:
    """Raise if a label such as `rude;spam` may be a combination of other classes."""
    for label in sorted(classes):
        first, *others = _SEPARATORS.split(label)
        if others and first.strip() in classes:
            raise CurvgraphError(
                f"The label {label[:40]!r} {where} may be several labels or one class: pass --task "
                "multi-label-classification for the first, or --task text-classification "
                "(image-classification for images) for the second."
            )
