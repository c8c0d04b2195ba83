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
# These span orders of magnitude.
_LOGARITHMIC = ("influence", "gradient", "kl")


def curves(table: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    """A column for each order, and a row for the KL and for the task's accuracy if it has one."""
    scores = {"kl": _KL} | ({"accuracy": "Accuracy"} if table.accuracy.notna().any() else {})
    orders = [own for own in ("lowest", "highest") if own in set(table.order)] or [""]
    removed = table[table.n_heads > 0]
    size = canvas.WIDE / 2 if orders[1:] else canvas.NARROW, 2.4
    with new_figure(len(scores), len(orders), size, sharex=True, sharey="row") as (figure, axes):
        for panels, (score, title) in zip(axes, scores.items(), strict=True):
            prefix = "" if score == "kl" else f"{score}_"
            for axis, order in zip(panels, orders, strict=True):
                random = removed[removed.by == "random"]
                band = random.share, random[f"{prefix}ci_low"], random[f"{prefix}ci_high"]
                axis.fill_between(*band, color="0.88", linewidth=4)
                axis.plot(random.share, random[score], ".--", color="0.4", label="Random")
                for k, (name, shown) in enumerate({**labels, "named": "The named heads"}.items()):
                    rows = removed[
                        (removed.by == name.replace("_", "-")) & removed.order.isin([order, ""])
                    ]
                    style = canvas.series(k)
                    if len(rows):
                        axis.plot(rows.share, rows[score], ms=3.5, label=label(shown, 30), **style)
                        bars = rows.share, rows[f"{prefix}ci_low"], rows[f"{prefix}ci_high"]
                        axis.vlines(*bars, color=style["color"], linewidth=0.8)
                if score != "kl":
                    axis.axhline(table[score].iloc[0], color="0.2", linewidth=0.7, label="Intact")
                elif len(positive := removed.kl[removed.kl > 0]):
                    axis.set(yscale="log", ylim=(positive.min() / 2, positive.max() * 2))
                    _plain_ticks(axis.yaxis, 6)
                axis.set(xlabel="Share of heads removed", ylabel=title)
                axis.set_title(order and f"{order.capitalize()} first")
                axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
                axis.set_xlim(0, 1.05 * (table.share.max() or 1))
                axis.label_outer()
        canvas.legend_below(figure)
    return figure


def criteria(heads: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    stacks = by_stack(heads)
    parts = list(product(stacks, labels.items()))
    with canvas.panels(len(parts), *canvas.small_heatmaps(heads)) as (figure, axes):
        for axis, ((stack, rows), (name, shown)) in zip(axes, parts, strict=True):
            _grid(axis, rows, name, label(shown, 30) + f", {stack}" * bool(stacks[1:]))
    return figure


def each(heads: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    stacks = by_stack(heads)
    with canvas.panels(len(stacks) + len(labels), *canvas.small_heatmaps(heads)) as (figure, axes):
        for axis, (stack, rows) in zip(axes, stacks, strict=False):
            _grid(axis, rows, "kl", f"KL, {stack}")
        for axis, (name, shown) in zip(axes[len(stacks) :], labels.items(), strict=True):
            points = heads[(heads.kl > 0) & heads[name].notna()]
            canvas.head_dots(axis, points[name], points.kl, heads.layer)
            axis.set(xlabel=label(shown, 30), ylabel="KL")
            if points[[name, "kl"]].nunique().min() > 2:
                axis.set_yscale("log")
                _plain_ticks(axis.yaxis, 5)
                if name in _LOGARITHMIC and points[name].min() > 0:
                    axis.set_xscale("log")
                    _plain_ticks(axis.xaxis, 3)
                axis.set_title(f"Rank correlation {rank_correlation(heads[name], heads.kl):+.2f}")
        if labels:
            canvas.layer_bar(axes[-1:], heads.layer)
    return figure


def _plain_ticks(axis: Any, most: int) -> None:
    """matplotlib writes a logarithmic axis in its mathematics, which our labels have turned off."""
    low, high = axis.get_view_interval()
    decades = LogLocator(subs=(1, 3) if high < 10 ** (most / 2) * low else (1,), numticks=9)
    ticks = (decades if high > 10 * low else MaxNLocator(most)).tick_values(low, high)
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    axis.set_ticks(ticks[:: math.ceil(len(ticks) / most)])
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _grid(axis: Any, rows: pd.DataFrame, column: str, title: str) -> None:
    unit = ""
    if column in _LOGARITHMIC and (rows[column] > 0).any():
        least = rows[column].max() * 1e-5
        rows, unit = rows.assign(**{column: np.log10(rows[column].clip(least))}), " (log₁₀)"
    scale = Normalize(*rows[column].agg(["min", "max"]).fillna(0))
    canvas.head_heatmap(axis, rows, column, "", canvas.AMOUNTS, scale, annotated=False)
    axis.set_title(title + unit)
