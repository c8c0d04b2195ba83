"""Profiles: the curvature and the simpler measures of a model's attention heads on some data."""

from curvgraph.kinds import Kind, register_kind
from curvgraph.profiling.columns import TABLES
from curvgraph.profiling.options import ProfileOptions

PROFILE = register_kind(
    Kind(
        "run.json",
        "a profile",
        "curvgraph.profiling.result:Report",
        tables=TABLES,
        derived_tables=("features",),
        figures=("heads", "distributions", "depth", "concentration"),
        options=ProfileOptions,
    )
)
