"""What inputs.csv says of an input beside its name: the user's columns, and the prediction."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.labels import (
    ClassLabels,
    named_label_columns,
    not_scored,
    reference_column,
    require_plausible_ids,
)
from curvgraph.inputs.loader import Input, InputBatch
from curvgraph.inputs.references import is_correct, references_in
from curvgraph.inputs.sources import Source, checksum
from curvgraph.inputs.table import Row
from curvgraph.models.predictions import (
    class_names,
    classifier_logits,
    head_kind,
    language_losses,
    next_tokens,
)
from curvgraph.models.runner import Runner
from curvgraph.notes import Note
from curvgraph.profiling.columns import INPUTS, LENGTH_PREFIX
from curvgraph.profiling.kept_columns import stored_text
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.record import ProfilePlan

Details = dict[str, Any]


class Outcomes:
    """Runs each batch through the model, and gives each input's further columns."""

    def __init__(self, source: Source | None, model: Any, options: ProfileOptions) -> None:
        """Ready batches have no `source`."""
        self.notes: list[Note] = []
        self.kept: dict[str, str] = {}  # the data's column, by its name in inputs.csv
        self.columns: dict[str, str | None] = {}  # with their types, where those are known
        self.label_column: str | None = None
        self._source, self._head, self._generates = source, head_kind(model), bool(options.generate)
        self._labels: ClassLabels | None = None
        self._classes = class_names(model) if self._head in ("class", "classes") else []
        self._predicts = False
        self._counted: list[str] = []
        if source is None:
            return
        table, wanted = source.table, options.label_column
        kept = [named_column(table.name, table.columns, n, "--keep") for n in options.keep or ()]
        kept += (labelled := self._find_labels(source, wanted))
        self.label_column = ",".join(labelled) or None
        self._choose_columns(source, options, bool(kept))
        taken = {*INPUTS.names, *self.columns, "n_tokens"}
        for column in dict.fromkeys(kept):
            name = column.strip() or "unnamed"
            while name in taken or name in self.kept or name.startswith(LENGTH_PREFIX):
                name = f"data_{name}"
            self.kept[name] = column
            if name != column:
                self.notes.append(
                    Note("column-renamed", f"The column {column!r} is kept as {name}.")
                )
        self.columns = dict.fromkeys(self.kept) | self.columns

    def _find_labels(self, source: Source, wanted: str | None) -> Sequence[str]:
        """The columns of the labels or the reference answers."""
        if self._generates:
            return list(filter(None, [reference_column(source, wanted)]))
        if self._head == "class" or self._head == "classes":
            self._labels = ClassLabels(source, wanted, self._head, self._classes)
            self.notes += self._labels.notes
            return self._labels.columns
        return named_label_columns(source, wanted) if wanted or self._head == "number" else ()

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
            answers = next_tokens([entry.encoded for entry in batch.inputs], only_answers=True)
            losses = language_losses(runner, batch.arguments, answers)
            predicted = list(map(self._of_answer, batch.inputs, losses))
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
        return {name: stored_text(row.get(c), names.get(c)) for name, c in self.kept.items()}

    def _of_answer(self, own: Input, loss: float) -> Details:
        answer = own.encoded.answer or ""
        return {"answer": answer, "prediction": answer, "confidence": math.exp(-loss)}

    def _of_logits(self, own: Input, logits: torch.Tensor) -> Details:
        if self._head == "number":
            return {"prediction": logits.item()}
        if self._head == "class":
            chosen, confidence = [int(logits.argmax())], logits.softmax(0).max()
        else:
            chosen = (logits > 0).nonzero().flatten().tolist()
            confidence = logits.abs().sigmoid().prod()
        cells: Details = {"prediction": "|".join(self._classes[k] for k in chosen)}
        if self._labels and (truth := self._labels.truth(own.columns)) is not None:
            cells["correct"] = str(truth == chosen)
            has_ids = self._labels.has_ids and self._head == "class"
            cells["ids"] = [*truth, *chosen] if has_ids else None
        return cells | {"confidence": confidence.item()}


def with_answer_scored(plan: ProfilePlan, details: Details) -> Details:
    """Add whether a generated answer is correct, by the references that are kept beside it."""
    if not (plan.generate and (column := plan.data.labels)):
        return details
    kept_as = next(name for name, kept in (plan.data.kept or {}).items() if kept == column)
    cells = details["cells"]
    references = references_in(cells[kept_as])
    correct = str(is_correct(cells["answer"], references)) if references else None
    return details | {"cells": cells | {"correct": correct}}


def without_misread_labels(plan: ProfilePlan, details: Iterable[Details]) -> ProfilePlan:
    """The plan, with a note in place of `correct` if numeric labels are not the model's ids."""
    try:
        if ids := [entry["ids"] for entry in details if entry["ids"]]:
            require_plausible_ids(*np.array(ids).T)
    except CurvgraphError as error:
        columns = {name: kind for name, kind in plan.input_columns.items() if name != "correct"}
        return plan.changed(input_columns=columns, notes=[*plan.notes, not_scored(error)])
    return plan


def score_notes(labels: str | None, details: Iterable[Details]) -> list[Note]:
    """How many predictions are right."""
    counts = Counter(entry["cells"].get("correct") for entry in details)
    right, scored = counts["True"], counts["True"] + counts["False"]
    if not scored:
        return []
    share = f"{right:,} of {scored:,} predictions ({right / scored:.1%})"
    return [Note("score", f"{share} are correct, by the column {labels!r}.")]
