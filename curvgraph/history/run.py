"""`profile_checkpoints`: the same profile of each checkpoint of a training run."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.history import HISTORY
from curvgraph.history.options import HistoryOptions
from curvgraph.history.record import HistoryPlan
from curvgraph.history.result import History, step_folders, with_profiles
from curvgraph.history.starting_model import find_starting_model
from curvgraph.history.steps import StepProfile, join_steps
from curvgraph.models.checkpoints import by_step, checkpoints_in
from curvgraph.options.common import Folder
from curvgraph.options.declaring import options_of
from curvgraph.options.recording import recorded_options
from curvgraph.parallel import process_group
from curvgraph.paths import shown_path
from curvgraph.profiling import PROFILE
from curvgraph.profiling.result import Report
from curvgraph.profiling.run import profile
from curvgraph.runs.commits import complete_commit
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder, open_run
from curvgraph.runs.records import find_record, library_versions, now
from curvgraph.runs.result import commit_or_return


@entry_point(HISTORY, HistoryOptions)
def profile_checkpoints(options: HistoryOptions) -> History:
    """Profile each checkpoint of one training run on the same inputs.

    In `out`, each checkpoint's own profile is in `step-N`. `resume` adds the steps that are new.
    Given a fine-tuning's folder, the model that it started from is step 0.

    Args:
        {options}

    Returns:
        A `History`, whose tables of heads and layers have a column `step`.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2)
        >>> cg.profile_checkpoints(tuned.folder, ["It rained."]).layers.step.tolist()
        [0, 0, 1, 1, 2, 2]
    """
    keywords: dict[str, Any] = options_of(options) | {"overwrite": False}
    checkpoints = _find_checkpoints(keywords.pop("checkpoints"))
    name = shown_path(checkpoints[min(checkpoints)].parent)
    models: dict[int, dict[str, Any]] = {
        step: {"model": checkpoint} for step, checkpoint in checkpoints.items()
    }
    if starting_model := find_starting_model(options):
        models = {0: starting_model} | models
    if isinstance(options.data, Iterator):  # Every step must read the data anew.
        keywords["data"] = list(islice(options.data, options.limit))
    if not options.out:
        keywords["figures"] = "none"
    with (
        process_group(options.distributed) as processes,
        open_run(HISTORY, options, processes) as run,
    ):
        recorded = recorded_options(options)
        run.begin(HistoryPlan(created=now(), notes=[], versions=library_versions(), **recorded))
        for number, (step, model) in enumerate(models.items(), start=1):
            if options.progress and processes.rank == 0:
                print(f"Step {step:,}, checkpoint {number} of {len(models)}", file=sys.stderr)
            keywords["out"] = run.work / f"step-{step}"
            profile(**keywords | model)
        return processes.on_first(partial(_finish, run, name))


def _find_checkpoints(checkpoints: Folder | Iterable[Folder]) -> dict[int, Path]:
    """The folder of each checkpoint, by its step."""
    if isinstance(checkpoints, str | os.PathLike):
        folders = checkpoints_in(Path(checkpoints).expanduser())
    else:
        folders = [Path(folder).expanduser() for folder in checkpoints]
    if not folders:
        raise CurvgraphError(
            f"There is no checkpoint-N in {checkpoints}: give the folder that a Trainer wrote to."
        )
    return by_step(folders)


def _finish(run: RunFolder, name: str) -> History:
    """Join the steps' profiles, including those whose checkpoints have since been deleted."""
    steps: list[StepProfile] = []
    for step, path in step_folders(run.work).items():
        complete_commit(path)
        if find_record(path, PROFILE):
            steps.append(StepProfile.of(step, Report.load(path)))
            previous = steps[max(len(steps) - 2, 0)]
            # The starting model may lack the task's head, and so read no labels.
            if differences := previous.differences(steps[-1], compares_settings=previous.step > 0):
                raise CurvgraphError(
                    f"{path} is not like the step before ({'; '.join(differences)}): give the "
                    "checkpoints of one training run, and pass --overwrite."
                )
    history = join_steps(steps, name)
    return commit_or_return(history, run) or with_profiles(history, step_folders(run.path))
