"""A profile as a table of features: a row for each input, a column for each measure and head."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.profiling.columns import INPUTS
from curvgraph.runs.tables import AnyTable, LongTable, pieces_of

_CELLS_AT_ONCE = 1 << 20


def feature_names(heads: pd.DataFrame, measures: Iterable[str]) -> dict[str, list[str]]:
    """The columns of curvature and of each measure that has a value, in the order of the heads."""
    has_stacks = heads["stack"].nunique() > 1
    places = [
        f"{stack}_" * has_stacks + f"L{layer}_H{head}"
        for stack, layer, head in heads[HEAD].itertuples(index=False)
    ]
    present = ["curvature", *(name for name in measures if heads[name].notna().any())]
    return {name: [f"{name}_{place}" for place in places] for name in present}


def feature_table(
    inputs: AnyTable, samples: AnyTable, heads: pd.DataFrame, measures: Iterable[str]
) -> LongTable:
    names = feature_names(heads, measures)
    sources = ["mean", *list(names)[1:]]
    columns = [column for own in names.values() for column in own]
    order = pd.MultiIndex.from_frame(heads[HEAD])
    step = max(_CELLS_AT_ONCE // len(columns), 1)

    def pieces() -> Iterator[pd.DataFrame]:
        # The samples are in the order of the inputs, so they are read just once.
        unread = iter(pieces_of(samples))
        held = next(unread)
        for whole in pieces_of(inputs):
            for start in range(0, len(whole), step):
                rows = whole[start : start + step].reset_index(drop=True)
                parts = [held]
                while (
                    not (parts[-1].input > rows.input.max()).any()
                    and (more := next(unread, None)) is not None
                ):
                    parts.append(more)
                held = pd.concat(parts) if parts[1:] else held
                is_due = held.input <= rows.input.max()
                own, held = held[is_due], held[~is_due]
                yield joined(rows, own)

    def joined(rows: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
        own = own[own.input.isin(rows.input)]
        values = np.full((len(rows), len(sources), len(order)), np.nan)
        row = pd.Index(rows.input).get_indexer(own.input)
        values[row, :, order.get_indexer(pd.MultiIndex.from_frame(own[HEAD]))] = own[sources]
        # The graphs of an input's stacks may differ in size.
        tokens = own.groupby(["input", "stack"]).n_tokens.max().groupby("input").sum()
        rows = rows.drop(columns=INPUTS.names[1:])
        rows["n_tokens"] = tokens.reindex(rows.input).to_numpy(float)
        rows = rows.rename(columns={name: f"data_{name}" for name in columns})
        return rows.join(pd.DataFrame(values.reshape(len(rows), -1), columns=columns))

    return LongTable(len(inputs), pieces)
