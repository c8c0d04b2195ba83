"""The figures of a profile."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.ndimage import gaussian_filter1d

from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import (
    BLUE,
    CURVATURE,
    MEAN_CURVATURE,
    ReportFigure,
    by_stack,
    new_figure,
)
from curvgraph.reporting.explorer import slice_histogram
from curvgraph.reporting.fitting import spaced_ticks
from curvgraph.reporting.phrases import head_name
from curvgraph.statistics.correlation import rank_correlation


def heads(table: pd.DataFrame) -> ReportFigure:
    """A heatmap of the heads' mean curvature, for each stack."""
    stacks = by_stack(table)
    with new_figure(len(stacks), 1, canvas.heatmap_size(table)) as (figure, axes):
        for axis, (stack, rows) in zip(axes.flat, stacks, strict=True):
            canvas.head_heatmap(axis, rows, "mean", MEAN_CURVATURE)
            axis.set_title(stack)
    return figure


def distributions(slices: pd.DataFrame, layers: pd.DataFrame) -> ReportFigure:
    """A violin of each layer's edge curvatures, with its quartiles and its median."""
    stacks = by_stack(layers)
    # Curvature has no lower bound, and one far edge must not flatten every violin.
    floor = min(slices.curvature.quantile(0.01), layers.q05.min(), 0.0) if len(slices) else 0.0
    with new_figure(len(stacks), 1, _size_for_layers(layers), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes.flat, stacks, strict=True):
            stack_slices = slices[slices["stack"] == stack]
            above_floor = stack_slices[stack_slices.curvature >= floor]
            for layer, curvatures in above_floor.groupby("layer").curvature:
                _draw_violin(axis, rows.layer.tolist().index(layer), curvatures.to_numpy())
            places = np.arange(len(rows))
            size = canvas.marker_size(axis, 2 * len(rows))
            axis.vlines(places, rows.q25, rows.q75, color="0.2", linewidth=0.7 * size)
            axis.scatter(places, rows["median"], size**2, "white", ec="0.2", lw=0.4, zorder=3)
            axis.axhline(0, color="0.6", linewidth=0.6, zorder=0)
            axis_width, _ = canvas.estimated_size(axis)
            spaced_ticks(axis.xaxis, places, list(rows.layer), axis_width)
            title = stack + _tail_note((stack_slices.curvature < floor).mean(), floor)
            axis.set(xlabel="Layer", ylabel=CURVATURE, title=title, xlim=(-0.6, len(rows) - 0.4))
    return figure


def _draw_violin(axis: Axes, place: int, curvatures: np.ndarray) -> None:
    """Draw a smoothed histogram, since a kernel estimate takes seconds for a large model."""
    if np.ptp(curvatures) > 1e-9:
        counts, bounds = np.histogram(curvatures, 48)
        widths = np.pad(gaussian_filter1d(counts.astype(float), 1.2), 1, "edge")
        widths *= 0.42 / widths.max()
        heights = np.r_[bounds[0], (bounds[1:] + bounds[:-1]) / 2, bounds[-1]]
        axis.fill_betweenx(heights, place - widths, place + widths, fc="#9ecae1", ec="0.3", lw=0.4)


def _size_for_layers(layers: pd.DataFrame) -> tuple[float, float]:
    """The size of a panel that has the layers along its x axis."""
    width = canvas.NARROW if layers.layer.nunique() <= 32 else canvas.WIDE
    return width, 2.5


def depth(layers: pd.DataFrame, heads: pd.DataFrame) -> ReportFigure:
    """Each layer's mean curvature with its interval, over a dot for each head."""
    stacks = by_stack(layers)
    with new_figure(len(stacks), 1, _size_for_layers(layers), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes.flat, stacks, strict=True):
            stack_heads = heads[heads["stack"] == stack]
            size = 7 if len(stack_heads) < 1000 else 3
            axis.scatter(
                stack_heads.layer,
                stack_heads["mean"],
                s=size,
                color="0.7",
                linewidth=0,
                label="Heads",
            )
            axis.plot(rows.layer, rows["mean"], "o-", color=BLUE, markersize=3, label="Layer")
            band = (rows.layer, rows.ci_low, rows.ci_high)
            axis.vlines(*band, color=BLUE, linewidth=0.8)
            if rows.ci_low.notna().any():
                axis.fill_between(*band, color=BLUE, alpha=0.25, lw=0, label="95% interval")
            axis.set(xlabel="Layer", ylabel=MEAN_CURVATURE, title=stack)
            canvas.whole_ticks(axis)
        canvas.legend_below(figure)
    return figure


def concentration(table: pd.DataFrame, measures: Mapping[str, str]) -> ReportFigure:
    """The heads' curvature against each measure. `measures` maps each column to its label."""
    stacks = by_stack(table)
    parts = list(product(stacks, measures.items()))
    columns = 2 if len(measures) in (2, 4) else 3
    with canvas.panels(max(len(parts), 1), columns, 2.1, sharey=True) as (figure, axes):
        for axis, ((stack, rows), (column, label)) in zip(axes, parts, strict=False):
            points = rows.dropna(subset=[column, "mean"])
            canvas.head_dots(axis, points[column], points["mean"], table.layer)
            title_lines = [stack] if len(stacks) > 1 else []
            correlation = rank_correlation(points[column], points["mean"])
            if correlation is not None:
                title_lines.append(f"Rank correlation {correlation:+.2f}")
            axis.set(xlabel=canvas.label(label), title="\n".join(title_lines))
        for axis in axes[:: axes[0].get_gridspec().ncols]:  # type: ignore[union-attr]
            axis.set_ylabel(MEAN_CURVATURE)
        canvas.layer_bar(axes, table.layer)
    return figure


def head_distribution(head: pd.Series, slices: pd.Series) -> ReportFigure:
    """A histogram of one head's edge curvatures, from the means of its slices."""
    with new_figure(1, 1, (canvas.NARROW, 2.6)) as (figure, axes):
        axis = axes[0, 0]
        title = head_name(head)
        if len(slices):
            shares, bounds = slice_histogram(slices.to_numpy())
            axis.stairs(shares, bounds, fill=True, color=BLUE)
            axis.axvline(head["mean"], color=canvas.ORANGE, label=f"Mean {head['mean']:.3f}")
            axis.legend()
            title += _tail_note((slices < bounds[0]).mean(), bounds[0])
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.set(xlabel=CURVATURE, ylabel="Share of edges")
        axis.set_title(title if len(slices) else f"{title}: no edges")
    return figure


def _tail_note(share: float, floor: float) -> str:
    """A remark for a title, on the share of edges that are too low for the plot."""
    return f" ({share * 100:.1g}% of edges lie below {floor:.2g})" if share > 0 else ""
