"""The tables of a comparison: each difference, with its interval and its p-values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from curvgraph.columns import ROUNDING, TableSchema
from curvgraph.comparing.columns import HEADS, LAYERS, MEASURE_ENDINGS
from curvgraph.comparing.differences import is_significant
from curvgraph.comparing.matching import Match, match_heads_and_layers
from curvgraph.comparing.sides import Side
from curvgraph.runs.tables import make_table
from curvgraph.statistics.intervals import spread_of_difference

# A test takes two arrays (units, rows) and their sources. It returns plain and adjusted p-values.
Test = Callable[
    [np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray], bool], tuple[np.ndarray, np.ndarray]
]


def difference_tables(
    first: Side, second: Side, paired: bool, test: Test, allow_for_skew: bool
) -> dict[str, pd.DataFrame]:
    """Make both tables. With `allow_for_skew`, an interval is longer on its skewed side."""
    head_matches, layer_matches = match_heads_and_layers(first, second)
    return {
        schema.name: _difference_table(schema, matches, first, second, paired, test, allow_for_skew)
        for schema, matches in ((HEADS, head_matches), (LAYERS, layer_matches))
    }


def _difference_table(
    schema: TableSchema,
    matches: Sequence[Match],
    first: Side,
    second: Side,
    paired: bool,
    test: Test,
    allow_for_skew: bool,
) -> pd.DataFrame:
    """A row for each match, with the difference in curvature and then in each measure."""
    sources = first.sources, second.sources
    rows_by_column = {}
    for column in first.values:
        a = np.array([first.mean_of(match.heads_a, column) for match in matches]).T
        b = np.array([second.mean_of(match.heads_b, column) for match in matches]).T
        rows_by_column[column] = (
            _test_differences(a, b, sources, paired, test, allow_for_skew) if matches else []
        )
    curvature_rows = rows_by_column.pop("mean")
    for row, match in zip(curvature_rows, matches, strict=True):
        row |= match.place
        if "difference" in row:
            row["wasserstein"] = wasserstein_distance(
                first.slices_of(match.heads_a), second.slices_of(match.heads_b)
            )
    table = make_table(schema, curvature_rows).assign(significant=is_significant)
    for measure, measure_rows in rows_by_column.items():
        names = {column: measure + ending for ending, column in MEASURE_ENDINGS.items()}
        table = table.join(make_table(schema.select(*names), measure_rows).rename(columns=names))
    return table


def _test_differences(
    a: np.ndarray,
    b: np.ndarray,
    sources: tuple[np.ndarray, np.ndarray],
    paired: bool,
    test: Test,
    allow_for_skew: bool,
) -> list[dict[str, Any]]:
    """For each match, a row with both means, their difference, its interval and its p-values.

    `a` and `b` have the shape (units, matches).
    """
    if paired:  # A unit counts only where it has a value on both sides.
        a[np.isnan(b)] = np.nan
        b[np.isnan(a)] = np.nan
    sources_a, sources_b = sources
    tested_b = b
    if paired:  # Two kernels round the same map differently, and that is no difference to test.
        has_changed = (np.abs(b - a) > ROUNDING * np.maximum(np.abs(a), 1)).any(0)
        tested_b = np.where(has_changed, b, a)
    p_plain, p_adjusted = test(a, tested_b, sources, paired)
    rows = []
    for k in range(a.shape[1]):
        in_a, in_b = ~np.isnan(a[:, k]), ~np.isnan(b[:, k])
        values_a, values_b = a[in_a, k], b[in_b, k]
        row: dict[str, Any] = {"n_inputs_a": len(values_a), "n_inputs_b": len(values_b)}
        if len(values_a):
            row["mean_a"] = values_a.mean()
        if len(values_b):
            row["mean_b"] = values_b.mean()
        if len(values_a) and len(values_b):
            row["difference"] = values_b.mean() - values_a.mean()
            spread = spread_of_difference(
                values_a, values_b, sources_a[in_a], sources_b[in_b], paired
            )
            if not allow_for_skew:
                spread = spread.without_skew()
            if interval := spread.around(row["difference"]):
                row |= interval | {"p_value": p_plain[k], "p_adjusted": p_adjusted[k]}
        rows.append(row)
    return rows
