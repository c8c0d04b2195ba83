"""The explorer on a profile's page."""

from collections.abc import Mapping, Sequence

import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.measures.registry import meaning_of
from curvgraph.profiling.columns import HEADS
from curvgraph.profiling.record import ProfileRecord
from curvgraph.reporting.examples import JsonObject
from curvgraph.reporting.explorer import Explorer, HeadValue, row_of_highest
from curvgraph.runs.tables import AnyTable, pieces_of

_EXTREMES_LISTED = 3
_NAME_LENGTH = 80
_FURTHER_VALUES = (
    HeadValue("median", "Median curvature", HEADS["median"].meaning, "curvature", listed=False),
    HeadValue("min", "Lowest sampled curvature", HEADS["min"].meaning, "curvature", listed=False),
    HeadValue("std", "Spread of curvature", HEADS["std"].meaning, listed=False),
    HeadValue(
        "frac_negative", "Share of negative edges", HEADS["frac_negative"].meaning, listed=False
    ),
)


def profile_explorer(
    record: ProfileRecord, tables: Mapping[str, AnyTable], examples: Sequence[JsonObject]
) -> Explorer:
    heads = pd.concat(pieces_of(tables["heads"]))
    slices = pd.concat(pieces_of(tables["distributions"]))
    values = [
        HeadValue(
            "mean",
            "Mean curvature",
            HEADS["mean"].meaning,
            "curvature",
            interval=("ci_low", "ci_high"),
        ),
        *(
            HeadValue(name, measure.label, meaning_of(name), listed=measure.shown)
            for name, measure in record.measures.items()
        ),
        *_FURTHER_VALUES,
    ]
    # The column that best summarises a head goes first.
    values.sort(key=lambda value: value.name != record.curvature.typical_column)
    extremes = None
    if record.inputs.used > 1:
        # Without examples, a page quotes no input.
        extremes = _named_extremes(tables, may_quote=bool(examples))
    return Explorer(
        heads,
        values,
        start=row_of_highest(-heads[values[0].name]),
        examples=[[example] for example in examples],
        without_examples="This run has no examples.",
        slices=slices,
        extremes=extremes,
        is_directed=record.curvature.is_directed,
        input_count=record.inputs.used,
        can_run_again=record.repeated_with is not None,
    )


def _named_extremes(tables: Mapping[str, AnyTable], may_quote: bool) -> pd.DataFrame:
    """Each head's least and most curved inputs, with their names if the page may quote them."""
    extremes = extreme_samples(tables["samples"], _EXTREMES_LISTED)
    names: dict[int, str] = {}
    if may_quote:
        for piece in pieces_of(tables["inputs"]):
            inputs = piece[piece.input.isin(extremes.input)]
            names |= zip(inputs.input, inputs["name"].str[:_NAME_LENGTH], strict=True)
    return extremes.assign(name=[names.get(position, "") for position in extremes.input])


def extreme_samples(samples: AnyTable, count: int) -> pd.DataFrame:
    """Each head's `count` lowest and `count` highest rows, in rising order of their `mean`."""
    extremes: pd.DataFrame | None = None
    for piece in pieces_of(samples):
        new_rows = piece[["input", *HEAD, "mean"]].dropna()
        candidates = [new_rows] if extremes is None else [extremes, new_rows]
        rows = pd.concat(candidates, ignore_index=True).sort_values(["mean", "input"])
        by_head = rows.groupby(HEAD)
        is_among_lowest = by_head.cumcount() < count
        is_among_highest = by_head.cumcount(ascending=False) < count
        extremes = rows[is_among_lowest | is_among_highest]
    return extremes
