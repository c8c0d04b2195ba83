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
from curvgraph.finetuning.data_paths import load_data_paths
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
from curvgraph.runs.records import finished_record

# Most of the forgetting comes early.
_SHARES_OF_THE_RUN = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_OF_THE_MODEL = ("model", "processor", "revision", "trust_remote_code")
_OF_THE_TASK = {own.name for own in fields(DataOptions)} - {"generate", "stop", "segment"}
_OF_THE_TASK |= {"data", "eval_data", "eval_share", "eval_split", "task"}


@dataclass(frozen=True)
class Followed:
    name: str
    task: str
    held_out: TaskDataset
    batch_size: int
    model: Any  # the one that is trained, or its body under the head that it began with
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
        """What `score_batch` gives for each held-out example. Training goes on as without it."""
        model, data, order, found = self.model, self.held_out, longest_first(self.held_out), []
        model = model.to(device) if self.has_own_head else model
        with evaluating(model), keeping_random_state(device):
            for start in range(0, len(data), self.batch_size):
                batch = data.collate([data[row] for row in order[start : start + self.batch_size]])
                batch = {name: own.to(device) for name, own in batch.items()}
                labels = batch.pop("labels")
                found.append(score_batch(self.task, model(**batch).logits, labels).cpu())
        return torch.cat(found).numpy()[np.argsort(order)]

    def scores(self, sums: np.ndarray) -> dict[str, float]:
        found = score(self.task, sums)
        main = found.get(_score_name(self.task), math.nan)
        return {"followed_loss": found["mean_loss"], "followed_score": main}


def prepare_first_task(options: FinetuneOptions) -> Prepared:
    """The task of `--follow`, on the model as it is before this run."""
    given: Any = options.follow.folder if isinstance(options.follow, FineTuning) else options.follow
    shared: dict[str, Any] = {name: getattr(options, name) for name in _OF_THE_MODEL}
    task: dict[str, Any] = {"data": given, "eval_data": given, "max_length": options.max_length}
    record, remedy = None, ""
    folder = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if folder is not None and os.path.exists(folder / FINETUNING.record_file):
        record = FinetuningRecord.from_stored(
            finished_record(folder, FINETUNING), folder / FINETUNING.record_file
        )
        task = {name: value for name, value in record.job if name in _OF_THE_TASK}
        task |= load_data_paths(folder)
        remedy = " Or give --follow that run's held-out data."
    try:
        first = prepare(
            FinetuneOptions(**shared, **task, attention="none"), is_trained=record is not None
        )
    except CurvgraphError as error:
        raise CurvgraphError(f"The task to --follow cannot be read. {error}{remedy}") from error
    if record and record.data.content not in (None, content_checksum(first.inputs)):
        raise CurvgraphError(
            f"The data of {given} has changed since that run: put it back.{remedy}"
        )
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    is_other = first.classes is not None and first.classes != trained_classes(checkpoint)
    if is_other or has_random_head(first.model):
        raise CurvgraphError(
            f"{checkpoint.name} has no trained head for the task of {shown_name(given)}: start "
            "from a "
            "model that has learned it, such as the folder model of its fine-tuning run."
        )
    return first


def follow(first: Prepared, second: Prepared) -> Followed:
    """A head that training replaces is kept as it was, and reads the body that is trained."""
    has_own_head = (first.task, first.classes) != (second.task, second.classes)
    model = first.model if has_own_head else second.model
    if has_own_head:
        old, new = body_of(model), body_of(pretrained_part(second.model))
        names = [name for name, child in model.named_children() if child is old]
        parts = [{name for name, _ in own.named_children()} for own in (old, new)]
        if not names or type(old) is not type(new) or parts[0] - parts[1]:
            raise CurvgraphError(
                f"The head for {first.task} does not fit the model that {second.task} trains: "
                "leave out --follow."
            )
        setattr(model, names[0], new)
    size = first.inputs_per_pass(second.options.batch_size)
    name = shown_name(second.options.follow)
    return Followed(name, first.task, first.held_out, size, model, has_own_head)


def _score_name(task: str) -> str:
    special = {"regression": "spearman", "multi-label-classification": "f1"}
    return special.get(task, "perplexity" if task.endswith("-lm") else "accuracy")


class Follower(TrainerCallback):
    """Puts the first task's scores into the Trainer's log, which its checkpoints keep."""

    def __init__(self, followed: Followed, processes: Processes) -> None:
        self._followed, self._processes = followed, processes
        self._latest: np.ndarray | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            self._log(args, state)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in (round(share * state.max_steps) for share in _SHARES_OF_THE_RUN):
            self._log(args, state)

    def scores_by_example(self, args: Any) -> pd.DataFrame:
        """Measured anew if the run was resumed after its last step."""
        sums = self._measure(args) if self._latest is None else self._latest
        return by_example(
            self._followed.task, sums, self._followed.held_out.examples.source_of_each
        )

    def _measure(self, args: Any) -> np.ndarray:
        return self._processes.on_first(lambda: self._followed.sums(args.device))

    def _log(self, args: Any, state: Any) -> None:
        self._latest = self._measure(args)
        state.log_history.append({"step": state.global_step} | self._followed.scores(self._latest))
