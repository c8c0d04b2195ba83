"""The columns of each table, apart from those of the registered measures. The docs define them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

Columns = Mapping[str, Sequence[str]]  # by table
Head = tuple[str, int, int]  # its values in the columns `HEAD`

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
SLICES = 200
# A curvature of exactly 0 is common, and comes out as ±1e-16.
NEGATIVE = -1e-9
# A smaller difference can come from the model's own float32 rounding.
ROUNDING = 1e-5
# What pandas 3 means by str. In pandas 2, str would turn a missing text into "None".
TEXT = pd.StringDtype(na_value=np.nan)

LAYER = ["stack", "layer"]
HEAD = [*LAYER, "head"]
_POOLED = (
    *("n_inputs", "n_edges", "mean", "ci_low", "ci_high"),
    *("std", "min", *QUANTILES, "max", "frac_negative"),
)

INPUT_IDENTITY = ("input", "name", "truncated", "checksum")
# The first of an input's copies, and the first input of its source.
INPUT_RELATIONS = ("copy_of", "source_input")

COLUMNS = {
    "heads": (*HEAD, *_POOLED),
    "layers": (*LAYER, "n_heads", *_POOLED),
    "samples": (
        *("input", *HEAD, "n_tokens"),
        *("n_edges", "mean", "std", "min", "max", "frac_negative"),
    ),
    "distributions": (*HEAD, "slice", "curvature"),
    "inputs": (*INPUT_IDENTITY, *INPUT_RELATIONS),
    "edges": (
        *("input", *HEAD, "window"),
        *("source", "target", "source_token", "target_token", "weight", "curvature"),
        *("source_segment", "target_segment", "length"),
    ),
}
# The columns of inputs.csv that count a segment's tokens begin so.
LENGTH_PREFIX = "n_tokens_"
# What a profile's journal keeps of each map, after the columns of its sample.
JOURNAL_COLUMNS = ("turn", "sizes", "curvature", "pairs", "weight", "nodes")

HISTORY_COLUMNS = {name: ("step", *COLUMNS[name]) for name in ("heads", "layers")}

_DIFFERENCE = (
    *("n_inputs_a", "n_inputs_b", "mean_a", "mean_b", "difference", "ci_low", "ci_high"),
    *("p_value", "p_adjusted", "significant", "wasserstein"),
)
COMPARISON_COLUMNS = {
    "heads": (*HEAD, *_DIFFERENCE),
    "layers": ("stack", "depth", "layer_a", "layer_b", *_DIFFERENCE),
}
# A comparison has these endings for each measure, and what they are called for curvature.
COMPARED = {"_a": "mean_a", "_b": "mean_b"}
COMPARED |= {f"_{column}": column for column in ("difference", "ci_low", "ci_high", "p_adjusted")}

GROUP_COLUMNS = {
    "heads": ("group", *HEAD, *_DIFFERENCE),
    "separation": (
        *("measure", "n_features", "auroc", "ci_low", "ci_high"),
        *("over_length", "over_length_ci_low", "over_length_ci_high"),
        *("curvature_adds", "curvature_adds_ci_low", "curvature_adds_ci_high"),
    ),
}

ABLATION_SCORES = ("kl", "loss", "accuracy")
_EFFECT = (
    *("kl", "ci_low", "ci_high", "loss", "loss_ci_low", "loss_ci_high"),
    *("accuracy", "accuracy_ci_low", "accuracy_ci_high"),
)
ABLATION_COLUMNS = {
    "curves": ("by", "order", "share", "n_heads", *_EFFECT),
    "heads": (*HEAD, *_EFFECT),
    "samples": ("input", "by", "order", "draw", "share", *ABLATION_SCORES),
    "inputs": COLUMNS["inputs"],
}

ATTACKS = ("fgsm", "pgd", "spsa")
PROBE_SCORES = ("accuracy", "agreement", "perplexity")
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
    *("eval_spearman", "eval_f1", "eval_curvature", "followed_loss", "followed_score"),
)
# What Spearman's correlation and F1 are made of.
SCORE_TERMS = ("predicted", "actual", "n_true_positives", "n_positives")
HELD_OUT_COLUMNS = ("input", "loss", "n_correct", "n_targets", "source_input", *SCORE_TERMS)
# Runs of earlier releases lack these.
LATER_COLUMNS = {"source_segment", "target_segment", "length", "eval_spearman", "eval_f1"}
LATER_COLUMNS |= {"eval_curvature", "followed_loss", "followed_score", *INPUT_RELATIONS}
LATER_COLUMNS |= set(SCORE_TERMS)

_TYPES = {
    **dict.fromkeys(("stack", "name", "checksum", "source_token", "target_token"), str),
    **dict.fromkeys(("probe", "condition", "metric", "label", "prediction"), str),
    **dict.fromkeys(("source_segment", "target_segment", "group", "measure", "by", "order"), str),
    **dict.fromkeys(("input", "layer", "head", "window", "source", "target", "slice", "step"), int),
    **dict.fromkeys(("n_inputs", "n_edges", "n_heads", "n_tokens", "n_features", "draw"), int),
    **dict.fromkeys(("n_inputs_a", "n_inputs_b", "layer_a", "layer_b"), int),
    **dict.fromkeys(("n_correct", "n_targets", *INPUT_RELATIONS), int),
    **dict.fromkeys(("truncated", "significant"), bool),
}
RESERVED_NAMES = {*_TYPES, *_POOLED, *JOURNAL_COLUMNS, "rowid", "level", "histogram"}
RESERVED_NAMES |= {"length", "confidence", "value_curvature", "gradient", "influence", "random"}
RESERVED_NAMES |= {"kl", "loss", "accuracy", "named", "intact", "each"}


def with_measures(
    columns: Columns, measures: Iterable[str], endings: Iterable[str] = ("",)
) -> dict[str, tuple[str, ...]]:
    """Add each measure's columns to the tables of heads, layers and samples."""
    added = [name + ending for name in measures for ending in endings]
    return {
        table: (*own, *(added if table in ("heads", "layers", "samples") else ()))
        for table, own in columns.items()
    }


def column_type(column: str) -> type:
    return _TYPES.get(column, float)


def make_table(columns: Sequence[str], data: Any) -> pd.DataFrame:
    """A table with its columns in order and of the right types, even if it has no rows."""
    frame = pd.DataFrame(data, columns=list(columns))
    types = {column: column_type(column) for column in frame}
    return frame.astype({column: TEXT if own is str else own for column, own in types.items()})
