"""From each input's scores under each condition to an ablation's tables."""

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
    """`relations` has each input's source, by position."""
    inputs = make_table(INPUT_IDENTITY_COLUMNS, list(journal.input_rows()))
    inputs = inputs.join(relations, "input")
    sources = inputs.source_input.to_numpy()

    def scores(numbers: Iterable[int]) -> np.ndarray:
        """An array (conditions, inputs, scores)."""
        rows = (journal.rows("scores", SCORES, condition=k) for k in numbers)
        return np.array([np.array(list(own), float)[:, 1:] for own in rows])

    alike: dict[tuple[str, str, float], list[int]] = {}
    for k, own in enumerate(conditions):
        if own.by != "each":
            alike.setdefault((own.by, own.order, own.share), []).append(k)
    curves = [
        {"by": by, "order": order, "share": share, "n_heads": len(conditions[numbers[0]].heads)}
        | _summary(scores(numbers), sources)
        for (by, order, share), numbers in alike.items()
    ]
    alone = {
        condition.draw: _summary(scores([k]), sources)
        for k, condition in enumerate(conditions)
        if condition.by == "each"
    }
    effects = make_table(EFFECT_COLUMNS, [alone.get(k, {}) for k in range(len(heads))])

    def samples() -> Iterator[pd.DataFrame]:
        rows = journal.rows("scores", ["condition", *SCORES])
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            named = [(position, *conditions[k][:4], *own) for position, k, *own in piece]
            yield make_table(SAMPLES, named)

    return {
        "curves": make_table(CURVES, curves),
        "heads": heads.join(effects),
        "samples": LongTable(journal.total("scores"), samples),
        "inputs": inputs,
    }


def _summary(scores: np.ndarray, sources: np.ndarray) -> dict[str, Any]:
    """The mean of each score over draws and inputs, with its 95% interval."""
    row: dict[str, Any] = {}
    for name, values in zip(SCORES, scores.transpose(2, 0, 1), strict=True):
        has_value = ~np.isnan(values).any(0)
        values = values[:, has_value]
        if not values.size:
            continue
        row[name], prefix = values.mean(), "" if name == "kl" else f"{name}_"
        spread = spread_of_mean(values.mean(0), sources[has_value])
        bounds = (spread.around_share if name == "accuracy" else spread.around_positive)(row[name])
        if (draws := len(values)) > 1:  # Other random orders would have given another mean too.
            reach = stdtrit(draws - 1, 0.975) * values.mean(1).std(ddof=1) / np.sqrt(draws)
            top = 1 if name == "accuracy" else np.inf
            bounds = {
                key: np.clip(row[name] + sign * np.hypot(bounds[key] - row[name], reach), 0, top)
                for key, sign in zip(bounds, (-1, 1), strict=False)
            }
        row |= {prefix + key: value for key, value in bounds.items()}
    return row
