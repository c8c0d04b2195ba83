"""Figures over training steps."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from curvgraph.reporting.phrases import SCORE_NAMES
from curvgraph.reporting.plots import canvas
from curvgraph.reporting.plots.canvas import BLUE, MEAN_CURVATURE, ORANGE, SCALE, Sheet, sheet

_GREY = "0.65"


def layers(table: pd.DataFrame, columns: Mapping[str, str]) -> Sheet:
    """A row of panels for each column, which is given with its label."""
    stacks = canvas.by_stack(table)
    colours, scale = canvas.layer_colours(table.layer)
    height = 3.8 if len(columns) == 1 else 2.6
    with sheet(len(columns), len(stacks), (6.5, height), sharey="row") as (figure, axes):
        for panels, (column, name) in zip(axes, columns.items(), strict=True):
            for axis, (stack, rows) in zip(panels, stacks, strict=True):
                for layer, own in rows.groupby("layer"):
                    colour = colours(scale(layer))
                    axis.plot(own.step, own[column], "o-", color=colour, markersize=3)
                    if column == "mean":
                        band = own.step, own.ci_low, own.ci_high
                        axis.fill_between(*band, color=colour, alpha=0.2, lw=0)
                axis.set(xlabel="Step", ylabel=canvas.label(name), title=stack)
                canvas.whole_ticks(axis)
        ticks = MaxNLocator(integer=True)
        figure.colorbar(ScalarMappable(scale, colours), ax=axes[0], label="Layer", ticks=ticks)
    return figure


def heads(table: pd.DataFrame) -> Sheet:
    stacks = canvas.by_stack(table)
    height = float(np.clip(0.04 * len(table) / table.step.nunique() / len(stacks) + 1.5, 3, 10))
    with sheet(1, len(stacks), (6.5, height)) as (figure, axes):
        for axis, (stack, rows) in zip(axes[0], stacks, strict=True):
            grid = rows.pivot(index=["layer", "head"], columns="step", values="mean")
            axis.set_facecolor(canvas.MISSING)
            bar = {"label": MEAN_CURVATURE}
            sns.heatmap(
                grid, ax=axis, cmap=canvas.COLOURS, vmin=SCALE.vmin, vmax=SCALE.vmax, cbar_kws=bar
            )
            sizes = grid.groupby("layer").size()
            axis.hlines(sizes.cumsum().iloc[:-1], 0, grid.shape[1], color="white", linewidth=1)
            axis.set_yticks(sizes.cumsum() - sizes / 2, map(str, sizes.index), rotation=0)
            axis.set(xlabel="Step", ylabel="Layer", title=stack)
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
    with sheet(2, math.ceil(len(panels) / 2), (3.6, 2.7), sharex=True) as (figure, axes):
        for axis, (title, lines) in zip(axes.T.flat, panels.items(), strict=True):
            for column, name in lines.items():
                if (rows := log.dropna(subset=column)).empty:
                    continue
                colour, style = (BLUE, ".-") if name == "Training" else (ORANGE, "o-")
                axis.plot(rows.step, rows[column], style, color=colour, markersize=3, label=name)
            if control is not None and title not in ("Penalty", "Strength"):
                column = "eval_loss" if "eval_loss" in lines else next(iter(lines))
                rows, name = control.dropna(subset=column), f"Control, {lines[column].lower()}"
                style = ".-" if lines[column] == "Training" else "o--"
                axis.plot(rows.step, rows[column], style, color=_GREY, ms=3, zorder=1, label=name)
            if title == MEAN_CURVATURE and target is not None:
                axis.axhline(target, color="0.3", linestyle="--", linewidth=0.8, label="Target")
            axis.set_ylabel(title)
            canvas.whole_ticks(axis)
        for axis in axes[-1]:
            axis.set_xlabel("Step")
        named = {str(line.get_label()): line for axis in axes.flat for line in axis.lines}
        figure.legend(named.values(), list(named), loc="outside upper center", ncols=len(named))
    return figure


def targets(table: pd.DataFrame) -> Sheet:
    """Each layer's target, beside its curvature before and after training and in the control."""
    stacks = canvas.by_stack(table if "stack" in table else table.assign(stack=""))
    styles = {"before": (".:", ORANGE), "control": (".-", _GREY), "after": ("o-", BLUE)}
    with sheet(1, len(stacks), (6.5, 3.4), sharey=True) as (figure, axes):
        for axis, (stack, rows) in zip(axes[0], stacks, strict=True):
            for column, (style, colour) in styles.items():
                if column in rows:
                    axis.plot(rows.layer, rows[column], style, color=colour, label=column.title())
            axis.plot(rows.layer, rows.target, "_", color="black", markersize=16, label="Target")
            axis.set(xlabel="Layer", ylabel=MEAN_CURVATURE, title=stack)
            canvas.whole_ticks(axis)
        axes[0][0].legend()
    return figure
