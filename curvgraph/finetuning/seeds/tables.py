"""Joining the runs of all seeds into tidy tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.finetuning.record import FinetuningRecord, Scores
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.seeds.columns import (
    CONTROL,
    EFFECTS,
    OUTCOME_COLUMNS,
    PLAIN,
    REGULARIZED,
    SEEDS,
    TRAINING_BY_SEED,
)
from curvgraph.runs.tables import make_table
from curvgraph.statistics.intervals import spread_of_mean


def join_runs(runs: Mapping[int, FineTuning]) -> dict[str, pd.DataFrame]:
    """Make all tables from the run of each seed."""
    rows, logs = [], []
    for seed, run in runs.items():
        rows += [{"seed": seed} | row for row in _outcomes(run.record)]
        logs.append(run.training.assign(seed=seed, arm=_arm_of(run.record)))
        if (control := run.control) is not None:
            logs.append(control.training.assign(seed=seed, arm=CONTROL))
    seeds = make_table(SEEDS, rows)
    training = make_table(TRAINING_BY_SEED, pd.concat(logs, ignore_index=True))
    return {"seeds": seeds, "effects": effect_table(seeds), "training": training}


def effect_table(seeds: pd.DataFrame) -> pd.DataFrame:
    """Make effects.csv from seeds.csv. The unit of an interval is the seed."""
    is_control = seeds.arm == CONTROL
    runs, controls = seeds[~is_control].set_index("seed"), seeds[is_control].set_index("seed")
    rows = []
    for name in (column.name for column in OUTCOME_COLUMNS):
        estimates = (runs[name] - controls[name] if len(controls) else runs[name]).dropna()
        if estimates.empty:
            continue
        values = runs[name][estimates.index]
        row = {"measure": name, "n_seeds": len(values), "mean": values.mean(), "std": values.std()}
        if len(controls):
            row["control"] = controls[name][estimates.index].mean()
            row["difference"] = estimates.mean()
        spread = spread_of_mean(estimates.to_numpy(), np.arange(len(estimates))).without_skew()
        rows.append(row | spread.around(estimates.mean()))
    return make_table(EFFECTS, rows)


def _arm_of(record: FinetuningRecord) -> str:
    return PLAIN if record.job.regularizer == "none" else REGULARIZED


def _outcomes(record: FinetuningRecord) -> Iterator[dict[str, Any]]:
    """Yield the run's row and its control's. Both are about the heads that the run regularized."""
    yield _scores_and_geometry(record.results) | {
        "arm": _arm_of(record),
        "followed_score": None if record.followed is None else record.followed.after,
        "target_reached": record.results.target_reached,
    }
    if (control := record.control) is not None:
        followed_score = None if control.followed is None else control.followed.after
        yield _scores_and_geometry(control) | {"arm": CONTROL, "followed_score": followed_score}


def _scores_and_geometry(scores: Scores) -> dict[str, Any]:
    row = {f"eval_{name}": score for name, score in scores.by_name.items()}
    return row | dict(scores.geometry_after or {}) | {"curvature": scores.curvature_after}
