"""What the small trained models show: of attention variance, of targets, and of variants."""

import json
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import curvgraph as cg
from study import plan
from study.estimates import Estimate, Finding, mean_of

# Each is the clean accuracy less that under the change.
DROPS = {
    "bert-tiny": ("drop_swap", "drop_replace"),
    "fashion-vit": ("drop_corruptions", "drop_pgd"),
}


def read_runs(runs: Path, models: Sequence[str], seeds: int) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": model, "arm": arm, "seed": seed}
        | _read_run(runs / plan.training_folder(model, arm, seed))
        for model in models
        for arm, seed in product(plan.arms(model), range(seeds))
    )


def _read_run(folder: Path) -> dict[str, Any]:
    results = json.loads((folder / "finetune" / "finetune.json").read_text())["results"]
    heads = cg.Report.load(folder / "finetune" / "after").heads
    log = pd.read_csv(folder / "finetune" / "training.csv").dropna(subset="task_loss")
    row = {
        "curvature": results["curvature_after"],
        "target_reached": results["target_reached"],
        "variance_queries": heads.variance_queries.mean(),
        "variance_total": heads.variance_total.mean(),
        # A row of the log is the mean of the steps since the row before.
        "training_loss": np.average(log.task_loss, weights=np.diff(log.step, prepend=0)),
        "accuracy": results["eval_accuracy"],
    }
    summary = cg.ProbeReport.load(folder / "probe").summary
    drops = summary.query("metric == 'drop'")
    kinds = drops.probe.where(drops.probe != "word-swap", drops.condition)
    row |= drops.value.groupby("drop_" + kinds).mean().to_dict()
    similarity = summary.query("metric == 'similarity'").sort_values("level").value.tolist()
    row["similarity_rise"] = similarity[-1] - similarity[0]
    row |= {f"similarity_{state}": value for state, value in enumerate(similarity)}
    if (folder / "grc").exists():
        heads = cg.Report.load(folder / "grc").heads
        row |= {"grc_mean": heads["mean"].mean(), "grc_median": heads["median"].mean()}
    return row


def paired(runs: pd.DataFrame, measure: str, first: str, second: str) -> Estimate:
    """One arm less another. Runs of one seed share their first weights and their batches."""
    by_seed = runs.pivot(index="seed", columns="arm", values=measure)
    return mean_of((by_seed[first] - by_seed[second]).to_numpy())


def findings(table: pd.DataFrame) -> Iterator[Finding]:
    for model, runs in table.groupby("model", sort=False):
        for name, contrasts in (
            ("variance", _of_variance()),
            ("targets", _of_targets(model)),
            ("variants", _of_variants(model)),
        ):
            for first, second, claims in contrasts:
                for measure, claimed in claims.items():
                    estimate = paired(runs, measure, first, second)
                    yield Finding(name, model, f"{first} − {second}", measure, *estimate, claimed)


# One arm, another, and the sign that is claimed for each measure's difference.
Contrast = tuple[str, str, dict[str, str]]


def _of_variance() -> Iterator[Contrast]:
    claims = {"curvature": "<", "grc_median": "<", "grc_mean": "<"}
    for axis in plan.AXES:
        yield plan.variance_arm(axis, "raise"), plan.CONTROL, claims
        yield plan.CONTROL, plan.variance_arm(axis, "lower"), claims


def _of_targets(model: str) -> Iterator[Contrast]:
    lowest, *_, highest = map(plan.target_arm, plan.TARGETS[model])
    claims = {"training_loss": ">", "accuracy": ""} | dict.fromkeys(DROPS[model], "<")
    yield highest, lowest, claims
    yield plan.CONTROL, lowest, claims
    yield highest, plan.CONTROL, claims


def _of_variants(model: str) -> Iterator[Contrast]:
    for name in plan.VARIANTS:
        claims = {"similarity_rise": "<" if name == "twicing" else "", "accuracy": ""}
        yield name, plan.CONTROL, claims | dict.fromkeys(DROPS[model], "<")
