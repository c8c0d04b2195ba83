"""`finetune`: profile a model, train it, profile it again, and say whether the target was met."""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from transformers import TrainerCallback

from curvgraph.config import FinetuneOptions
from curvgraph.errors import CurvgraphError, explained
from curvgraph.geometry.spec import GraphSpec
from curvgraph.models.checkpoints import whole_checkpoints
from curvgraph.models.layers import Selection
from curvgraph.models.runtime import torch_threads
from curvgraph.models.variants.lookup import with_variant
from curvgraph.options import run_user_file, takes
from curvgraph.parallel import process_group, thread_count
from curvgraph.profiling.api import profile
from curvgraph.profiling.comparison import compare_profiles
from curvgraph.reporting.phrases import describe_columns
from curvgraph.reporting.terminal import progress_bar
from curvgraph.results.finetuning import TARGET_TOLERANCE, FineTuning
from curvgraph.results.report import Report
from curvgraph.results.result import commit_result
from curvgraph.storage.commits import commit, replace_file
from curvgraph.storage.records import FINETUNING, PROFILE, Record, find_record
from curvgraph.storage.run_folder import RunFolder, open_run, output_folder
from curvgraph.storage.schema import TRAINING_COLUMNS, make_table
from curvgraph.storage.tables import write_table
from curvgraph.training.plan import describe_plan, name_of, plan_differences
from curvgraph.training.preparation import Prepared, prepare
from curvgraph.training.tasks import SCORES
from curvgraph.training.trainer import CurvatureTrainer
from curvgraph.training.trainer_setup import join_launcher, make_trainer

_IF_FULL = "if the disk is full, free some space and pass --resume"


@takes(FinetuneOptions)
def finetune(options: FinetuneOptions) -> FineTuning:
    """Fine-tune a model while steering the curvature of its attention.

    A copy is trained, and saved in the subfolder `model` of the run. Under torchrun, every process
    must make this call.

    Args:
        {options}

    Returns:
        A `FineTuning`, with the training log and the profiles before and after.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", target=0.7, max_steps=10)
        >>> tuned.training.step.tolist()
        [1, 10]
    """
    out = output_folder(options.out, name_of(options.model), options.resume)
    threads = thread_count(options.threads, shared=True)
    options = replace(options, out=out)
    if options.measures:
        run_user_file(options.measures)
    join_launcher(options)
    with (
        process_group(distributed=True) as processes,
        open_run(FINETUNING, options, processes) as run,
        torch_threads(threads),
        ExitStack() as scope,
    ):
        _require_sources_outside(options, out)
        prepared = prepare(options)
        options = prepared.options
        scope.enter_context(with_variant(prepared.model, prepared.variant))
        trainer = make_trainer(options, prepared, run.work / "checkpoints", threads)
        plan = describe_plan(options, prepared, trainer.args)
        if run.earlier is not None:  # Refuse a changed run before any work.
            run.begin(plan, plan_differences)
        if run.is_finished:
            return processes.on_first(partial(FineTuning.load, out))
        measure = partial(_profile, options, prepared, threads, run)
        before = processes.on_first(partial(_profile_before, run, plan, measure, prepared.model))
        if run.earlier is None:
            run.begin(plan, plan_differences)
        processes.on_first(partial(_get_ready, run, before))
        _train(trainer, run)
        return processes.on_first(partial(_finish, run, plan, prepared, trainer, measure))


def _require_sources_outside(options: FinetuneOptions, out: Path) -> None:
    for source in (options.model, options.processor):
        if options.overwrite and isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            if os.path.exists(path) and path.resolve().is_relative_to(out.resolve()):
                raise CurvgraphError(f"--overwrite would delete the model in {out}: change --out.")


def _profile(
    options: FinetuneOptions, prepared: Prepared, threads: int, run: RunFolder, model: Any
) -> Report:
    # A resumed run may have begun under another default.
    before = None if run.earlier is None else find_record(run.work / "before", PROFILE)
    return profile(
        model,
        prepared.held_out.examples.sample(options.profile_inputs, options.seed),
        processor=prepared.processor,
        label_column="none",
        generate=options.generate,
        stop=options.stop,
        segment=options.segment,
        spec=GraphSpec(length=options.length),
        edges="auto" if before is None else before["edges"],
        max_length=options.max_length,
        seed=options.seed,
        threads=threads,
        progress=options.progress,
    )


def _profile_before(
    run: RunFolder, plan: Record, measure: Callable[[Any], Report], model: Any
) -> Report | None:
    """Announce the run and profile the untrained model. None if a resumed run has done that."""
    sizes = f"{plan['data']['train']:,} examples, {plan['data']['held_out']:,} held out"
    _announce(run, f"{plan['job']['model']}: {plan['task']} on {sizes}, {plan['steps']:,} steps")
    _announce(run, f"It reads {describe_columns(plan['source'])}.")
    for note in plan["notes"]:
        _announce(run, f"Note: {note}")
    if run.earlier is not None and find_record(run.work / "before", PROFILE):
        return None
    _mean_curvature(before := measure(model), plan)  # This refuses absent layers.
    return before


def _get_ready(run: RunFolder, before: Report | None) -> None:
    if before is not None:
        before.save(run.work / "before", overwrite=True, figures=run.options.figures)
    # A checkpoint that was cut short would count among those that the Trainer keeps.
    folder = run.work / "checkpoints"
    for path in set(folder.glob("checkpoint-*")) - set(whole_checkpoints(folder)):
        shutil.rmtree(path, ignore_errors=True)
    _announce(run, f"If this is interrupted, run it again with --out {run.path} --resume")


def _announce(run: RunFolder, line: str) -> None:
    if run.options.progress:
        print(line, flush=True)


class _Reporter(TrainerCallback):
    """Shows the progress, and keeps training.csv up to date."""

    def __init__(self, folder: Path, show: Callable[[float], object]) -> None:
        self.folder, self.show = folder, show

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.show(state.global_step)
        if state.global_step == state.max_steps:
            control.should_log = control.should_evaluate = True

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            write = partial(write_table, _log(state.log_history), format="csv")
            replace_file(self.folder / "training.csv", write)


def _log(history: list[dict[str, Any]]) -> pd.DataFrame:
    """One row for each logged step, with its evaluation if it had one."""
    rows: dict[int, dict[str, Any]] = {}
    for entry in history:
        if "task_loss" in entry or "eval_loss" in entry:
            exact = {"eval_loss": entry.get("eval_mean_loss", math.nan)}
            rows.setdefault(entry["step"], {}).update(entry | exact)
    return make_table(TRAINING_COLUMNS, rows.values())


def _train(trainer: CurvatureTrainer, run: RunFolder) -> None:
    checkpoints = whole_checkpoints(run.work / "checkpoints")
    shown = run.options.progress and not run.processes.rank
    with progress_bar(trainer.args.max_steps, shown, "Training", "steps") as show:
        trainer.add_callback(_Reporter(run.work, show))
        remedy = f"{_IF_FULL}; if memory ran out, lower --batch-size and raise --accumulate"
        with explained("Training failed", remedy, (OSError, RuntimeError, SafetensorError)):
            trainer.train(resume_from_checkpoint=str(checkpoints[-1]) if checkpoints else None)


def _finish(
    run: RunFolder,
    plan: Record,
    prepared: Prepared,
    trainer: CurvatureTrainer,
    measure: Callable[[Any], Report],
) -> FineTuning:
    model = prepared.model.merge_and_unload() if plan["job"]["lora"] else prepared.model
    commit(run.work, partial(_save_model, model, prepared.processor))
    model.name_or_path = str(run.path / "model")
    before, after = Report.load(run.work / "before"), measure(model)
    after.save(run.work / "after", overwrite=True, figures=run.options.figures)
    change = compare_profiles((before, after), ("before", "after"), plan["job"]["seed"])
    change.save(run.work / "change", overwrite=True, figures="none")

    last = next(entry for entry in reversed(trainer.state.log_history) if "eval_loss" in entry)
    curvature, target = _mean_curvature(after, plan), plan["job"]["target"]
    is_near = None not in (curvature, target) and abs(curvature - target) <= TARGET_TOLERANCE
    results = {
        "eval_loss": last["eval_mean_loss"],
        **{f"eval_{name}": last.get(f"eval_{name}") for name in SCORES},
        "curvature_before": _mean_curvature(before, plan),
        "curvature_after": curvature,
        "target_reached": None if target is None else is_near,
    }
    result = FineTuning({**plan, "results": results}, {"training": _log(trainer.state.log_history)})
    result.folder = run.work
    commit_result(result, run)
    return FineTuning.load(run.path)


def _save_model(model: Any, processor: Any, stage: Path) -> None:
    with explained("The model cannot be saved", _IF_FULL):
        model.save_pretrained(stage / "model")
        processor.save_pretrained(stage / "model")


def _mean_curvature(report: Report, plan: Record) -> float | None:
    """The mean curvature of the regularized heads. None if they have no edges."""
    heads, job = report.heads, plan["job"]
    layers = report.layers.set_index(["stack", "layer"]).n_heads.to_dict()
    Selection(job["layers"], job["heads"]).require_present(layers)
    for column, chosen in (("layer", job["layers"]), ("head", job["heads"])):
        heads = heads if chosen is None else heads[heads[column].isin(chosen)]
    return None if heads["mean"].isna().all() else float(heads["mean"].mean())
