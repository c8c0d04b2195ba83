"""The figures of probes. Rows have the columns of a summary, and the name of their `run`."""

from collections.abc import Callable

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


def section(name: str, summary: pd.DataFrame) -> ReportFigure:
    panels = _panels(name, summary)
    with canvas.panels(len(panels), 2, 2.5) as (figure, axes):
        for axis, (draw, rows, across) in zip(axes, panels, strict=True):
            draw(axis, rows)
            metric = rows.metric.iloc[0]
            axis.set(xlabel=across, ylabel=_LABELS.get(metric, metric.capitalize()))
        canvas.legend_below(figure)
    return figure


def _panels(
    name: str, summary: pd.DataFrame
) -> list[tuple[Callable[[Axes, pd.DataFrame], None], pd.DataFrame, str]]:
    own = summary[summary.probe == name]

    def metric(*names: str) -> pd.DataFrame:
        return own[own.metric.isin(names)]

    scores = summary[summary.metric.isin(PROBE_SCORES)]
    if name == "attacks":
        rows = scores[scores.probe.isin(["clean", *ATTACKS])]
        budgets = rows.level.map(lambda e: "" if np.isnan(e) else f"\nε = {255 * e:.3g}/255")
        found = [(_points, rows.assign(condition=rows.probe + budgets), "")]
    elif name == "word-swap":
        rows = scores[scores.probe.isin(["clean", name])]
        shares = rows.level.map(lambda share: "clean" if np.isnan(share) else f" {share:.0%}")
        found = [(_points, rows.assign(condition=rows.condition + shares), "")]
    elif name == "corruptions":
        is_flip = metric("drop").condition.str.startswith("flip")
        found = [
            (_lines, metric("drop")[~is_flip], "Severity"),
            (_points, metric("drop")[is_flip], ""),
        ]
    elif name == "edge-dropout":
        across = "Share of edges removed"
        found = [
            (_lines, metric(*PROBE_SCORES), across),
            (_lines, metric("attention_removed"), across),
        ]
    elif name == "calibration":
        errors = metric("ece", "signed_ece")
        bins = own[own.condition == "bin"].sort_values(["metric", "run"])
        found = [
            (_reliability, bins, "Confidence"),
            (_points, errors.assign(condition=errors.metric), ""),
        ]
    else:
        found = [
            (_lines, metric("similarity", "wasserstein"), "Hidden state"),
            (_lines, metric("angle"), "Step"),
            *((_points, metric(one), "") for one in ("distance", "crossed", "topolip")),
        ]
        if not any(len(rows) for _, rows, _ in found):  # A probe without a layout of its own.
            found = [
                (_lines, rows, "Level") if rows.level.notna().all() else (_points, rows, "")
                for _, rows in own.groupby("metric", sort=False)
            ]
    return [panel for panel in found if len(panel[1])]


def _bars(axis: Axes, x: np.ndarray, rows: pd.DataFrame, line: str, name: str, number: int) -> None:
    style = canvas.series(number)
    size = canvas.marker_size(axis, max(len(x), 1))
    axis.plot(x, rows.value, linestyle=line, markersize=size, label=name, **style)
    axis.vlines(x, rows.ci_low, rows.ci_high, color=style["color"], linewidth=0.8, alpha=0.6)


def _points(axis: Axes, rows: pd.DataFrame) -> None:
    conditions, runs = pd.Index(rows.condition.unique()), rows.groupby("run", sort=False)
    for k, (run, own) in enumerate(runs):
        x = conditions.get_indexer(own.condition) + 0.16 * (k - (runs.ngroups - 1) / 2)
        _bars(axis, x, own, "", label(run, 24), k)
    axis.set_xticks(range(len(conditions)), conditions)
    axis.set_xlim(-0.5, len(conditions) - 0.5)
    axis.axhline(0, color="0.7", linewidth=0.6, zorder=0)


def _lines(axis: Axes, rows: pd.DataFrame) -> None:
    has_conditions = rows.condition.nunique() > 1
    gap = 0.04 * rows.level.drop_duplicates().sort_values().diff().fillna(0).max()
    for k, (run, of_run) in enumerate(rows.groupby("run", sort=False)):
        for c, (condition, own) in enumerate(of_run.groupby("condition", sort=False)):
            name = ", ".join(filter(None, (label(run, 24), condition)))
            # A little apart, so that the bars do not hide one another.
            x = own.level.to_numpy() + gap * (c + k / 2)
            _bars(axis, x, own, _RUN_LINES[k], name, c if has_conditions else k)
    if (rows.level % 1 == 0).all():
        whole_ticks(axis)


def _reliability(axis: Axes, rows: pd.DataFrame) -> None:
    axis.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    for k, (run, own) in enumerate(rows.groupby("run", sort=False)):
        own = own.dropna(subset="value").sort_values("level")
        confidence, accuracy = (own[own.metric == name] for name in ("confidence", "accuracy"))
        _bars(axis, confidence.value.to_numpy(), accuracy, _RUN_LINES[k], label(run, 24), k)
