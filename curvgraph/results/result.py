"""What every result has: tables, a record, figures, a page and a summary."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from curvgraph.config import Folder, OutputOptions
from curvgraph.errors import CurvgraphError
from curvgraph.measures import MEASURES, measures_of
from curvgraph.option_values import figure_formats
from curvgraph.reporting.page import Page, picture_files
from curvgraph.reporting.terminal import Summary
from curvgraph.storage.commits import commit, complete_commit, locked
from curvgraph.storage.records import (
    FINETUNING,
    FORMAT_VERSION,
    Kind,
    Record,
    finished_record,
    read_json,
    record_text,
)
from curvgraph.storage.run_folder import RunFolder, open_run
from curvgraph.storage.schema import LATER_COLUMNS, Columns, with_measures
from curvgraph.storage.tables import AnyTable, LongTable, stored_table, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BYTES_READ_AT_ONCE = 20_000_000


class Result(ABC):
    _KIND: ClassVar[Kind]
    _COLUMNS: ClassVar[Columns]
    _MEASURE_ENDINGS: ClassVar[Sequence[str]] = ()  # of the columns that each measure has
    _PLOTS: ClassVar[Sequence[str]]

    def __init__(
        self,
        run: Record,
        tables: Mapping[str, AnyTable],
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        self._tables = dict(tables)
        self._attachments = dict(attachments or {})
        self.run: dict[str, Any] = self._versioned(run)

    def _versioned(self, run: Record) -> dict[str, Any]:
        """Add the format and the row counts, by which a reader notices a table cut short."""
        own = {
            "format_version": FORMAT_VERSION,
            "tables": {name: len(table) for name, table in self._tables.items()},
        }
        return own | dict(run) | own

    @property
    def _examples(self) -> list[Any]:
        return list(self._attachments.get("examples", ()))

    def _frame(self, name: str) -> pd.DataFrame:
        if isinstance(table := table_of(self, name), LongTable):
            self._tables[name] = table.whole()
        return self._tables[name]

    def _derived_table(self, name: str) -> AnyTable | None:
        """A table that is not stored, but made from those that are."""
        return None

    def _shown_measures(self, ending: str = "") -> dict[str, str]:
        """The name and label of each measure that figures and summaries show."""
        rows = self._frame("layers" if "layers" in self._tables else "heads")
        layers = rows.dropna(axis="columns", how="all")
        found = measures_of(self.run).items()
        return {
            name: own["label"] for name, own in found if own["shown"] and name + ending in layers
        }

    def _failures(self) -> list[str]:
        """What the run set out to do, and did not."""
        return []

    @abstractmethod
    def _page(self) -> Page: ...

    @abstractmethod
    def _summary(self) -> Summary: ...

    def plot(self, kind: str) -> "Figure":
        """Return the figure called `kind`, one of those that `save` writes, from matplotlib."""
        plots = self._page().plots
        if kind not in plots:
            raise CurvgraphError(f"There is no plot {kind!r} here: choose from {', '.join(plots)}.")
        return plots[kind].draw()

    def _repr_html_(self) -> str:
        return self._page().in_frame()

    def save(
        self, folder: Folder, *, overwrite: bool = False, figures: str | Iterable[str] = "png"
    ) -> Path:
        """Write the tables, the figures and report.html, and return the folder.

        Args:
            folder: A new or empty folder.
            overwrite: Replace an earlier result of this kind.
            figures: Any of `"png"`, `"svg"` and `"pdf"`; or `"none"` for no figures and no page.
        """
        options = OutputOptions(out=Path(folder), overwrite=overwrite, figures=figures)
        with open_run(self._KIND, options, can_resume=False) as run:
            commit_result(self, run)
        return run.path

    def _subfolders(self) -> list[Path]:
        """What `save` must copy beside the tables."""
        return []

    def _write_attachments(self, stage: Path) -> None:
        for name, content in self._attachments.items():
            (stage / f"{name}.json").write_text(json.dumps(content, separators=(",", ":")))

    def _write_pictures(
        self, stage: Path, figures: str | Iterable[str], page: Page | None = None
    ) -> None:
        if formats := figure_formats(figures):
            (stage / "figures").mkdir()
            for name, content in (page or self._page()).files(formats):
                (stage / name).write_bytes(content)

    @classmethod
    def _own_columns(cls, run: Record, name: str) -> Mapping[str, str]:
        """The columns that only this run's table has, with their pandas types."""
        return {}

    @classmethod
    def _attachments_of(cls, run: Record) -> list[str]:
        """The further JSON files that this run has."""
        return []

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the result that is saved in `folder`.

        A table of more than 20 MB is read when it is first used. A measure that the run did not
        take has an empty column.
        """
        complete_commit(folder := Path(folder).expanduser())
        run = finished_record(folder, cls._KIND)
        written, known = (
            with_measures(cls._COLUMNS, names, cls._MEASURE_ENDINGS)
            for names in (run.get("measures", ()), MEASURES)
        )
        tables: dict[str, AnyTable] = {}
        # Only the first release's fine-tuning runs do not list their tables.
        for name, rows in run.get("tables", {"training": None}).items():
            if name in written:
                path = folder / f"{name}.csv"
                needed = [column for column in written[name] if column not in LATER_COLUMNS]
                own = cls._own_columns(run, name)
                table = stored_table(path, needed, rows, known[name], own)
                tables[name] = table if path.stat().st_size > _BYTES_READ_AT_ONCE else table.whole()
        attachments = {
            name: read_json(folder / f"{name}.json") for name in cls._attachments_of(run)
        }
        return cls(run, tables, attachments)


def table_property(name: str, doc: str) -> Any:
    """A result's table as a DataFrame attribute."""
    return property(lambda result: result._frame(name), doc=doc)


def table_of(result: Result, name: str) -> AnyTable:
    """A table as it is, without reading a long one into memory."""
    if (derived := result._derived_table(name)) is not None:
        return derived
    if name not in result._tables:
        remedy = f"choose from {', '.join(result._tables)}"
        if result._KIND is FINETUNING:
            remedy += (
                ", or export from the profiles before/ and after/ in its folder, or from change/"
            )
        elif name == "edges" and name in result._COLUMNS:
            remedy = "profile again with --save-edges"
        raise CurvgraphError(f"This run has no {name} table: {remedy}.")
    return result._tables[name]


def commit_result(
    result: Result, run: RunFolder, when_written: Callable[[], object] = lambda: None
) -> None:
    """Replace whatever result the folder holds, but only once the new one is all on disk."""

    def write(stage: Path) -> None:
        for name, table in result._tables.items():
            with (stage / f"{name}.csv").open("wb") as file:
                write_table(table, file, "csv")
        result._write_attachments(stage)
        for part in copied:
            shutil.copytree(part, stage / part.name)
        result._write_pictures(stage, run.options.figures)
        (stage / run.kind.record).write_text(record_text(result._versioned(result.run)))
        when_written()

    outdated = [*(f"{name}.csv" for name in result._COLUMNS), *picture_files(result._PLOTS)]
    if copied := [] if run.has_begun else result._subfolders():
        outdated += [path.name for path in run.kind.subfolders_in(run.path)]
    run.commit(write, outdated)


def commit_attachments(result: Result, run: RunFolder) -> None:
    """Replace a saved result's attachments, and the page that shows them."""

    def write(stage: Path) -> None:
        result._write_attachments(stage)
        result._write_pictures(stage, run.options.figures)

    commit(run.path, write)


def redraw(
    result: Result,
    folder: Path,
    figures: str | Iterable[str],
    inputs: Sequence[int] | None = None,
    layers: Sequence[int] | None = None,
) -> None:
    """Write the figures and the page of a saved result again, perhaps with only some graphs."""
    page = result._page().narrowed(inputs, layers) if inputs or layers else None
    with locked(folder):
        commit(folder, lambda stage: result._write_pictures(stage, figures, page))
