"""Which task a model and its data call for, and how it is scored."""

import math
from typing import Any

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.models.heads import AUTO_CLASSES, supports
from curvgraph.models.loading import Checkpoint

TASKS = tuple(AUTO_CLASSES)


def choose_task(checkpoint: Checkpoint, kind: str, has_labels: bool, wanted: str | None) -> str:
    if wanted is not None and (wanted == "image-classification") != (kind == "image"):
        raise CurvgraphError(f"The task {wanted} does not take {kind} inputs: leave out --task.")
    if kind == "image" or has_labels:
        candidates = [wanted or f"{kind}-classification"]
    else:
        candidates = [wanted] if wanted else ["causal-lm", "masked-lm"]
    for task in candidates:
        if task.endswith("classification") and not has_labels:
            raise CurvgraphError(
                f"The task {task} needs labels: name their column with --label-column, "
                "or put images into one folder for each class."
            )
        if supports(checkpoint.config, task):
            return task
    able = [task for task in TASKS if supports(checkpoint.config, task)]
    remedy = f"it can do {' or '.join(able)}" if able else "use CurvatureTrainer from Python"
    raise CurvgraphError(f"{checkpoint.name} cannot do {' or '.join(candidates)}: {remedy}.")


def score_batch(task: str, logits: Any, labels: torch.Tensor) -> torch.Tensor:
    """Each input's summed loss, correct predictions and targets. Logits are too large to keep."""
    logits = (logits[0] if isinstance(logits, tuple) else logits).float()
    if task == "causal-lm":
        logits, labels = logits[:, :-1], labels[:, 1:]
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, -2), labels.flatten(), reduction="none"
    )
    columns = (losses, logits.argmax(-1) == labels, labels != -100)
    return torch.stack([column.reshape(len(labels), -1).float().sum(1) for column in columns], 1)


def score(task: str, prediction: Any) -> dict[str, float]:
    """Every target weighs the same, whatever batch it was in."""
    loss, correct, targets = prediction.predictions.astype(float).sum(0).tolist()
    scores = {"mean_loss": loss / targets, "accuracy": correct / targets}
    if task.endswith("-lm"):
        scores["perplexity"] = math.exp(min(loss / targets, 700))
    return scores
