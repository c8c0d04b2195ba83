"""The record of `curvgraph graph`."""

from typing import Any

from curvgraph.runs.records import RunRecord


class NetworkRecord(RunRecord):
    file: str
    reading: dict[str, Any]  # the options of reading the file
    weight: str | None  # the column or the attribute that gave the lengths
    unit: float
    directed: bool
    alpha: float
    base: float
    exp_power: float
    iterations: int
    step: float
    delta: float
    forman: str
    modularity: float | None = None  # of the communities, if there was a flow
    columns: dict[str, dict[str, str]]  # for each table, the name of each column's pandas type
