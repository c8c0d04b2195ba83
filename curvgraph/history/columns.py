"""The tables of a history: those of its profiles, one below the other."""

from dataclasses import replace

from curvgraph.columns import Column
from curvgraph.profiling import columns as profile_columns

STEP_COLUMN = Column("step", "How many updates the training had made.", int)

HEADS = replace(
    profile_columns.HEADS,
    description="One row per step and head.",
    columns=(STEP_COLUMN, *profile_columns.HEADS),
    details="",
)
LAYERS = replace(
    profile_columns.LAYERS,
    description="One row per step and layer.",
    columns=(STEP_COLUMN, *profile_columns.LAYERS),
    details="",
)

TABLES = (HEADS, LAYERS)
