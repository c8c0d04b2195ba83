"""The outcome of a fine-tuning run: its scores, its distance from the target, and its cost."""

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
    Geometry,
)
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.tasks import SCORES
from curvgraph.profiling.result import Report
from curvgraph.regularizing.options import TARGET_TOLERANCE
from curvgraph.regularizing.targets import Targets, TargetScope, chosen_heads
from curvgraph.runs.tables import make_table
from curvgraph.statistics.intervals import (
    Interval,
    Spread,
    jackknife_differences,
    ratio,
    source_sums,
    spread_of,
    spread_of_mean,
)


def training_log(history: list[dict[str, Any]]) -> pd.DataFrame:
    """Return one row for each logged step, with its evaluation if it had one."""
    rows: dict[int, dict[str, Any]] = {}
    for logged in history:
        if logged.keys() & {"task_loss", "eval_loss", "eval_curvature", "followed_loss"}:
            # Unlike the Trainer's eval_loss, this loss weighs every target the same.
            exact_loss = {"eval_loss": logged.get("eval_mean_loss", math.nan)}
            rows.setdefault(logged["step"], {}).update(logged | exact_loss)
    return make_table(TRAINING, rows.values())


def last_scores(history: list[dict[str, Any]]) -> dict[str, float | None]:
    """Return the held-out scores of the last evaluation."""
    evaluation = next(logged for logged in reversed(history) if "eval_loss" in logged)
    scores = {f"eval_{name}": evaluation.get(f"eval_{name}") for name in SCORES}
    return {"eval_loss": evaluation["eval_mean_loss"]} | scores


def first_and_last(log: pd.DataFrame) -> dict[str, float | None]:
    """Return the followed task's score before and after training."""
    scores = log.dropna(subset="followed_loss").followed_score.iloc[[0, -1]]
    before, after = (None if math.isnan(score) else score for score in scores)
    return {"before": before, "after": after}


@dataclass(frozen=True)
class Trained:
    """The results of training itself, before the control has run and the profiles are read."""

    plan: FinetuningPlan
    targets: Targets
    tables: dict[str, pd.DataFrame]
    scores: dict[str, float | None]  # the last value of each column that begins with eval_
    warning: str | None  # set if the target looked out of reach


def finish_record(
    trained: Trained, before: Report, after: Report, control: FineTuning | None
) -> FinetuningRecord:
    """Extend the run's plan with its results, which makes it the run's record."""
    plan, targets = trained.plan, trained.targets
    profiles = {"before": before, "after": after}
    optional_fields: dict[str, Any] = {}
    if control is not None:
        profiles["control"] = control.after
        optional_fields["control"] = _control_results(trained, control, profiles["control"])
    if plan.followed is not None:
        optional_fields["followed"] = plan.followed.changed(
            **first_and_last(trained.tables["training"])
        )
    target_records = [
        target_record.changed(
            **{when: _mean_curvature(scope, report, targets) for when, report in profiles.items()}
        )
        for scope, target_record in zip(targets.values, describe_targets(targets), strict=True)
    ]
    misses = [target.miss for target in target_records]
    results = {
        "curvature_before": _mean_curvature(TargetScope(), before, targets),
        "curvature_after": _mean_curvature(TargetScope(), after, targets),
        "geometry_before": _geometry(before, targets),
        "geometry_after": _geometry(after, targets),
        "target_reached": max(misses) <= TARGET_TOLERANCE if misses else None,
        "warning": trained.warning,
    }
    return FinetuningRecord.extending(
        plan, results=trained.scores | results, targets=target_records, **optional_fields
    )


def _control_results(
    trained: Trained, control: FineTuning, control_after: Report
) -> ControlResults:
    """Return the control's results, with 95% intervals of the run's scores minus the control's."""
    results = ControlResults.extending(
        control.record.results,
        curvature_after=_mean_curvature(TargetScope(), control_after, trained.targets),
        geometry_after=_geometry(control_after, trained.targets),
        differences=cost_intervals(trained.tables["held_out"], control.held_out),
    )
    if control.record.followed is None:
        return results
    differences = cost_intervals(trained.tables["followed"], control.followed)
    return results.changed(
        followed=FollowedInControl(after=control.record.followed.after, differences=differences)
    )


def cost_intervals(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, Interval]:
    """Return the interval of each score's difference between two tables of the same examples."""
    has_targets = ours.n_targets > 0
    ours, theirs = ours[has_targets], theirs[has_targets]
    sources = ours.source_input.to_numpy()
    counts = ours.n_targets.to_numpy(float)

    def difference_per_target(column: str) -> tuple[float, Spread]:
        differences = (ours[column] - theirs[column]).to_numpy() / counts
        return np.average(differences, weights=counts), spread_of_mean(differences, sources, counts)

    loss, loss_spread = difference_per_target("loss")
    accuracy, accuracy_spread = difference_per_target("n_correct")
    intervals = {
        "loss": loss_spread.around(loss),
        "accuracy": accuracy_spread.allowing_flips(1 / counts.mean()).around(accuracy, -1, 1),
    }
    if theirs.n_positives.notna().all():
        intervals["f1"] = _f1_interval(ours, theirs, sources)
    if theirs.predicted.notna().all():
        intervals["spearman"] = _spearman_interval(ours, theirs, sources)
    return intervals


def _f1_interval(ours: pd.DataFrame, theirs: pd.DataFrame, sources: np.ndarray) -> Interval:
    def difference(sums: np.ndarray) -> np.ndarray:
        our_f1, their_f1 = (
            np.nan_to_num(2 * ratio(counts), nan=1) for counts in np.split(sums, 2, axis=-1)
        )
        return np.asarray(our_f1 - their_f1)

    terms = np.hstack([table[["n_true_positives", "n_positives"]] for table in (ours, theirs)])
    by_source = source_sums(sources)
    spread = Spread.of(jackknife_differences(difference, terms, by_source), by_source.sum(1))
    return spread.allowing_flips().around(float(difference(terms.sum(0))), -1, 1)


def _spearman_interval(ours: pd.DataFrame, theirs: pd.DataFrame, sources: np.ndarray) -> Interval:
    columns = np.array([ours.actual, ours.predicted, theirs.predicted])

    def difference(kept: np.ndarray) -> float:
        # A single example or a constant column has no ranks to correlate.
        if kept.sum() < 2 or not np.ptp(columns[:, kept], axis=1).all():
            return math.nan
        _, our_correlation, their_correlation = np.corrcoef(rankdata(columns[:, kept], axis=1))[0]
        return float(our_correlation - their_correlation)

    spread = spread_of(difference, sources).allowing_flips()
    return spread.around(difference(np.ones(len(sources), bool)), -2, 2)


def _geometry(report: Report, targets: Targets) -> Geometry:
    heads = chosen_heads(report, targets.selection).rename(columns={"std": "curvature_std"})
    means = heads[list(Geometry.model_fields)].mean()
    return Geometry(**{name: None if math.isnan(mean) else mean for name, mean in means.items()})


def _mean_curvature(scope: TargetScope, report: Report, targets: Targets) -> float | None:
    mean = scope.mean_in(report, targets.selection)
    return None if math.isnan(mean) else mean
