"""What a fine-tuning run came to: its scores, its distance from the target, and its cost."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from curvgraph.intervals import (
    Interval,
    Spread,
    pulls_of,
    ratio,
    source_sums,
    spread_of,
    spread_of_mean,
)
from curvgraph.reporting.answers.finetuning import TARGET_TOLERANCE
from curvgraph.results.finetuning import FineTuning
from curvgraph.results.report import Report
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
    tuned: FineTuning, control: FineTuning, control_after: Report, targets: Targets
) -> dict[str, Any]:
    """The control's results, and the 95% intervals of the run's scores less the control's."""
    scores = {k: value for k, value in control.run["results"].items() if k.startswith("eval_")}
    found = scores | {"curvature_after": _mean(Part(), control_after, targets)}
    found["differences"] = cost_intervals(tuned.held_out, control.held_out)
    if "followed" in tuned.run:
        differences = cost_intervals(tuned.followed, control.followed)
        found["followed"] = {"after": control.run["followed"]["after"], "differences": differences}
    return found


def cost_intervals(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, Interval]:
    """For each score, the interval of its difference between two tables of the same examples."""
    ours, theirs = (table[ours.n_targets > 0] for table in (ours, theirs))
    sources, counts = ours.source_input.to_numpy(), ours.n_targets.to_numpy(float)

    def per_target(column: str) -> tuple[float, Spread]:
        differences = (ours[column] - theirs[column]).to_numpy() / counts
        return np.average(differences, weights=counts), spread_of_mean(differences, sources, counts)

    (loss, of_loss), (accuracy, of_accuracy) = per_target("loss"), per_target("n_correct")
    intervals = {
        "loss": of_loss.around(loss),
        "accuracy": of_accuracy.allowing_flips(1 / counts.mean()).around(accuracy, -1, 1),
    }
    if theirs.n_positives.notna().all():
        intervals["f1"] = _f1_interval(ours, theirs, sources)
    if theirs.predicted.notna().all():
        intervals["spearman"] = _spearman_interval(ours, theirs, sources)
    return intervals


def _f1_interval(ours: pd.DataFrame, theirs: pd.DataFrame, sources: np.ndarray) -> Interval:
    def difference(sums: np.ndarray) -> np.ndarray:
        ours, theirs = (np.nan_to_num(2 * ratio(part), nan=1) for part in np.split(sums, 2, -1))
        return np.asarray(ours - theirs)

    terms = np.hstack([table[["n_true_positives", "n_positives"]] for table in (ours, theirs)])
    by_source = source_sums(sources)
    spread = Spread.of(pulls_of(difference, terms, by_source), by_source.sum(1))
    return spread.allowing_flips().around(float(difference(terms.sum(0))), -1, 1)


def _spearman_interval(ours: pd.DataFrame, theirs: pd.DataFrame, sources: np.ndarray) -> Interval:
    columns = np.array([ours.actual, ours.predicted, theirs.predicted])

    def difference(kept: np.ndarray) -> float:
        if kept.sum() < 2 or not np.ptp(columns[:, kept], axis=1).all():  # Nothing has ranks.
            return math.nan
        _, of_ours, of_theirs = np.corrcoef(rankdata(columns[:, kept], axis=1))[0]
        return float(of_ours - of_theirs)

    spread = spread_of(difference, sources).allowing_flips()
    return spread.around(difference(np.ones(len(sources), bool)), -2, 2)


def _mean(part: Part, report: Report, targets: Targets) -> float | None:
    return None if math.isnan(mean := part.mean_in(report, targets.selection)) else mean
