"""`profile_checkpoints`: the same profile of each checkpoint of a training run."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pandas as pd

from curvgraph.config import Folder, HistoryOptions
from curvgraph.errors import CurvgraphError
from curvgraph.measures import measures_of
from curvgraph.models.checkpoints import by_step, checkpoints_in
from curvgraph.options import options_of, takes
from curvgraph.parallel import process_group
from curvgraph.paths import shown_path
from curvgraph.profiling.api import profile, profile_differences
from curvgraph.results.history import History, step_folders, with_profiles
from curvgraph.results.report import Report
from curvgraph.results.result import commit_result
from curvgraph.results.warning import warning_of_notes
from curvgraph.storage.commits import complete_commit
from curvgraph.storage.records import HISTORY, PROFILE, find_record, library_versions, now
from curvgraph.storage.resuming import resumed_options
from curvgraph.storage.run_folder import RunFolder, open_run
from curvgraph.storage.schema import HEAD, HISTORY_COLUMNS, make_table, with_measures

_SHARED = "data inputs sources spec graph edges segment generate seed versions".split()
_SHARED += ["max_length", "token_limit"]


@dataclass(frozen=True, eq=False)
class StepProfile:
    """What a history needs of one step's profile."""

    step: int
    run: dict[str, Any]
    heads: pd.DataFrame
    layers: pd.DataFrame
    checksums: list[str]  # of the inputs

    @classmethod
    def of(cls, step: int, report: Report) -> Self:
        return cls(step, report.run, report.heads, report.layers, report.inputs.checksum.tolist())

    def differences(self, other: Self) -> list[str]:
        """Why the two do not belong into one history."""
        found = profile_differences(self.run, other.run)
        if not self.heads[HEAD].equals(other.heads[HEAD]):
            found.append("the model has another shape")
        if self.checksums != other.checksums:
            found.append("the inputs differ")
        return found


@warning_of_notes
@takes(HistoryOptions, partial(resumed_options, HISTORY))
def profile_checkpoints(options: HistoryOptions) -> History:
    """Profile each checkpoint of one training run on the same inputs.

    In `out`, each checkpoint's own profile is in `step-N`. `resume` adds the steps that are new.

    Args:
        {options}

    Returns:
        A `History`, whose tables of heads and layers have a column `step`.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2)
        >>> cg.profile_checkpoints(tuned.folder, ["It rained."]).layers.step.tolist()
        [1, 1, 2, 2]
    """
    keywords: dict[str, Any] = options_of(options) | {"overwrite": False}
    steps = _find(keywords.pop("checkpoints"))
    if isinstance(options.data, Iterator):  # Every step must read it.
        keywords["data"] = list(islice(options.data, options.limit))
    if not options.out:
        keywords["figures"] = "none"
    with (
        process_group(options.distributed) as processes,
        open_run(HISTORY, options, processes) as run,
    ):
        run.begin({"versions": library_versions()}, lambda *_: [])  # Each step checks its own.
        for number, (step, checkpoint) in enumerate(steps.items()):
            if options.progress and not processes.rank:
                print(f"Step {step:,}, checkpoint {number + 1} of {len(steps)}", file=sys.stderr)
            keywords["out"] = run.work / f"step-{step}"
            profile(checkpoint, **keywords)
        return processes.on_first(partial(_finish, run, shown_path(steps[min(steps)].parent)))


def _find(checkpoints: Folder | Iterable[Folder]) -> dict[int, Path]:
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
    """Join the steps' profiles, those whose checkpoints have since been deleted included."""
    steps: list[StepProfile] = []
    for step, path in step_folders(run.work).items():
        complete_commit(path)
        if find_record(path, PROFILE):
            steps.append(StepProfile.of(step, Report.load(path)))
            if found := steps[0].differences(steps[-1]):
                raise CurvgraphError(
                    f"{path} is not like the first step ({'; '.join(found)}): give the "
                    "checkpoints of one training run, and pass --overwrite."
                )
    history = join_steps(steps, name)
    if not run.options.out:
        return history
    commit_result(history, run)
    return with_profiles(history, step_folders(run.path))


def join_steps(steps: Sequence[StepProfile], name: str) -> History:
    runs = [own.run for own in steps]
    record: dict[str, Any] = {
        "created": now(),
        "name": name,
        "steps": [{"step": own.step, "model": own.run["model"]} for own in steps],
        "measures": {k: v for own in runs for k, v in measures_of(own).items()},
        "notes": list(dict.fromkeys(note for own in runs for note in own["notes"])),
    } | {key: runs[0].get(key) for key in _SHARED}
    tables = {}
    for table, columns in with_measures(HISTORY_COLUMNS, record["measures"]).items():
        parts = [getattr(own, table).assign(step=own.step) for own in steps]
        tables[table] = make_table(columns, pd.concat(parts, ignore_index=True))
    return History(record, tables)
