"""What every result has: tables, a record, figures, a page and a summary."""

import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import pandas as pd

from curvgraph.columns import TableSchema
from curvgraph.errors import CurvgraphError
from curvgraph.kinds import Kind
from curvgraph.measures.registry import MEASURES
from curvgraph.options.common import Folder, OutputOptions
from curvgraph.options.values import figure_formats
from curvgraph.reporting.page import Answer, Page, picture_files
from curvgraph.reporting.terminal import Listing, Summary
from curvgraph.runs.commits import commit, complete_commit, locked, read_json
from curvgraph.runs.folder import RunFolder, open_run
from curvgraph.runs.methods import paragraph
from curvgraph.runs.records import (
    UNFINISHED,
    RunRecord,
    StoredRecord,
    finished_record,
    kind_in,
    not_a_run,
    record_text,
    unfinished_run,
)
from curvgraph.runs.tables import AnyTable, LongTable, read_whole, stored_table, write_table
from curvgraph.runs.upgrade import upgrade_attachment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RecordClass = TypeVar("RecordClass", bound=RunRecord)
AnyResult = TypeVar("AnyResult", bound="Result")

_BYTES_READ_AT_ONCE = 20_000_000


class Result(ABC, Generic[RecordClass]):
    """The base of every kind's result. Its members that begin with _ are for the library's use."""

    _KIND: ClassVar[Kind]
    _RECORD_CLASS: ClassVar[type[RunRecord]]

    def __init__(
        self,
        run: RecordClass | StoredRecord,
        tables: Mapping[str, AnyTable],
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        self._tables = dict(tables)
        self._attachments = dict(attachments or {})  # the further JSON files, by their stem
        record: Any = run
        if not isinstance(run, RunRecord):  # It is a dictionary, like the attribute `run`.
            record = self._RECORD_CLASS.from_stored(run, "The record")
        self.record: RecordClass = record.changed(
            tables={name: len(table) for name, table in tables.items()}
        )
        self.run: dict[str, Any] = self.record.stored()

    # ---- What a kind provides ----

    @abstractmethod
    def _answer(self) -> Answer:
        """Return the text that both the page and the terminal open with."""

    @abstractmethod
    def _page(self) -> Page: ...

    def _methods(self) -> list[str]:
        """Return the sentences that say, as a paper would, how the result came about."""
        return []

    def _listings(self) -> list[Listing]:
        """Return the tables that the terminal shows below the answer."""
        return []

    def _warnings(self) -> list[str]:
        return [note.text for note in self.record.notes if note.is_warning]

    def _derived_table(self, name: str) -> AnyTable | None:
        """Return the table of this name, if it is not stored but made from those that are."""
        return None

    def _missing_table_remedy(self, name: str) -> str:
        for schema in self._KIND.tables:
            if schema.name == name and schema.option:
                return f"run it again with {schema.option}"
        return f"choose from {', '.join(self._tables)}"

    def _subfolders(self) -> list[Path]:
        """Return the folders that `save` must copy beside the tables."""
        return []

    @classmethod
    def _measure_names(cls, record: RecordClass) -> Iterable[str]:
        """Return the measures that have columns in this run's tables."""
        return ()

    @classmethod
    def _further_columns(cls, record: RecordClass, table: str) -> Mapping[str, str]:
        """Return the columns that only this run's table has, and their pandas types by name."""
        return {}

    @classmethod
    def _attachment_names(cls, record: RecordClass) -> list[str]:
        return []

    # ---- What every result does ----

    def methods(self) -> str:
        """Return a paragraph for a paper, with this run's settings, its tests and references."""
        return paragraph(self._methods(), self.record)

    def _whole_page(self) -> Page:
        return replace(self._page(), methods=self.methods())

    def _summary(self) -> Summary:
        return Summary(self._answer(), self._listings())

    def plot(self, kind: str) -> "Figure":
        """Return the matplotlib figure called `kind`, which is one of those that `save` writes."""
        plots = self._page().plots
        if kind not in plots:
            raise CurvgraphError(f"There is no plot {kind!r} here: choose from {', '.join(plots)}.")
        return plots[kind].draw()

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

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the result that is saved in `folder`.

        A table of more than 20 MB is read when it is first used. A measure that the run did not
        take has an empty column.
        """
        folder = Path(folder).expanduser()
        complete_commit(folder)
        stored = finished_record(folder, cls._KIND)
        record: Any = cls._RECORD_CLASS.from_stored(stored, folder / cls._KIND.record_file)
        schemas = {schema.name: schema for schema in cls._KIND.tables}
        tables = {
            name: cls._load_table(folder / f"{name}.csv", schemas[name], record)
            for name in record.tables
            if name in schemas
        }
        attachments = {
            name: upgrade_attachment(name, read_json(folder / f"{name}.json"))
            for name in cls._attachment_names(record)
        }
        return cls(record, tables, attachments)

    @classmethod
    def _load_table(cls, path: Path, schema: TableSchema, record: RecordClass) -> AnyTable:
        run_measures = list(cls._measure_names(record))
        expected_columns = schema.with_measures(run_measures).names
        table = stored_table(
            path,
            columns=schema.with_measures(dict.fromkeys([*MEASURES, *run_measures])),
            required=[name for name in expected_columns if name not in record.unrecorded],
            rows=(record.tables or {})[schema.name],
            further_columns=cls._further_columns(record, schema.name),
        )
        return table if path.stat().st_size > _BYTES_READ_AT_ONCE else table.whole()

    def _repr_html_(self) -> str:
        return self._whole_page().in_frame()

    def _table(self, name: str) -> AnyTable:
        """Return a table as it is held, without reading a long one into memory."""
        derived = self._derived_table(name)
        if derived is not None:
            return derived
        if name not in self._tables:
            raise CurvgraphError(
                f"This run has no {name} table: {self._missing_table_remedy(name)}."
            )
        return self._tables[name]

    def _frame(self, name: str) -> pd.DataFrame:
        """Return a table as a DataFrame. A long one is read into memory, and kept there."""
        table = self._table(name)
        if isinstance(table, LongTable):
            self._tables[name] = table.whole()
        return self._tables[name]

    def _write_attachments(self, stage: Path) -> None:
        for name, content in self._attachments.items():
            (stage / f"{name}.json").write_text(json.dumps(content, separators=(",", ":")))

    def _write_pictures(
        self, stage: Path, figures: str | Iterable[str], page: Page | None = None
    ) -> None:
        if formats := figure_formats(figures):
            (stage / "figures").mkdir()
            for name, content in (page or self._whole_page()).files(formats):
                (stage / name).write_bytes(content)


def table_property(schema: TableSchema) -> Any:
    """Make the property that gives one of a result's tables as a DataFrame."""
    return property(lambda result: result._frame(schema.name), doc=schema.description)


def open_result(folder: Folder) -> Result:
    """Load a folder without knowing which kind of run it holds."""
    folder = Path(folder).expanduser()
    complete_commit(folder)
    kind = kind_in(folder)
    if kind is not None:
        result: Result = kind.result_class.load(folder)
        return result
    if os.path.exists(folder / UNFINISHED):
        raise unfinished_run(folder)
    raise not_a_run(folder, "it has no run.json, nor any other record")


def commit_or_return(
    result: AnyResult, run: RunFolder, when_written: Callable[[], object] = lambda: None
) -> AnyResult | None:
    """Commit the result to the run's folder, and return None.

    A run without `out` keeps no folder, so its result is read into memory and returned instead.
    """
    if not run.options.out:
        result._tables = read_whole(result._tables)
        return result
    commit_result(result, run, when_written)
    return None


def commit_result(
    result: Result, run: RunFolder, when_written: Callable[[], object] = lambda: None
) -> None:
    """Replace whatever result the folder holds, but only once the new one is all on disk."""
    kind = run.kind
    copied_folders = [] if run.has_begun else result._subfolders()

    def write(stage: Path) -> None:
        for name, table in result._tables.items():
            with (stage / f"{name}.csv").open("wb") as file:
                write_table(table, file, "csv")
        result._write_attachments(stage)
        for folder in copied_folders:
            shutil.copytree(folder, stage / folder.name)
        result._write_pictures(stage, run.options.figures)
        # The user may have changed a table since the result was made.
        row_counts = {name: len(table) for name, table in result._tables.items()}
        (stage / kind.record_file).write_text(record_text(result.run | {"tables": row_counts}))
        when_written()

    outdated = [*(f"{schema.name}.csv" for schema in kind.tables), *picture_files(kind.figures)]
    if copied_folders:
        outdated += [path.name for path in kind.subfolders_in(run.path)]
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
    page = result._whole_page().narrowed(inputs, layers) if inputs or layers else None
    with locked(folder):
        commit(folder, lambda stage: result._write_pictures(stage, figures, page))
