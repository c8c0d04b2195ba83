"""Comparisons of two profiles, head by head and layer by layer."""

from curvgraph.comparing.columns import TABLES
from curvgraph.kinds import Kind, register_kind

COMPARISON = register_kind(
    Kind(
        "compare.json",
        "a comparison",
        "curvgraph.comparing.result:Comparison",
        tables=TABLES,
        figures=("depth", "heads", "measures"),
    )
)
