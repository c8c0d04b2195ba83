"""From each input's scores under each condition to an ablation's tables."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from curvgraph.ablation.conditions import Condition
from curvgraph.intervals import spread_of_mean
from curvgraph.storage.journal import Journal
from curvgraph.storage.schema import ABLATION_COLUMNS, ABLATION_SCORES, INPUT_IDENTITY, make_table
from curvgraph.storage.tables import AnyTable, LongTable

_ROWS_AT_ONCE = 10_000


def make_tables(
    journal: Journal, conditions: Sequence[Condition], heads: pd.DataFrame, relations: pd.DataFrame
) -> dict[str, AnyTable]:
    """`relations` has each input's source, by position."""
    inputs = make_table(INPUT_IDENTITY, list(journal.rows("inputs", INPUT_IDENTITY[1:])))
    inputs = inputs.join(relations, "input")
    sources = inputs.source_input.to_numpy()

    def scores(numbers: Iterable[int]) -> np.ndarray:
        """An array (conditions, inputs, scores)."""
        rows = (journal.rows("scores", ABLATION_SCORES, condition=k) for k in numbers)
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
    effects = make_table(
        ABLATION_COLUMNS["heads"][3:], [alone.get(k, {}) for k in range(len(heads))]
    )

    def samples() -> Iterator[pd.DataFrame]:
        rows = journal.rows("scores", ["condition", *ABLATION_SCORES])
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            named = [(position, *conditions[k][:4], *own) for position, k, *own in piece]
            yield make_table(ABLATION_COLUMNS["samples"], named)

    return {
        "curves": make_table(ABLATION_COLUMNS["curves"], curves),
        "heads": heads.join(effects),
        "samples": LongTable(journal.total("scores"), samples),
        "inputs": inputs,
    }


def _summary(scores: np.ndarray, sources: np.ndarray) -> dict[str, Any]:
    """The mean of each score over draws and inputs, with its 95% interval."""
    row: dict[str, Any] = {}
    for name, values in zip(ABLATION_SCORES, scores.transpose(2, 0, 1), strict=True):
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
