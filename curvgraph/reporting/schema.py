"""The columns of each table. The docs define them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

FORMAT_VERSION = 1

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
SLICES = 200
CONCENTRATION = ("entropy", "variance_total", "variance_queries", "sink_mass")
SAMPLE_CURVATURE = ("mean", "std", "min", "max", "frac_negative")
POOLED_CURVATURE = ("mean", "ci_low", "ci_high", "std", "min", *QUANTILES, "max", "frac_negative")

LAYER = ["stack", "layer"]
HEAD = [*LAYER, "head"]
_POOLED = ("n_inputs", "n_edges", *POOLED_CURVATURE, *CONCENTRATION)

COLUMNS = {
    "heads": (*HEAD, *_POOLED),
    "layers": (*LAYER, "n_heads", *_POOLED),
    "samples": ("input", *HEAD, "n_tokens", "n_edges", *SAMPLE_CURVATURE, *CONCENTRATION),
    "distributions": (*HEAD, "slice", "curvature"),
    "inputs": ("input", "name", "truncated", "checksum"),
    "edges": (
        *("input", *HEAD, "window"),
        *("source", "target", "source_token", "target_token", "weight", "curvature"),
    ),
}

HISTORY_COLUMNS = {name: ("step", *COLUMNS[name]) for name in ("heads", "layers")}

_DIFFERENCE = (
    *("n_inputs_a", "n_inputs_b", "mean_a", "mean_b", "difference", "ci_low", "ci_high"),
    *("p_value", "p_adjusted", "significant", "wasserstein"),
)
COMPARISON_COLUMNS = {
    "heads": (*HEAD, *_DIFFERENCE),
    "layers": ("stack", "depth", "layer_a", "layer_b", *_DIFFERENCE),
}

ATTACKS = ("fgsm", "pgd", "spsa")
PROBE_KEY = ["probe", "condition", "level", "metric"]
_ESTIMATE = ("value", "ci_low", "ci_high", "n_inputs")
PROBE_COLUMNS = {
    "summary": (*PROBE_KEY, *_ESTIMATE),
    "samples": ("input", *PROBE_KEY, "value"),
    "inputs": (*COLUMNS["inputs"], "label", "prediction"),
}
PROBE_COMPARISON_COLUMNS = {
    "summary": (
        *PROBE_KEY,
        *(f"{column}_{side}" for side in "ab" for column in _ESTIMATE),
        *("difference", "ci_low", "ci_high"),
    )
}

TRAINING_COLUMNS = (
    *("step", "epoch", "learning_rate", "task_loss", "penalty", "strength"),
    *("variance", "curvature", "eval_loss", "eval_accuracy", "eval_perplexity"),
)

_TEXT = {"stack", "name", "checksum", "source_token", "target_token"}
_TEXT |= {"probe", "condition", "metric", "label", "prediction"}
_INTEGER = {"input", "head", "window", "source", "target", "slice", "step"}


def column_type(column: str) -> type:
    if column in _TEXT:
        return str
    if column in _INTEGER or column.startswith(("n_", "layer")):
        return int
    return bool if column in ("truncated", "significant") else float


def make_table(columns: Sequence[str], data: Any) -> pd.DataFrame:
    """A table with its columns in order and of the right types, even if it has no rows."""
    frame = pd.DataFrame(data, columns=list(columns))
    return frame.astype({column: column_type(column) for column in frame})
