"""The figures of a comparison."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize

from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import ReportFigure, by_stack, head_heatmap, label, new_figure

_DIFFERENCE = "Difference, B − A"
_WASSERSTEIN = "Wasserstein distance"
# Colours that were stretched over less than this would show only rounding errors.
_LEAST_RANGE = 0.01


def depth(compared: Mapping[str, pd.DataFrame], names: Sequence[str]) -> ReportFigure:
    """Panels for each stack of each table of layers, which is given by its label."""
    parts = [(title, *own) for title, layers in compared.items() for own in by_stack(layers)]
    has_distance = "wasserstein" in parts[0][2]
    count, deepest = 2 + has_distance, max(len(rows) for _, _, rows in parts)
    columns = 1 if has_distance and deepest > 16 else count
    width = canvas.NARROW if deepest <= 32 else canvas.WIDE
    height = 2.1 if columns == 3 else 1.7
    with canvas.panels(len(parts) * count, columns, height, width) as (figure, axes):
        for k, (title, stack, rows) in enumerate(parts):
            panels = axes[k * count : (k + 1) * count]
            means, change = panels[:2]
            size = canvas.marker_size(means, len(rows))
            is_relative = (rows.layer_a != rows.layer_b).any()
            place = rows.depth if is_relative else rows.layer_a
            for number, (side, name) in enumerate(zip("ab", names, strict=True)):
                # A layer of the shallower model stands in several rows, and is drawn once.
                own = rows.assign(place=place).groupby(f"layer_{side}")[["place", f"mean_{side}"]]
                style, line = canvas.series(number), "--" if number else "-"
                legend = f"{side.upper()}: {label(name)}"
                means.plot(*own.mean().T.to_numpy(), ls=line, ms=size, label=legend, **style)
            change.axhline(0, color="0.6", linewidth=0.6)
            change.vlines(place, rows.ci_low, rows.ci_high, color="0.2", linewidth=1)
            faces = np.where(rows.significant, "0.2", "white")
            change.scatter(
                place, rows.difference, (size + 0.5) ** 2, faces, ec="0.2", lw=0.6, zorder=3
            )
            if has_distance:
                panels[2].plot(place, rows.wasserstein, "o-", ms=size, color="0.2", clip_on=False)
                panels[2].set_ylim(bottom=0)
            for axis, name in zip(panels, (label(title), _DIFFERENCE, _WASSERSTEIN), strict=False):
                axis.set(xlabel="Relative depth" if is_relative else "Layer", ylabel=name)
                if is_relative:
                    axis.set_xlim(0, 1)
                else:
                    canvas.whole_ticks(axis)
                axis.set_title(stack if len(parts) > len(compared) else "")
        canvas.legend_below(figure)
    return figure


def heads(table: pd.DataFrame, names: Sequence[str]) -> ReportFigure:
    stacks = by_stack(table)
    reach = np.nanmax([*table.difference.abs(), _LEAST_RANGE])
    farthest = np.nanmax([*table.wasserstein, _LEAST_RANGE])
    size = canvas.WIDE / 2, min(canvas.heatmap_size(table)[1], 4.6)
    with new_figure(2 * len(stacks), 2, size) as (figure, axes):
        for panels, (stack, rows) in zip(axes.reshape(-1, 4), stacks, strict=True):
            draw = partial(
                head_heatmap, heads=rows, title="", annotated=rows["head"].nunique() < 10
            )
            draw(panels[0], value="mean_a")
            draw(panels[1], value="mean_b")
            scale = Normalize(-reach, reach)
            draw(
                panels[2], value="difference", colours=canvas.DIFFERENCES, scale=scale, dotted=True
            )
            draw(
                panels[3], value="wasserstein", colours=canvas.AMOUNTS, scale=Normalize(0, farthest)
            )
            titles = [
                f"Mean κ in {x}: {label(name, 26)}" for x, name in zip("AB", names, strict=True)
            ]
            for axis, title in zip(panels, (*titles, _DIFFERENCE, _WASSERSTEIN), strict=True):
                axis.set_title(f"{stack}\n" * (len(stacks) > 1) + title)
    return figure
