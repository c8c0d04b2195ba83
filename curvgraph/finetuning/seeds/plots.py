"""The figures of a fine-tuning over seeds."""

from collections.abc import Mapping

import pandas as pd

from curvgraph.finetuning.seeds.columns import CONTROL
from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import BLUE, ReportFigure

_GREY = "0.55"


def outcomes(seeds: pd.DataFrame, labels: Mapping[str, str]) -> ReportFigure:
    """Draw how each run ended, with a line from each control to its twin."""
    arms = sorted(seeds.arm.unique())
    with canvas.panels(len(labels), 3, 1.8) as (figure, axes):
        for axis, (column, label) in zip(axes, labels.items(), strict=True):
            by_arm = seeds.pivot(index="arm", columns="seed", values=column)
            places = range(len(arms))
            lines = axis.plot(places, by_arm, ".-", color=_GREY, linewidth=0.7, markersize=4)
            lines[0].set_label("A seed")
            axis.plot(places, by_arm.mean(axis="columns"), "D", color=BLUE, ms=4, label="Mean")
            axis.set(ylabel=label, xlim=(-0.5, len(arms) - 0.5))
            axis.set_xticks(places, [arm.title() for arm in arms])
        canvas.legend_below(figure)
    return figure


def training(log: pd.DataFrame, labels: Mapping[str, str], target: float | None) -> ReportFigure:
    """Draw each run's curves."""
    with canvas.panels(len(labels), 2, 1.8, sharex=True) as (figure, axes):
        for axis, (column, label) in zip(axes, labels.items(), strict=True):
            for (arm, _), rows in log.dropna(subset=column).groupby(["arm", "seed"]):
                colour, style = (_GREY, ".--") if arm == CONTROL else (BLUE, ".-")
                axis.plot(
                    rows.step, rows[column], style, color=colour, lw=0.7, ms=2, label=arm.title()
                )
            if column == "curvature" and target is not None:
                axis.axhline(target, color="black", linestyle="-.", linewidth=0.8, label="Target")
            axis.set_ylabel(label)
            canvas.whole_ticks(axis)
        for axis in axes[-2:]:
            axis.set_xlabel("Step")
        canvas.legend_below(figure)
    return figure
