"""Comparisons of the groups of inputs within one profile."""

from curvgraph.groups.columns import TABLES
from curvgraph.kinds import Kind, register_kind

GROUPS = register_kind(
    Kind(
        "groups.json",
        "a comparison of groups",
        "curvgraph.groups.result:GroupComparison",
        tables=TABLES,
        figures=("separation", "heads"),
    )
)
