"""The figures of a history."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import MEAN_CURVATURE, SCALE, ReportFigure
from curvgraph.reporting.fitting import spaced_ticks

# More rows than this in one panel would be thinner than a pixel.
_MOST_HEADS = 900


def layers(table: pd.DataFrame, columns: Mapping[str, str]) -> ReportFigure:
    """Each layer as a line over the steps, in a panel for each stack and each column.

    `columns` maps each column to its label.
    """
    stacks = canvas.by_stack(table)
    parts = list(product(columns.items(), stacks))
    colours, scale = canvas.layer_colours(table.layer)
    is_dense = table.layer.nunique() > 32
    most_steps_to_mark = 1 if is_dense else 20
    marker = "o" if table.step.nunique() <= most_steps_to_mark else ""
    line_width = 0.6 if is_dense else 1
    height = 2.8 if len(columns) == 1 else 2
    sharey = "row" if len(stacks) == 2 else False
    with canvas.panels(len(parts), 2, height, sharey=sharey) as (figure, axes):
        for axis, ((column, label), (stack, rows)) in zip(axes, parts, strict=True):
            for layer, layer_rows in rows.groupby("layer"):
                colour = colours(scale(layer))
                steps = layer_rows.step
                axis.plot(
                    steps, layer_rows[column], color=colour, lw=line_width, marker=marker, ms=2.5
                )
                if column == "mean":
                    band = steps, layer_rows.ci_low, layer_rows.ci_high
                    axis.fill_between(*band, color=colour, alpha=0.2, lw=0)
            title = stack if len(stacks) > 1 else ""
            axis.set(xlabel="Step", ylabel=canvas.label(label), title=title)
            canvas.whole_ticks(axis)
        canvas.layer_bar(axes, table.layer)
    return figure


def heads(table: pd.DataFrame) -> ReportFigure:
    """A heatmap of mean curvature, with a row for each head and a column for each step."""
    parts = []
    for stack, rows in canvas.by_stack(table):
        stack_grid = rows.pivot(index=["layer", "head"], columns="step", values="mean")
        layer_numbers = rows.layer.unique()
        panel_count = min(math.ceil(len(stack_grid) / _MOST_HEADS), len(layer_numbers))
        for panel_layers in np.array_split(layer_numbers, panel_count):
            parts.append((stack, stack_grid.loc[panel_layers]))
    height = float(np.clip(0.02 * max(len(grid) for _, grid in parts) + 1.2, 2.2, 5.5))
    with canvas.panels(len(parts), 3, height) as (figure, axes):
        for axis, (stack, grid) in zip(axes, parts, strict=True):
            axis.set_facecolor(canvas.MISSING)
            mesh = canvas.heatmap(axis, grid, canvas.COLOURS, SCALE, rim=0)
            head_counts = grid.groupby("layer").size()
            layer_ends = head_counts.cumsum()
            axis.hlines(layer_ends.iloc[:-1], 0, grid.shape[1], color="white", linewidth=0.6)
            # The thinnest layer decides how many can be named.
            _, axis_height = canvas.estimated_size(axis)
            room = axis_height * head_counts.min() / head_counts.mean()
            spaced_ticks(axis.yaxis, layer_ends - head_counts / 2, list(head_counts.index), room)
            axis.set(xlabel="Step", ylabel="Layer", title=stack)
        goes_below_scale = (table["mean"] < SCALE.vmin).any()
        canvas.colour_bar(
            mesh, axes, MEAN_CURVATURE, extend="min" if goes_below_scale else "neither"
        )
    return figure
