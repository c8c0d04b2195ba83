"""Curvature, Ricci flow and communities of any graph. Nothing here imports torch."""

from curvgraph.kinds import Kind, register_kind
from curvgraph.networks.columns import TABLES

NETWORK = register_kind(
    Kind(
        "graph.json",
        "the curvature of a graph from a file",
        "curvgraph.networks.result:NetworkReport",
        tables=TABLES,
        figures=("graph", "curvature"),
    )
)
