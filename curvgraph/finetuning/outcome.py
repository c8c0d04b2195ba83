"""What a fine-tuning run came to: its scores, its distance from the target, and its cost."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from curvgraph.finetuning.columns import TRAINING
from curvgraph.finetuning.plan import describe_targets
from curvgraph.finetuning.record import (
    ControlResults,
    FinetuningPlan,
    FinetuningRecord,
    FollowedInControl,
)
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.tasks import SCORES
from curvgraph.profiling.result import Report
from curvgraph.regularizing.options import TARGET_TOLERANCE
from curvgraph.regularizing.targets import Targets, TargetScope
from curvgraph.runs.tables import make_table
from curvgraph.statistics.intervals import (
    Interval,
    Spread,
    pulls_of,
    ratio,
    source_sums,
    spread_of,
    spread_of_mean,
)


def training_log(history: list[dict[str, Any]]) -> pd.DataFrame:
    """One row for each logged step, with its evaluation if it had one."""
    rows: dict[int, dict[str, Any]] = {}
    for entry in history:
        if entry.keys() & {"task_loss", "eval_loss", "eval_curvature", "followed_loss"}:
            exact = {"eval_loss": entry.get("eval_mean_loss", math.nan)}
            rows.setdefault(entry["step"], {}).update(entry | exact)
    return make_table(TRAINING, rows.values())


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


@dataclass(frozen=True)
class Trained:
    """What training itself leaves, before the control has run and the profiles are read."""

    plan: FinetuningPlan
    targets: Targets
    tables: dict[str, pd.DataFrame]
    scores: dict[str, float | None]  # the last of each column that begins with eval_
    warning: str | None  # if the target looked out of reach


def finish_record(
    trained: Trained, before: Report, after: Report, control: FineTuning | None
) -> FinetuningRecord:
    plan, targets = trained.plan, trained.targets
    profiles = {"before": before, "after": after}
    further: dict[str, Any] = {}
    if control is not None:
        profiles["control"] = control.after
        further["control"] = _beside_control(trained, control, profiles["control"])
    if plan.followed is not None:
        further["followed"] = plan.followed.changed(**first_and_last(trained.tables["training"]))
    target_records = [
        described.changed(
            **{when: _mean(scope, report, targets) for when, report in profiles.items()}
        )
        for scope, described in zip(targets.values, describe_targets(targets), strict=True)
    ]
    misses = [target.miss for target in target_records]
    results = {
        "curvature_before": _mean(TargetScope(), before, targets),
        "curvature_after": _mean(TargetScope(), after, targets),
        "target_reached": max(misses) <= TARGET_TOLERANCE if misses else None,
        "warning": trained.warning,
    }
    return FinetuningRecord.extending(
        plan, results=trained.scores | results, targets=target_records, **further
    )


def _beside_control(trained: Trained, control: FineTuning, control_after: Report) -> ControlResults:
    """The control's results, and the 95% intervals of the run's scores less the control's."""
    results = ControlResults.extending(
        control.record.results,
        curvature_after=_mean(TargetScope(), control_after, trained.targets),
        differences=cost_intervals(trained.tables["held_out"], control.held_out),
    )
    if control.record.followed is None:
        return results
    differences = cost_intervals(trained.tables["followed"], control.followed)
    return results.changed(
        followed=FollowedInControl(after=control.record.followed.after, differences=differences)
    )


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


def _mean(part: TargetScope, report: Report, targets: Targets) -> float | None:
    return None if math.isnan(mean := part.mean_in(report, targets.selection)) else mean
