"""The figures of a comparison of groups."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize

from curvgraph.columns import ROUNDING
from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import BLUE, ORANGE, ReportFigure, by_stack, label, new_figure
from curvgraph.reporting.fitting import FONT_SIZE

_PANELS = {
    "auroc": "AUROC on unseen inputs",
    "over_length": "What it adds to length",
    "curvature_adds": "What curvature adds to it",
}


def separation(
    rows: pd.DataFrame, labels: Mapping[str, str], controls: Sequence[str]
) -> ReportFigure:
    """Draw each measure's AUROC and its gains, with their intervals."""
    places = np.arange(len(rows))[::-1]
    colours = np.where(rows.measure.isin(controls), "0.45", BLUE)
    colours[rows.measure == "curvature"] = ORANGE
    size = (canvas.WIDE / 3, 0.22 * len(rows) + 0.7)
    with new_figure(1, len(_PANELS), size, sharey=True, width_ratios=[1.2, 1, 1]) as (figure, axes):
        for axis, (column, title) in zip(axes[0], _PANELS.items(), strict=True):
            prefix = "" if column == "auroc" else f"{column}_"
            chance = 0.5 if column == "auroc" else 0
            axis.axvline(chance, color="0.6", linewidth=0.6)
            axis.hlines(places, rows[f"{prefix}ci_low"], rows[f"{prefix}ci_high"], list(colours))
            axis.scatter(rows[column], places, s=18, c=colours, zorder=3, clip_on=False)
            axis.set_xlabel(title)
            axis.grid(axis="y", color="0.93")
        axes[0, 0].set_xlim(right=1)
        axes[0, 0].set_yticks(places, [label(labels[name], 28) for name in rows.measure])
    return figure


def heads(by_measure: Mapping[str, pd.DataFrame], by: str, groups: Sequence[str]) -> ReportFigure:
    """Draw a heatmap for each measure, stack and group. The keys of `by_measure` are labels."""
    first_table = next(iter(by_measure.values()))
    stacks = [stack for stack, _ in by_stack(first_table)]
    panels = list(product(stacks, groups))  # of one measure
    columns, height = canvas.small_heatmaps(first_table)
    # With several panels per measure, a row holds only one measure, and needs one colour bar.
    has_rows_per_measure = len(panels) > 1
    slots = 1  # the axes of one measure, the unused ones included
    if has_rows_per_measure:
        most_columns = 6 if first_table["head"].nunique() <= canvas.MANY_HEADS else 3
        across = len(panels) if len(panels) <= most_columns else len(groups)
        columns = math.ceil(across / math.ceil(across / most_columns))
        slots = math.ceil(len(panels) / columns) * columns
    with canvas.panels(len(by_measure) * slots, columns, height) as (figure, axes):
        for k, (name, table) in enumerate(by_measure.items()):
            measure_axes = axes[k * slots : (k + 1) * slots]
            largest = np.nanmax([*table.difference[table.group.isin(groups)].abs(), ROUNDING])
            style = canvas.DIFFERENCES, Normalize(-largest, largest)
            for place, (axis, (stack, group)) in enumerate(zip(measure_axes, panels, strict=False)):
                rows = table[(table.group == group) & (table["stack"] == stack)]
                canvas.head_heatmap(
                    axis, rows, "difference", None, *style, annotated=False, dotted=True
                )
                title = label(group, 24) if has_rows_per_measure else label(name, 30)
                axis.set_title(f"{stack}\n{title}" if len(stacks) > 1 else title)
                if has_rows_per_measure and place % columns != 0:
                    stack_on_the_left, _ = panels[place - 1]
                    if stack == stack_on_the_left:
                        axis.set(ylabel="", yticks=[])
            bar_label = label(name, 30) if has_rows_per_measure else ""
            canvas.colour_bar(measure_axes[0].collections[0], measure_axes, bar_label)
            for unused in measure_axes[len(panels) :]:
                unused.set_axis_off()
        subject = "Each group" if len(groups) > 1 else label(groups[0], 18)
        figure.suptitle(f"{subject} less the rest, by {label(by, 18)}", size=FONT_SIZE)
    return figure
