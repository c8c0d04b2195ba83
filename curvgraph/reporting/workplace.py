"""The folder of a run that can be resumed, from its start to its end."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.reporting import journals
from curvgraph.reporting.folders import (
    UNFINISHED,
    holds_record,
    read_record,
    refuse_both,
    remove_stages,
    require_free_folder,
    staging,
    write_json,
)
from curvgraph.reporting.records import Record
from curvgraph.reporting.schema import FORMAT_VERSION


@contextmanager
def working_folder(out: str | os.PathLike[str] | None, is_needed: bool) -> Iterator[Path]:
    """Without `out`, a temporary one."""
    if out:
        yield Path(out).expanduser()
    elif is_needed:
        raise CurvgraphError("Resuming, and running on several processes, need a folder: give out.")
    else:
        with tempfile.TemporaryDirectory(prefix="curvgraph-") as folder:
            yield Path(folder)


class Workplace:
    """The journal lives in `unfinished`. A run that is overwritten stays whole until the end."""

    def __init__(self, folder: Path, record_file: str, resume: bool, overwrite: bool) -> None:
        self.folder, self.record_file = folder, record_file
        self.resume, self.overwrite = resume, overwrite
        self.unfinished = folder / UNFINISHED
        self._made: list[Path] = []

    @property
    def is_unfinished(self) -> bool:
        return holds_record(self.unfinished, self.record_file)

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing left to resume."""
        return (
            self.resume and not self.is_unfinished and holds_record(self.folder, self.record_file)
        )

    def check(self) -> None:
        refuse_both(self.resume, self.overwrite)
        if not self.is_unfinished:
            require_free_folder(self.folder, self.record_file, self.overwrite or self.resume)
        elif not (self.resume or self.overwrite):
            raise CurvgraphError(
                f"{self.folder} holds an unfinished run: pass --resume or --overwrite, "
                "or change --out."
            )

    def begin(self, plan: Record, changed_options: Callable[[Record, Record], list[str]]) -> None:
        """Start a journal, or make sure that the run to resume began with this plan."""
        self.check()
        if self.is_finished or (self.is_unfinished and self.resume):
            where = self.folder if self.is_finished else self.unfinished
            self._require_same(read_record(where, self.record_file), plan, changed_options)
            return
        if self.is_unfinished:
            journals.require_idle(self.unfinished)
            self.remove_journal()
        self._made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        with staging(self.folder, self.folder) as stage:
            (stage / UNFINISHED).mkdir()
            record = {"format_version": FORMAT_VERSION, **plan}
            write_json(stage / UNFINISHED / self.record_file, record)
            (stage / UNFINISHED).rename(self.unfinished)

    def remove_if_empty(self) -> None:
        """A run that failed on its first batch leaves nothing behind."""
        with suppress(CurvgraphError, OSError):
            if self.is_unfinished and not journals.holds_work(self.unfinished):
                self.remove_journal()
                for path in self._made:
                    path.rmdir()

    def remove_journal(self) -> None:
        with staging(self.folder, self.folder) as stage:
            shutil.move(self.unfinished, stage)
        remove_stages(self.folder)

    def _require_same(
        self, earlier: Record, plan: Record, changed_options: Callable[[Record, Record], list[str]]
    ) -> None:
        found, model = changed_options(earlier, plan), earlier["model"]
        if not found and model["checksum"] != plan["model"]["checksum"]:
            found = [f"the weights or the processor are not those of {model['name']} then"]
        if found:
            raise CurvgraphError(
                f"The run in {self.folder} began differently ({'; '.join(found)}): "
                "resume it as it began, or pass --overwrite."
            )


def data_changed(how: str) -> CurvgraphError:
    return CurvgraphError(
        f"The data has changed since the run began ({how}): put it back, or pass --overwrite."
    )
