"""The record of a comparison of two profiles."""

from curvgraph.profiling.record import MeasureRecord, ProfileSummary
from curvgraph.runs.records import RecordPart, RunRecord

TOO_FEW_SOURCES = "too-few-sources"


class RunInSet(RecordPart):
    name: str
    seed: int


class ComparisonRecord(RunRecord):
    a: ProfileSummary
    b: ProfileSummary
    # The runs of the sets `a` and `b`, if sets are compared. The two above are then their first.
    sets: dict[str, list[RunInSet]] | None = None
    paired: bool
    seed: int
    measures: dict[str, MeasureRecord]
    examples: int | None = None  # how many pairs examples.json has, if there is such a file
