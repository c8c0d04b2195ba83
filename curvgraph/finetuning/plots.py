"""The figures of a fine-tuning run."""

import pandas as pd

from curvgraph.finetuning.columns import SCORE_NAMES
from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import BLUE, MEAN_CURVATURE, ORANGE, ReportFigure, new_figure

_GREY = "0.55"


def training(
    log: pd.DataFrame, target: float | None, control: pd.DataFrame | None = None
) -> ReportFigure:
    """Draw the training curves, with those of the control if there is one."""
    logged_scores = [name for name in SCORE_NAMES if log[f"eval_{name}"].notna().any()]
    main_score = logged_scores[-1] if logged_scores else "accuracy"
    panels = {
        "Task loss": {"task_loss": "Training", "eval_loss": "Held out"},
        f"Held-out {SCORE_NAMES[main_score]}": {f"eval_{main_score}": "Held out"},
        MEAN_CURVATURE: {"curvature": "Training", "eval_curvature": "Held out"},
        "Attention variance σ²": {"variance": "Training"},
    }
    if log.strength.fillna(0).any():
        panels |= {"Penalty": {"penalty": "Training"}, "Strength": {"strength": "Training"}}
    with new_figure(len(panels) // 2, 2, (canvas.WIDE / 2, 1.8), sharex=True) as (figure, axes):
        for axis, (title, lines) in zip(axes.flat, panels.items(), strict=True):
            for column, name in lines.items():
                rows = log.dropna(subset=column)
                if rows.empty:
                    continue
                colour, style = (BLUE, ".-") if name == "Training" else (ORANGE, "s-")
                axis.plot(rows.step, rows[column], style, color=colour, markersize=3, label=name)
            if control is not None and title not in ("Penalty", "Strength"):
                column = "eval_loss" if "eval_loss" in lines else next(iter(lines))
                rows = control.dropna(subset=column)
                name = f"Control, {lines[column].lower()}"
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


def followed(log: pd.DataFrame, score: str, control: pd.DataFrame | None) -> ReportFigure:
    """Draw the score and the loss on an earlier task."""
    lines = {"This run": (log, "s-", ORANGE), "Control": (control, "^--", _GREY)}
    titles = {"followed_score": SCORE_NAMES[score], "followed_loss": "loss"}
    with new_figure(1, 2, (canvas.WIDE / 2, 2.1)) as (figure, axes):
        for axis, (column, title) in zip(axes.flat, titles.items(), strict=True):
            for name, (run_log, style, colour) in lines.items():
                if run_log is not None:
                    rows = run_log.dropna(subset=column)
                    axis.plot(rows.step, rows[column], style, color=colour, ms=3, label=name)
            axis.set(xlabel="Step", ylabel=f"First task's {title}")
            canvas.whole_ticks(axis)
        if control is not None:
            canvas.legend_below(figure)
    return figure


def targets(table: pd.DataFrame) -> ReportFigure:
    """Draw each layer's target, its curvature before and after training, and the control's."""
    stacks = canvas.by_stack(table if "stack" in table else table.assign(stack=""))
    styles = {"before": ("s:", ORANGE), "control": ("^--", _GREY), "after": ("o-", BLUE)}
    with new_figure(len(stacks), 1, (canvas.NARROW, 2.5), sharey=True) as (figure, axes):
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
