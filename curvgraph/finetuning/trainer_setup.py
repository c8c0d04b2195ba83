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

_REGULARIZER_OPTIONS = (
    "direction strength axis allow_shortcuts layers heads spec input_share seed threads".split()
)
_EVALUATIONS = 5
_MOST_STEPS_UNSAVED = 500
# On longer inputs, the activations of all layers together may not fit in memory.
_MOST_TOKENS_WITHOUT_CHECKPOINTING = 2048


class _EpochSetter(TrainerCallback):
    """Tells the dataset its epoch. A data loader's own count restarts when a run is resumed."""

    def __init__(self, dataset: TaskDataset) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


class TaskTrainer(CurvatureTrainer):
    """Evaluates on the logits alone. The Trainer cannot gather some of a model's other outputs."""

    task: str
    head: list[torch.nn.Parameter]
    head_rate: float | None  # None if the head trains at the rate of the other weights
    order: SimilarLengths | None = None
    _sums: np.ndarray | None = None  # what `score_batch` returned in the latest evaluation

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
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
        if not return_outputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        loss, outputs = super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        return loss, {"logits": outputs.logits}


def join_launcher(options: FinetuneOptions) -> None:
    """Under torchrun, start the process group now, with the backend that training needs."""
    if world_size() > 1:
        PartialState(cpu=choose_device(options.device).type == "cpu")


def make_regularizer(prepared: Prepared, targets: Targets) -> Regularizer:
    options = prepared.options
    keywords: Any = {name: getattr(options, name) for name in _REGULARIZER_OPTIONS}
    keywords["processor"] = prepared.processor
    keywords["target"] = targets if targets.values else None
    return Regularizer(prepared.model, str(options.regularizer), **keywords)


def learning_rates(
    prepared: Prepared, earlier: FinetuningPlan | None
) -> tuple[float, float | None]:
    """Return the peak learning rate, and the head's if it differs."""
    options = prepared.options
    if earlier is not None:  # A resumed run may have begun under other defaults.
        return earlier.learning_rate, earlier.head_learning_rate
    if options.head_learning_rate and prepared.classes is None:
        raise CurvgraphError("A language model gets no new head: leave out --head-learning-rate.")
    # The rate that suits BERT destroys the features of DINOv2, and a new head needs far more.
    reads_images = prepared.train.examples.loader.source.kind == "image"
    if options.lora or options.from_scratch:
        default_rate = 5e-4
    elif reads_images:
        default_rate = 1e-5
    else:
        default_rate = 5e-5
    rate = options.learning_rate or default_rate
    default_head_rate = max(rate, 1e-3) if prepared.has_new_image_head else rate
    head_rate = options.head_learning_rate or default_head_rate
    return rate, None if head_rate == rate else head_rate


def make_trainer(
    prepared: Prepared, checkpoints: Path, earlier: FinetuningPlan | None
) -> TaskTrainer:
    options = prepared.options
    process_count = world_size()
    rate, head_rate = learning_rates(prepared, earlier)
    batches_per_epoch = math.ceil(len(prepared.train) / (options.batch_size * process_count))
    steps = options.max_steps or math.ceil(
        options.epochs * math.ceil(batches_per_epoch / options.accumulate)
    )
    device = choose_device(options.device)
    if device.type != "cpu" and ":" in str(options.device):
        raise CurvgraphError(
            f"--device is {options.device}: choose a GPU with CUDA_VISIBLE_DEVICES."
        )
    if options.precision == "fp16" and device.type == "cpu":
        raise CurvgraphError("fp16 training needs an accelerator: use --precision bf16 or fp32.")
    inputs_per_pass = prepared.inputs_per_pass(options.batch_size)
    passes_per_step = options.accumulate * options.batch_size // inputs_per_pass
    uses_checkpointing = options.gradient_checkpointing or (
        prepared.longest > _MOST_TOKENS_WITHOUT_CHECKPOINTING
        and pretrained_part(prepared.model).supports_gradient_checkpointing
    )
    arguments = TrainingArguments(
        # The Trainer creates this folder at once, and a refused run must leave no folder behind.
        output_dir=os.curdir,
        max_steps=steps,
        learning_rate=rate,
        warmup_steps=steps // 20,
        per_device_train_batch_size=inputs_per_pass,
        per_device_eval_batch_size=inputs_per_pass,
        gradient_accumulation_steps=passes_per_step,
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
    arguments.activation_checkpointing = arguments.gradient_checkpointing = uses_checkpointing
    trainer = TaskTrainer(
        prepared.model,
        arguments,
        data_collator=prepared.train.collate,
        train_dataset=prepared.train,
        eval_dataset=prepared.held_out,
        processing_class=prepared.processor,
        preprocess_logits_for_metrics=partial(score_batch, prepared.task),
        callbacks=[_EpochSetter(prepared.train)],
    )
    trainer.task = prepared.task
    trainer.compute_metrics = trainer.score
    trainer.head = head_weights(pretrained_part(prepared.model))
    trainer.head_rate = head_rate
    if options.group_by_length:
        trainer.order = SimilarLengths(
            prepared.train, inputs_per_pass * passes_per_step * process_count
        )
    arguments.output_dir = str(checkpoints)
    trainer.remove_callback(PrinterCallback)
    return trainer
