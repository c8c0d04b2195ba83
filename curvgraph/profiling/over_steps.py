"""`profile_checkpoints`: the same profile of each checkpoint of a training run."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.models.checkpoints import by_step, checkpoints_in
from curvgraph.profiling.identity import option_differences
from curvgraph.profiling.run import profile
from curvgraph.profiling.team import joining
from curvgraph.reporting.folders import (
    HISTORY_FILE,
    RUN_FILE,
    UNFINISHED,
    holds_record,
    refuse_both,
    require_free_folder,
)
from curvgraph.reporting.history import History
from curvgraph.reporting.page import figure_formats
from curvgraph.reporting.records import now
from curvgraph.reporting.report import Report
from curvgraph.reporting.result import write_result
from curvgraph.reporting.schema import HEAD, HISTORY_COLUMNS, make_table
from curvgraph.reporting.workplace import working_folder

PathLike = str | os.PathLike[str]

_SHARED = ("data", "inputs", "spec", "graph", "edges", "seed", "max_length", "versions")


def profile_checkpoints(
    checkpoints: PathLike | Iterable[PathLike],
    data: Any = None,
    *,
    out: PathLike | None = None,
    figures: str | Iterable[str] = "png",
    resume: bool = False,
    overwrite: bool = False,
    distributed: bool = False,
    **options: Any,
) -> History:
    """Profile each checkpoint of one training run on the same inputs.

    Args:
        checkpoints: Their folders, or the folder of a Trainer or of `curvgraph finetune`.
        data: As in `profile`.
        out: A folder for the result, with each checkpoint's own profile in `step-N`.
        figures: The formats of the figures in `out`.
        resume: Keep the steps that `out` holds, and add the rest.
        overwrite: Replace the result in `out`.
        distributed: As in `profile`.
        options: The other keywords of `profile`.
    """
    steps, formats = _find(checkpoints), figure_formats(figures)
    if isinstance(data, Iterator):  # Every step must read it.
        data = list(islice(data, options.get("limit")))
    with ExitStack() as scope:
        folder = scope.enter_context(working_folder(out, resume or distributed))
        formats = formats if out else []
        team = scope.enter_context(joining(distributed))
        team.first_does(partial(_check_folder, folder, resume, overwrite))
        for number, (step, checkpoint) in enumerate(steps.items()):
            if options.get("progress") and not team.rank:
                print(f"Step {step:,}, checkpoint {number + 1} of {len(steps)}", file=sys.stderr)
            own = folder / f"step-{step}"
            profile(
                checkpoint,
                data,
                out=own,
                figures=formats,
                resume=resume,
                overwrite=overwrite,
                distributed=distributed,
                **options,
            )
            if overwrite and not number:  # Only now is it sure that the new options work.
                team.first_does(partial(_remove_others, folder, own))
        team.first_does(partial(_finish, folder, formats))
        return History.load(folder)


def _find(checkpoints: PathLike | Iterable[PathLike]) -> dict[int, Path]:
    if isinstance(checkpoints, str | os.PathLike):
        folders = checkpoints_in(Path(checkpoints).expanduser())
    else:
        folders = [Path(folder).expanduser() for folder in checkpoints]
    if not folders:
        raise CurvgraphError(
            f"There is no checkpoint-N in {checkpoints}: give the folder that a Trainer wrote to."
        )
    return by_step(folders)


def _step_folders(folder: Path) -> dict[int, Path]:
    found = {
        int(step): path
        for path in folder.glob("step-*")
        if (step := path.name.removeprefix("step-")).isdecimal()
        and (holds_record(path, RUN_FILE) or holds_record(path / UNFINISHED, RUN_FILE))
    }
    return dict(sorted(found.items()))


def _check_folder(folder: Path, resume: bool, overwrite: bool) -> None:
    refuse_both(resume, overwrite)
    if not _step_folders(folder):
        require_free_folder(folder, HISTORY_FILE, overwrite)
    elif not (resume or overwrite):
        raise CurvgraphError(
            f"{folder} already holds profiles of steps: pass --resume or --overwrite, "
            "or change --out."
        )


def _remove_others(folder: Path, kept: Path) -> None:
    (folder / HISTORY_FILE).unlink(missing_ok=True)
    for path in set(_step_folders(folder).values()) - {kept}:
        shutil.rmtree(path)


def _finish(folder: Path, formats: Sequence[str]) -> None:
    """A step stays in the result after the Trainer has deleted its checkpoint."""
    first: Report | None = None
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in HISTORY_COLUMNS}
    runs = {}
    for step, path in _step_folders(folder).items():
        if not holds_record(path, RUN_FILE):
            continue
        report = Report.load(path)
        _require_alike(first := first or report, report, path)
        runs[step] = report.run
        for name, frames in parts.items():
            frames.append(getattr(report, name).assign(step=step))
    tables = {
        name: make_table(HISTORY_COLUMNS[name], pd.concat(frames, ignore_index=True))
        for name, frames in parts.items()
    }
    write_result(History(_describe(runs), tables), folder, formats)


def _require_alike(first: Report, other: Report, path: Path) -> None:
    found = option_differences(first.run, other.run)
    if not first.heads[HEAD].equals(other.heads[HEAD]):
        found.append("the model has another shape")
    if not first.inputs.checksum.equals(other.inputs.checksum):
        found.append("the inputs are others")
    if found:
        raise CurvgraphError(
            f"{path} is not like the first step ({'; '.join(found)}): give the checkpoints of one "
            "training run, and pass --overwrite."
        )


def _describe(runs: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    first = runs[min(runs)]
    return {
        "created": now(),
        "name": str(Path(first["model"]["name"]).parent),
        "steps": [{"step": step, "model": run["model"]} for step, run in runs.items()],
        "notes": list(dict.fromkeys(note for run in runs.values() for note in run["notes"])),
    } | {key: first[key] for key in _SHARED}
