"""The life cycle of a run's folder: lock, check, begin or resume, and commit.

Work in progress goes to `unfinished/`, so a run that is being replaced stays whole until the end.
Checkpoints and profiles of steps are of use at once, so they go straight into a folder that is new.
"""

import json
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

from curvgraph.config import Folder, OutputOptions
from curvgraph.errors import CurvgraphError, explained
from curvgraph.parallel import ONE_PROCESS, Processes, world_size
from curvgraph.storage.commits import IN_USE, commit, locked
from curvgraph.storage.journal import holds_work
from curvgraph.storage.records import (
    HISTORY,
    PROFILE,
    UNFINISHED,
    Kind,
    Record,
    find_record,
    record_text,
)

Differences = Callable[[Record, Record], list[str]]

_NEEDS_OUT = "Resuming, and running on several processes, need a folder: give --out."


@dataclass
class RunFolder:
    kind: Kind
    path: Path
    options: OutputOptions
    processes: Processes
    has_lock: bool = True
    work: Path = Path()  # where the work in progress goes
    earlier: Record | None = None  # the record of the run that is resumed
    has_begun: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether the run to resume has nothing left to do."""
        return self.earlier is not None and self.kind.end_key in self.earlier

    def check(self, can_resume: bool) -> tuple[Path, Record | None]:
        """Refuse a folder that this run may not use. Returns `work` and `earlier`."""
        path, unfinished, options = self.path, self.path / UNFINISHED, self.options
        if options.resume and options.overwrite:
            raise CurvgraphError("Both --resume and --overwrite are given: keep one.")
        if all(entry.name.startswith(".") for entry in path.iterdir()):
            return path if self.kind.subfolders else unfinished, None
        work = unfinished if find_record(unfinished, self.kind) else path
        record = find_record(work, self.kind)
        # The first release wrote a history's record only after all its steps.
        if (
            record is None
            and self.kind is HISTORY
            and any(path.glob(f"step-*/**/{PROFILE.record}"))
        ):
            record = {}
        if record is None:
            raise CurvgraphError(
                f"{path} holds files that are not a run of this kind: choose a new or empty folder."
            )
        state = "already holds a run" if self.kind.end_key in record else "holds an unfinished run"
        if not can_resume and self.kind.end_key not in record:
            raise CurvgraphError(f"{path} {state}: choose another folder.")
        if not (options.resume or options.overwrite):
            flags = "--resume or " * can_resume + "--overwrite (overwrite=True in Python)"
            raise CurvgraphError(f"{path} {state}: pass {flags}, or choose another folder.")
        return (work, record) if options.resume else (unfinished, None)

    def begin(self, plan: Record, differences: Differences) -> None:
        """Record the plan of a new run, or make sure that the resumed one began with this plan."""
        self.processes.on_first(lambda: self._begin(record_text(plan), differences))
        self.has_begun = True

    def _begin(self, plan: str, differences: Differences) -> None:
        def write(stage: Path) -> None:
            (place := stage / self.work.relative_to(self.path)).mkdir(exist_ok=True)
            (place / self.kind.record).write_text(plan)

        if self.earlier is None:
            try:  # A rank that outlived its launcher may still be writing the journal.
                holds_work(self.work, self.has_lock)
            except CurvgraphError as error:
                if IN_USE in str(error):
                    raise
            commit(self.path, write)
        # Both as JSON gives them, in which a tuple is a list.
        elif found := differences(self.earlier, json.loads(plan)):
            raise CurvgraphError(
                f"The run in {self.path} began differently ({'; '.join(found)}): "
                "resume it with the same options, or pass --overwrite."
            )

    def require_shared(self) -> None:
        if not all(self.processes.gather((self.work / self.kind.record).exists())):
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
        commit(self.path, write, self.kind.record, outdated, adopted)

    def discard_if_empty(self) -> None:
        """A new run that fails before it has done any work leaves nothing behind."""
        if self.has_begun and self.earlier is None and self.processes.count == 1:
            with suppress(CurvgraphError):
                kept = [*self.kind.subfolders_in(self.work), *self.work.glob("*.safetensors")]
                if not (kept or holds_work(self.work, self.has_lock)):
                    begun = self.kind.record if self.work == self.path else UNFINISHED
                    commit(self.path, lambda _: None, outdated=[begun])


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
        run.has_lock, run.work, run.earlier = processes.on_first(
            lambda: (scope.enter_context(locked(run.path)), *run.check(can_resume))
        )
        if not (run.has_lock or processes.rank) and options.out:
            note = "Note: the file system of %s has no locks, so start no other command on it."
            logging.getLogger("curvgraph").warning(note, run.path)
        try:
            yield run
        except BaseException:
            run.discard_if_empty()
            raise


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """If it cannot be written, neither its own name nor --out would be of any help."""
    remedy = "free some space, or set the variable TMPDIR to a folder on another disk"
    problem = "The disk for temporary files cannot be written"
    with explained(problem, remedy, OSError):
        temporary = tempfile.TemporaryDirectory(prefix="curvgraph-")
    with temporary as folder:
        try:
            yield folder
        except CurvgraphError as error:
            if folder in str(error) and isinstance(
                cause := error.__cause__, OSError | sqlite3.Error
            ):
                why = getattr(cause, "strerror", None) or cause
                raise CurvgraphError(f"{problem} ({why}): {remedy}.") from cause
            raise


def output_folder(out: Folder | None, name: str, resume: bool = False) -> Path:
    """`out`, or else a new folder under reports/ that is named after the model and the time."""
    if out:
        return Path(out).expanduser()
    if resume or world_size() > 1:
        raise CurvgraphError(_NEEDS_OUT)
    stem = re.sub(r"[^\w.-]+", "-", Path(name).resolve().name).strip(".-") or "model"
    stem += f"-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("reports", f"{stem}-{k}" if k > 1 else stem) for k in count(1))
    return next(folder for folder in folders if not folder.exists())
