"""The life cycle of a run's folder: lock, check, begin or resume, and commit.

Work in progress goes to `unfinished/`, so a run that is being replaced stays whole until the end.
Checkpoints and profiles of steps are of use at once, so they go straight into a folder that is new.
"""

import logging
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TypeVar

from curvgraph.errors import CurvgraphError, FolderInUseError, reraise_as_user_error
from curvgraph.kinds import Kind
from curvgraph.options.common import Folder, OutputOptions
from curvgraph.parallel import ONE_PROCESS, Processes, world_size
from curvgraph.runs.commits import commit, locked
from curvgraph.runs.journal import holds_work
from curvgraph.runs.records import (
    UNFINISHED,
    RunRecord,
    StoredRecord,
    find_record,
    is_finished,
    record_text,
)
from curvgraph.runs.upgrade import upgrade_work_in_progress

Plan = TypeVar("Plan", bound=RunRecord)

_NEEDS_OUT = "Resuming, and running on several processes, need a folder: give --out."


@dataclass
class RunFolder:
    """The locked folder of a run that is under way."""

    kind: Kind
    path: Path
    options: OutputOptions
    processes: Processes
    has_lock: bool = True
    work: Path = Path()  # where the work in progress goes
    resumed: StoredRecord | None = None  # the record of the run that this one resumes
    has_begun: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether the run to resume has nothing left to do."""
        return self.resumed is not None and is_finished(self.resumed)

    def earlier_plan(self, plan_class: type[Plan]) -> Plan | None:
        """Return the plan that the resumed run began with, or None for a new run."""
        if self.resumed is None:
            return None
        return plan_class.from_stored(self.resumed, self.work / self.kind.record_file)

    def check(self, can_resume: bool) -> tuple[Path, StoredRecord | None]:
        """Refuse a folder that this run may not use. Return the values for `work` and `resumed`."""
        path = self.path
        unfinished = path / UNFINISHED
        options = self.options
        if options.resume and options.overwrite:
            raise CurvgraphError("Both --resume and --overwrite are given: keep one.")
        is_empty = all(child.name.startswith(".") for child in path.iterdir())
        if is_empty:
            return (path, None) if self.kind.subfolders else (unfinished, None)
        work = unfinished if find_record(unfinished, self.kind) else path
        record = find_record(work, self.kind)
        if record is None:
            raise CurvgraphError(
                f"{path} holds files that are not a run of this kind: choose a new or empty folder."
            )
        state = "already holds a run" if is_finished(record) else "holds an unfinished run"
        if not can_resume and not is_finished(record):
            raise CurvgraphError(f"{path} {state}: choose another folder.")
        if not (options.resume or options.overwrite):
            overwrite = "--overwrite (overwrite=True in Python)"
            flags = f"--resume or {overwrite}" if can_resume else overwrite
            raise CurvgraphError(f"{path} {state}: pass {flags}, or choose another folder.")
        return (work, record) if options.resume else (unfinished, None)

    def begin(self, plan: RunRecord) -> None:
        """Record the plan of a new run, or make sure that the resumed one began with this plan."""
        start = self._record_plan if self.resumed is None else self._resume
        self.processes.on_first(lambda: start(plan))
        self.has_begun = True

    def _record_plan(self, plan: RunRecord) -> None:
        def write(stage: Path) -> None:
            staged_work = stage / self.work.relative_to(self.path)
            staged_work.mkdir(exist_ok=True)
            (staged_work / self.kind.record_file).write_text(record_text(plan.stored()))

        try:
            holds_work(self.work, self.has_lock)
        except FolderInUseError:  # A rank that outlived its launcher is still writing.
            raise
        except CurvgraphError:  # A damaged journal is about to be replaced.
            pass
        commit(self.path, write)

    def _resume(self, plan: RunRecord) -> None:
        earlier = self.earlier_plan(type(plan))
        assert earlier is not None
        assert self.resumed is not None
        # The plans are compared as their files would give them, in which a tuple becomes a list.
        stored_plan = plan.from_stored(plan.stored(), self.kind.record_file)
        if differences := stored_plan.differences(earlier):
            raise CurvgraphError(
                f"The run in {self.path} began differently ({'; '.join(differences)}): "
                "resume it with the same options, or pass --overwrite."
            )
        if not self.is_finished:
            upgrade_work_in_progress(self.work / self.kind.record_file, self.resumed, self.has_lock)

    def require_shared(self) -> None:
        """Refuse a folder that some of the processes cannot see."""
        if not all(self.processes.gather((self.work / self.kind.record_file).exists())):
            raise CurvgraphError(
                f"Not every process sees {self.path}: give --out on a file system that they share."
            )

    def commit(self, write: Callable[[Path], object], outdated: Iterable[str]) -> None:
        """Replace what the folder holds by the finished run. Only the first process calls this."""
        adopted = []
        if self.has_begun and self.work != self.path:
            adopted = self.kind.subfolders_in(self.work)
            replaced = [path.name for path in self.kind.subfolders_in(self.path)]
            outdated = [*outdated, *replaced, UNFINISHED]
        commit(self.path, write, self.kind.record_file, outdated, adopted)

    def discard_if_empty(self) -> None:
        """Remove what a new run has written, if it failed before it had done any work."""
        if self.has_begun and self.resumed is None and self.processes.count == 1:
            with suppress(CurvgraphError):
                saved_paths = [
                    *self.kind.subfolders_in(self.work),
                    *self.work.glob("*.safetensors"),
                ]
                if not (saved_paths or holds_work(self.work, self.has_lock)):
                    leftover = self.kind.record_file if self.work == self.path else UNFINISHED
                    commit(self.path, lambda _: None, outdated=[leftover])


@contextmanager
def open_run(
    kind: Kind, options: OutputOptions, processes: Processes = ONE_PROCESS, can_resume: bool = True
) -> Iterator[RunFolder]:
    """Lock and check the folder `options.out`, or a temporary one if there is none."""
    with ExitStack() as scope:
        if not options.out and (options.resume or processes.count > 1):
            raise CurvgraphError(_NEEDS_OUT)
        path = options.out or scope.enter_context(_temporary_folder())
        run = RunFolder(kind, Path(path).expanduser(), options, processes)

        def lock_and_check() -> tuple[bool, Path, StoredRecord | None]:
            has_lock = scope.enter_context(locked(run.path))
            work, resumed = run.check(can_resume)
            return has_lock, work, resumed

        run.has_lock, run.work, run.resumed = processes.on_first(lock_and_check)
        if not run.has_lock and processes.rank == 0 and options.out:
            note = "Note: the file system of %s has no locks, so start no other command on it."
            logging.getLogger("curvgraph").warning(note, run.path)
        try:
            yield run
        except BaseException:
            run.discard_if_empty()
            raise


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """Yield a temporary folder, and reword the errors of writing to it.

    The usual error would name the folder and suggest --out, and neither would help here.
    """
    remedy = "free some space, or set the variable TMPDIR to a folder on another disk"
    problem = "The disk for temporary files cannot be written"
    with reraise_as_user_error(problem, remedy, OSError):
        temporary = tempfile.TemporaryDirectory(prefix="curvgraph-")
    with temporary as folder:
        try:
            yield folder
        except CurvgraphError as error:
            cause = error.__cause__
            if folder in str(error) and isinstance(cause, OSError | sqlite3.Error):
                reason = getattr(cause, "strerror", None) or cause
                raise CurvgraphError(f"{problem} ({reason}): {remedy}.") from cause
            raise


def output_folder(out: Folder | None, name: str, resume: bool = False) -> Path:
    """Return `out`, or else a new folder under reports/, named after the model and the time."""
    if out:
        return Path(out).expanduser()
    if resume or world_size() > 1:
        raise CurvgraphError(_NEEDS_OUT)
    stem = re.sub(r"[^\w.-]+", "-", Path(name).resolve().name).strip(".-") or "model"
    stem += f"-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("reports", f"{stem}-{k}" if k > 1 else stem) for k in count(1))
    return next(folder for folder in folders if not folder.exists())
