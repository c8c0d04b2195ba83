"""Histories: the same profile at several steps of one training run."""

from curvgraph.history.columns import TABLES
from curvgraph.history.options import HistoryOptions
from curvgraph.kinds import Kind, register_kind

HISTORY = register_kind(
    Kind(
        "history.json",
        "a profile of checkpoints, each in its step-N",
        "curvgraph.history.result:History",
        tables=TABLES,
        figures=("layers", "heads", "measures"),
        options=HistoryOptions,
        subfolders=r"step-\d+",
    )
)
