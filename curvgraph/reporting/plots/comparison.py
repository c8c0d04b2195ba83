"""The figures of a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize

from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import Sheet, by_stack, head_heatmap, label, sheet

_DIFFERENCE = "Difference in mean, B − A"
_WASSERSTEIN = "Wasserstein distance"
# Colours that were stretched over less than this would show only rounding errors.
_LEAST_RANGE = 0.01


def depth(compared: Mapping[str, pd.DataFrame], names: Sequence[str]) -> Sheet:
    """A row of panels for each stack of each table of layers, which is given by its label."""
    parts = [(title, *own) for title, layers in compared.items() for own in by_stack(layers)]
    has_distance = "wasserstein" in parts[0][2]
    with sheet(len(parts), 2 + has_distance, (3.7, 3.4 if has_distance else 2.8)) as (figure, axes):
        for panels, (title, stack, rows) in zip(axes, parts, strict=True):
            means, change = panels[:2]
            is_relative = (rows.layer_a != rows.layer_b).any()
            place = rows.depth if is_relative else rows.layer_a
            for side, name, colour in zip("ab", names, (canvas.BLUE, canvas.ORANGE), strict=True):
                # A layer of the shallower model stands in several rows, and is drawn once.
                own = rows.assign(place=place).groupby(f"layer_{side}")[["place", f"mean_{side}"]]
                legend = f"{side.upper()}: {label(name)}"
                means.plot(*own.mean().T.to_numpy(), "o-", ms=3, color=colour, label=legend)
            change.axhline(0, color="0.6", linewidth=0.6)
            change.vlines(place, rows.ci_low, rows.ci_high, color="0.2", linewidth=1)
            faces = np.where(rows.significant, "0.2", "white")
            change.scatter(place, rows.difference, s=18, c=faces, edgecolor="0.2", zorder=3)
            if has_distance:
                panels[2].plot(place, rows.wasserstein, "o-", ms=3, color="0.2", clip_on=False)
                panels[2].set_ylim(bottom=0)
            for axis, name in zip(panels, (label(title), _DIFFERENCE, _WASSERSTEIN), strict=False):
                axis.set(xlabel="Relative depth" if is_relative else "Layer", ylabel=name)
                if is_relative:
                    axis.set_xlim(0, 1)
                else:
                    canvas.whole_ticks(axis)
            change.set_title(stack)
        figure.legend(*means.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def heads(table: pd.DataFrame, names: Sequence[str]) -> Sheet:
    stacks = by_stack(table)
    reach = np.nanmax([*table.difference.abs(), _LEAST_RANGE])
    farthest = np.nanmax([*table.wasserstein, _LEAST_RANGE])
    with sheet(2 * len(stacks), 2, canvas.heatmap_size(table)) as (figure, axes):
        for panels, (stack, rows) in zip(axes.reshape(-1, 4), stacks, strict=True):
            for axis, side, name in zip(panels, "ab", names, strict=False):
                head_heatmap(axis, rows, f"mean_{side}", canvas.MEAN_CURVATURE)
                axis.set_title(f"{side.upper()}: {label(name, 30)}")
            change, distance = panels[2:]
            grid = head_heatmap(
                change, rows, "difference", "B − A", "PuOr", Normalize(-reach, reach)
            )
            y, x = canvas.cells_of(grid, rows[rows.significant])
            change.scatter(x + 0.87, y + 0.18, s=9, color="black", edgecolor="white", linewidth=0.4)
            change.set_title(f"{stack}: difference in mean")
            head_heatmap(distance, rows, "wasserstein", "W₁", "Greys", Normalize(0, farthest))
            distance.set_title(f"{stack}: {_WASSERSTEIN}")
    return figure
