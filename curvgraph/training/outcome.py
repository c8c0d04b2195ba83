"""What a fine-tuning run came to: its scores, its distance from the target, and its cost."""

import math
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.reporting.answers.finetuning import TARGET_TOLERANCE
from curvgraph.results.finetuning import FineTuning
from curvgraph.results.report import Report
from curvgraph.stats import ratio_interval
from curvgraph.storage.schema import TRAINING_COLUMNS, make_table
from curvgraph.training.targets import Part, Targets
from curvgraph.training.tasks import SCORES


def training_log(history: list[dict[str, Any]]) -> pd.DataFrame:
    """One row for each logged step, with its evaluation if it had one."""
    rows: dict[int, dict[str, Any]] = {}
    for entry in history:
        if entry.keys() & {"task_loss", "eval_loss", "eval_curvature", "followed_loss"}:
            exact = {"eval_loss": entry.get("eval_mean_loss", math.nan)}
            rows.setdefault(entry["step"], {}).update(entry | exact)
    return make_table(TRAINING_COLUMNS, rows.values())


def last_scores(history: list[dict[str, Any]]) -> dict[str, float | None]:
    last = next(entry for entry in reversed(history) if "eval_loss" in entry)
    scores = {f"eval_{name}": last.get(f"eval_{name}") for name in SCORES}
    return {"eval_loss": last["eval_mean_loss"]} | scores


def first_and_last(log: pd.DataFrame) -> dict[str, float | None]:
    """The followed task's score before and after training."""
    scores = log.dropna(subset="followed_loss").followed_score.iloc[[0, -1]]
    return dict(
        zip(("before", "after"), (None if math.isnan(x) else x for x in scores), strict=True)
    )


def curvatures(targets: Targets, before: Report, after: Report) -> dict[str, Any]:
    """The mean curvature of the regularized heads, and whether each target was reached."""
    means = targets.means_in(after)
    misses = [abs(means.get(part, math.inf) - own) for part, own in targets.values.items()]
    return {
        "curvature_before": _mean(Part(), before, targets),
        "curvature_after": _mean(Part(), after, targets),
        "target_reached": max(misses) <= TARGET_TOLERANCE if misses else None,
    }


def each_target(targets: Targets, reports: dict[str, Report]) -> list[dict[str, Any]]:
    """Each target, with its heads' mean curvature in each of the profiles."""
    return [
        described | {name: _mean(part, report, targets) for name, report in reports.items()}
        for part, described in zip(targets.values, targets.describe(), strict=True)
    ]


def beside_control(
    tuned: FineTuning, control: FineTuning, control_after: Report, targets: Targets, seed: int
) -> dict[str, Any]:
    """The control's results, and the 95% intervals of the run's scores less the control's."""
    scores = {k: value for k, value in control.run["results"].items() if k.startswith("eval_")}
    found = scores | {"curvature_after": _mean(Part(), control_after, targets)}
    found["differences"] = _intervals(tuned.held_out, control.held_out, seed)
    if "followed" in tuned.run:
        differences = _intervals(tuned.followed, control.followed, seed)
        found["followed"] = {"after": control.run["followed"]["after"], "differences": differences}
    return found


def _intervals(ours: pd.DataFrame, theirs: pd.DataFrame, seed: int) -> dict[str, Any]:
    return {
        name: ratio_interval(
            np.asarray(ours[column] - theirs[column]), np.asarray(ours.n_targets), seed
        )
        for name, column in (("loss", "loss"), ("accuracy", "n_correct"))
    }


def _mean(part: Part, report: Report, targets: Targets) -> float | None:
    return None if math.isnan(mean := part.mean_in(report, targets.selection)) else mean
