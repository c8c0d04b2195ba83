"""Building an ablation's tables from each input's scores under each condition."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from curvgraph.ablation.columns import CURVES, EFFECT_COLUMNS, SAMPLES, SCORES
from curvgraph.ablation.conditions import Condition
from curvgraph.columns import INPUT_IDENTITY_COLUMNS
from curvgraph.runs.journal import Journal
from curvgraph.runs.tables import AnyTable, LongTable, make_table
from curvgraph.statistics.intervals import spread_of_mean

_ROWS_AT_ONCE = 10_000


def make_tables(
    journal: Journal, conditions: Sequence[Condition], heads: pd.DataFrame, relations: pd.DataFrame
) -> dict[str, AnyTable]:
    """Build all tables from the journal. `relations` has each input's source, by position."""
    inputs = make_table(INPUT_IDENTITY_COLUMNS, list(journal.input_rows()))
    inputs = inputs.join(relations, "input")
    sources = inputs.source_input.to_numpy()

    def read_scores(condition_numbers: Iterable[int]) -> np.ndarray:
        """Return an array (conditions, inputs, scores)."""
        scores = []
        for number in condition_numbers:
            rows = np.array(list(journal.rows("scores", SCORES, condition=number)), float)
            scores.append(rows[:, 1:])  # The first column is the input's position.
        return np.array(scores)

    # A point of a curve has one condition, or one for each random order.
    numbers_by_point: dict[tuple[str, str, float], list[int]] = {}
    for number, condition in enumerate(conditions):
        if condition.by != "each":
            point = condition.by, condition.order, condition.share
            numbers_by_point.setdefault(point, []).append(number)
    curves = [
        {"by": by, "order": order, "share": share, "n_heads": len(conditions[numbers[0]].heads)}
        | _means_with_intervals(read_scores(numbers), sources)
        for (by, order, share), numbers in numbers_by_point.items()
    ]
    effect_by_head = {
        condition.draw: _means_with_intervals(read_scores([number]), sources)
        for number, condition in enumerate(conditions)
        if condition.by == "each"
    }
    effects = make_table(EFFECT_COLUMNS, [effect_by_head.get(k, {}) for k in range(len(heads))])

    def samples() -> Iterator[pd.DataFrame]:
        keys = [(by, order, draw, share) for by, order, draw, share, _heads in conditions]
        rows = journal.rows("scores", ["condition", *SCORES])
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            yield make_table(
                SAMPLES, [(position, *keys[number], *scores) for position, number, *scores in piece]
            )

    return {
        "curves": make_table(CURVES, curves),
        "heads": heads.join(effects),
        "samples": LongTable(journal.total("scores"), samples),
        "inputs": inputs,
    }


def _means_with_intervals(scores: np.ndarray, sources: np.ndarray) -> dict[str, Any]:
    """Return the mean of each score over draws and inputs, with its 95% interval."""
    row: dict[str, Any] = {}
    for name, values in zip(SCORES, scores.transpose(2, 0, 1), strict=True):
        has_value = ~np.isnan(values).any(0)
        values = values[:, has_value]
        if not values.size:
            continue
        mean = values.mean()
        spread = spread_of_mean(values.mean(0), sources[has_value])
        bounds = spread.around_share(mean) if name == "accuracy" else spread.around_positive(mean)
        draws = len(values)
        if draws > 1:  # Other random orders would have given another mean too.
            margin = stdtrit(draws - 1, 0.975) * values.mean(1).std(ddof=1) / np.sqrt(draws)
            ceiling = 1 if name == "accuracy" else np.inf
            bounds = {
                end: np.clip(mean + sign * np.hypot(bounds[end] - mean, margin), 0, ceiling)
                for end, sign in zip(bounds, (-1, 1), strict=False)
            }
        prefix = "" if name == "kl" else f"{name}_"
        row[name] = mean
        row |= {prefix + end: bound for end, bound in bounds.items()}
    return row
