"""One fine-tuning run: profile a model, train it, and profile it again."""

import gc
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import TrainerCallback

from curvgraph.attention.selection import Selection
from curvgraph.attention.variants.lookup import with_variant
from curvgraph.comparing.run import compare_profiles
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.finetuning import FINETUNING, outcome
from curvgraph.finetuning.following import Follower, follow, prepare_first_task
from curvgraph.finetuning.held_out import HeldOutFeedback, load_profile_before, profile_held_out
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.plan import make_plan
from curvgraph.finetuning.preparation import Prepared, prepare
from curvgraph.finetuning.record import FinetuningPlan
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.trainer_setup import (
    TaskTrainer,
    make_regularizer,
    make_trainer,
)
from curvgraph.models.checkpoints import complete_checkpoints
from curvgraph.models.runtime import hiding_transformers_bars
from curvgraph.parallel import Processes
from curvgraph.profiling import PROFILE
from curvgraph.profiling.result import Report
from curvgraph.regularizing.options import OWN_PROFILE
from curvgraph.regularizing.targets import Targets
from curvgraph.reporting.terminal import progress_bar
from curvgraph.runs.commits import commit, locked, replace_file
from curvgraph.runs.folder import RunFolder, open_run
from curvgraph.runs.locations import remember_locations
from curvgraph.runs.records import find_record
from curvgraph.runs.result import commit_result
from curvgraph.runs.tables import write_table

_FULL_DISK_REMEDY = "if the disk is full, free some space and pass --resume"


def run_finetuning(
    options: FinetuneOptions, processes: Processes, resume_folder: Path, is_first: bool = True
) -> FineTuning:
    """Carry out one run, which may be a control or one of several seeds.

    `resume_folder` is the `--out` with which the user would resume it. Only the first run of a
    command says so, and says how it reads the data.
    """
    with open_run(FINETUNING, options, processes) as run:
        require_sources_outside(options, run.path)
        trained = _train(options, run, resume_folder if is_first else None)
        if trained is not None:
            control = _run_control(options, run) if options.control else None
            processes.on_first(partial(_commit, run, trained, control))
            processes.on_first(partial(remember_locations, options, run.path, FINETUNING))
        return processes.on_first(partial(FineTuning.load, run.path))


def require_sources_outside(options: FinetuneOptions, out: Path) -> None:
    """Refuse to overwrite a folder that holds the model, the processor or the target's profile."""
    sources = {
        "model": options.model,
        "processor": options.processor,
        "target's profile": options.target,
    }
    for role, source in sources.items():
        if options.overwrite and isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            if os.path.exists(path) and path.resolve().is_relative_to(out.resolve()):
                raise CurvgraphError(f"--overwrite would delete the {role} in {out}: change --out.")


def _run_control(options: FinetuneOptions, run: RunFolder) -> FineTuning:
    """Repeat the run without a regularizer, in a subfolder."""
    announce(run, "Now the control, without the regularizer.")
    changes: dict[str, Any] = dict.fromkeys(("regularizer", "direction", "strength", "target"))
    changes["axis"] = options.logged_axis
    changes |= {"control": False, "out": run.work / "control", "resume": True, "overwrite": False}
    return run_finetuning(replace(options, **changes), run.processes, run.path, is_first=False)


def _train(
    options: FinetuneOptions, run: RunFolder, resume_folder: Path | None
) -> outcome.Trained | None:
    """Train, and save the model and its profiles. Return None if the run is finished already."""
    gc.collect()  # Reference cycles hold the last run's model, and two may not fit in memory.
    earlier = run.earlier_plan(FinetuningPlan)
    on_first = run.processes.on_first
    first_task = None if options.follow is None else prepare_first_task(options)
    prepared = prepare(options)
    followed = None if first_task is None else follow(first_task, prepared)
    del first_task  # This frees its copy of the model.
    with with_variant(prepared.model, prepared.variant):
        trainer = make_trainer(prepared, run.work / "checkpoints", earlier)
        targets = None if options.target == OWN_PROFILE else _read_targets(options.target, prepared)
        # The profiles before and after must solve the same edges.
        plan = make_plan(prepared, trainer, targets, earlier.profile_edges if earlier else "auto")
        if followed is not None:
            plan = plan.changed(followed=followed.describe())
        if earlier is not None:  # Refuse a changed run before any work.
            run.begin(plan)
        if run.is_finished:
            return None
        measure = partial(profile_held_out, prepared, plan.profile_edges)
        if resume_folder is not None:
            on_first(partial(_announce_plan, run, plan))
        before = on_first(partial(_profile_before, run, plan, measure, prepared.model))
        if targets is None:  # The targets are the curvatures that the model begins with.
            targets = _read_targets(before or on_first(partial(load_profile_before, run)), prepared)
        trainer.regularizer = make_regularizer(prepared, targets)
        if earlier is None:
            run.begin(plan)
        on_first(partial(_prepare_folder, run, before))
        if resume_folder is not None:
            advice = f"If this is interrupted, run it again with --out {resume_folder} --resume"
            on_first(partial(announce, run, advice))
        if targets.values:
            trainer.add_callback(HeldOutFeedback(trainer, run, measure))
        follower = None if followed is None else Follower(followed, run.processes)
        if follower is not None:
            trainer.add_callback(follower)
        _take_steps(trainer, run)
        tables = {"training": outcome.training_log(trainer.state.log_history)}
        tables["held_out"] = trainer.scores_by_example()
        if follower is not None:
            tables["followed"] = follower.scores_by_example(trainer.args)
        on_first(partial(_save_model_and_profiles, run, prepared, measure))
    scores = outcome.last_scores(trainer.state.log_history)
    warning = trainer.regularizer.state_dict()["warning"]
    return outcome.Trained(plan, targets, tables, scores, warning)


def _read_targets(target: Any, prepared: Prepared) -> Targets:
    options = prepared.options
    selection = Selection.of(options.layers, options.heads)
    return Targets.of(target, prepared.model, selection, options.spec, options.segment)


def _announce_plan(run: RunFolder, plan: FinetuningPlan) -> None:
    sizes = f"{plan.data.train:,} examples, {plan.data.held_out:,} held out"
    announce(run, f"{plan.job.model}: {plan.task} on {sizes}, {plan.steps:,} steps")
    if plan.source is not None:
        announce(run, f"It reads {plan.source.describe_columns()}.")
    for note in plan.notes:
        announce(run, f"Note: {note}")


def _profile_before(
    run: RunFolder, plan: FinetuningPlan, measure: Callable[[Any], Report], model: Any
) -> Report | None:
    """Profile the untrained model. Return None if that profile is stored."""
    if run.resumed is not None and find_record(run.work / "before", PROFILE):
        return None
    before = measure(model)
    layers_with_targets = [
        target.layer for target in plan.targets or () if target.layer is not None
    ]
    head_counts = before.layers.set_index(["stack", "layer"]).n_heads.to_dict()
    Selection(layers_with_targets or plan.job.layers, plan.job.heads).require_present(head_counts)
    return before


def _prepare_folder(run: RunFolder, before: Report | None) -> None:
    """Save the profile before training, and clear what an interrupted run has left behind."""
    if before is not None:
        before.save(run.work / "before", overwrite=True, figures=run.options.figures)
    else:  # Taking the lock clears what a kill at the very end of that save left behind.
        with locked(run.work / "before"):
            pass
    # A checkpoint that was cut short would count among those that the Trainer keeps.
    folder = run.work / "checkpoints"
    for path in set(folder.glob("checkpoint-*")) - set(complete_checkpoints(folder)):
        shutil.rmtree(path, ignore_errors=True)


def announce(run: RunFolder, line: str) -> None:
    if run.options.progress:
        print(line, flush=True)


class _ProgressReporter(TrainerCallback):
    """Shows the progress, and keeps training.csv up to date."""

    def __init__(self, folder: Path, show: Callable[[float], object]) -> None:
        self.folder = folder
        self.show = show

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.show(state.global_step)
        if state.global_step == state.max_steps:
            control.should_log = control.should_evaluate = True

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            write = partial(write_table, outcome.training_log(state.log_history), format="csv")
            replace_file(self.folder / "training.csv", write)


@hiding_transformers_bars()
def _take_steps(trainer: TaskTrainer, run: RunFolder) -> None:
    checkpoints = complete_checkpoints(run.work / "checkpoints")
    shows_progress = run.options.progress and not run.processes.rank
    with progress_bar(trainer.args.max_steps, shows_progress, "Training", "steps") as show:
        trainer.add_callback(_ProgressReporter(run.work, show))
        remedy = (
            f"{_FULL_DISK_REMEDY}; if memory ran out, lower --batch-size and raise --accumulate"
        )
        with reraise_as_user_error(
            "Training failed", remedy, (OSError, RuntimeError, SafetensorError)
        ):
            trainer.train(resume_from_checkpoint=str(checkpoints[-1]) if checkpoints else None)


def _save_model_and_profiles(
    run: RunFolder, prepared: Prepared, measure: Callable[[Any], Report]
) -> None:
    """Save the trained model, its profile, and the comparison with the profile before."""
    options = prepared.options
    model = prepared.model.merge_and_unload() if options.lora else prepared.model
    commit(run.work, partial(_save_model, model, prepared.processor))
    model.name_or_path = str(run.path / "model")
    before = load_profile_before(run)
    after = measure(model)
    after.save(run.work / "after", overwrite=True, figures=options.figures)
    change = compare_profiles((before, after), ("before", "after"), options.seed)
    change.save(run.work / "change", overwrite=True, figures="none")


@hiding_transformers_bars()
def _save_model(model: Any, processor: Any, stage: Path) -> None:
    with reraise_as_user_error("The model cannot be saved", _FULL_DISK_REMEDY):
        model.save_pretrained(stage / "model")
        processor.save_pretrained(stage / "model")


def _commit(run: RunFolder, trained: outcome.Trained, control: FineTuning | None) -> None:
    before, after = load_profile_before(run), Report.load(run.work / "after")
    tuned = FineTuning(outcome.finish_record(trained, before, after, control), trained.tables)
    tuned.folder = run.work
    commit_result(tuned, run)
