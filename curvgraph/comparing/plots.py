"""The figures of a comparison."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import ReportFigure, by_stack, head_heatmap, label, new_figure

_DIFFERENCE = "Difference, B − A"
_WASSERSTEIN = "Wasserstein distance"
# Colours that were stretched over less than this would show only rounding errors.
_LEAST_RANGE = 0.01


def depth(compared: Mapping[str, pd.DataFrame], names: Sequence[str]) -> ReportFigure:
    """The two runs' means, their difference and, for curvature, their distance, over the layers.

    `compared` maps a label to a table of layers. Each stack of each table gets its own panels.
    """
    parts = [
        (quantity, stack, rows)
        for quantity, layers in compared.items()
        for stack, rows in by_stack(layers)
    ]
    _, _, first_rows = parts[0]
    has_distance = "wasserstein" in first_rows
    panels_per_part = 3 if has_distance else 2
    most_layers = max(len(rows) for _, _, rows in parts)
    columns = 1 if has_distance and most_layers > 16 else panels_per_part
    width = canvas.NARROW if most_layers <= 32 else canvas.WIDE
    height = 2.1 if columns == 3 else 1.7
    with canvas.panels(len(parts) * panels_per_part, columns, height, width) as (figure, axes):
        for k, (quantity, stack, rows) in enumerate(parts):
            panels = axes[k * panels_per_part : (k + 1) * panels_per_part]
            means_axis, difference_axis = panels[:2]
            size = canvas.marker_size(means_axis, len(rows))
            is_relative = (rows.layer_a != rows.layer_b).any()
            places = rows.depth if is_relative else rows.layer_a
            _draw_means(means_axis, rows, places, names, size)
            _draw_differences(difference_axis, rows, places, size)
            if has_distance:
                distance_axis = panels[2]
                distance_axis.plot(
                    places, rows.wasserstein, "o-", ms=size, color="0.2", clip_on=False
                )
                distance_axis.set_ylim(bottom=0)
            y_labels = label(quantity), _DIFFERENCE, _WASSERSTEIN
            for axis, y_label in zip(panels, y_labels, strict=False):
                axis.set(xlabel="Relative depth" if is_relative else "Layer", ylabel=y_label)
                if is_relative:
                    axis.set_xlim(0, 1)
                else:
                    canvas.whole_ticks(axis)
                axis.set_title(stack if len(parts) > len(compared) else "")
        canvas.legend_below(figure)
    return figure


def _draw_means(
    axis: Axes, rows: pd.DataFrame, places: pd.Series, names: Sequence[str], size: float
) -> None:
    for number, (side, name) in enumerate(zip("ab", names, strict=True)):
        # A layer of the shallower model stands in several rows, and is drawn once.
        by_layer = rows.assign(place=places).groupby(f"layer_{side}")[["place", f"mean_{side}"]]
        layer_places, layer_means = by_layer.mean().T.to_numpy()
        style = canvas.series(number)
        dashes = "-" if side == "a" else "--"
        legend = f"{side.upper()}: {label(name)}"
        axis.plot(layer_places, layer_means, ls=dashes, ms=size, label=legend, **style)


def _draw_differences(axis: Axes, rows: pd.DataFrame, places: pd.Series, size: float) -> None:
    """Draw each difference with its interval. A significant one gets a filled point."""
    axis.axhline(0, color="0.6", linewidth=0.6)
    axis.vlines(places, rows.ci_low, rows.ci_high, color="0.2", linewidth=1)
    faces = np.where(rows.significant, "0.2", "white")
    axis.scatter(places, rows.difference, (size + 0.5) ** 2, faces, ec="0.2", lw=0.6, zorder=3)


def heads(table: pd.DataFrame, names: Sequence[str]) -> ReportFigure:
    """Four heatmaps for each stack: the means in A and in B, their difference and the distance."""
    stacks = by_stack(table)
    largest_difference = np.nanmax([*table.difference.abs(), _LEAST_RANGE])
    largest_distance = np.nanmax([*table.wasserstein, _LEAST_RANGE])
    _, heatmap_height = canvas.heatmap_size(table)
    size = canvas.WIDE / 2, min(heatmap_height, 4.6)
    with new_figure(2 * len(stacks), 2, size) as (figure, axes):
        for panels, (stack, rows) in zip(axes.reshape(-1, 4), stacks, strict=True):
            axis_a, axis_b, difference_axis, distance_axis = panels
            draw = partial(
                head_heatmap, heads=rows, title="", annotated=rows["head"].nunique() < 10
            )
            draw(axis_a, value="mean_a")
            draw(axis_b, value="mean_b")
            draw(
                difference_axis,
                value="difference",
                colours=canvas.DIFFERENCES,
                scale=Normalize(-largest_difference, largest_difference),
                dotted=True,
            )
            draw(
                distance_axis,
                value="wasserstein",
                colours=canvas.AMOUNTS,
                scale=Normalize(0, largest_distance),
            )
            mean_titles = [
                f"Mean κ in {side}: {label(name, 26)}"
                for side, name in zip("AB", names, strict=True)
            ]
            for axis, title in zip(panels, (*mean_titles, _DIFFERENCE, _WASSERSTEIN), strict=True):
                axis.set_title(f"{stack}\n{title}" if len(stacks) > 1 else title)
    return figure
