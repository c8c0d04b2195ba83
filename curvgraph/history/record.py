"""The record of a history."""

import pydantic

from curvgraph.profiling.record import CurvatureSettings, MeasureRecord, ProfiledCounts
from curvgraph.runs.model_records import InputsRead, ModelRecord
from curvgraph.runs.records import RecordPart, RunRecord


class HistoryPlan(RunRecord):
    """A history's options. Each step's profile checks them for itself when it is resumed."""

    model_config = pydantic.ConfigDict(extra="allow")


class StepRecord(RecordPart):
    step: int
    model: ModelRecord
    accuracy: float | None = None  # if the step's predictions were scored


class HistoryRecord(HistoryPlan, InputsRead, CurvatureSettings):
    name: str
    steps: list[StepRecord]
    inputs: ProfiledCounts
    measures: dict[str, MeasureRecord]
