"""The record of an attribution."""

from typing import ClassVar

from curvgraph.attribution import ATTRIBUTION
from curvgraph.kinds import Kind
from curvgraph.runs.model_records import InputCounts, InputsRead, ModelRunPlan, SkippedInput
from curvgraph.runs.records import stored_as


class ScoredCounts(InputCounts):
    used: int = stored_as("scored")


class AttributionRecord(ModelRunPlan, InputsRead):
    """All inputs are read before the work begins, so only notes are added to the plan."""

    KIND: ClassVar[Kind] = ATTRIBUTION

    inputs: ScoredCounts
    skipped: list[SkippedInput]
    context: str | None  # the segment whose spans are scored, or None for the prompt by default
    calibration_inputs: list[int]
    checked_inputs: list[int]
    heads: list[tuple[str | None, int, int]] | None
    checks: int | None
    examples: int

    @property
    def has_patches(self) -> bool:
        return self.context == "image"

    @property
    def removed_unit(self) -> str:
        return "region" if self.has_patches else "span"
