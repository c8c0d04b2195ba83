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
    places = np.arange(len(rows))[::-1]
    colours = np.where(rows.measure.isin(controls), "0.45", BLUE)
    colours[rows.measure == "curvature"] = ORANGE
    size = (canvas.WIDE / 3, 0.22 * len(rows) + 0.7)
    with new_figure(1, len(_PANELS), size, sharey=True, width_ratios=[1.2, 1, 1]) as (figure, axes):
        for axis, (column, title) in zip(axes[0], _PANELS.items(), strict=True):
            prefix = "" if column == "auroc" else f"{column}_"
            axis.axvline(0 if prefix else 0.5, color="0.6", linewidth=0.6)
            axis.hlines(places, rows[f"{prefix}ci_low"], rows[f"{prefix}ci_high"], list(colours))
            axis.scatter(rows[column], places, s=18, c=colours, zorder=3, clip_on=False)
            axis.set_xlabel(title)
            axis.grid(axis="y", color="0.93")
        axes[0, 0].set_xlim(right=1)
        axes[0, 0].set_yticks(places, [label(labels[name], 28) for name in rows.measure])
    return figure


def heads(by_measure: Mapping[str, pd.DataFrame], by: str, groups: Sequence[str]) -> ReportFigure:
    """A panel for each measure, which is given by its label, and each group and stack."""
    first = next(iter(by_measure.values()))
    stacks = [stack for stack, _ in by_stack(first)]
    parts = list(product(stacks, groups))
    columns, height = canvas.small_heatmaps(first)
    if has_rows := len(parts) > 1:  # A row then holds one measure, and needs one colour bar.
        most = 6 if first["head"].nunique() <= canvas.MANY_HEADS else 3
        across = len(parts) if len(parts) <= most else len(groups)
        columns = math.ceil(across / math.ceil(across / most))
    slots = math.ceil(len(parts) / columns) * columns if has_rows else 1
    with canvas.panels(len(by_measure) * slots, columns, height) as (figure, axes):
        for k, (name, table) in enumerate(by_measure.items()):
            own = axes[k * slots : (k + 1) * slots]
            reach = np.nanmax([*table.difference[table.group.isin(groups)].abs(), ROUNDING])
            style = canvas.DIFFERENCES, Normalize(-reach, reach)
            for place, (axis, (stack, group)) in enumerate(zip(own, parts, strict=False)):
                rows = table[(table.group == group) & (table["stack"] == stack)]
                canvas.head_heatmap(axis, rows, "difference", None, *style, False, dotted=True)
                title = label(group, 24) if has_rows else label(name, 30)
                axis.set_title(f"{stack}\n" * (len(stacks) > 1) + title)
                if has_rows and place % columns and stack == parts[place - 1][0]:
                    axis.set(ylabel="", yticks=[])
            canvas.colour_bar(own[0].collections[0], own, label(name, 30) * has_rows)
            for unused in own[len(parts) :]:
                unused.set_axis_off()
        which = "Each group" if groups[1:] else label(groups[0], 18)
        figure.suptitle(f"{which} less the rest, by {label(by, 18)}", size=FONT_SIZE)
    return figure
