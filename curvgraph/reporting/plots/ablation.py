"""The figures of an ablation."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import Sheet, by_stack, label, sheet

_KL = "KL from the intact model"
_MARKERS = "osD^vPX*"
_MOST_COLUMNS = 4
# These span orders of magnitude.
_LOGARITHMIC = ("influence", "gradient", "kl")


def curves(table: pd.DataFrame, labels: Mapping[str, str]) -> Sheet:
    """A column for each order, and a row for the KL and for the task's accuracy if it has one."""
    scores = {"kl": _KL} | ({"accuracy": "Accuracy"} if table.accuracy.notna().any() else {})
    orders = [own for own in ("lowest", "highest") if own in set(table.order)] or [""]
    colours = [own for k, own in enumerate(sns.color_palette("colorblind")) if k != 7]  # grey
    removed = table[table.n_heads > 0]
    with sheet(len(scores), len(orders), (4.6, 3.5), sharex=True, sharey="row") as (figure, axes):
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
                    style = {
                        "color": colours[k % len(colours)],
                        "marker": _MARKERS[k % len(_MARKERS)],
                    }
                    if len(rows):
                        axis.plot(rows.share, rows[score], ms=4, label=label(shown, 30), **style)
                        bars = rows.share, rows[f"{prefix}ci_low"], rows[f"{prefix}ci_high"]
                        axis.vlines(*bars, color=style["color"], linewidth=0.8)
                if score != "kl":
                    axis.axhline(table[score].iloc[0], color="0.2", linewidth=0.7, label="Intact")
                elif len(positive := removed.kl[removed.kl > 0]):
                    axis.set(yscale="log", ylim=(positive.min() / 2, positive.max() * 2))
                    _plain_ticks(axis.yaxis)
                axis.set(xlabel="Share of heads removed", ylabel=title)
                axis.set_title(order and f"{order.capitalize()} first")
                axis.xaxis.set_major_formatter(PercentFormatter(1))
        entries = {
            name: line
            for axis in axes.flat
            for line, name in zip(*axis.get_legend_handles_labels(), strict=True)
        }
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=2 * len(orders))
    return figure


def criteria(heads: pd.DataFrame, labels: Mapping[str, str]) -> Sheet:
    stacks = by_stack(heads)
    with _panels(len(stacks) * len(labels), heads) as (figure, axes):
        for stack, rows in stacks:
            for name, shown in labels.items():
                _grid(next(axes), rows, name, label(shown, 30) + f", {stack}" * bool(stacks[1:]))
    return figure


def each(heads: pd.DataFrame, labels: Mapping[str, str]) -> Sheet:
    stacks = by_stack(heads)
    colours, scale = canvas.layer_colours(heads.layer)
    with _panels(len(stacks) + len(labels), heads) as (figure, axes):
        for stack, rows in stacks:
            _grid(next(axes), rows, "kl", f"KL, {stack}")
        for name, shown in labels.items():
            axis, points = next(axes), heads[(heads.kl > 0) & heads[name].notna()]
            shades = colours(scale(points.layer.to_numpy()))
            axis.scatter(points[name], points.kl, s=16, c=shades, ec="white", lw=0.4)
            axis.set(xlabel=label(shown, 30), ylabel="KL (darker in later layers)")
            if points[[name, "kl"]].nunique().min() > 2:
                is_wide = name in _LOGARITHMIC and points[name].min() > 0
                axis.set(xscale="log" if is_wide else "linear", yscale="log")
                for own in (axis.yaxis, *[axis.xaxis] * bool(is_wide)):
                    _plain_ticks(own)
                correlation = heads[name].corr(heads.kl, method="spearman")
                axis.set_title(f"Rank correlation {correlation:+.2f}")
    return figure


def _plain_ticks(axis: Any) -> None:
    """matplotlib writes a logarithmic axis in its mathematics, which our labels have turned off."""
    low, high = axis.get_view_interval()
    decades = LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=5)
    axis.set_major_locator(decades if high > 10 * low else MaxNLocator(3))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def _panels(count: int, heads: pd.DataFrame) -> Iterator[tuple[Sheet, Iterator[Any]]]:
    lines = math.ceil(count / _MOST_COLUMNS)
    height = float(np.clip(0.1 * heads.layer.nunique() + 1.6, 2.6, 6))
    with sheet(lines, math.ceil(count / lines), (3.3, height)) as (figure, axes):
        yield figure, (unused := iter(axes.flat))
        for axis in unused:
            axis.set_axis_off()


def _grid(axis: Any, rows: pd.DataFrame, column: str, title: str) -> None:
    unit = ""
    if column in _LOGARITHMIC and (rows[column] > 0).any():
        least = rows[column].max() * 1e-5
        rows, unit = rows.assign(**{column: np.log10(rows[column].clip(least))}), "log₁₀"
    scale = Normalize(*rows[column].agg(["min", "max"]).fillna(0))
    canvas.head_heatmap(axis, rows, column, unit, "viridis", scale, annotated=False)
    axis.set_title(title)
