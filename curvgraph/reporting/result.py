"""What every result has: tables, a record, figures and a page, and a folder that holds them."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.folders import (
    move_into,
    read_json,
    read_record,
    require_free_folder,
    staging,
    write_json,
)
from curvgraph.reporting.page import Page, figure_formats, picture_files, write_pictures
from curvgraph.reporting.schema import FORMAT_VERSION
from curvgraph.reporting.tables import AnyTable, LongTable, stored_table, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BYTES_READ_AT_ONCE = 20_000_000


class Result(ABC):
    _RECORD_FILE: ClassVar[str]
    _COLUMNS: ClassVar[Mapping[str, Sequence[str]]]
    _ATTACHMENTS: ClassVar[Sequence[str]] = ()  # further JSON files
    _PLOTS: ClassVar[Sequence[str]]

    def __init__(
        self,
        run: Mapping[str, Any],
        tables: Mapping[str, AnyTable],
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        self._tables = dict(tables)
        self._attachments = dict(attachments or {})
        self.run: dict[str, Any] = self._versioned(run)

    def _versioned(self, run: Mapping[str, Any]) -> dict[str, Any]:
        """The row counts let a reader notice a table that was cut short."""
        own = {
            "format_version": FORMAT_VERSION,
            "tables": {name: len(table) for name, table in self._tables.items()},
        }
        return own | dict(run) | own

    def _frame(self, name: str) -> pd.DataFrame:
        if isinstance(table := table_of(self, name), LongTable):
            self._tables[name] = table.whole()
        return self._tables[name]

    @abstractmethod
    def _page(self) -> Page: ...

    def plot(self, kind: str) -> "Figure":
        """One of the figures that `save` writes, as a matplotlib figure."""
        plots = self._page().plots
        if kind not in plots:
            raise CurvgraphError(f"There is no plot {kind!r} here: choose from {', '.join(plots)}.")
        return plots[kind].draw()

    def _repr_html_(self) -> str:
        return self._page().in_frame()

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        figures: str | Iterable[str] = "png",
    ) -> Path:
        """Write the tables, the figures and report.html.

        Args:
            folder: A new or empty folder.
            overwrite: Replace an earlier result of this kind.
            figures: Any of `"png"`, `"svg"` and `"pdf"`; or `"none"` for no figures and no page.
        """
        folder, formats = Path(folder).expanduser(), figure_formats(figures)
        require_free_folder(folder, self._RECORD_FILE, overwrite)
        write_result(self, folder, formats)
        return folder

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open a saved result. A table of more than 20 MB is read when it is first used."""
        folder = Path(folder).expanduser()
        run = read_record(folder, cls._RECORD_FILE)
        tables: dict[str, AnyTable] = {}
        for name, rows in run.get("tables", {}).items():
            if name in cls._COLUMNS:
                table = stored_table(path := folder / f"{name}.csv", cls._COLUMNS[name], rows)
                tables[name] = table if path.stat().st_size > _BYTES_READ_AT_ONCE else table.whole()
        attachments = {name: read_json(folder / f"{name}.json") for name in cls._ATTACHMENTS}
        return cls(run, tables, attachments)


def table_of(result: Result, name: str) -> AnyTable:
    """A table as it is, without reading a long one into memory."""
    if name not in result._tables:
        remedy = (
            "profile again with --save-edges"
            if name == "edges" and name in result._COLUMNS
            else f"choose from {', '.join(result._tables)}"
        )
        raise CurvgraphError(f"This run has no {name} table: {remedy}.")
    return result._tables[name]


def write_result(result: Result, folder: Path, formats: Sequence[str]) -> None:
    """Replace whatever result the folder holds, but only once the new one is all on disk."""
    with staging(folder, folder) as stage:
        for name, table in result._tables.items():
            with (stage / f"{name}.csv").open("wb") as file:
                write_table(table, file, "csv")
        for name, content in result._attachments.items():
            (stage / f"{name}.json").write_text(json.dumps(content, separators=(",", ":")))
        if formats:
            write_pictures(result._page(), stage, formats)
        write_json(stage / result._RECORD_FILE, result._versioned(result.run))
        outdated = [*(f"{name}.csv" for name in result._COLUMNS), *picture_files(result._PLOTS)]
        move_into(folder, stage, result._RECORD_FILE, outdated)


def page_of(result: Result) -> Page:
    return result._page()
