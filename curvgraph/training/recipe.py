"""The Trainer that a job calls for: its schedule, evaluations and checkpoints."""

import math
import os
from functools import partial
from typing import Any

from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from curvgraph.errors import CurvgraphError
from curvgraph.models.devices import choose_device
from curvgraph.profiling.team import launched_processes
from curvgraph.training.examples import TaskDataset
from curvgraph.training.folder import RunFolder
from curvgraph.training.job import Job
from curvgraph.training.preparation import Prepared
from curvgraph.training.regularizer import Regularizer
from curvgraph.training.tasks import score, score_batch
from curvgraph.training.trainer import CurvatureTrainer

_EVALUATIONS = 5
_MOST_STEPS_UNSAVED = 500


class _EpochKeeper(TrainerCallback):
    """A data loader's own count of epochs starts again when a run is resumed."""

    def __init__(self, dataset: TaskDataset) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


def make_trainer(job: Job, prepared: Prepared, folder: RunFolder, threads: int) -> CurvatureTrainer:
    processes = launched_processes()
    batches = math.ceil(len(prepared.train) / (job.batch_size * processes))
    steps = job.max_steps or math.ceil(job.epochs * math.ceil(batches / job.accumulate))
    device = choose_device(job.device)
    if device.type != "cpu" and ":" in job.device:
        raise CurvgraphError(f"--device is {job.device}: choose a GPU with CUDA_VISIBLE_DEVICES.")
    if job.precision == "fp16" and device.type == "cpu":
        raise CurvgraphError("fp16 training needs an accelerator: use --precision bf16 or fp32.")
    arguments = TrainingArguments(
        output_dir=str(folder.checkpoints),
        max_steps=steps,
        learning_rate=job.rate,
        warmup_steps=steps // 20,
        per_device_train_batch_size=job.batch_size,
        per_device_eval_batch_size=job.batch_size,
        gradient_accumulation_steps=job.accumulate,
        activation_checkpointing=job.gradient_checkpointing,
        bf16=job.precision == "bf16",
        fp16=job.precision == "fp16",
        use_cpu=device.type == "cpu",
        dataloader_pin_memory=device.type == "cuda",
        seed=job.seed,
        logging_steps=job.log_steps,
        logging_first_step=True,
        eval_strategy="steps",
        eval_steps=job.log_steps * math.ceil(steps / _EVALUATIONS / job.log_steps),
        save_steps=job.save_steps or min(math.ceil(steps / 10), _MOST_STEPS_UNSAVED),
        save_total_limit=job.keep_checkpoints,
        label_names=["labels"],
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    regularizer = Regularizer(
        prepared.model,
        job.regularizer,
        direction=job.direction,
        strength=job.strength,
        target=job.target,
        axis=job.axis,
        layers=job.layers,
        heads=job.heads,
        seed=job.seed,
        threads=threads,
    )
    # The Trainer makes its folder at once, and a refused job must leave none behind.
    arguments.output_dir = os.curdir
    trainer = CurvatureTrainer(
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
    arguments.output_dir = str(folder.checkpoints)
    trainer.remove_callback(PrinterCallback)
    return trainer
