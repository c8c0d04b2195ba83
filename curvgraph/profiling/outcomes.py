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
from curvgraph.profiling.record import SCORE, ProfilePlan

Details = dict[str, Any]


class Outcomes:
    """Runs each batch through the model, and gives each input's further columns."""

    def __init__(self, source: Source | None, model: Any, options: ProfileOptions) -> None:
        """Ready batches have no `source`."""
        self.notes: list[Note] = []
        self.kept: dict[str, str] = {}  # from a name in inputs.csv to the data's column
        self.columns: dict[str, str | None] = {}  # from a name to its type, where that is known
        self.label_column: str | None = None
        self._source = source
        self._head_kind = head_kind(model)  # of the prediction head, not of an attention head
        self._generates = bool(options.generate)
        self._labels: ClassLabels | None = None
        self._classes = class_names(model) if self._head_kind in ("class", "classes") else []
        self.predicts = False
        self._counted_segments: list[str] = []
        if source is None:
            return
        table = source.table
        columns_to_keep = [
            named_column(table.name, table.columns, name, "--keep") for name in options.keep or ()
        ]
        label_columns = self._find_labels(source, options.label_column)
        columns_to_keep += label_columns
        self.label_column = ",".join(label_columns) or None
        self._choose_columns(source, options, keeps_any=bool(columns_to_keep))
        self._name_kept_columns(columns_to_keep)
        self.columns = dict.fromkeys(self.kept) | self.columns

    def _find_labels(self, source: Source, wanted: str | None) -> Sequence[str]:
        """The columns of the labels or the reference answers."""
        if self._generates:
            column = reference_column(source, wanted)
            return [column] if column else []
        if self._head_kind == "class" or self._head_kind == "classes":
            self._labels = ClassLabels(source, wanted, self._head_kind, self._classes)
            self.notes += self._labels.notes
            return self._labels.columns
        if wanted or self._head_kind == "number":
            return named_label_columns(source, wanted)
        return ()

    def _choose_columns(self, source: Source, options: ProfileOptions, keeps_any: bool) -> None:
        """Decide which token counts inputs.csv gets, and whether the model predicts for it."""
        has_answers = self._generates or source.has_answers
        segments: list[str] = []
        if source.form.name == "pair":
            segments += ["first", "second"]
        if has_answers:
            segments += ["prompt", "answer"]
        if options.segment and source.kind == "text":
            segments += options.segment.split(":")
        self._counted_segments = list(dict.fromkeys(segments))
        self.columns = {LENGTH_PREFIX + name: "int64" for name in self._counted_segments}

        is_language = self._head_kind == "language"
        if is_language:
            self.predicts = self._generates or (has_answers and keeps_any)
        else:
            self.predicts = self._head_kind is not None and keeps_any
        is_scored = bool(self._labels or (self._generates and self.label_column))
        if self._generates:
            self.columns["answer"] = "str"
        if self.predicts and (is_scored or not is_language):
            self.columns["prediction"] = "float64" if self._head_kind == "number" else "str"
        if is_scored:
            self.columns["correct"] = None
        if self.predicts and self._head_kind != "number":
            self.columns["confidence"] = "float64"

    def _name_kept_columns(self, columns_to_keep: Iterable[str]) -> None:
        """Give each of the user's columns a name that inputs.csv does not use already."""
        taken = {*INPUTS.names, *self.columns, "n_tokens"}
        for column in dict.fromkeys(columns_to_keep):
            name = column.strip() or "unnamed"
            while name in taken or name in self.kept or name.startswith(LENGTH_PREFIX):
                name = f"data_{name}"
            self.kept[name] = column
            if name != column:
                self.notes.append(
                    Note("column-renamed", f"The column {column!r} is kept as {name}.")
                )

    def describe(self) -> dict[str, Any]:
        """What the plan records of the data, so that a resumed run notices changed labels."""
        source = self._source
        if source is None:
            return {}
        digest = ""
        if self.kept:
            for row in source.table.rows_at(source.positions):
                digest = checksum(digest + json.dumps(self._kept_cells(row)))
        fields = {"labels": self.label_column, "kept": self.kept, "kept_checksum": digest}
        return {name: value or None for name, value in fields.items()}

    def run(self, runner: Runner, batch: InputBatch) -> list[Details]:
        """Run the forward pass, and return what the journal keeps of each input."""
        predictions: list[Details] = [{}] * len(batch.inputs)
        if not self.predicts:
            runner.run(batch.arguments)
        elif self._head_kind == "language":
            answers = next_tokens([input_.encoded for input_ in batch.inputs], only_answers=True)
            losses = language_losses(runner, batch.arguments, answers)
            predictions = list(map(self._prediction_from_answer, batch.inputs, losses))
        else:
            logits = classifier_logits(runner, batch.arguments)
            predictions = list(map(self._prediction_from_logits, batch.inputs, logits))
        return [
            self._details(input_, prediction)
            for input_, prediction in zip(batch.inputs, predictions, strict=True)
        ]

    def _details(self, input_: Input, prediction: Details) -> Details:
        token_counts = {
            LENGTH_PREFIX + name: input_.encoded.count(name) for name in self._counted_segments
        }
        predicted_cells = {name: cell for name, cell in prediction.items() if name in self.columns}
        return {
            "cells": self._kept_cells(input_.columns) | token_counts | predicted_cells,
            "remarks": input_.encoded.remarks,
            "ids": prediction.get("ids"),
        }

    def _kept_cells(self, row: Row) -> Details:
        classes_by_column = self._source.table.class_names if self._source else {}
        return {
            name: stored_text(row.get(column), classes_by_column.get(column))
            for name, column in self.kept.items()
        }

    def _prediction_from_answer(self, input_: Input, loss: float) -> Details:
        answer = input_.encoded.answer or ""
        return {"answer": answer, "prediction": answer, "confidence": math.exp(-loss)}

    def _prediction_from_logits(self, input_: Input, logits: torch.Tensor) -> Details:
        if self._head_kind == "number":
            return {"prediction": logits.item()}
        if self._head_kind == "class":
            predicted_ids = [int(logits.argmax())]
            confidence = logits.softmax(0).max()
        else:
            predicted_ids = (logits > 0).nonzero().flatten().tolist()
            confidence = logits.abs().sigmoid().prod()
        cells: Details = {"prediction": "|".join(self._classes[k] for k in predicted_ids)}
        if self._labels:
            true_ids = self._labels.truth(input_.columns)
            if true_ids is not None:
                cells["correct"] = str(true_ids == predicted_ids)
                has_ids = self._labels.has_ids and self._head_kind == "class"
                cells["ids"] = [*true_ids, *predicted_ids] if has_ids else None
        return cells | {"confidence": confidence.item()}


def with_answer_scored(plan: ProfilePlan, details: Details) -> Details:
    """Add whether a generated answer is correct, by the references that are kept beside it."""
    label_column = plan.data.labels
    if not plan.generate or not label_column:
        return details
    kept_columns = plan.data.kept or {}
    kept_as = next(name for name, column in kept_columns.items() if column == label_column)
    cells = details["cells"]
    references = references_in(cells[kept_as])
    correct = str(is_correct(cells["answer"], references)) if references else None
    return details | {"cells": cells | {"correct": correct}}


def without_misread_labels(plan: ProfilePlan, details: Iterable[Details]) -> ProfilePlan:
    """The plan, with a note in place of `correct` if numeric labels are not the model's ids."""
    try:
        id_pairs = [input_details["ids"] for input_details in details if input_details["ids"]]
        if id_pairs:
            true_ids, predicted_ids = np.array(id_pairs).T
            require_plausible_ids(true_ids, predicted_ids)
    except CurvgraphError as error:
        columns = {name: kind for name, kind in plan.input_columns.items() if name != "correct"}
        return plan.changed(input_columns=columns, notes=[*plan.notes, not_scored(error)])
    return plan


def score_notes(labels: str | None, details: Iterable[Details]) -> list[Note]:
    """A note on how many predictions are correct, if any was scored."""
    counts = Counter(input_details["cells"].get("correct") for input_details in details)
    correct = counts["True"]
    scored = correct + counts["False"]
    if not scored:
        return []
    share = f"{correct:,} of {scored:,} predictions ({correct / scored:.1%})"
    return [Note(SCORE, f"{share} are correct, by the column {labels!r}.")]
