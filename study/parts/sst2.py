"""Farzam et al.'s table for BERT-Tiny on SST-2, with a control."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import curvgraph as cg
from study.claims import replicates
from study.parts.models import BERT_TINY
from study.parts.trained import TRAINING_FLAGS, outcome
from study.running import Tables, Trial

_TRAIN = (
    f"finetune {BERT_TINY} --data data/sst2/train.tsv --eval-data data/sst2/dev.tsv "
    f"{TRAINING_FLAGS} --epochs 1 --batch-size 64 --learning-rate 3e-4 --group-by-length"
)
ARMS = {"control": "--regularizer none"} | {
    f"variance-{direction}": f"--regularizer variance --axis total --direction {direction}"
    for direction in ("lower", "raise")
}


def trials() -> Iterator[Trial]:
    for seed in range(replicates("sst2")):
        for arm, flags in ARMS.items():
            commands = {"finetune": f"{_TRAIN} --seed {seed} {flags}"}
            yield Trial(f"sst2/{seed:02}-{arm}", commands, partial(_read, arm, seed))


def _read(arm: str, seed: int, folder: Path) -> Tables:
    row = {"arm": arm, "replicate": seed} | outcome(cg.FineTuning.load(folder / "finetune"))
    return {"sst2": pd.DataFrame([row])}
