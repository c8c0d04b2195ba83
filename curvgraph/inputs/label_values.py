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
from curvgraph.inputs.table import Row
from curvgraph.notes import Note, warning

LabelKind = Literal["class", "classes", "number"]
Label = str | float | tuple[str, ...]

_NO_VALUE = re.compile(r"n/?a|nan|null|<na>|\\n|#n/a|#(div/0|value|ref|num|null)!|#name\?")
_NO_NUMBER = ("none", "-", "?", ".", "--")
_SEPARATORS = re.compile(r"[|;,]")
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def spelled(value: Any, decimal_mark: str | None = None) -> str:
    """A label as text. Each number has one spelling, so +1, 1.0 and 1 are the same."""
    text = str(value).strip()
    number = read_number(text, decimal_mark)
    if number is None or text.isdecimal() or abs(number) > 2**53:  # 007 is a code.
        return text
    return str(int(number)) if number.is_integer() else repr(number)


def _folded(label: str) -> str:
    # In a set of letters, A and a are two classes.
    return label if len(label) == 1 else " ".join(label.casefold().split())


def merge_spellings(
    counts: Mapping[str, int], known: Collection[str] = (), gaps: Iterable[str] | None = None
) -> dict[str, str | None]:
    """Map each label to the most common spelling of its class, or to None if it marks a gap.

    The `known` classes of a model stay apart and are never gaps, however they are spelled. The
    user may say which labels are `gaps`.
    """
    names = {name.strip() for own in known for name in (own, *own.split(","))}
    alike = Counter(map(_folded, names))
    words = dict.fromkeys(label for label in counts if not _NO_VALUE.fullmatch(label.casefold()))
    are_numbers = all(is_number(w) or w.casefold() in _NO_NUMBER for w in words)
    are_codes = len(words) > 1 and all(re.fullmatch("[A-Z]{2,5}", word) for word in words)
    are_codes &= not {word.lower() for word in words} <= {*_TRUTHS, "pos", "neg"}
    usual: dict[str, str] = {}
    found: dict[str, str | None] = {}
    for label in sorted(counts, key=lambda own: -counts[own]):
        is_gap = label not in words or (are_numbers and label.casefold() in _NO_NUMBER)
        is_gap = is_gap and not (label == "NA" and are_codes)  # As among EU and APAC.
        is_gap = is_gap if gaps is None else label in gaps
        if alike[_folded(label)] > 1:
            found[label] = label
        elif is_gap and not alike[_folded(label)]:
            found[label] = None
        else:
            found[label] = usual.setdefault(_folded(label), label)
    return found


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
        """Read all rows. Without a `kind`, lists are several classes, and fractions numbers."""
        table, options = source.table, source.options
        where = f"in the column {columns[0]!r} of {table.name}"
        made = cls(tuple(columns), "classes", table.class_names.get(columns[0]), {})
        if len(columns) > 1 and kind not in (None, "classes"):
            raise CurvgraphError("Several columns are several labels: give --label-column one.")
        if len(columns) > 1:
            return replace(made, spellings={name: name for name in columns})
        every = map(made._hashable, table.rows_at(range(table.size)))
        cells = Counter(cell for cell in every if cell is not None)
        lists = [cell for cell in cells if isinstance(cell, tuple)]
        if kind is None and lists:
            kind = "classes"
        elif kind != "classes" and lists:
            raise CurvgraphError(
                f"The column {columns[0]!r} of {table.name} holds lists, where one label is "
                "needed: name another with --label-column."
            )
        sizes = set(map(len, lists))
        items = {spelled(item).lower() for own in lists for item in own}
        if len(sizes) == 1 and (size := sizes.pop()) > 1 and items <= set(_TRUTHS):
            return replace(
                made, spellings={str(k): str(k) for k in range(size)}, vector_length=size
            )
        is_numeric = kind in (None, "number") and not made.class_names
        first_cells = (row.get(columns[0]) for row in table.rows_at(range(min(table.size, 100))))
        are_typed = any(isinstance(cell, int | float) and cell == cell for cell in first_cells)
        written = [str(cell) for cell in cells] if is_numeric and not are_typed else []
        mark = decimal_mark_of(written, where, options.decimal if written else None)
        counts: Counter[str] = Counter()
        for cell, count in cells.items():
            for item in _items(cell) if kind == "classes" else [cell]:
                counts[spelled(item, mark)] += count
        spellings = merge_spellings(counts, known, options.missing_labels)
        classes = {label for label in spellings.values() if label is not None}
        if options.missing_labels is None and not all(map(_is_number_or_truth, classes)):
            _require_rare_gaps(counts, spellings, where)
        if kind is None:
            numbers = filter(None, map(read_number, classes))
            has_fractions = is_numeric and not all(number.is_integer() for number in numbers)
            kind = "number" if has_fractions else "class"
            _require_single_labels(classes if kind == "class" else (), where)
        for label in sorted(classes) if kind == "number" else ():
            if read_number(label, ".") is None or "," in label:
                raise CurvgraphError(
                    f"The label {label[:40]!r} {where} is not a number, as regression needs: "
                    "correct it, or name another column with --label-column."
                )
        return replace(made, kind=kind, spellings=spellings, decimal_mark=mark)

    @property
    def classes(self) -> set[str]:
        return {label for label in self.spellings.values() if label is not None}

    def spelled_like(self, other: "Labels") -> Self:
        """These labels in the spellings of another table's."""
        usual = {_folded(name): name for name in other.classes}
        spellings = {
            label: other.spellings.get(label, own and usual.get(_folded(own), own))
            for label, own in self.spellings.items()
        }
        return replace(self, spellings=spellings)

    def notes(self) -> list[Note]:
        merged = [f"{k!r} as {own!r}" for k, own in self.spellings.items() if own not in (k, None)]
        gaps = [label for label, own in self.spellings.items() if own is None]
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
            return _marked(self.columns, [row.get(column) for column in self.columns])
        cell = self._hashable(row)
        if cell is not None and self.vector_length is not None:
            return _marked(list(self.spellings), _items(cell))
        items = [] if cell is None else _items(cell) if self.kind == "classes" else [cell]
        written = [spelled(item, self.decimal_mark) for item in items]
        found = [self.spellings.get(label, label) for label in written]
        labels = [label for label in found if label is not None]
        if not labels and (cell is None or found):  # An empty list says that no class applies.
            raise CurvgraphError("it has no label")
        if self.kind == "classes":
            return tuple(sorted(set(labels)))
        return float(labels[0]) if self.kind == "number" else labels[0]

    def _hashable(self, row: Row) -> str | tuple[str, ...] | None:
        def text(item: Any) -> str:
            if self.class_names and isinstance(item, int):
                return self.class_names[item] if item >= 0 else ""
            return "" if is_missing(item) else str(item).strip()

        if isinstance(cell := structure_in(row.get(self.columns[0])), list):
            return tuple(filter(None, map(text, cell)))
        return text(cell) or None


def _items(cell: str | tuple[str, ...]) -> list[str]:
    items = cell if isinstance(cell, tuple) else _SEPARATORS.split(cell)
    return [item for item in items if item.strip()]


def _marked(classes: Sequence[str], marks: Sequence[Any]) -> tuple[str, ...]:
    truths = [_TRUTHS.get(spelled(mark).lower()) for mark in marks]
    if None in truths or len(truths) != len(classes):
        raise CurvgraphError("it does not have a 0 or a 1 for each class")
    return tuple(name for name, truth in zip(classes, truths, strict=True) if truth)


def _is_number_or_truth(label: str) -> bool:
    return is_number(label) or label.lower() in _TRUTHS


def _require_rare_gaps(
    counts: Counter[str], spellings: Mapping[str, str | None], where: str
) -> None:
    """A marker such as NA that is as common as a usual class may well be one."""
    usual = median_low(count for label, count in counts.items() if spellings[label] is not None)
    for label, count in counts.items():
        if spellings[label] is None and count >= max(usual, 2):
            raise CurvgraphError(
                f"The label {label!r} {where}, which {count:,} inputs have, may be a class or mark "
                "a missing label: pass --missing-labels '' for the first, or --missing-labels "
                f"{label!r} for the second."
            )


def _require_single_labels(classes: Collection[str], where: str) -> None:
    for label in sorted(classes):
        first, *others = _SEPARATORS.split(label)
        if others and first.strip() in classes:
            raise CurvgraphError(
                f"The label {label[:40]!r} {where} may be several labels or one class: pass --task "
                "multi-label-classification for the first, or --task text-classification "
                "(image-classification for images) for the second."
            )
