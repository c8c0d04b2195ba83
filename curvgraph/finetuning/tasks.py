"""The tasks of fine-tuning: choosing one, and scoring it on held-out data."""

import math
from typing import get_args

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from torch.nn import functional

from curvgraph.contents import NO_LABEL
from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.columns import HELD_OUT
from curvgraph.finetuning.options import Task
from curvgraph.inputs.label_values import LabelKind
from curvgraph.inputs.sources import Source
from curvgraph.models.loading import Checkpoint
from curvgraph.models.task_heads import supports
from curvgraph.runs.tables import make_table

LABEL_KINDS: dict[str, LabelKind] = {
    "text-classification": "class",
    "image-classification": "class",
    "multi-label-classification": "classes",
    "regression": "number",
}
# For these tasks, `score_batch` adds two columns to the three that every task has.
_EXTRA_COLUMNS = {
    "regression": ("predicted", "actual"),
    "multi-label-classification": ("n_true_positives", "n_positives"),
}
SCORES = ("accuracy", "perplexity", "spearman", "f1")


def choose_task(
    checkpoint: Checkpoint, source: Source, labels: LabelKind | None, wanted: str | None
) -> str:
    """Return the `wanted` task, or else the first task that suits the data and the model."""
    kind = source.kind
    possible = [f"{kind}-classification", "multi-label-classification", "regression"]
    if kind == "text":
        possible += ["causal-lm", "seq2seq-lm" if source.has_answers else "masked-lm"]
    if wanted is not None and wanted not in possible:
        inputs = "prompts with answers" if source.has_answers else f"{source.form.name} inputs"
        raise CurvgraphError(f"The task {wanted} does not take {inputs}: leave out --task.")
    suiting_labels = [task for task in possible if LABEL_KINDS.get(task) == labels]
    if wanted:
        candidates = [wanted]
    elif suiting_labels:
        candidates = suiting_labels
    else:
        candidates = [possible[0]]
    for task in candidates:
        if task in LABEL_KINDS and labels is None:
            raise CurvgraphError(
                f"The task {task} needs labels: name their column with --label-column, "
                "or put the inputs into one folder for each class."
            )
        if supports(checkpoint.config, task, kind):
            return task
    supported = [task for task in get_args(Task) if supports(checkpoint.config, task, kind)]
    remedy = (
        f"it can do {', '.join(supported)}" if supported else "use CurvatureTrainer from Python"
    )
    if supported and supported[-1] == "seq2seq-lm":
        remedy += ", which needs answers (--answer-column)"
    raise CurvgraphError(f"{checkpoint.name} cannot do {' or '.join(candidates)}: {remedy}.")


def score_batch(task: str, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the sums that `score` needs for each input, since logits are too large to keep.

    The first three columns are the loss, the correct predictions and the number of targets.
    """
    logits = logits.float()
    columns: tuple[torch.Tensor, ...]
    if task == "regression":
        predicted = logits.reshape(labels.shape)
        columns = ((predicted - labels) ** 2, predicted == labels, torch.ones_like(labels))
        columns += (predicted, labels)
    elif task == "multi-label-classification":
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        is_predicted, is_actual = logits > 0, labels > 0
        columns = (
            losses.mean(1),
            (is_predicted == is_actual).all(1),
            torch.ones_like(labels[:, 0]),
        )
        columns += (is_predicted & is_actual, is_predicted.float() + is_actual)
    else:
        if task == "causal-lm":
            logits, labels = logits[:, :-1], labels[:, 1:]
        losses = functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
        columns = (losses, logits.argmax(-1) == labels, labels != NO_LABEL)
    return torch.stack([column.reshape(len(labels), -1).float().sum(1) for column in columns], 1)


def by_example(task: str, sums: np.ndarray, sources: np.ndarray) -> pd.DataFrame:
    """Return the rows of `score_batch` as a table."""
    names = ("loss", "n_correct", "n_targets", *_EXTRA_COLUMNS.get(task, ()))
    columns = dict(zip(names, sums.astype(float).T, strict=True))
    return make_table(HELD_OUT, columns | {"input": range(len(sums)), "source_input": sources})


def score(task: str, sums: np.ndarray) -> dict[str, float]:
    """Return the held-out scores, in which every target weighs the same, whatever its batch."""
    columns = sums.astype(float).T
    loss, correct, targets, *extra_totals = columns.sum(1).tolist()
    scores = {"mean_loss": loss / targets}
    if task == "regression":
        _, _, _, predicted, actual = columns
        if np.ptp(predicted) and np.ptp(actual):  # A constant has no ranks to correlate.
            correlation, _ = spearmanr(predicted, actual)
            scores["spearman"] = float(correlation)
        return scores
    scores["accuracy"] = correct / targets
    if task == "multi-label-classification":
        true_positives, positives = extra_totals
        scores["f1"] = 2 * true_positives / positives if positives else 1.0
    if task.endswith("-lm"):
        scores["perplexity"] = math.exp(min(loss / targets, 700))
    return scores
