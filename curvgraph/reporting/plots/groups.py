"""The figures of a comparison of groups."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize

from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import BLUE, ORANGE, Sheet, by_stack, label, sheet

_PANELS = {
    "auroc": "AUROC on unseen inputs",
    "over_length": "What it adds to length",
    "curvature_adds": "What curvature adds to it",
}
_MOST_COLUMNS = 3


def separation(rows: pd.DataFrame, labels: Mapping[str, str], controls: Sequence[str]) -> Sheet:
    places = np.arange(len(rows))[::-1]
    colours = np.where(rows.measure.isin(controls), "0.45", BLUE)
    colours[rows.measure == "curvature"] = ORANGE
    size = (3.4, 0.32 * len(rows) + 1)
    with sheet(1, len(_PANELS), size, sharey=True, width_ratios=[1.4, 1, 1]) as (figure, axes):
        for axis, (column, title) in zip(axes[0], _PANELS.items(), strict=True):
            prefix = "" if column == "auroc" else f"{column}_"
            axis.axvline(0 if prefix else 0.5, color="0.6", linewidth=0.6)
            axis.hlines(places, rows[f"{prefix}ci_low"], rows[f"{prefix}ci_high"], list(colours))
            axis.scatter(rows[column], places, s=28, c=colours, zorder=3, clip_on=False)
            axis.set_xlabel(title)
            axis.grid(axis="y", color="0.93")
        axes[0, 0].set_xlim(right=1)
        axes[0, 0].set_yticks(places, [label(labels[name], 30) for name in rows.measure])
    return figure


def heads(by_measure: Mapping[str, pd.DataFrame], by: str, groups: Sequence[str]) -> Sheet:
    """A panel for each measure, which is given by its label, and each group and stack."""
    panels = [
        (name, group, stack, rows)
        for group in groups
        for stack, _ in by_stack(next(iter(by_measure.values())))
        for name, table in by_measure.items()
        if len(rows := table[(table.group == group) & (table["stack"] == stack)])
    ]
    columns = len(by_measure) if len(panels) > len(by_measure) else min(len(panels), _MOST_COLUMNS)
    has_stacks = len({stack for _, _, stack, _ in panels}) > 1
    height = float(np.clip(0.11 * panels[0][3].layer.nunique() + 1.5, 2.2, 6))
    with sheet(math.ceil(len(panels) / columns), columns, (3.6, height)) as (figure, axes):
        for axis, (name, group, stack, rows) in zip(axes.flat, panels, strict=False):
            shown = by_measure[name].difference[by_measure[name].group.isin(groups)]
            reach = np.nanmax([*shown.abs(), 1e-5])
            scale = Normalize(-reach, reach)
            grid = canvas.head_heatmap(axis, rows, "difference", "", "PuOr", scale, annotated=False)
            y, x = canvas.cells_of(grid, rows[rows.significant])
            axis.scatter(x + 0.5, y + 0.5, s=12, color="black", edgecolor="white", linewidth=0.5)
            which = f"{label(by, 14)} = {label(group, 18)}, less the rest"
            axis.set_title(f"{label(name, 30)}{f', {stack}' * has_stacks}\n{which}")
        for axis in axes.flat[len(panels) :]:
            axis.set_axis_off()
    return figure
