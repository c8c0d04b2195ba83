"""The explorers of a profile and of a comparison, from their tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from curvgraph.measures import measures_of
from curvgraph.reporting.examples import Record
from curvgraph.reporting.explorer import Column, Explorer
from curvgraph.results.extremes import extreme_samples
from curvgraph.storage.tables import AnyTable, pieces_of

_EXTREMES_LISTED = 3
_NAME_LENGTH = 80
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
    meaning = " ".join(filter(None, map(terms.get, ("Curvature", "mean"))))
    columns = [Column("mean", "Mean curvature", meaning, "curvature", True, ("ci_low", "ci_high"))]
    columns += [
        Column(name, own["label"], terms.get(name, ""), listed=own["shown"])
        for name, own in measures_of(run).items()
    ]
    columns += [
        Column(name, label, terms.get(name, ""), scale, listed=False)  # type: ignore[arg-type]
        for name, (label, scale) in _STATISTICS.items()
    ]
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
        start=int(heads["mean"].fillna(2).argmin()),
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
        start=int(heads.difference.abs().fillna(0).argmax()),
        runs=[f"{side.upper()}: {run[side]['name']}" for side in "ab"],
        examples=[[own["a"], own["b"]] for own in examples],
        without_examples="No input is an example of both runs. To see their graphs, profile both "
        "with the same --show, and compare them again.",
        is_directed=run["a"]["graph"] == "grc",
    )
