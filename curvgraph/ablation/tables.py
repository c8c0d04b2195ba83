"""From each input's scores under each condition to an ablation's tables."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from curvgraph.ablation.conditions import Condition
from curvgraph.stats import interval
from curvgraph.storage.journal import Journal
from curvgraph.storage.schema import ABLATION_COLUMNS, ABLATION_SCORES, make_table
from curvgraph.storage.tables import AnyTable, LongTable

_ROWS_AT_ONCE = 10_000


def make_tables(
    journal: Journal, conditions: Sequence[Condition], heads: pd.DataFrame, seed: int
) -> dict[str, AnyTable]:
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
        | _summary(scores(numbers), seed)
        for (by, order, share), numbers in alike.items()
    ]
    alone = {
        own.draw: _summary(scores([k]), seed)
        for k, own in enumerate(conditions)
        if own.by == "each"
    }
    effects = make_table(
        ABLATION_COLUMNS["heads"][3:], [alone.get(k, {}) for k in range(len(heads))]
    )

    def samples() -> Iterator[pd.DataFrame]:
        rows = journal.rows("scores", ["condition", *ABLATION_SCORES])
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            named = [(position, *conditions[k][:4], *own) for position, k, *own in piece]
            yield make_table(ABLATION_COLUMNS["samples"], named)

    inputs = ABLATION_COLUMNS["inputs"]
    return {
        "curves": make_table(ABLATION_COLUMNS["curves"], curves),
        "heads": heads.join(effects),
        "samples": LongTable(journal.total("scores"), samples),
        "inputs": make_table(inputs, list(journal.rows("inputs", inputs[1:]))),
    }


def _summary(scores: np.ndarray, seed: int) -> dict[str, Any]:
    """The mean of each score over draws and inputs, with its 95% interval."""
    row: dict[str, Any] = {}
    for name, values in zip(ABLATION_SCORES, scores.transpose(2, 0, 1), strict=True):
        values = values[:, ~np.isnan(values).any(0)]
        if not values.size:
            continue
        row[name], prefix = values.mean(), "" if name == "kl" else f"{name}_"
        bounds = interval(values.mean(0), seed)
        if (draws := len(values)) > 1:  # Other random orders would have given another mean too.
            reach = stdtrit(draws - 1, 0.975) * values.mean(1).std(ddof=1) / np.sqrt(draws)
            top = 1 if name == "accuracy" else np.inf
            bounds = {
                key: np.clip(row[name] + sign * np.hypot(bounds[key] - row[name], reach), 0, top)
                for key, sign in zip(bounds, (-1, 1), strict=False)
            }
        row |= {prefix + key: value for key, value in bounds.items()}
    return row
