"""The figures of probes. Rows have the columns of a summary, and the name of their `run`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from curvgraph.probes.columns import ATTACKS, PROBE_SCORES
from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import ReportFigure, label, whole_ticks

_RUN_LINES = ("-", "--")
_LABELS = {
    "drop": "Drop from the clean inputs",
    "attention_removed": "Share of attention removed",
    "similarity": "Token similarity",
    "angle": "Angle (radians)",
    "distance": "Distance (L∞)",
    "crossed": "Share that crossed",
    "wasserstein": "Wasserstein distance to the next",
    "topolip": "TopoLip",
    "ece": "Calibration error",
}


class _Panel(NamedTuple):
    draw: Callable[[Axes, pd.DataFrame], None]
    rows: pd.DataFrame
    x_label: str = ""


def section(name: str, summary: pd.DataFrame) -> ReportFigure:
    """Draw the figure of one probe, or that of all the attacks."""
    panels = [panel for panel in _panels(name, summary) if len(panel.rows)]
    with canvas.panels(len(panels), 2, 2.5) as (figure, axes):
        for axis, (draw, rows, x_label) in zip(axes, panels, strict=True):
            draw(axis, rows)
            metric = rows.metric.iloc[0]
            axis.set(xlabel=x_label, ylabel=_LABELS.get(metric, metric.capitalize()))
        canvas.legend_below(figure)
    return figure


def _panels(name: str, summary: pd.DataFrame) -> list[_Panel]:
    """Lay out the panels of one figure. Some of them may have no rows."""
    probe_rows = summary[summary.probe == name]

    def rows_of(*metrics: str) -> pd.DataFrame:
        return probe_rows[probe_rows.metric.isin(metrics)]

    scores = summary[summary.metric.isin(PROBE_SCORES)]
    if name == "attacks":
        rows = scores[scores.probe.isin(["clean", *ATTACKS])]
        budgets = rows.level.map(
            lambda epsilon: "" if np.isnan(epsilon) else f"\nε = {255 * epsilon:.3g}/255"
        )
        return [_Panel(_draw_points, rows.assign(condition=rows.probe + budgets))]
    if name == "word-swap":
        rows = scores[scores.probe.isin(["clean", name])]
        shares = rows.level.map(lambda share: "clean" if np.isnan(share) else f" {share:.0%}")
        return [_Panel(_draw_points, rows.assign(condition=rows.condition + shares))]
    if name == "corruptions":
        drops = rows_of("drop")
        is_flip = drops.condition.str.startswith("flip")
        return [
            _Panel(_draw_lines, drops[~is_flip], "Severity"),
            _Panel(_draw_points, drops[is_flip]),
        ]
    if name == "edge-dropout":
        x_label = "Share of edges removed"
        return [
            _Panel(_draw_lines, rows_of(*PROBE_SCORES), x_label),
            _Panel(_draw_lines, rows_of("attention_removed"), x_label),
        ]
    if name == "calibration":
        errors = rows_of("ece", "signed_ece")
        bins = probe_rows[probe_rows.condition == "bin"].sort_values(["metric", "run"])
        return [
            _Panel(_draw_reliability, bins, "Confidence"),
            _Panel(_draw_points, errors.assign(condition=errors.metric)),
        ]
    panels = [
        _Panel(_draw_lines, rows_of("similarity", "wasserstein"), "Hidden state"),
        _Panel(_draw_lines, rows_of("angle"), "Step"),
        *(_Panel(_draw_points, rows_of(metric)) for metric in ("distance", "crossed", "topolip")),
    ]
    if any(len(panel.rows) for panel in panels):
        return panels
    # A probe that has no layout here gets a panel for each of its metrics.
    return [
        _Panel(_draw_lines, rows, "Level")
        if rows.level.notna().all()
        else _Panel(_draw_points, rows)
        for _, rows in probe_rows.groupby("metric", sort=False)
    ]


def _draw_series(
    axis: Axes, x: np.ndarray, rows: pd.DataFrame, line_style: str, name: str, series_number: int
) -> None:
    """Draw the rows' values with a bar for each interval."""
    style = canvas.series(series_number)
    size = canvas.marker_size(axis, max(len(x), 1))
    axis.plot(x, rows.value, linestyle=line_style, markersize=size, label=name, **style)
    axis.vlines(x, rows.ci_low, rows.ci_high, color=style["color"], linewidth=0.8, alpha=0.6)


def _draw_points(axis: Axes, rows: pd.DataFrame) -> None:
    """Draw a point for each condition, with the runs side by side."""
    conditions = pd.Index(rows.condition.unique())
    runs = rows.groupby("run", sort=False)
    for k, (run, run_rows) in enumerate(runs):
        x = conditions.get_indexer(run_rows.condition) + 0.16 * (k - (runs.ngroups - 1) / 2)
        _draw_series(axis, x, run_rows, line_style="", name=label(run, 24), series_number=k)
    axis.set_xticks(range(len(conditions)), conditions)
    axis.set_xlim(-0.5, len(conditions) - 0.5)
    axis.axhline(0, color="0.7", linewidth=0.6, zorder=0)


def _draw_lines(axis: Axes, rows: pd.DataFrame) -> None:
    """Draw a line over the levels for each run and condition."""
    has_conditions = rows.condition.nunique() > 1
    gap = 0.04 * rows.level.drop_duplicates().sort_values().diff().fillna(0).max()
    for run_number, (run, run_rows) in enumerate(rows.groupby("run", sort=False)):
        conditions = run_rows.groupby("condition", sort=False)
        for condition_number, (condition, line_rows) in enumerate(conditions):
            name = ", ".join(filter(None, (label(run, 24), condition)))
            # The lines are shifted a little, so that their bars do not hide one another.
            x = line_rows.level.to_numpy() + gap * (condition_number + run_number / 2)
            series_number = condition_number if has_conditions else run_number
            _draw_series(axis, x, line_rows, _RUN_LINES[run_number], name, series_number)
    if (rows.level % 1 == 0).all():
        whole_ticks(axis)


def _draw_reliability(axis: Axes, rows: pd.DataFrame) -> None:
    """Draw each bin's accuracy against its confidence."""
    axis.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    for k, (run, run_rows) in enumerate(rows.groupby("run", sort=False)):
        bins = run_rows.dropna(subset="value").sort_values("level")
        confidence = bins[bins.metric == "confidence"]
        accuracy = bins[bins.metric == "accuracy"]
        _draw_series(axis, confidence.value.to_numpy(), accuracy, _RUN_LINES[k], label(run, 24), k)
