"""The inputs on which each head is most and least curved."""

import pandas as pd

from curvgraph.storage.schema import HEAD
from curvgraph.storage.tables import AnyTable, pieces_of


def extreme_samples(samples: AnyTable, count: int) -> pd.DataFrame:
    """Each head's `count` lowest and `count` highest rows, in rising order of their `mean`."""
    kept: list[pd.DataFrame] = []
    for piece in pieces_of(samples):
        rows = pd.concat([*kept, piece[["input", *HEAD, "mean"]].dropna()], ignore_index=True)
        by_head = (rows := rows.sort_values(["mean", "input"])).groupby(HEAD)
        kept = [rows[(by_head.cumcount() < count) | (by_head.cumcount(ascending=False) < count)]]
    return kept[0]
