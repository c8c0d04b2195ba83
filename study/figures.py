"""The study's figures."""

from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from study import plan
from study.tables import LABELS
from study.trained import DROPS

_GREY = "#555555"
_COLOURS = sns.color_palette("colorblind")


def variance(runs: pd.DataFrame) -> Figure:
    figure, rows = _grid(runs.model.nunique(), 3)
    arms = [plan.variance_arm(axis, way) for axis in plan.AXES for way in ("lower", "raise")]
    paired = sns.color_palette("Paired")
    palette = {plan.CONTROL: _GREY} | dict(zip(arms, paired[:2] + paired[6:8], strict=True))
    panels = (
        ("variance_queries", "curvature"),
        ("variance_total", "curvature"),
        ("variance_total", "grc_median"),
    )
    for axes, (model, own) in zip(rows, runs.groupby("model", sort=False), strict=True):
        for axis, (x, y) in zip(axes, panels, strict=True):
            _scatter(axis, own[own.arm.isin(palette)], x, y, palette, LABELS[model])
        if own.grc_median.min() < -1:
            axes[-1].set_yscale("symlog", linthresh=1)
            axes[-1].set_ylim(top=1)
    return _with_one_legend(figure)


def targets(runs: pd.DataFrame) -> Figure:
    figure, rows = _grid(runs.model.nunique(), 4)
    palette = {plan.CONTROL: _GREY, "with --target": _COLOURS[0]}
    for axes, (model, own) in zip(rows, runs.groupby("model", sort=False), strict=True):
        own = own.replace(
            {"arm": dict.fromkeys(map(plan.target_arm, plan.TARGETS[model]), "with --target")}
        )
        for axis, y in zip(axes, ("training_loss", "accuracy", *DROPS[model]), strict=True):
            _scatter(axis, own[own.arm.isin(palette)], "curvature", y, palette, LABELS[model])
    return _with_one_legend(figure)


def variants(runs: pd.DataFrame) -> Figure:
    figure, (axes,) = _grid(1, runs.model.nunique())
    palette = {plan.CONTROL: _GREY} | dict(zip(plan.VARIANTS, _COLOURS, strict=False))
    for axis, (model, own) in zip(axes, runs.groupby("model", sort=False), strict=True):
        own = own[own.arm.isin(palette)].drop(columns="similarity_rise")
        long = pd.wide_to_long(own, "similarity", ["arm", "seed"], "state", sep="_").reset_index()
        sns.lineplot(
            long,
            x="state",
            y="similarity",
            hue="arm",
            units="seed",
            estimator=None,
            palette=palette,
            ax=axis,
        )
        axis.set(title=LABELS[model], xlabel="Hidden state", ylabel="Token similarity")
        axis.set_xticks(long.dropna(subset="similarity").state.unique())
    return _with_one_legend(figure)


def trajectories(comparison: pd.DataFrame) -> Figure:
    figure, ((axis,),) = _grid(1, 1, (5, 3))
    angles = comparison.query("metric == 'angle'")
    for side, model, colour in zip("ba", (plan.VIT, plan.RESNET), _COLOURS, strict=False):
        low, high = angles[f"ci_low_{side}"], angles[f"ci_high_{side}"]
        axis.plot(angles.level, angles[f"value_{side}"], color=colour, label=model)
        axis.fill_between(angles.level, low, high, color=colour, alpha=0.2, linewidth=0)
    axis.set(xlabel="Step along the gradient's sign", ylabel="Angle, radians", ylim=(0, None))
    axis.legend(frameon=False)
    return figure


def atlas(heads: pd.DataFrame) -> Figure:
    panels = {
        "sink_mass": "Sink mass",
        "variance_queries": "Variance across queries",
        "curvature_drop-special": "κ without special tokens",
    }
    figure, rows = _grid(len(panels), heads.model.nunique(), (2.3, 2.1), sharey=True)
    for axes, (model, own) in zip(rows.T, heads.groupby("model", sort=False), strict=True):
        depth = own.layer / own.layer.max()
        axes[0].set_title(model)
        for axis, (x, label) in zip(axes, panels.items(), strict=True):
            dots = axis.scatter(own[x], own.curvature_default, 7, depth, cmap="flare", linewidths=0)
            axis.set_xlabel(label)
    for axis in rows[:, 0]:
        axis.set_ylabel("A head's mean κ")
    figure.colorbar(dots, ax=rows, label="Relative depth", shrink=0.5, pad=0.01)
    return figure


def save(figure: Figure, path: Path) -> None:
    sns.despine(figure)
    figure.savefig(path, dpi=110)


def _grid(
    rows: int, columns: int, panel: tuple[float, float] = (3.1, 2.7), **sharing: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def _scatter(
    axis: Any, runs: pd.DataFrame, x: str, y: str, palette: dict[str, Any], title: str
) -> None:
    sns.scatterplot(runs, x=x, y=y, hue="arm", hue_order=palette, palette=palette, ax=axis)
    axis.set(title=title, xlabel=LABELS[x], ylabel=LABELS[y])


def _with_one_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    for axis in figure.axes:
        axis.legend().remove()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure
