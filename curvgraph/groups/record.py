"""The record of a comparison of groups."""

from curvgraph.profiling.record import MeasureRecord, ProfileSummary
from curvgraph.runs.records import RecordPart, RunRecord

LEFT_OUT = "left-out-of-groups"
LENGTH_SEPARATES = "length-separates"
UNTESTED_GROUPS = "untested-groups"


class Group(RecordPart):
    name: str
    inputs: int
    tokens: dict[str, float]  # the median of each column that counts tokens


class GroupsRecord(RunRecord):
    profile: ProfileSummary
    by: str
    cluster: str | None
    groups: list[Group]
    sources: int
    seed: int
    measures: dict[str, MeasureRecord]
