"""The profiles of single steps, and joining them into a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.history.columns import HEADS, LAYERS
from curvgraph.history.record import HistoryRecord, StepRecord
from curvgraph.history.result import History
from curvgraph.profiling.options import ProfileKeywords
from curvgraph.profiling.record import SCORE, ProfileRecord
from curvgraph.profiling.result import Report
from curvgraph.runs.records import now
from curvgraph.runs.tables import make_table


@dataclass(frozen=True, eq=False)
class StepProfile:
    """What a history needs of one step's profile."""

    step: int
    record: ProfileRecord
    heads: pd.DataFrame
    layers: pd.DataFrame
    checksums: list[str]  # of the inputs
    accuracy: float | None

    @classmethod
    def of(cls, step: int, report: Report) -> Self:
        inputs, accuracy = report.inputs, None
        if report.record.has_outcome("correct") and inputs.correct.notna().any():
            accuracy = float(inputs.correct.mean())
        return cls(
            step, report.record, report.heads, report.layers, inputs.checksum.tolist(), accuracy
        )

    def differences(self, later: Self, compares_settings: bool = True) -> list[str]:
        """The reasons why this step and a later one do not belong in one history, if any."""
        differences = later.record.setting_differences(self.record) if compares_settings else []
        if not self.heads[HEAD].equals(later.heads[HEAD]):
            differences.append("the model has another shape")
        if self.checksums != later.checksums:
            differences.append("the inputs differ")
        return differences


def join_steps(steps: Sequence[StepProfile], name: str) -> History:
    """Build a history from its steps. The settings in its record are those of the last step."""
    last = steps[-1].record
    shared_fields = {
        key: value
        for key, value in last
        if key in HistoryRecord.model_fields and key in last.model_fields_set
    }
    options = {
        key: value
        for key, value in last.stored().items()
        if key in ProfileKeywords.__dataclass_fields__
    }
    measures = {key: measure for step in steps for key, measure in step.record.measures.items()}
    trained_steps = [step for step in steps if step.step] or steps
    notes = (note for step in trained_steps for note in step.record.notes if note.code != SCORE)
    of_all_steps = {
        "created": now(),
        "name": name,
        "steps": [
            StepRecord(step=step.step, model=step.record.model, accuracy=step.accuracy)
            for step in steps
        ],
        "measures": measures,
        "notes": list(dict.fromkeys(notes)),
    }
    tables = {}
    for schema in (HEADS, LAYERS):
        parts = [getattr(step, schema.name).assign(step=step.step) for step in steps]
        tables[schema.name] = make_table(
            schema.with_measures(measures), pd.concat(parts, ignore_index=True)
        )
    return History(HistoryRecord.model_validate(options | shared_fields | of_all_steps), tables)
