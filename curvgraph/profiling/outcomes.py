"""What inputs.csv says of an input beside its name: the user's columns, and the prediction."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from curvgraph.config import ProfileOptions
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_missing
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import (
    match_classes,
    named_label_columns,
    reference_column,
    require_plausible_ids,
)
from curvgraph.inputs.loader import Input, InputBatch
from curvgraph.inputs.references import is_correct, references_in
from curvgraph.inputs.sources import Source, checksum
from curvgraph.inputs.table import Row, named_column
from curvgraph.models.predictions import (
    answer_losses,
    class_names,
    classifier_logits,
    head_kind,
)
from curvgraph.models.runner import Runner
from curvgraph.storage.records import Record
from curvgraph.storage.schema import COLUMNS, LENGTH_PREFIX

Details = dict[str, Any]

_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d{1,2})?")


class Outcomes:
    """Runs each batch through the model, and gives each input's further columns."""

    def __init__(
        self, source: Source | None, model: Any, options: ProfileOptions, earlier: Record | None
    ) -> None:
        """Ready batches have no `source`. A resumed run keeps the columns that it began with."""
        self.notes: list[str] = []
        self.kept: dict[str, str] = {}  # the data's column, by its name in inputs.csv
        self.columns: dict[str, str | None] = {}  # with their types, where those are known
        self.label_column: str | None = None
        self._source, self._head, self._generates = source, head_kind(model), bool(options.generate)
        self._labels: Labels | None = None
        self._numbers: dict[str, int] = {}
        self._classes = class_names(model) if self._head in ("class", "classes") else []
        self._has_ids = self._predicts = False
        self._counted: list[str] = []
        if source is None:
            return
        table, wanted = source.table, options.label_column
        if wanted is None and earlier is not None and not earlier["data"].get("labels"):
            wanted = "none"
        self._find_labels(source, wanted)
        kept = [named_column(table.name, table.columns, n, "--keep") for n in options.keep or ()]
        kept += self._labels.columns if self._labels else filter(None, [self.label_column])
        self._choose_columns(source, options, bool(kept))
        taken = {*COLUMNS["inputs"], *self.columns, "n_tokens"}
        for column in dict.fromkeys(kept):
            name = column.strip() or "unnamed"
            while name in taken or name in self.kept or name.startswith(LENGTH_PREFIX):
                name = f"data_{name}"
            self.kept[name] = column
            if name != column:
                self.notes.append(f"The column {column!r} is kept as {name}.")
        self.columns = dict.fromkeys(self.kept) | self.columns

    def _find_labels(self, source: Source, wanted: str | None) -> None:
        if wanted == "none":
            return
        if self._generates:
            self.label_column = reference_column(source, wanted)
            return
        is_classifier = self._head in ("class", "classes", "number")
        columns = named_label_columns(source, wanted) if wanted or is_classifier else ()
        self.label_column = ",".join(columns) or None
        if not columns or self._head not in ("class", "classes"):
            return
        try:
            labels = Labels.read(source.table, columns, self._head, self._classes)
            self._numbers, self._has_ids = match_classes(
                labels.classes, self._classes, labels.class_names
            )
            self._labels = labels
            self.notes += labels.notes()
        except CurvgraphError as error:
            if wanted:
                raise
            self.notes.append(f"The predictions are not scored. {error}")
        if self._has_ids:
            read = [f"{k} as {self._classes[n]}" for k, n in sorted(self._numbers.items())]
            shown = ", ".join(read[:3]) + ", and so on" * bool(read[3:])
            self.notes.append(f"The labels are read as the model's ids: {shown}.")

    def _choose_columns(self, source: Source, options: ProfileOptions, keeps_any: bool) -> None:
        has_answers = self._generates or source.has_answers
        is_pair = source.form.name == "pair"
        counted = ["first", "second"] * is_pair + ["prompt", "answer"] * has_answers
        asked = options.segment.split(":") if options.segment and source.kind == "text" else []
        self._counted = list(dict.fromkeys(counted + asked))
        self.columns = {LENGTH_PREFIX + name: "int64" for name in self._counted}
        is_language = self._head == "language"
        if is_language:
            self._predicts = self._generates or (has_answers and keeps_any)
        else:
            self._predicts = self._head is not None and keeps_any
        is_scored = bool(self._labels or (self._generates and self.label_column))
        if self._generates:
            self.columns["answer"] = "str"
        if self._predicts and (is_scored or not is_language):
            self.columns["prediction"] = "float64" if self._head == "number" else "str"
        if is_scored:
            self.columns["correct"] = None
        if self._predicts and self._head != "number":
            self.columns["confidence"] = "float64"

    def describe(self) -> dict[str, Any]:
        """What the plan records of the data, so that a resumed run notices changed labels."""
        source, digest = self._source, ""
        if source is None:
            return {}
        for row in source.table.rows_at(source.positions) if self.kept else ():
            digest = checksum(digest + json.dumps(self._kept(row)))
        kept = {"labels": self.label_column, "kept": self.kept, "kept_checksum": digest}
        return {name: value or None for name, value in kept.items()}

    def run(self, runner: Runner, batch: InputBatch) -> list[Details]:
        predicted: list[Details] = [{}] * len(batch.inputs)
        if not self._predicts:
            runner.run(batch.arguments)
        elif self._head == "language":
            found = answer_losses(runner, batch.arguments, [x.encoded for x in batch.inputs])
            predicted = list(map(self._of_answer, batch.inputs, found))
        else:
            logits = classifier_logits(runner, batch.arguments)
            predicted = list(map(self._of_logits, batch.inputs, logits))
        return [
            {
                "cells": self._kept(own.columns)
                | {LENGTH_PREFIX + name: own.encoded.count(name) for name in self._counted}
                | {name: value for name, value in cells.items() if name in self.columns},
                "remarks": own.encoded.remarks,
                "ids": cells.get("ids"),
            }
            for own, cells in zip(batch.inputs, predicted, strict=True)
        ]

    def _kept(self, row: Row) -> Details:
        names = self._source.table.class_names if self._source else {}
        return {name: _as_text(row.get(c), names.get(c)) for name, c in self.kept.items()}

    def _of_answer(self, own: Input, loss: float) -> Details:
        answer = own.encoded.answer or ""
        references = references_in(own.columns.get(self.label_column or ""))
        correct = str(is_correct(answer, references)) if references else None
        return {
            "answer": answer,
            "prediction": answer,
            "correct": correct,
            "confidence": math.exp(-loss),
        }

    def _of_logits(self, own: Input, logits: torch.Tensor) -> Details:
        if self._head == "number":
            return {"prediction": logits.item()}
        if self._head == "class":
            chosen, confidence = [int(logits.argmax())], logits.softmax(0).max()
        else:
            chosen, confidence = (
                (logits > 0).nonzero().flatten().tolist(),
                logits.abs().sigmoid().prod(),
            )
        cells: Details = {"prediction": "|".join(self._classes[k] for k in chosen)}
        if (truth := self._truth(own.columns)) is not None:
            cells["correct"] = str(truth == chosen)
            cells["ids"] = [*truth, *chosen] if self._has_ids and self._head == "class" else None
        return cells | {"confidence": confidence.item()}

    def _truth(self, row: Row) -> list[int] | None:
        try:
            label = self._labels.of(row) if self._labels else None
        except CurvgraphError:  # An input without a label is profiled all the same.
            return None
        if label is None:
            return None
        labels = list(map(str, label if isinstance(label, tuple) else [label]))
        if unseen := set(labels) - set(self._numbers):  # A stream is not read in advance.
            self._numbers |= match_classes(unseen, self._classes)[0]
        return sorted(self._numbers[own] for own in labels)


def _as_text(value: Any, class_names: Sequence[str] | None) -> str | None:
    if class_names and isinstance(value, int):
        value = class_names[value] if value >= 0 else None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | Mapping):
        value = json.dumps(value, ensure_ascii=False, default=lambda own: type(own).__name__)
    elif isinstance(value, Image.Image):  # Its text would hold an address, which changes.
        value = "an image"
    return None if is_missing(value) else str(value).encode(errors="replace").decode()


def settled_types(
    columns: Mapping[str, str | None], details: Callable[[], Iterable[Details]]
) -> dict[str, str]:
    """Give each column of texts the narrowest type that loses nothing."""
    found = {}
    for name, known in columns.items():
        found[name] = known or _type_of(own["cells"].get(name) for own in details())
    return found


def _type_of(cells: Iterator[str | None]) -> str:
    seen: set[str | None] = set()
    for cell in cells:
        if (
            cell is not None
            and cell.lower() not in ("true", "false")
            and not _DECIMAL.fullmatch(cell)
        ):
            return "str"
        seen.add(cell)
    texts = [cell for cell in seen if cell is not None]
    if all(text.lower() in ("true", "false") for text in texts):
        return "boolean" if None in seen else "bool"
    # The sections 1.1 and 1.10 are not one number.
    if not all(map(_DECIMAL.fullmatch, texts)) or len(set(map(float, texts))) < len(texts):
        return "str"
    return "int64" if all(map(_WHOLE.fullmatch, texts)) and None not in seen else "float64"


def typed(cell: Any, kind: str) -> Any:
    if kind == "str":
        return cell or ""
    if kind in ("bool", "boolean"):
        return None if cell is None else cell.lower() == "true"
    return math.nan if cell is None else int(cell) if kind == "int64" else float(cell)


def score_notes(labels: str | None, details: Iterable[Details]) -> list[str]:
    """How many predictions are right, and a warning if numeric labels seem to be misread."""
    right, scored, ids = 0, 0, []
    for own in details:
        right += own["cells"].get("correct") == "True"
        scored += own["cells"].get("correct") is not None
        ids += [own["ids"]] * bool(own["ids"])
    share = f"{right:,} of {scored:,} predictions ({right / max(scored, 1):.1%})"
    notes = [f"{share} are correct, by the column {labels!r}."]
    try:
        if ids:
            require_plausible_ids(*np.array(ids).T)
    except CurvgraphError as error:
        notes.append(str(error))
    return notes * bool(scored)
