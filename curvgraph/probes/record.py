"""The records of a probe run, and of a comparison of two."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

from curvgraph.kinds import Kind
from curvgraph.probes import PROBING
from curvgraph.runs.model_records import (
    InputCounts,
    InputsRead,
    ModelRunPlan,
    RunSummary,
    SkippedInput,
)
from curvgraph.runs.records import RunRecord, stored_as

NO_LABELS = "no-labels"
BOUNDARY_NOT_REACHED = "boundary-not-reached"
MODELS_DIFFER = "models-differ"


class ProbedCounts(InputCounts):
    used: int = stored_as("probed")


class ProbePlan(ModelRunPlan):
    KIND: ClassVar[Kind] = PROBING

    probes: dict[str, dict[str, Any]]  # each with its options
    stop: list[str] | None

    def setting_differences(self, earlier: Self) -> list[str]:
        differences = super().setting_differences(earlier)
        if list(earlier.probes) != list(self.probes):
            return [
                *differences,
                f"the probes {','.join(earlier.probes)} against {','.join(self.probes)}",
            ]
        return differences + earlier.probe_differences(self)

    def probe_differences(self, other: Self, ignored: Collection[str] = ()) -> list[str]:
        """Describe the options that differ, in the probes that both runs have."""
        return [
            f"{probe}.{name} {value} against {other.probes[probe][name]}"
            for probe, options in self.probes.items()
            for name, value in options.items()
            if name not in ignored and other.probes.get(probe, {}).get(name, value) != value
        ]


class ProbeRecord(ProbePlan, InputsRead):
    inputs: ProbedCounts
    skipped: list[SkippedInput]


class ProbeSummary(RunSummary):
    """What a comparison keeps of a probe run."""

    inputs: ProbedCounts
    probes: dict[str, dict[str, Any]]


class ProbeComparisonRecord(RunRecord):
    a: ProbeSummary
    b: ProbeSummary
    paired: bool
    seed: int
