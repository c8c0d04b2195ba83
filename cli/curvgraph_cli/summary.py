"""The short account that is printed at the end of a run."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from curvgraph import Comparison, History, ProbeComparison, ProbeReport, Report
from curvgraph.reporting.comparison import largest, verdict
from curvgraph.reporting.finetuning import curvature_change, held_out_scores
from curvgraph.reporting.history import over_steps
from curvgraph.reporting.page import PAGE_FILE
from curvgraph.reporting.phrases import counted, model_name
from curvgraph.reporting.probe_report import headlines

_HEADS_SHOWN = 3
_TEXTS = ("probe", "condition", "metric", "stack")
_PLACE = (
    "probe",
    "condition",
    "level",
    "metric",
    "step",
    "stack",
    "layer",
    "layer_a",
    "layer_b",
    "head",
)
_CURVATURE = {
    "mean": ("mean", ".3f"),
    "ci_low": ("95% interval", ".3f"),
    "frac_negative": ("negative", ".1%"),
    "entropy": ("entropy", ".2f"),
    "sink_mass": ("sink mass", ".2f"),
}
_DIFFERENCE = {
    "difference": ("B - A", "+.3f"),
    "ci_low": ("95% interval", "+.3f"),
    "p_adjusted": ("adjusted p", ".4f"),
    "wasserstein": ("W1", ".3f"),
}


def print_profile(report: Report, folder: Path) -> None:
    shown = _CURVATURE
    if report.run["graph"] == "grc":  # A few edges can carry its mean off by hundreds.
        shown = {"median": ("median", ".3f")} | shown
    tables = [_table("Layers", report.layers, shown)]
    ranked = report.heads.dropna(subset="mean").sort_values("mean", ascending=False, kind="stable")
    if len(ranked) > 2 * _HEADS_SHOWN:
        tables.append(_table("Most curved heads", ranked.head(_HEADS_SHOWN), shown))
        tables.append(_table("Least curved heads", ranked.tail(_HEADS_SHOWN)[::-1], shown))
    elif len(ranked):
        tables.append(_table("Heads, from most to least curved", ranked, shown))
    _print(_headline(model_name(report.run), report.run), tables, report.run["notes"], folder)


def print_history(history: History, folder: Path) -> None:
    table = _table("Mean over heads", over_steps(history), _CURVATURE)
    _print(_headline(history.run["name"], history.run), [table], history.run["notes"], folder)


def print_probes(report: ProbeReport, folder: Path) -> None:
    numbers = {"value": ("value", ".4g"), "ci_low": ("95% interval", ".3g")}
    run = report.run
    headline = f"{model_name(run)} on {run['data']['name']}: {counted(len(report.inputs), 'input')}"
    _print(headline, [_table("Probes", headlines(report.summary), numbers)], run["notes"], folder)


def print_comparison(comparison: Comparison | ProbeComparison, folder: Path) -> None:
    run = comparison.run
    names = f"A is {run['a']['name']} and B is {run['b']['name']}"
    if isinstance(comparison, ProbeComparison):
        numbers = {
            "value_a": ("A", ".3g"),
            "value_b": ("B", ".3g"),
            "ci_low": ("B - A, 95%", ".2g"),
        }
        _print(
            names, [_table("Probes", headlines(comparison.summary), numbers)], run["notes"], folder
        )
        return
    tables = [_table("Layers", comparison.layers, _DIFFERENCE)]
    if len(heads := largest(comparison.heads, 2 * _HEADS_SHOWN).query("difference != 0")):
        tables.append(_table("Heads with the largest differences", heads, _DIFFERENCE))
    _print(f"{names}: {verdict(comparison)}", tables, run["notes"], folder)


def print_finetuning(record: dict[str, Any], folder: Path, tolerance: float) -> None:
    results, target = record["results"], record["job"]["target"]
    print(f"Held-out {held_out_scores(results)}")
    print(f"Held-out mean curvature {curvature_change(results)}")
    if results["target_reached"]:
        print(f"The target {target} was reached, within {tolerance}.")
    elif target is not None:
        before, after = results["curvature_before"], results["curvature_after"]
        is_past = None not in (before, after) and (before - target) * (after - target) < 0
        remedy = (
            "it ended past it. Train longer, or on more data"
            if is_past
            else "train longer, or at a higher rate"
        )
        print(f"Warning: the target {target} was not reached: {remedy}.")
    print(_saved(folder))


def _headline(name: str, run: Mapping[str, Any]) -> str:
    return f"{name} on {run['data']['name']}: {counted(run['inputs']['profiled'], 'input')}"


def _print(headline: str, tables: Iterable[Table], notes: Iterable[str], folder: Path) -> None:
    # Names and texts come from users, so nothing in them is read as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # A log file has no edge to wrap at.
        console.width = 200
    console.print(headline, soft_wrap=True)
    for table in tables:
        console.print(table)
    for line in (*(f"Note: {note}" for note in notes), _saved(folder)):
        console.print(line, soft_wrap=True)


def _saved(folder: Path) -> str:
    return f"Saved in {folder}" + f"; open {folder / PAGE_FILE}" * (folder / PAGE_FILE).exists()


def _table(title: str, rows: pd.DataFrame, numbers: Mapping[str, tuple[str, str]]) -> Table:
    keys = [key for key in _PLACE if key in rows]
    numbers = {column: shown for column, shown in numbers.items() if column in rows}
    table = Table(
        title=f"\n{title}",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        collapse_padding=True,
    )
    for name in (*keys, *(name for name, _ in numbers.values())):
        table.add_column(
            name,
            no_wrap=name in keys,
            overflow="fold",
            justify="left" if name in _TEXTS else "right",
        )
    for row in rows.to_dict("records"):
        cells = (_number(row, column, style) for column, (_, style) in numbers.items())
        table.add_row(*(_place(row[key]) for key in keys), *cells)
    return table


def _place(value: Any) -> str:
    return ("" if math.isnan(value) else f"{value:.3g}") if isinstance(value, float) else str(value)


def _number(row: Mapping[str, Any], column: str, style: str) -> str:
    if math.isnan(row[column]):
        return "-"
    upper = f" to {row['ci_high']:{style}}" if column == "ci_low" else ""
    return format(row[column], style) + upper
