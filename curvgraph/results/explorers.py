"""The explorers of the results that have a table of heads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from curvgraph.measures import measures_of
from curvgraph.reporting.answers.profile import typical_column
from curvgraph.reporting.explorer import Column, Explorer
from curvgraph.reporting.glossary import PROFILE_COLUMNS
from curvgraph.results.extremes import extreme_samples
from curvgraph.storage.records import Record
from curvgraph.storage.schema import HEAD
from curvgraph.storage.tables import AnyTable, pieces_of

_EXTREMES_LISTED = 3
_NAME_LENGTH = 80
_NONE_KEPT = "This comparison was saved without graphs. To see them, compare its two runs again."
_NONE_SHARED = (
    "No input is an example of both runs. To see their graphs, profile both with the same --show, "
    "and compare them again."
)
_STATISTICS = {
    "median": ("Median curvature", "curvature"),
    "min": ("Lowest curvature", "curvature"),
    "std": ("Spread of curvature", "amount"),
    "frac_negative": ("Share of negative edges", "amount"),
}


def profile_explorer(
    run: Record, tables: Mapping[str, AnyTable], examples: Sequence[Record], terms: Record
) -> Explorer:
    heads, slices = (pd.concat(pieces_of(tables[name])) for name in ("heads", "distributions"))
    mean = Column("mean", "Mean curvature", terms["mean"], "curvature")
    columns = [mean._replace(interval=("ci_low", "ci_high"))]
    columns += [
        Column(name, own["label"], terms.get(name, ""), listed=own["shown"])
        for name, own in measures_of(run).items()
    ]
    columns += [
        Column(name, label, terms.get(name, ""), scale, listed=False)  # type: ignore[arg-type]
        for name, (label, scale) in _STATISTICS.items()
    ]
    columns.sort(key=lambda own: own.name != typical_column(run))
    extremes = None
    if run["inputs"]["profiled"] > 1:
        extremes = extreme_samples(tables["samples"], _EXTREMES_LISTED)
        names: dict[int, str] = {}
        # Without examples, a page quotes no input.
        for piece in pieces_of(tables["inputs"]) if examples else ():
            piece = piece[piece.input.isin(extremes.input)]
            names |= zip(piece.input, piece["name"].str[:_NAME_LENGTH], strict=True)
        extremes = extremes.assign(name=[names.get(own, "") for own in extremes.input])
    return Explorer(
        heads,
        columns,
        start=_highest(-heads[columns[0].name]),
        examples=[[own] for own in examples],
        without_examples="This run has no examples. To see graphs, repeat its command with "
        "--resume and --show or --extremes.",
        slices=slices,
        extremes=extremes,
        is_directed=run["graph"] == "grc",
    )


def comparison_explorer(
    run: Record,
    by_measure: Mapping[str, pd.DataFrame],
    examples: Sequence[Record],
    terms: Record,
) -> Explorer:
    """`by_measure` has the table of heads for curvature, and one like it for each measure."""
    described: Any = {"curvature": {"label": "Curvature", "shown": True}} | measures_of(run)
    differences, levels, values = [], [], dict[str, Any]()
    for name, rows in by_measure.items():
        label, meaning = described[name]["label"], terms.get(name, "")
        meaning = PROFILE_COLUMNS["mean"] if name == "curvature" else meaning
        parts = ("mean_a", "mean_b", "difference", "ci_low", "ci_high", "significant")
        a, b, difference, low, high, significant = (
            f"{name}_{part.removeprefix('mean_')}" for part in parts
        )
        values |= zip((a, b, difference, low, high, significant), map(rows.get, parts), strict=True)
        shown = described[name]["shown"]
        change = Column(difference, f"{label}, B − A", meaning, "difference", shown)
        differences.append(change._replace(interval=(low, high), significant=significant))
        scale: Any = "curvature" if name == "curvature" else "amount"
        levels += [
            Column(own, f"{label} in {side}", meaning, scale, name == "curvature")
            for own, side in ((a, "A"), (b, "B"))
        ]
    heads = by_measure["curvature"]
    return Explorer(
        heads.assign(**values),
        [*differences, *levels],
        start=_highest(heads.difference.abs()),
        runs=[f"{side.upper()}: {run[side]['name']}" for side in "ab"],
        examples=[[own["a"], own["b"]] for own in examples],
        without_examples=_NONE_SHARED if "examples" in run else _NONE_KEPT,
        is_directed=run["a"]["graph"] == "grc",
    )


def ablation_explorer(heads: pd.DataFrame, labels: Mapping[str, str], terms: Record) -> Explorer:
    """`labels` are those of the criteria."""
    alone = Column("kl", "KL without the head", terms["kl"], interval=("ci_low", "ci_high"))
    columns = [alone] * bool(heads.kl.notna().any())
    columns += [Column(name, label, terms.get(name, "")) for name, label in labels.items()]
    return Explorer(heads, columns, start=_highest(heads[columns[0].name]))


def history_explorer(run: Record, steps: pd.DataFrame, terms: Record) -> Explorer:
    """Each head at the first and the last of the `steps`, and its change between them."""
    described = {"mean": {"label": "Curvature", "shown": True}} | measures_of(run)
    first, last = steps.step.min(), steps.step.max()
    before, after = (steps[steps.step == own].set_index(HEAD) for own in (first, last))
    changes, levels, values = [], [], {}
    for name, own in described.items():
        label, meaning = own["label"], terms.get(name, "")
        values[change := f"{name}_change"] = after[name] - before[name]
        changed = f"{label}, change from step {first} to {last}"
        changes.append(Column(change, changed, meaning, "difference", bool(own["shown"])))
        for step, rows in {first: before, last: after}.items():
            values[level := f"{name}_step_{step}"] = rows[name]
            at_step = Column(level, f"{label} at step {step}", meaning, listed=name == "mean")
            levels.append(at_step._replace(scale="curvature") if name == "mean" else at_step)
    heads = pd.DataFrame(values, before.index).reset_index()
    columns = changes * bool(last > first) + levels
    return Explorer(heads, columns, start=_highest(heads.mean_change.abs()))


def _highest(values: pd.Series) -> int:
    return int(values.fillna(-math.inf).argmax())
