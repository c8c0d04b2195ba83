"""The short account that is printed at the end of a run."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from curvgraph import Report

_HEADS_SHOWN = 3


def plain_console() -> Console:
    """Names and texts come from users, so nothing in them is read as markup."""
    return Console(markup=False, emoji=False, highlight=False)


def print_summary(report: Report, folder: Path) -> None:
    console = plain_console()
    run, count = report.run, len(report.inputs)
    inputs = f"{count} input{'s' * (count != 1)}"
    console.print(f"{run['model']['name']} on {run['data']['name']}: {inputs}", soft_wrap=True)
    console.print(_table("Layers", report.layers))
    ranked = report.heads.dropna(subset="mean").sort_values("mean", ascending=False, kind="stable")
    if len(ranked) > 2 * _HEADS_SHOWN:
        console.print(_table("Most curved heads", ranked.head(_HEADS_SHOWN)))
        console.print(_table("Least curved heads", ranked.tail(_HEADS_SHOWN)[::-1]))
    elif len(ranked):
        console.print(_table("Heads, from most to least curved", ranked))
    for note in run["notes"]:
        console.print(f"Note: {note}", soft_wrap=True)
    console.print(f"Saved in {folder}", soft_wrap=True)


def print_finetuning(record: dict[str, Any], folder: Path, tolerance: float) -> None:
    results, target = record["results"], record["job"]["target"]
    scores = [
        f"{name} {results[f'eval_{name}']:.3f}"
        for name in ("loss", "accuracy", "perplexity")
        if results[f"eval_{name}"] is not None
    ]
    before, after = (results[f"curvature_{when}"] for when in ("before", "after"))
    print(f"Held-out {', '.join(scores)}")
    print(f"Held-out mean curvature {_number(before, '.3f')} before, {_number(after, '.3f')} after")
    if results["target_reached"]:
        print(f"The target {target} was reached, within {tolerance}.")
    elif target is not None:
        print(f"Warning: the target {target} was not reached: train longer, or at a higher rate.")
    print(f"Saved in {folder}")


def _table(title: str, rows: pd.DataFrame) -> Table:
    keys = [key for key in ("stack", "layer", "head") if key in rows]
    table = Table(
        title=f"\n{title}",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        collapse_padding=True,
    )
    for name in (*keys, "mean", "95% interval", "negative", "entropy", "sink mass"):
        table.add_column(name, justify="left" if name == "stack" else "right")
    for row in rows.to_dict("records"):
        interval = (
            "-" if math.isnan(row["ci_low"]) else f"{row['ci_low']:.3f} to {row['ci_high']:.3f}"
        )
        table.add_row(
            *(str(row[key]) for key in keys),
            _number(row["mean"], ".3f"),
            interval,
            _number(row["frac_negative"], ".1%"),
            _number(row["entropy"], ".2f"),
            _number(row["sink_mass"], ".2f"),
        )
    return table


def _number(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style)
