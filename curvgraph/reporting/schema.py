"""The columns of each table. docs/curvature.md defines them."""

from typing import Any

import pandas as pd

FORMAT_VERSION = 1

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
CONCENTRATION = ("entropy", "variance_total", "variance_queries", "sink_mass")
SAMPLE_CURVATURE = ("mean", "std", "min", "max", "frac_negative")
POOLED_CURVATURE = ("mean", "ci_low", "ci_high", "std", "min", *QUANTILES, "max", "frac_negative")

COLUMNS = {
    "heads": ("stack", "layer", "head", "n_inputs", "n_edges", *POOLED_CURVATURE, *CONCENTRATION),
    "layers": (
        "stack",
        "layer",
        "n_heads",
        "n_inputs",
        "n_edges",
        *POOLED_CURVATURE,
        *CONCENTRATION,
    ),
    "samples": (
        "input",
        "stack",
        "layer",
        "head",
        "n_tokens",
        "n_edges",
        *SAMPLE_CURVATURE,
        *CONCENTRATION,
    ),
    "inputs": ("input", "name", "truncated"),
    "edges": (
        *("input", "stack", "layer", "head", "window"),
        *("source", "target", "source_token", "target_token", "weight", "curvature"),
    ),
}

TRAINING_COLUMNS = (
    *(
        "step",
        "epoch",
        "learning_rate",
        "task_loss",
        "penalty",
        "strength",
        "variance",
        "curvature",
    ),
    *("eval_loss", "eval_accuracy", "eval_perplexity"),
)

_TEXT = {"stack", "name", "source_token", "target_token"}
_INTEGER = {"input", "layer", "head", "window", "source", "target"}


def column_type(column: str) -> type:
    if column in _TEXT:
        return str
    if column in _INTEGER or column.startswith("n_"):
        return int
    return bool if column == "truncated" else float


def make_table(table: str, data: Any) -> pd.DataFrame:
    """A table with its columns in order and of the right types, even if it has no rows."""
    frame = pd.DataFrame(data, columns=list(COLUMNS[table]))
    return frame.astype({column: column_type(column) for column in frame})
