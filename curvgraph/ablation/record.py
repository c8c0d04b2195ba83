"""The record of an ablation."""

from typing import ClassVar, Self

from curvgraph.ablation import ABLATION
from curvgraph.kinds import Kind
from curvgraph.runs.model_records import InputCounts, InputsRead, ModelRunPlan, SkippedInput
from curvgraph.runs.records import RecordPart, stored_as


class CriterionRecord(RecordPart):
    label: str
    orders: list[str]


class ScoredCounts(InputCounts):
    used: int = stored_as("scored")


class AblationRecord(ModelRunPlan, InputsRead):
    """All inputs are read before the work begins, so the plan is the whole record."""

    KIND: ClassVar[Kind] = ABLATION

    inputs: ScoredCounts
    skipped: list[SkippedInput]
    criteria: dict[str, CriterionRecord]
    calibration_inputs: list[int]
    scored: str  # what the KL compares, in words
    heads: list[tuple[str | None, int, int]] | None
    replacement: str
    draws: int

    def setting_differences(self, earlier: Self) -> list[str]:
        differences = super().setting_differences(earlier)
        if self.criteria != earlier.criteria:
            differences.append(
                f"criteria {earlier.describe_criteria()} against {self.describe_criteria()}"
            )
        return differences

    def describe_criteria(self) -> str:
        """Write the criteria and their orders in the form that `--by` takes."""
        orders = (
            f"{name}:{order}"
            for name, criterion in self.criteria.items()
            for order in criterion.orders
        )
        return ",".join(orders) or "none"
