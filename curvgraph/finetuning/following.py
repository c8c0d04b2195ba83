"""`--follow`: an earlier task's held-out score, while the model learns the next."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import TrainerCallback

from curvgraph.errors import CurvgraphError
from curvgraph.finetuning import FINETUNING
from curvgraph.finetuning.examples import TaskDataset
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.ordering import longest_first
from curvgraph.finetuning.plan import content_checksum
from curvgraph.finetuning.preparation import Prepared, prepare
from curvgraph.finetuning.record import FinetuningRecord, FollowedTask
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.tasks import by_example, score, score_batch
from curvgraph.models.loading import body_of, has_random_head, open_checkpoint, pretrained_part
from curvgraph.models.runtime import evaluating, keeping_random_state
from curvgraph.models.task_heads import trained_classes
from curvgraph.options.common import DataOptions
from curvgraph.parallel import Processes
from curvgraph.paths import shown_name
from curvgraph.runs.locations import recalled_locations
from curvgraph.runs.records import finished_record

# The first task is scored after these shares of the run. Most of the forgetting comes early.
_SCORED_AT_SHARES = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_MODEL_OPTIONS = ("model", "processor", "revision", "trust_remote_code")
_TASK_OPTIONS = {option.name for option in fields(DataOptions)} - {"generate", "stop", "segment"}
_TASK_OPTIONS |= {"data", "eval_data", "eval_share", "eval_split", "task"}


@dataclass(frozen=True)
class Followed:
    """The earlier task, with the data and the model that score it."""

    name: str
    task: str
    held_out: TaskDataset
    batch_size: int
    model: Any  # the model in training, or its body under the head that it began with
    has_own_head: bool

    def describe(self) -> FollowedTask:
        return FollowedTask(
            name=self.name,
            task=self.task,
            score=_score_name(self.task),
            head="first" if self.has_own_head else "trained",
            held_out=len(self.held_out),
            content=content_checksum(self.held_out.examples.inputs),
        )

    @torch.no_grad()
    def sums(self, device: torch.device) -> np.ndarray:
        """Return each held-out example's sums from `score_batch`, without affecting training."""
        dataset = self.held_out
        order = longest_first(dataset)
        model = self.model.to(device) if self.has_own_head else self.model
        batch_sums = []
        with evaluating(model), keeping_random_state(device):
            for start in range(0, len(dataset), self.batch_size):
                indices = order[start : start + self.batch_size]
                batch = dataset.collate([dataset[index] for index in indices])
                batch = {name: tensor.to(device) for name, tensor in batch.items()}
                labels = batch.pop("labels")
                batch_sums.append(score_batch(self.task, model(**batch).logits, labels).cpu())
        return torch.cat(batch_sums).numpy()[np.argsort(order)]

    def scores(self, sums: np.ndarray) -> dict[str, float]:
        """Return the loss and the main score, under their names in the training log."""
        scores = score(self.task, sums)
        main_score = scores.get(_score_name(self.task), math.nan)
        return {"followed_loss": scores["mean_loss"], "followed_score": main_score}


def prepare_first_task(options: FinetuneOptions) -> Prepared:
    """Prepare the task of `--follow`, on the model as it is before this run."""
    run_or_data: Any = (
        options.follow.folder if isinstance(options.follow, FineTuning) else options.follow
    )
    model_options: dict[str, Any] = {name: getattr(options, name) for name in _MODEL_OPTIONS}
    task_options: dict[str, Any] = {
        "data": run_or_data,
        "eval_data": run_or_data,
        "max_length": options.max_length,
    }
    record = None
    remedy = ""
    folder = Path(run_or_data).expanduser() if isinstance(run_or_data, str | os.PathLike) else None
    if folder is not None and os.path.exists(folder / FINETUNING.record_file):
        record = FinetuningRecord.from_stored(
            finished_record(folder, FINETUNING), folder / FINETUNING.record_file
        )
        task_options = {name: setting for name, setting in record.job if name in _TASK_OPTIONS}
        locations = recalled_locations(folder, FINETUNING)
        task_options |= {name: path for name, path in locations.items() if name in _TASK_OPTIONS}
        remedy = " Or give --follow that run's held-out data."
    try:
        first = prepare(
            FinetuneOptions(**model_options, **task_options, attention="none"),
            is_trained=record is not None,
        )
    except CurvgraphError as error:
        raise CurvgraphError(f"The task to --follow cannot be read. {error}{remedy}") from error
    if record and record.data.content not in (None, content_checksum(first.inputs)):
        raise CurvgraphError(
            f"The data of {run_or_data} has changed since that run: put it back.{remedy}"
        )
    checkpoint = open_checkpoint(
        options.model, options.revision, options.trust_remote_code, options.attn_implementation
    )
    has_other_classes = first.classes is not None and first.classes != trained_classes(checkpoint)
    if has_other_classes or has_random_head(first.model):
        raise CurvgraphError(
            f"{checkpoint.name} has no trained head for the task of {shown_name(run_or_data)}: "
            "start from a model that has learned it, such as the folder model of its fine-tuning "
            "run."
        )
    return first


def follow(first: Prepared, second: Prepared) -> Followed:
    """Set up the scoring of the first task while the model trains on the second.

    If training replaces the head, the first task keeps its head as it was, on the trained body.
    """
    has_own_head = (first.task, first.classes) != (second.task, second.classes)
    model = first.model if has_own_head else second.model
    if has_own_head:
        old_body, new_body = body_of(model), body_of(pretrained_part(second.model))
        body_names = [name for name, child in model.named_children() if child is old_body]
        old_modules = {name for name, _ in old_body.named_children()}
        new_modules = {name for name, _ in new_body.named_children()}
        if not body_names or type(old_body) is not type(new_body) or old_modules - new_modules:
            raise CurvgraphError(
                f"The head for {first.task} does not fit the model that {second.task} trains: "
                "leave out --follow."
            )
        setattr(model, body_names[0], new_body)
    batch_size = first.inputs_per_pass(second.options.batch_size)
    name = shown_name(second.options.follow)
    return Followed(name, first.task, first.held_out, batch_size, model, has_own_head)


def _score_name(task: str) -> str:
    """Return the name of the score that a task is judged by."""
    if task == "regression":
        return "spearman"
    if task == "multi-label-classification":
        return "f1"
    return "perplexity" if task.endswith("-lm") else "accuracy"


class Follower(TrainerCallback):
    """Puts the first task's scores into the Trainer's log, which its checkpoints keep."""

    def __init__(self, followed: Followed, processes: Processes) -> None:
        self._followed = followed
        self._processes = processes
        self._latest_sums: np.ndarray | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            self._log(args, state)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in (round(share * state.max_steps) for share in _SCORED_AT_SHARES):
            self._log(args, state)

    def scores_by_example(self, args: Any) -> pd.DataFrame:
        """Return the latest scores. A run that was resumed after its last step measures anew."""
        sums = self._measure(args) if self._latest_sums is None else self._latest_sums
        return by_example(
            self._followed.task, sums, self._followed.held_out.examples.source_of_each
        )

    def _measure(self, args: Any) -> np.ndarray:
        return self._processes.on_first(lambda: self._followed.sums(args.device))

    def _log(self, args: Any, state: Any) -> None:
        self._latest_sums = self._measure(args)
        state.log_history.append(
            {"step": state.global_step} | self._followed.scores(self._latest_sums)
        )
