"""A small ViT from random weights on Fashion-MNIST: targets, edge dropout and variants."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import curvgraph as cg
from study.claims import replicates
from study.parts.reading import similarities
from study.parts.trained import TRAINING_FLAGS, outcome
from study.running import Tables, Trial

_TRAIN = (
    "finetune data/fashion/fashion-vit.json --from-scratch --data data/fashion/train.parquet "
    f"--eval-data data/fashion/test.parquet {TRAINING_FLAGS} --epochs 5 --batch-size 128 "
    "--learning-rate 2e-3"
)
_PROBE = "probe {here}/finetune/model --data data/fashion/test.parquet --batch-size 128"
ARMS = {
    "control": "--regularizer none",
    "low": "--target 0.4 --input-share 0.125",
    "high": "--target 0.85 --input-share 0.125",
    **{name: f"--attention {name}" for name in ("edge-dropout", "twicing", "rkde-huber")},
}


def trials() -> Iterator[Trial]:
    for seed in range(replicates("vit")):
        for arm, flags in ARMS.items():
            commands = {
                "finetune": f"{_TRAIN} --seed {seed} {flags}",
                "attack": f"{_PROBE} --probes pgd --limit 4000",
                "others": f"{_PROBE} --probes corruptions,oversmoothing --limit 1000",
            }
            yield Trial(f"vit/{seed:02}-{arm}", commands, partial(_read, arm, seed))


def _read(arm: str, seed: int, folder: Path) -> Tables:
    tuned = cg.FineTuning.load(folder / "finetune")
    log = tuned.training.dropna(subset="task_loss")
    # A row of the log is the mean of the steps since the row before.
    loss = np.average(log.task_loss, weights=np.diff(log.step, prepend=0))
    probe_summary = pd.concat(
        cg.ProbeReport.load(folder / step).summary for step in ("attack", "others")
    )
    drops = (
        probe_summary.query("metric == 'drop'").groupby("probe").value.mean().add_prefix("drop_")
    )
    state_similarities = similarities(probe_summary)
    row = {
        "arm": arm,
        "replicate": seed,
        **outcome(tuned),
        "log_training_loss": np.log(loss),
        **drops,
        # The first hidden state is the embedding, and the others are the layers' outputs.
        "similarity": state_similarities[1:].mean(),
        **{
            f"similarity_{state}": similarity for state, similarity in enumerate(state_similarities)
        },
    }
    return {"vit": pd.DataFrame([row])}
