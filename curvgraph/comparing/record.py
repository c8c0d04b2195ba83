"""The record of a comparison of two profiles."""

from curvgraph.profiling.record import MeasureRecord, ProfileSummary
from curvgraph.runs.records import RunRecord

TOO_FEW_SOURCES = "too-few-sources"


class ComparisonRecord(RunRecord):
    a: ProfileSummary
    b: ProfileSummary
    paired: bool
    seed: int
    measures: dict[str, MeasureRecord]
    examples: int | None = None  # how many pairs examples.json has, if there is such a file
