"""The tasks of fine-tuning: choosing one, its examples and labels, and its scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.loader import Input, Loader
from curvgraph.inputs.sources import Source
from curvgraph.models.loading import Checkpoint
from curvgraph.models.preprocessing import Arguments, TextEncoder
from curvgraph.models.task_heads import AUTO_CLASSES, supports

TASKS = tuple(AUTO_CLASSES)
_MASKED_SHARE = 0.15
_HELD_OUT_DRAW = 1  # Keeps this draw apart from that of --limit.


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
    """The held-out scores, in which every target weighs the same, whatever its batch."""
    loss, correct, targets = prediction.predictions.astype(float).sum(0).tolist()
    scores = {"mean_loss": loss / targets, "accuracy": correct / targets}
    if task.endswith("-lm"):
        scores["perplexity"] = math.exp(min(loss / targets, 700))
    return scores


@dataclass(frozen=True)
class Examples:
    """The inputs of one data set. A long text for language modelling gives several."""

    loader: Loader
    inputs: list[Input]
    skipped: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, loader: Loader) -> "Examples":
        # Of a text only its tokens are kept. An image is decoded again each time, to save memory.
        unkept: Any = {"columns": {}} if loader.source.kind == "text" else {"arguments": {}}
        inputs = [own._replace(content=None, **unkept) for own in loader.inputs()]
        return cls(loader, inputs, loader.skipped)

    def sample(self, count: int, seed: int) -> Source:
        """Some of the inputs, to profile."""
        return replace(self.loader.source, positions=self._draw(count, (seed,)))

    def split(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        """Split the inputs into those to train on and those to hold out."""
        if (usable := self.loader.usable) < 2:
            name = self.loader.source.table.name
            raise CurvgraphError(f"{name} has one usable input: give more data.")
        count = min(max(round(share * usable), 1), usable - 1)
        held_out = set(self._draw(count, (seed, _HELD_OUT_DRAW)))
        return (
            replace(self, inputs=[own for own in self.inputs if own.position not in held_out]),
            Examples(self.loader, [own for own in self.inputs if own.position in held_out]),
        )

    def _draw(self, count: int, key: tuple[int, ...]) -> list[int]:
        positions = np.unique([own.position for own in self.inputs])
        return list(positions[draw(positions, count, key)].tolist())


class TaskDataset(torch.utils.data.Dataset):
    def __init__(self, examples: Examples, task: str, numbers: dict[str, int], seed: int) -> None:
        self.examples, self.task, self.encoder = examples, task, examples.loader.encoder
        self.numbers, self.seed = numbers, seed
        self.epoch = 0  # Kept up to date by the run, for the training set.

    def __len__(self) -> int:
        return len(self.examples.inputs)

    def __getitem__(self, index: int) -> Arguments:
        own, source = self.examples.inputs[index], self.examples.loader.source
        arguments = own.arguments or self.encoder.pieces(source.content(own.columns))[0][0]
        if own.label is not None:
            return arguments | {"labels": torch.tensor(self.numbers[own.label])}
        if self.task == "causal-lm":
            return arguments | {"labels": arguments["input_ids"]}
        return arguments | self._masked(arguments["input_ids"], index)

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        labels = [item["labels"] for item in items]
        inputs = [{k: v for k, v in item.items() if k != "labels"} for item in items]
        padded = pad_sequence(labels, True, -100) if labels[0].ndim else torch.stack(labels)
        return self.encoder.collate(inputs) | {"labels": padded}

    def _masked(self, ids: torch.Tensor, index: int) -> Arguments:
        """BERT's masking, seeded by the example and the epoch so that batching cannot change it."""
        assert isinstance(self.encoder, TextEncoder)
        tokenizer = self.encoder.tokenizer
        generator = np.random.default_rng((self.seed, self.epoch, index))
        markers = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        words = [k for k, token in enumerate(ids.tolist()) if token not in markers] or [0]
        count = max(generator.binomial(len(words), _MASKED_SHARE), 1)
        masked, labels = ids.clone(), torch.full_like(ids, -100)
        for place in generator.choice(words, count, replace=False).tolist():
            labels[place] = ids[place]
            if (chance := generator.random()) < 0.8:
                masked[place] = tokenizer.mask_token_id
            elif chance < 0.9:
                masked[place] = int(generator.integers(tokenizer.vocab_size))
        return {"input_ids": masked, "labels": labels}
