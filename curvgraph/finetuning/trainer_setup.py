"""Setting up the Trainer of a fine-tuning run: its schedule, evaluations and checkpoints."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate import PartialState
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.examples import TaskDataset
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.ordering import SimilarLengths, longest_first
from curvgraph.finetuning.preparation import Prepared
from curvgraph.finetuning.record import FinetuningPlan
from curvgraph.finetuning.tasks import by_example, score, score_batch
from curvgraph.models.loading import pretrained_part
from curvgraph.models.runtime import choose_device
from curvgraph.models.task_heads import head_weights
from curvgraph.parallel import world_size
from curvgraph.regularizing.regularizer import Regularizer
from curvgraph.regularizing.targets import Targets
from curvgraph.regularizing.trainer import CurvatureTrainer

_OF_REGULARIZER = "direction strength axis layers heads spec input_share seed threads".split()
_EVALUATIONS = 5
_MOST_STEPS_UNSAVED = 500
# Of a longer input, the maps of all layers together would not fit in memory.
_MOST_TOKENS_KEPT = 2048


class _EpochKeeper(TrainerCallback):
    """Tells the dataset its epoch. A data loader's own count restarts when a run is resumed."""

    def __init__(self, dataset: TaskDataset) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


class TaskTrainer(CurvatureTrainer):
    """Evaluates on the logits alone. The Trainer cannot gather some of a model's other outputs."""

    task: str
    head: list[torch.nn.Parameter]
    head_rate: float | None  # if it is not that of the other weights
    order: SimilarLengths | None = None
    _sums: np.ndarray | None = None  # of `score_batch`, in the latest evaluation

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        is_new, optimizer = self.optimizer is None, super().create_optimizer(*args, **kwargs)
        if is_new and self.head_rate is not None:
            head = set(self.head)
            for group in optimizer.param_groups:
                group["params"] = [weight for weight in group["params"] if weight not in head]
            optimizer.add_param_group({"params": self.head, "lr": self.head_rate})
        return optimizer

    def _training_order(self) -> SimilarLengths | None:
        return self.order

    def _evaluation_order(self, dataset: Any) -> list[int]:
        return longest_first(dataset)

    def score(self, prediction: Any) -> dict[str, float]:
        self._sums = prediction.predictions[np.argsort(self._evaluation_order(self.eval_dataset))]
        return score(self.task, self._sums)

    def scores_by_example(self) -> pd.DataFrame:
        if self._sums is None:  # The run was resumed after its last step.
            self.predict(self.eval_dataset)  # type: ignore[arg-type]
        assert self._sums is not None
        held_out: Any = self.eval_dataset
        return by_example(self.task, self._sums, held_out.examples.source_of_each)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        found = super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        return (found[0], {"logits": found[1].logits}) if return_outputs else found


def join_launcher(options: FinetuneOptions) -> None:
    """Under torchrun, start the process group now, with the backend that training needs."""
    if world_size() > 1:
        PartialState(cpu=choose_device(options.device).type == "cpu")


def make_regularizer(prepared: Prepared, targets: Targets) -> Regularizer:
    options = prepared.options
    form: Any = {name: getattr(options, name) for name in _OF_REGULARIZER}
    form["target"] = targets if targets.values else None
    return Regularizer(prepared.model, str(options.regularizer), **form)


def learning_rates(
    prepared: Prepared, earlier: FinetuningPlan | None
) -> tuple[float, float | None]:
    """The peak rate, and that of the head if it has another."""
    options = prepared.options
    if earlier is not None:  # It may have begun under other defaults.
        return earlier.learning_rate, earlier.head_learning_rate
    if options.head_learning_rate and prepared.classes is None:
        raise CurvgraphError("A language model gets no new head: leave out --head-learning-rate.")
    # The rate that suits BERT destroys the features of DINOv2, and a new head needs far more.
    reads_images = prepared.train.examples.loader.source.kind == "image"
    usual = 5e-4 if options.lora or options.from_scratch else 1e-5 if reads_images else 5e-5
    rate = options.learning_rate or usual
    head_rate = options.head_learning_rate or max(rate, 1e-3 * prepared.has_new_image_head)
    return rate, None if head_rate == rate else head_rate


def make_trainer(
    prepared: Prepared, checkpoints: Path, earlier: FinetuningPlan | None
) -> TaskTrainer:
    options, processes = prepared.options, world_size()
    rate, head_rate = learning_rates(prepared, earlier)
    batches = math.ceil(len(prepared.train) / (options.batch_size * processes))
    steps = options.max_steps or math.ceil(options.epochs * math.ceil(batches / options.accumulate))
    device = choose_device(options.device)
    if device.type != "cpu" and ":" in str(options.device):
        raise CurvgraphError(
            f"--device is {options.device}: choose a GPU with CUDA_VISIBLE_DEVICES."
        )
    if options.precision == "fp16" and device.type == "cpu":
        raise CurvgraphError("fp16 training needs an accelerator: use --precision bf16 or fp32.")
    size = prepared.inputs_per_pass(options.batch_size)
    accumulated = options.accumulate * options.batch_size // size
    recomputes = options.gradient_checkpointing or (
        prepared.longest > _MOST_TOKENS_KEPT
        and pretrained_part(prepared.model).supports_gradient_checkpointing
    )
    arguments = TrainingArguments(
        output_dir=os.curdir,  # The Trainer makes it at once, and a refused run must leave none.
        max_steps=steps,
        learning_rate=rate,
        warmup_steps=steps // 20,
        per_device_train_batch_size=size,
        per_device_eval_batch_size=size,
        gradient_accumulation_steps=accumulated,
        bf16=options.precision == "bf16",
        fp16=options.precision == "fp16",
        use_cpu=device.type == "cpu",
        dataloader_pin_memory=device.type == "cuda",
        seed=options.seed,
        logging_steps=options.log_steps,
        logging_first_step=True,
        eval_strategy="steps",
        eval_steps=options.log_steps * math.ceil(steps / _EVALUATIONS / options.log_steps),
        save_steps=options.save_steps or min(math.ceil(steps / 10), _MOST_STEPS_UNSAVED),
        save_total_limit=options.keep_checkpoints,
        label_names=["labels"],
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    # transformers renamed this: older releases refuse the new keyword, and newer warn of the old.
    arguments.activation_checkpointing = arguments.gradient_checkpointing = recomputes
    trainer = TaskTrainer(
        prepared.model,
        arguments,
        data_collator=prepared.train.collate,
        train_dataset=prepared.train,
        eval_dataset=prepared.held_out,
        processing_class=prepared.processor,
        preprocess_logits_for_metrics=partial(score_batch, prepared.task),
        callbacks=[_EpochKeeper(prepared.train)],
    )
    trainer.task, trainer.compute_metrics = prepared.task, trainer.score
    trainer.head, trainer.head_rate = head_weights(pretrained_part(prepared.model)), head_rate
    if options.group_by_length:
        trainer.order = SimilarLengths(prepared.train, size * accumulated * processes)
    arguments.output_dir = str(checkpoints)
    trainer.remove_callback(PrinterCallback)
    return trainer
