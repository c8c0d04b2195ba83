"""The figures of an ablation."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import ReportFigure, by_stack, label, new_figure
from curvgraph.statistics.correlation import rank_correlation

_KL = "KL from the intact model"
# These columns span orders of magnitude.
_LOGARITHMIC = ("influence", "gradient", "kl")


def curves(table: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    """Draw a column of panels per order, with rows for the KL and for the accuracy, if any."""
    scores = {"kl": _KL}
    if table.accuracy.notna().any():
        scores["accuracy"] = "Accuracy"
    orders = [order for order in ("lowest", "highest") if order in set(table.order)] or [""]
    width = canvas.WIDE / 2 if len(orders) > 1 else canvas.NARROW
    size = width, 2.4
    with new_figure(len(scores), len(orders), size, sharex=True, sharey="row") as (figure, axes):
        for panels, (score, title) in zip(axes, scores.items(), strict=True):
            for axis, order in zip(panels, orders, strict=True):
                _draw_curves(axis, table, labels, score, order)
                axis.set(xlabel="Share of heads removed", ylabel=title)
                axis.set_title(f"{order.capitalize()} first" if order else "")
                axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
                axis.set_xlim(0, 1.05 * (table.share.max() or 1))
                axis.label_outer()
        canvas.legend_below(figure)
    return figure


def _draw_curves(
    axis: Any, table: pd.DataFrame, labels: Mapping[str, str], score: str, order: str
) -> None:
    """Draw one score against the share removed, for the random orders and for each criterion."""
    prefix = "" if score == "kl" else f"{score}_"
    low, high = f"{prefix}ci_low", f"{prefix}ci_high"
    removed = table[table.n_heads > 0]
    random = removed[removed.by == "random"]
    axis.fill_between(random.share, random[low], random[high], color="0.88", linewidth=4)
    axis.plot(random.share, random[score], ".--", color="0.4", label="Random")
    for k, (name, legend) in enumerate({**labels, "named": "The named heads"}.items()):
        rows = removed[(removed.by == name.replace("_", "-")) & removed.order.isin([order, ""])]
        style = canvas.series(k)
        if len(rows):
            axis.plot(rows.share, rows[score], ms=3.5, label=label(legend, 30), **style)
            axis.vlines(rows.share, rows[low], rows[high], color=style["color"], linewidth=0.8)
    if score != "kl":
        axis.axhline(table[score].iloc[0], color="0.2", linewidth=0.7, label="Intact")
        return
    positive = removed.kl[removed.kl > 0]
    if len(positive):
        axis.set(yscale="log", ylim=(positive.min() / 2, positive.max() * 2))
        _plain_log_ticks(axis.yaxis, most=6)


def criteria(heads: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    """Draw a heatmap of the heads for each stack and criterion."""
    stacks = by_stack(heads)
    panels = list(product(stacks, labels.items()))
    with canvas.panels(len(panels), *canvas.small_heatmaps(heads)) as (figure, axes):
        for axis, ((stack, rows), (name, criterion_label)) in zip(axes, panels, strict=True):
            title = label(criterion_label, 30)
            if len(stacks) > 1:
                title += f", {stack}"
            _draw_heatmap(axis, rows, name, title)
    return figure


def each(heads: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    """Draw the KL of removing each head alone: as a heatmap, and against each criterion."""
    stacks = by_stack(heads)
    with canvas.panels(len(stacks) + len(labels), *canvas.small_heatmaps(heads)) as (figure, axes):
        for axis, (stack, rows) in zip(axes, stacks, strict=False):
            _draw_heatmap(axis, rows, "kl", f"KL, {stack}")
        for axis, (name, criterion_label) in zip(axes[len(stacks) :], labels.items(), strict=True):
            points = heads[(heads.kl > 0) & heads[name].notna()]
            canvas.head_dots(axis, points[name], points.kl, heads.layer)
            axis.set(xlabel=label(criterion_label, 30), ylabel="KL")
            if points[[name, "kl"]].nunique().min() > 2:
                axis.set_yscale("log")
                _plain_log_ticks(axis.yaxis, most=5)
                if name in _LOGARITHMIC and points[name].min() > 0:
                    axis.set_xscale("log")
                    _plain_log_ticks(axis.xaxis, most=3)
                axis.set_title(f"Rank correlation {rank_correlation(heads[name], heads.kl):+.2f}")
        if labels:
            canvas.layer_bar(axes[-1:], heads.layer)
    return figure


def _plain_log_ticks(axis: Any, most: int) -> None:
    """Label a logarithmic axis with at most `most` plain numbers.

    matplotlib would write them in mathtext, which is turned off in our figures.
    """
    low, high = axis.get_view_interval()
    decades = LogLocator(subs=(1, 3) if high < 10 ** (most / 2) * low else (1,), numticks=9)
    locator = decades if high > 10 * low else MaxNLocator(most)
    ticks = locator.tick_values(low, high)
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    axis.set_ticks(ticks[:: math.ceil(len(ticks) / most)])
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _draw_heatmap(axis: Any, rows: pd.DataFrame, column: str, title: str) -> None:
    if column in _LOGARITHMIC and (rows[column] > 0).any():
        floor = rows[column].max() * 1e-5
        rows = rows.assign(**{column: np.log10(rows[column].clip(floor))})
        title += " (log₁₀)"
    scale = Normalize(*rows[column].agg(["min", "max"]).fillna(0))
    canvas.head_heatmap(axis, rows, column, "", canvas.AMOUNTS, scale, annotated=False)
    axis.set_title(title)
