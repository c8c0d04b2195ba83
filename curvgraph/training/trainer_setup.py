"""Setting up the Trainer of a fine-tuning run: its schedule, evaluations and checkpoints."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from curvgraph.config import FinetuneOptions
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec
from curvgraph.models.runtime import choose_device
from curvgraph.parallel import world_size
from curvgraph.training.examples import TaskDataset
from curvgraph.training.preparation import Prepared
from curvgraph.training.regularizer import Regularizer
from curvgraph.training.tasks import score, score_batch
from curvgraph.training.trainer import CurvatureTrainer

_OF_REGULARIZER = ("direction", "strength", "target", "axis", "layers", "heads", "seed")
_EVALUATIONS = 5
_MOST_STEPS_UNSAVED = 500


class _EpochKeeper(TrainerCallback):
    """Tells the dataset its epoch. A data loader's own count restarts when a run is resumed."""

    def __init__(self, dataset: TaskDataset) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


class _Trainer(CurvatureTrainer):
    """Evaluates on the logits alone. The Trainer cannot gather some of a model's other outputs."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        return (loss, {"logits": outputs.logits}) if return_outputs else loss


def join_launcher(options: FinetuneOptions) -> None:
    """Under torchrun, start the process group now, with the backend that training needs."""
    if world_size() > 1:
        PartialState(cpu=choose_device(options.device).type == "cpu")


def make_trainer(
    options: FinetuneOptions, prepared: Prepared, checkpoints: Path, threads: int
) -> CurvatureTrainer:
    processes = world_size()
    batches = math.ceil(len(prepared.train) / (options.batch_size * processes))
    steps = options.max_steps or math.ceil(options.epochs * math.ceil(batches / options.accumulate))
    device = choose_device(options.device)
    if device.type != "cpu" and ":" in str(options.device):
        raise CurvgraphError(
            f"--device is {options.device}: choose a GPU with CUDA_VISIBLE_DEVICES."
        )
    if options.precision == "fp16" and device.type == "cpu":
        raise CurvgraphError("fp16 training needs an accelerator: use --precision bf16 or fp32.")
    size, accumulated = options.batch_size, options.accumulate
    if prepared.has_illustrated_inputs:  # Each takes a pass of its own, which gives the same step.
        size, accumulated = 1, size * accumulated
    arguments = TrainingArguments(
        output_dir=os.curdir,  # The Trainer makes it at once, and a refused run must leave none.
        max_steps=steps,
        learning_rate=options.rate,
        warmup_steps=steps // 20,
        per_device_train_batch_size=size,
        per_device_eval_batch_size=size,
        gradient_accumulation_steps=accumulated,
        activation_checkpointing=options.gradient_checkpointing,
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
    form: Any = {name: getattr(options, name) for name in _OF_REGULARIZER}
    form["spec"] = GraphSpec(length=options.length)
    regularizer = Regularizer(prepared.model, str(options.regularizer), threads=threads, **form)
    trainer = _Trainer(
        prepared.model,
        arguments,
        data_collator=prepared.train.collate,
        train_dataset=prepared.train,
        eval_dataset=prepared.held_out,
        processing_class=prepared.processor,
        compute_metrics=partial(score, prepared.task),
        preprocess_logits_for_metrics=partial(score_batch, prepared.task),
        callbacks=[_EpochKeeper(prepared.train)],
        regularizer=regularizer,
    )
    arguments.output_dir = str(checkpoints)
    trainer.remove_callback(PrinterCallback)
    return trainer
