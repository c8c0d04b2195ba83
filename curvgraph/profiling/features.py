"""A profile as a table of features: a row for each input, a column for each measure and head."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.profiling.columns import INPUTS
from curvgraph.runs.tables import AnyTable, LongTable, pieces_of

_CELLS_AT_ONCE = 1 << 20


def feature_names(heads: pd.DataFrame, measures: Iterable[str]) -> dict[str, list[str]]:
    """The columns of curvature and of each measure that has a value, in the order of the heads."""
    has_several_stacks = heads["stack"].nunique() > 1
    places = [
        f"{stack}_L{layer}_H{head}" if has_several_stacks else f"L{layer}_H{head}"
        for stack, layer, head in heads[HEAD].itertuples(index=False)
    ]
    with_values = ["curvature", *(name for name in measures if heads[name].notna().any())]
    return {name: [f"{name}_{place}" for place in places] for name in with_values}


def feature_table(
    inputs: AnyTable, samples: AnyTable, heads: pd.DataFrame, measures: Iterable[str]
) -> LongTable:
    """The table of features. It is built piece by piece when it is read."""
    columns_by_measure = feature_names(heads, measures)
    # In the table of samples, curvature is the column `mean`.
    sample_columns = ["mean", *(name for name in columns_by_measure if name != "curvature")]
    feature_columns = list(chain.from_iterable(columns_by_measure.values()))
    head_index = pd.MultiIndex.from_frame(heads[HEAD])
    rows_at_once = max(_CELLS_AT_ONCE // len(feature_columns), 1)

    def pieces() -> Iterator[pd.DataFrame]:
        # The samples are in the order of the inputs, so they are read just once.
        unread_samples = iter(pieces_of(samples))
        waiting_samples = next(unread_samples)
        for piece in pieces_of(inputs):
            for start in range(0, len(piece), rows_at_once):
                input_rows = piece[start : start + rows_at_once].reset_index(drop=True)
                last_input = input_rows.input.max()
                waiting_samples = _read_past(last_input, waiting_samples, unread_samples)
                is_due = waiting_samples.input <= last_input
                due_samples = waiting_samples[is_due]
                waiting_samples = waiting_samples[~is_due]
                yield with_features(input_rows, due_samples)

    def with_features(input_rows: pd.DataFrame, sample_rows: pd.DataFrame) -> pd.DataFrame:
        sample_rows = sample_rows[sample_rows.input.isin(input_rows.input)]
        features = np.full((len(input_rows), len(sample_columns), len(head_index)), np.nan)
        row_of_sample = pd.Index(input_rows.input).get_indexer(sample_rows.input)
        head_of_sample = head_index.get_indexer(pd.MultiIndex.from_frame(sample_rows[HEAD]))
        features[row_of_sample, :, head_of_sample] = sample_rows[sample_columns]
        # The graphs of an input's stacks may differ in size.
        tokens = sample_rows.groupby(["input", "stack"]).n_tokens.max().groupby("input").sum()
        table = input_rows.drop(columns=[name for name in INPUTS.names if name != "input"])
        table["n_tokens"] = tokens.reindex(table.input).to_numpy(float)
        table = table.rename(columns={name: f"data_{name}" for name in feature_columns})
        return table.join(pd.DataFrame(features.reshape(len(table), -1), columns=feature_columns))

    return LongTable(len(inputs), pieces)


def _read_past(
    last_input: int, samples: pd.DataFrame, unread: Iterator[pd.DataFrame]
) -> pd.DataFrame:
    """Extend `samples` with `unread` pieces, until one has a later input or none is left."""
    parts = [samples]
    while not (parts[-1].input > last_input).any():
        piece = next(unread, None)
        if piece is None:
            break
        parts.append(piece)
    return pd.concat(parts) if len(parts) > 1 else samples
