"""The figures of a profile."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator, PercentFormatter

from curvgraph.reporting.phrases import head_name
from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import BLUE, CURVATURE, MEAN_CURVATURE, Sheet, by_stack, sheet
from curvgraph.storage.schema import HEAD

_BINS = 32


def heads(table: pd.DataFrame) -> Sheet:
    stacks = by_stack(table)
    with sheet(1, len(stacks), canvas.heatmap_size(table)) as (figure, axes):
        for axis, (stack, rows) in zip(axes[0], stacks, strict=True):
            canvas.head_heatmap(axis, rows, "mean", MEAN_CURVATURE)
            axis.set_title(stack)
    return figure


def distributions(slices: pd.DataFrame, layers: pd.DataFrame) -> Sheet:
    stacks = by_stack(layers)
    width = float(np.clip(0.55 * layers.layer.nunique() + 1, 4, 13))
    # Curvature has no lower bound, and one far edge must not flatten every violin.
    floor = min(slices.curvature.quantile(0.01), layers.q05.min(), 0.0) if len(slices) else 0.0
    with sheet(len(stacks), 1, (width, 3.4), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes[:, 0], stacks, strict=True):
            own = slices[slices["stack"] == stack]
            sns.violinplot(
                own[own.curvature >= floor],
                x="layer",
                y="curvature",
                order=rows.layer.tolist(),
                ax=axis,
                color="#9ecae1",
                cut=0,
                bw_adjust=0.6,
                density_norm="width",
                inner=None,
                linewidth=0.6,
            )
            places = np.arange(len(rows))
            axis.vlines(places, rows.q25, rows.q75, color="0.2", linewidth=3)
            axis.scatter(places, rows["median"], s=9, color="white", edgecolor="0.2", zorder=3)
            axis.axhline(0, color="0.6", linewidth=0.6, zorder=0)
            axis.set_xticks(places, map(str, rows.layer))
            title = stack + _tail_note((own.curvature < floor).mean(), floor)
            axis.set(xlabel="Layer", ylabel=CURVATURE, title=title)
    return figure


def depth(layers: pd.DataFrame, heads: pd.DataFrame) -> Sheet:
    stacks = by_stack(layers)
    with sheet(1, len(stacks), (6, 3.6), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes[0], stacks, strict=True):
            own = heads[heads["stack"] == stack]
            axis.scatter(own.layer, own["mean"], s=9, color="0.7", linewidth=0, label="Heads")
            axis.plot(rows.layer, rows["mean"], "o-", color=BLUE, markersize=3, label="Layer")
            band = (rows.layer, rows.ci_low, rows.ci_high)
            axis.vlines(*band, color=BLUE, linewidth=0.8)
            if rows.ci_low.notna().any():
                axis.fill_between(*band, color=BLUE, alpha=0.25, lw=0, label="95% interval")
            axis.set(xlabel="Layer", ylabel=MEAN_CURVATURE, title=stack)
            canvas.whole_ticks(axis)
        figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def concentration(table: pd.DataFrame, measures: Mapping[str, str]) -> Sheet:
    stacks = by_stack(table)
    colours, scale = canvas.layer_colours(table.layer)
    lines = max(math.ceil(len(measures) / 3), 1)
    columns = max(math.ceil(len(measures) / lines), 1)
    with sheet(len(stacks) * lines, columns, (3.8, 3.1), sharey=True) as (figure, axes):
        for row, (stack, rows) in zip(axes.reshape(len(stacks), -1), stacks, strict=True):
            for unused in row[max(len(measures), 1) :]:
                unused.set_axis_off()
            for axis, (column, name) in zip(row, measures.items(), strict=False):
                points = rows.dropna(subset=[column, "mean"])
                shades = colours(scale(points.layer.to_numpy()))
                axis.scatter(points[column], points["mean"], s=20, c=shades, ec="white", lw=0.4)
                title = stack
                if len(points) > 2 and points[[column, "mean"]].nunique().min() > 1:
                    correlation = points[column].corr(points["mean"], method="spearman")
                    title += f": rank correlation {correlation:+.2f}"
                axis.set(xlabel=canvas.label(name), ylabel=MEAN_CURVATURE, title=title)
        ticks = MaxNLocator(integer=True)
        figure.colorbar(ScalarMappable(scale, colours), ax=axes, label="Layer", ticks=ticks)
    return figure


def histogram(slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of a head's edges in each bin, and the bins' bounds. A far tail is left out."""
    floor = slices[0] if slices[0] > -2 else min(np.quantile(slices, 0.05), -2)
    low = min(floor, slices[-1] - 0.01)
    counts, bounds = np.histogram(slices, _BINS, (low, slices[-1]))
    return counts / len(slices), bounds


def head_distribution(head: pd.Series, slices: pd.Series) -> Sheet:
    with sheet(1, 1, (5.5, 3.2)) as (figure, axes):
        axis, title = axes[0, 0], head_name(head)
        if len(slices):
            shares, bounds = histogram(slices.to_numpy())
            axis.stairs(shares, bounds, fill=True, color=BLUE)
            axis.axvline(head["mean"], color=canvas.ORANGE, label=f"Mean {head['mean']:.3f}")
            axis.legend()
            title += _tail_note((slices < bounds[0]).mean(), bounds[0])
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.set(xlabel=CURVATURE, ylabel="Share of edges")
        axis.set_title(title if len(slices) else f"{title}: no edges")
    return figure


def explorer(heads: pd.DataFrame, slices: pd.DataFrame, examples: Sequence[Any]) -> dict[str, Any]:
    """What the page's script needs to show a head when it is clicked."""
    by_head = dict(iter(slices.groupby(HEAD).curvature))
    records = heads.round(4).astype(object).where(heads.notna(), None).to_dict("records")
    for record in records:
        if (values := by_head.get(tuple(record[key] for key in HEAD))) is not None:
            shares, bounds = histogram(values.to_numpy())
            record["histogram"] = {"shares": shares.tolist(), "low": bounds[0], "high": bounds[-1]}
    colours = [to_hex(colour) for colour in canvas.COLOURS(np.linspace(0, 1, 101))]
    return {"heads": records, "examples": examples, "colours": colours, "missing": canvas.MISSING}


def _tail_note(share: float, floor: float) -> str:
    return f" ({share * 100:.1g}% of edges lie below {floor:.2g})" if share > 0 else ""
