"""Figures over training steps."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from curvgraph.reporting.phrases import SCORE_NAMES
from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import BLUE, MEAN_CURVATURE, ORANGE, SCALE, Sheet, sheet
from curvgraph.reporting.plots.fitting import spaced_ticks

_GREY = "0.55"
# More rows than this in one panel would be thinner than a pixel.
_MOST_HEADS = 900


def layers(table: pd.DataFrame, columns: Mapping[str, str]) -> Sheet:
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


def heads(table: pd.DataFrame) -> Sheet:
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


def training(log: pd.DataFrame, target: float | None, control: pd.DataFrame | None = None) -> Sheet:
    scored = [name for name in SCORE_NAMES if log[f"eval_{name}"].notna().any()]
    metric = scored[-1] if scored else "accuracy"
    panels = {
        "Task loss": {"task_loss": "Training", "eval_loss": "Held out"},
        f"Held-out {SCORE_NAMES[metric]}": {f"eval_{metric}": "Held out"},
        MEAN_CURVATURE: {"curvature": "Training", "eval_curvature": "Held out"},
        "Attention variance σ²": {"variance": "Training"},
    }
    if log.strength.fillna(0).any():
        panels |= {"Penalty": {"penalty": "Training"}, "Strength": {"strength": "Training"}}
    with sheet(len(panels) // 2, 2, (canvas.WIDE / 2, 1.8), sharex=True) as (figure, axes):
        for axis, (title, lines) in zip(axes.flat, panels.items(), strict=True):
            for column, name in lines.items():
                if (rows := log.dropna(subset=column)).empty:
                    continue
                colour, style = (BLUE, ".-") if name == "Training" else (ORANGE, "s-")
                axis.plot(rows.step, rows[column], style, color=colour, markersize=3, label=name)
            if control is not None and title not in ("Penalty", "Strength"):
                column = "eval_loss" if "eval_loss" in lines else next(iter(lines))
                rows, name = control.dropna(subset=column), f"Control, {lines[column].lower()}"
                style = ".:" if lines[column] == "Training" else "^--"
                axis.plot(rows.step, rows[column], style, color=_GREY, ms=3, zorder=1, label=name)
            if title == MEAN_CURVATURE and target is not None:
                axis.axhline(target, color="black", linestyle="-.", linewidth=0.8, label="Target")
            axis.set_ylabel(title)
            canvas.whole_ticks(axis)
        for axis in axes[-1]:
            axis.set_xlabel("Step")
        canvas.legend_below(figure)
    return figure


def followed(log: pd.DataFrame, score: str, control: pd.DataFrame | None) -> Sheet:
    """The score and the loss on an earlier task."""
    lines = {"This run": (log, "s-", ORANGE), "Control": (control, "^--", _GREY)}
    titles = {"followed_score": SCORE_NAMES[score], "followed_loss": "loss"}
    with sheet(1, 2, (canvas.WIDE / 2, 2.1)) as (figure, axes):
        for axis, (column, title) in zip(axes.flat, titles.items(), strict=True):
            for name, (own, style, colour) in lines.items():
                if own is not None:
                    rows = own.dropna(subset=column)
                    axis.plot(rows.step, rows[column], style, color=colour, ms=3, label=name)
            axis.set(xlabel="Step", ylabel=f"First task's {title}")
            canvas.whole_ticks(axis)
        if control is not None:
            canvas.legend_below(figure)
    return figure


def targets(table: pd.DataFrame) -> Sheet:
    """Each layer's target, beside its curvature before and after training and in the control."""
    stacks = canvas.by_stack(table if "stack" in table else table.assign(stack=""))
    styles = {"before": ("s:", ORANGE), "control": ("^--", _GREY), "after": ("o-", BLUE)}
    with sheet(len(stacks), 1, (canvas.NARROW, 2.5), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes.flat, stacks, strict=True):
            size = canvas.marker_size(axis, len(rows))
            for column, (style, colour) in styles.items():
                if column in rows:
                    name = column.title()
                    axis.plot(rows.layer, rows[column], style, color=colour, ms=size, label=name)
            axis.plot(
                rows.layer, rows.target, "_", color="black", ms=3 * size, mew=1, label="Target"
            )
            axis.set(xlabel="Layer", ylabel=MEAN_CURVATURE, title=stack)
            canvas.whole_ticks(axis)
        canvas.legend_below(figure)
    return figure
