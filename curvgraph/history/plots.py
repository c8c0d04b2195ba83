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
    """A panel for each stack and each column, which is given with its label."""
    stacks = canvas.by_stack(table)
    parts = list(product(columns.items(), stacks))
    colours, scale = canvas.layer_colours(table.layer)
    is_dense = table.layer.nunique() > 32
    marker = "o" if table.step.nunique() <= (1 if is_dense else 20) else ""
    width = 0.6 if is_dense else 1
    height, shared = 2.8 if len(columns) == 1 else 2, "row" if len(stacks) == 2 else False
    with canvas.panels(len(parts), 2, height, sharey=shared) as (figure, axes):
        for axis, ((column, name), (stack, rows)) in zip(axes, parts, strict=True):
            for layer, own in rows.groupby("layer"):
                colour = colours(scale(layer))
                axis.plot(own.step, own[column], color=colour, lw=width, marker=marker, ms=2.5)
                if column == "mean":
                    band = own.step, own.ci_low, own.ci_high
                    axis.fill_between(*band, color=colour, alpha=0.2, lw=0)
            axis.set(xlabel="Step", ylabel=canvas.label(name), title=stack * (len(stacks) > 1))
            canvas.whole_ticks(axis)
        canvas.layer_bar(axes, table.layer)
    return figure


def heads(table: pd.DataFrame) -> ReportFigure:
    parts = []
    for stack, rows in canvas.by_stack(table):
        grid = rows.pivot(index=["layer", "head"], columns="step", values="mean")
        numbers = rows.layer.unique()
        count = min(math.ceil(len(grid) / _MOST_HEADS), len(numbers))
        parts += [(stack, grid.loc[own]) for own in np.array_split(numbers, count)]
    height = float(np.clip(0.02 * max(len(grid) for _, grid in parts) + 1.2, 2.2, 5.5))
    with canvas.panels(len(parts), 3, height) as (figure, axes):
        for axis, (stack, grid) in zip(axes, parts, strict=True):
            axis.set_facecolor(canvas.MISSING)
            mesh = canvas.heatmap(axis, grid, canvas.COLOURS, SCALE, rim=0)
            sizes = grid.groupby("layer").size()
            axis.hlines(sizes.cumsum().iloc[:-1], 0, grid.shape[1], color="white", linewidth=0.6)
            # The thinnest layer decides how many can be named.
            room = canvas.room_of(axis)[1] * sizes.min() / sizes.mean()
            spaced_ticks(axis.yaxis, sizes.cumsum() - sizes / 2, list(sizes.index), room)
            axis.set(xlabel="Step", ylabel="Layer", title=stack)
        is_cut = (table["mean"] < SCALE.vmin).any()
        canvas.colour_bar(mesh, axes, MEAN_CURVATURE, extend="min" if is_cut else "neither")
    return figure
