"""A profile's folder from its start to its end."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.profiling import journal
from curvgraph.profiling.identity import require_same_profile
from curvgraph.reporting.folders import (
    RUN_FILE,
    UNFINISHED,
    holds_record,
    read_record,
    refuse_both,
    remove_stages,
    require_free_folder,
    staging,
    write_json,
)
from curvgraph.reporting.report import Report
from curvgraph.reporting.schema import FORMAT_VERSION


class Workplace:
    """The journal lives in `unfinished`. A run that is overwritten stays whole until the end."""

    def __init__(self, folder: Path, resume: bool, overwrite: bool) -> None:
        self.folder, self.resume, self.overwrite = folder, resume, overwrite
        self.unfinished = folder / UNFINISHED
        self._made: list[Path] = []

    @property
    def is_unfinished(self) -> bool:
        return holds_record(self.unfinished, RUN_FILE)

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing left to resume."""
        return self.resume and not self.is_unfinished and holds_record(self.folder, RUN_FILE)

    def check(self) -> None:
        refuse_both(self.resume, self.overwrite)
        if not self.is_unfinished:
            require_free_folder(self.folder, RUN_FILE, self.overwrite or self.resume)
        elif not (self.resume or self.overwrite):
            raise CurvgraphError(
                f"{self.folder} holds an unfinished run: pass --resume or --overwrite, "
                "or change --out."
            )

    def begin(self, plan: Mapping[str, Any]) -> dict[int, str]:
        """Returns the checksums of the inputs that are already done."""
        self.check()
        if self.is_finished:
            report = Report.load(self.folder)
            require_same_profile(report.run, plan, self.folder)
            return dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
        if self.is_unfinished and self.resume:
            require_same_profile(read_record(self.unfinished, RUN_FILE), plan, self.folder)
            with journal.reading(self.unfinished) as earlier:
                return dict(earlier.rows("inputs", ["checksum"]))
        if self.is_unfinished:
            journal.require_idle(self.unfinished)
            self.remove_journal()
        self._made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        with staging(self.folder, self.folder) as stage:
            (stage / UNFINISHED).mkdir()
            write_json(stage / UNFINISHED / RUN_FILE, {"format_version": FORMAT_VERSION, **plan})
            (stage / UNFINISHED).rename(self.unfinished)
        return {}

    def remove_if_empty(self) -> None:
        """A run that failed on its first batch leaves nothing behind."""
        with suppress(CurvgraphError, OSError):
            with journal.reading(self.unfinished) as found:
                is_empty = not found.total("inputs")
            if is_empty and self.is_unfinished:
                self.remove_journal()
                for path in self._made:
                    path.rmdir()

    def remove_journal(self) -> None:
        with staging(self.folder, self.folder) as stage:
            shutil.move(self.unfinished, stage)
        remove_stages(self.folder)
