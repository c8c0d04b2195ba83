"""The answer of a comparison of two profiles: where B differs from A."""

from collections.abc import Mapping

import pandas as pd

from curvgraph.reporting.answers import cautions
from curvgraph.reporting.answers.cautions import Answer, compose
from curvgraph.reporting.answers.wording import (
    curvature_name,
    measure_name,
    place,
    sentence,
    with_interval,
)
from curvgraph.reporting.phrases import counted, describe_inputs, listed, model_name
from curvgraph.storage.records import Record


def answer(run: Record, by_measure: Mapping[str, pd.DataFrame]) -> Answer:
    """`by_measure` has the rows of the heads, or of the layers if the models differ in shape."""
    warnings = [
        *cautions.noted(run["notes"], ""),  # Each of a comparison's notes is a caution.
        *cautions.sinks_beside(run["a"], by_measure, "mean_a", "mean_b"),
        *cautions.of_graph(run["a"]),
        *cautions.of_both_sides(run),
    ]
    if not any(cautions.noted(run["notes"], "Fewer than")):
        warnings += cautions.few_inputs(
            min(cautions.source_count(run[side], "profiled") for side in "ab")
        )
    found = " ".join(map(sentence, _differences(run, by_measure)))
    return compose([both_sides(run, "profiled"), found], warnings, run["notes"])


def both_sides(run: Record, count: str) -> str:
    """What A and B are, and what they read."""
    names, inputs = [], [describe_inputs(run[side], count) for side in "ab"]
    for side in "ab":
        name, model = run[side]["name"], model_name(run[side])
        names.append(model if model.startswith(name) else f"{model} (the run {name})")
    if run["paired"] and inputs[0] == inputs[1]:
        return f"A is {names[0]} and B is {names[1]}, both on the same {inputs[0]}."
    paired = "; the inputs are the same" * run["paired"]
    return f"A is {names[0]} on {inputs[0]}, and B is {names[1]} on {inputs[1]}{paired}."


def others_that_differ(by_measure: Mapping[str, pd.DataFrame]) -> str:
    """To follow the count of curvature's significant rows."""
    counts = {
        measure_name(name): rows.significant.sum()
        for name, rows in by_measure.items()
        if name != "curvature"
    }
    if not any(counts.values()):
        return " (the other measures in none)" * bool(counts)
    return f" ({listed(f'{name} in {count}' for name, count in counts.items())})"


def _differences(run: Record, by_measure: Mapping[str, pd.DataFrame]) -> list[str]:
    rows = by_measure["curvature"]
    unit = "head" if "head" in rows else "layer"
    if (both := rows.dropna(subset="difference")).empty:
        return [f"no {unit} has edges in both runs, so their curvature cannot be compared"]
    means = (
        f"the mean {curvature_name(run['a'])} is {both.mean_a.mean():.3f} in A and "
        f"{both.mean_b.mean():.3f} in B{' over the matched layers' * (unit == 'layer')}"
    )
    if not rows.p_adjusted.count():
        return [f"{means}, and no difference can be tested"]
    count = f"{rows.significant.sum()} of {counted(len(rows), unit)}"
    found = [f"{means}, and it differs significantly in {count}{others_that_differ(by_measure)}"]
    if len(significant := rows[rows.significant]):
        row = significant.loc[significant.difference.abs().idxmax()]
        name = place(row, rows) if unit == "head" else _layers(row, rows)
        difference = with_interval(row, "difference", "+#.3g")
        found.append(f"the largest significant difference, B − A, is {difference} in {name}")
    return found


def _layers(row: pd.Series, rows: pd.DataFrame) -> str:
    of_a = place({"stack": row["stack"], "layer": row.layer_a}, rows)
    return f"{of_a} of A against layer {row.layer_b} of B"
