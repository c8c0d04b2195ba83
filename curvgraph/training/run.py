"""A fine-tuning run: profile, train, profile again, and say whether the target was met."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.models.checkpoints import latest_checkpoint
from curvgraph.models.selection import Selection
from curvgraph.models.state import torch_threads
from curvgraph.models.variants.choosing import running
from curvgraph.profiling.comparing import compare_profiles
from curvgraph.profiling.run import profile
from curvgraph.profiling.team import own_cores
from curvgraph.reporting.finetuning import finetuning_page
from curvgraph.reporting.page import add_pictures, figure_formats
from curvgraph.reporting.progress import progress_bar
from curvgraph.reporting.records import library_versions
from curvgraph.reporting.report import Report
from curvgraph.training.folder import RunFolder
from curvgraph.training.job import Job
from curvgraph.training.preparation import Prepared, prepare
from curvgraph.training.recipe import make_trainer
from curvgraph.training.trainer import CurvatureTrainer

TARGET_TOLERANCE = 0.03


class _Reporter(TrainerCallback):
    def __init__(self, folder: RunFolder, show: Callable[[float], None]) -> None:
        self.folder, self.show = folder, show

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.show(state.global_step)
        if state.global_step == state.max_steps:
            control.should_log = control.should_evaluate = True

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self.folder.write_log(state.log_history)


def finetune(
    job: Job, out: Path, *, resume: bool, overwrite: bool, announce: Callable[[str], None]
) -> dict[str, Any] | None:
    """Returns the run's record, or None on all processes but the first."""
    folder = RunFolder(out)
    earlier = folder.check(asdict(job), resume, overwrite)
    threads = job.threads or own_cores()
    with torch_threads(threads), ExitStack() as scope:
        prepared = prepare(job)
        scope.enter_context(running(prepared.model, prepared.variant))
        trainer = make_trainer(job, prepared, folder, threads)
        trainer.accelerator.wait_for_everyone()  # Each has seen the folder as it was.
        is_first = trainer.is_world_process_zero()
        record = _describe(job, prepared, trainer)
        if earlier is not None and earlier["data"] != record["data"]:
            raise CurvgraphError(
                "The data or the number of processes has changed since the run began: "
                "put it back, or start a new run."
            )
        if earlier is not None and "results" in earlier:
            return earlier if is_first else None
        measure = partial(_profile, job, prepared, threads)
        if is_first:
            for line in _plan(job, prepared, trainer):
                announce(line)
            if earlier is None or not (folder.before / "run.json").exists():
                before = measure(prepared.model)
                _mean_curvature(before, job)  # Refuses absent layers before anything is replaced.
                folder.start(record)
                before.save(folder.before, figures=job.figures)
            announce(f"If this is interrupted, run it again with --out {out} --resume")
        trainer.accelerator.wait_for_everyone()

        _train(trainer, folder)
        if not is_first:
            return None
        model = prepared.model.merge_and_unload() if job.lora else prepared.model
        folder.save_model(model, prepared.processor)
        model.name_or_path = str(folder.model)
        after = measure(model)
    after.save(folder.after, overwrite=True, figures=job.figures)
    before = Report.load(folder.before)
    change = compare_profiles((before, after), ("before", "after"), job.seed)
    change.save(folder.change, overwrite=True, figures="none")
    record["results"] = _results(job, trainer, before, after)
    if formats := figure_formats(job.figures):
        add_pictures(finetuning_page(out, record), out, formats)
    folder.write_record(record)
    return record


def _train(trainer: CurvatureTrainer, folder: RunFolder) -> None:
    checkpoint = latest_checkpoint(folder.checkpoints)
    total, shown = trainer.args.max_steps, trainer.is_world_process_zero()
    with progress_bar(total, shown, "Training", "steps") as show:
        trainer.add_callback(_Reporter(folder, show))
        try:
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        except (OSError, RuntimeError) as error:
            raise CurvgraphError(
                f"Training failed ({first_line(error)[:200]}): if the disk is full, free some and "
                "pass --resume; if memory ran out, lower --batch-size and raise --accumulate."
            ) from error


def _profile(job: Job, prepared: Prepared, threads: int, model: Any) -> Report:
    return profile(
        model,
        prepared.held_out.examples.sample(job.profile_inputs, job.seed),
        processor=prepared.processor,
        max_length=job.max_length,
        seed=job.seed,
        threads=threads,
        progress=True,
    )


def _plan(job: Job, prepared: Prepared, trainer: CurvatureTrainer) -> list[str]:
    sizes = f"{len(prepared.train):,} examples, {len(prepared.held_out):,} held out"
    summary = f"{job.model}: {prepared.task} on {sizes}, {trainer.args.max_steps:,} steps"
    return [summary, *(f"Note: {note}" for note in prepared.notes)]


def _describe(job: Job, prepared: Prepared, trainer: CurvatureTrainer) -> dict[str, Any]:
    parts = (prepared.train.examples, prepared.held_out.examples)
    checksum = 0
    for part in parts:
        for item in part.items:
            content = (
                item.tokens["input_ids"].tolist() if item.tokens else part.source.name(item.row)
            )
            checksum = zlib.crc32(repr((content, item.label)).encode(), checksum)
    return {
        "job": asdict(job),
        "task": prepared.task,
        "revision": prepared.checkpoint.commit(),
        "classes": prepared.classes,
        "steps": trainer.args.max_steps,
        "learning_rate": job.rate,
        "data": {
            "train": len(prepared.train),
            "held_out": len(prepared.held_out),
            "checksum": checksum,
            "processes": trainer.args.world_size,
        },
        "skipped": [skip for part in parts for skip in part.skipped],
        "notes": prepared.notes,
        "versions": library_versions("accelerate"),
    }


def _mean_curvature(report: Report, job: Job) -> float | None:
    """Over the regularized heads. None if they have no edges."""
    heads = report.heads
    layers = report.layers.set_index(["stack", "layer"]).n_heads.to_dict()
    Selection(job.layers, job.heads).require_present(layers)
    for column, chosen in (("layer", job.layers), ("head", job.heads)):
        heads = heads if chosen is None else heads[heads[column].isin(chosen)]
    return None if heads["mean"].isna().all() else float(heads["mean"].mean())


def _results(job: Job, trainer: CurvatureTrainer, before: Report, after: Report) -> dict[str, Any]:
    last = next(entry for entry in reversed(trainer.state.log_history) if "eval_loss" in entry)
    curvature = _mean_curvature(after, job)
    reached = None
    if job.target is not None:
        reached = curvature is not None and abs(curvature - job.target) <= TARGET_TOLERANCE
    return {
        "eval_loss": last["eval_mean_loss"],
        "eval_accuracy": last["eval_accuracy"],
        "eval_perplexity": last.get("eval_perplexity"),
        "curvature_before": _mean_curvature(before, job),
        "curvature_after": curvature,
        "target_reached": reached,
    }
