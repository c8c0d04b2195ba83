"""BERT-Tiny learns Banking77 and then SST-2, while its first accuracy is followed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import curvgraph as cg
from study.claims import replicates
from study.parts.models import BERT_TINY
from study.parts.trained import TRAINING_FLAGS, outcome
from study.running import Tables, Trial

_FIRST_TASK = (
    f"finetune {BERT_TINY} --data data/banking77/train.csv --eval-data data/banking77/test.csv "
    "--epochs 4 --learning-rate 1e-3 --related none"
)
_SECOND_TASK = (
    "finetune {here}/first/model --data data/sst2/train.tsv --eval-data data/sst2/dev.tsv "
    "--limit 19200 --epochs 1 --learning-rate 5e-4 --follow {here}/first"
)
# Each arm has flags for the first task and flags for the second.
_ARMS = {
    "own-profile": ("", "--target {here}/first/after --control"),
    "low": ("--target 0.3", "--target 0.3"),
    "high": ("--target 0.8", "--target 0.8"),
}


def trials() -> Iterator[Trial]:
    for seed in range(replicates("forgetting")):
        common_flags = f"{TRAINING_FLAGS} --batch-size 64 --group-by-length --seed {seed}"
        common_flags += " --allow-shortcuts"
        for arm, (first_flags, second_flags) in _ARMS.items():
            commands = {
                "first": f"{_FIRST_TASK} {common_flags} {first_flags}",
                "second": f"{_SECOND_TASK} {common_flags} {second_flags}",
            }
            yield Trial(f"forgetting/{seed:02}-{arm}", commands, partial(_read, arm, seed))


def _read(arm: str, seed: int, folder: Path) -> Tables:
    first, second = (cg.FineTuning.load(folder / step) for step in ("first", "second"))
    rows = []
    curves = []
    for name, tuned in {arm: second, "control": second.control}.items():
        if tuned is None:
            continue
        key = {"arm": name, "replicate": seed}
        followed = tuned.run["followed"]
        scores = {
            "first_curvature": first.run["results"]["curvature_after"],
            "first_before": followed["before"],
            "first_after": followed["after"],
            "forgotten": followed["before"] - followed["after"],
        }
        rows.append(key | scores | outcome(tuned))
        curves.append(tuned.training[["step", "followed_score"]].dropna().assign(**key))
    return {"forgetting": pd.DataFrame(rows), "forgetting-steps": pd.concat(curves)}
