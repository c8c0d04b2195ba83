"""The explorer on the page of a comparison."""

from collections.abc import Sequence

import pandas as pd

from curvgraph.comparing.differences import rows_of_measure
from curvgraph.comparing.record import ComparisonRecord
from curvgraph.measures.registry import meaning_of
from curvgraph.profiling import columns as profile_columns
from curvgraph.reporting.examples import JsonObject
from curvgraph.reporting.explorer import Explorer, HeadValue, row_of_highest

_NONE_KEPT = "This comparison was saved without graphs. To see them, compare its two runs again."
_NONE_OF_SETS = "A comparison of sets has no graphs. To see some, compare one run of each set."
_NONE_SHARED = (
    "No input is an example of both runs. To see their graphs, profile both with the same --show, "
    "and compare them again."
)
# Each quantity gets a column with each of these endings, copied from the column beside it.
_COLUMN_BY_ENDING = {
    "a": "mean_a",
    "b": "mean_b",
    "difference": "difference",
    "ci_low": "ci_low",
    "ci_high": "ci_high",
    "significant": "significant",
}


def comparison_explorer(
    record: ComparisonRecord, heads: pd.DataFrame, examples: Sequence[JsonObject]
) -> Explorer:
    curvature = HeadValue(
        "curvature", "Curvature", profile_columns.HEADS["mean"].meaning, "curvature"
    )
    quantities = [(curvature, heads)]
    for name, measure in record.measures.items():
        quantity = HeadValue(name, measure.label, meaning_of(name), listed=measure.shown)
        quantities.append((quantity, rows_of_measure(heads, name)))
    differences = []
    levels = []
    columns: dict[str, pd.Series] = {}
    for quantity, rows in quantities:
        name = quantity.name
        for ending, column in _COLUMN_BY_ENDING.items():
            columns[f"{name}_{ending}"] = rows[column]
        differences.append(
            quantity._replace(
                name=f"{name}_difference",
                label=f"{quantity.label}, B − A",
                scale="difference",
                interval=(f"{name}_ci_low", f"{name}_ci_high"),
                significant=f"{name}_significant",
            )
        )
        levels += [
            quantity._replace(
                name=f"{name}_{side}",
                label=f"{quantity.label} in {side.upper()}",
                listed=quantity is curvature,
            )
            for side in "ab"
        ]
    without_examples = _NONE_KEPT if record.examples is None else _NONE_SHARED
    return Explorer(
        heads.assign(**columns),
        [*differences, *levels],
        start=row_of_highest(heads.difference.abs()),
        runs=[f"A: {record.a.name}", f"B: {record.b.name}"],
        examples=[[pair["a"], pair["b"]] for pair in examples],
        without_examples=_NONE_OF_SETS if record.sets else without_examples,
        is_directed=record.a.curvature.is_directed,
        input_count=record.a.inputs.used,
    )
