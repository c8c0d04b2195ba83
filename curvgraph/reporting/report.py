"""The result of a profile."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.folders import RUN_FILE, read_run_file, require_free_folder, staging
from curvgraph.reporting.schema import COLUMNS, FORMAT_VERSION
from curvgraph.reporting.tables import read_csv, write_table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """The tables of a profile, from `profile` or `Report.load`.

    Attributes:
        heads: One row per head.
        layers: One row per layer.
        samples: One row per input and head.
        inputs: One row per input.
        edges: One row per computed edge, or None if they were not saved.
        run: What `run.json` holds: the model, the settings, and what was skipped.
    """

    heads: pd.DataFrame
    layers: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    edges: pd.DataFrame | None
    run: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"<Report of {self.run['model']['name']}: {len(self.inputs)} inputs, "
            f"{len(self.layers)} layers, {len(self.heads)} heads>"
        )

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the run folder. An existing run is replaced only with `overwrite`."""
        folder = Path(folder).expanduser()
        require_free_folder(folder, overwrite)
        tables = {name: frame for name in COLUMNS if (frame := getattr(self, name)) is not None}
        run = self.run | describe_tables(tables)
        with staging(folder, folder) as stage:
            for name, frame in tables.items():
                with (stage / f"{name}.csv").open("wb") as file:
                    write_table(frame, file, "csv")
            (stage / RUN_FILE).write_text(json.dumps(run, indent=2) + "\n")
            # run.json goes first and comes last: a folder that has one is whole.
            (folder / RUN_FILE).unlink(missing_ok=True)
            (folder / "edges.csv").unlink(missing_ok=True)
            for file_name in (*(f"{name}.csv" for name in tables), RUN_FILE):
                (stage / file_name).replace(folder / file_name)
        return folder

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Report":
        folder = Path(folder).expanduser()
        run = read_run_file(folder)
        tables = {name: load_table(folder, name) for name in COLUMNS if name != "edges"}
        edges = load_table(folder, "edges") if "edges" in run["tables"] else None
        return cls(**tables, edges=edges, run=run)


def describe_tables(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """The row counts let a reader notice a table that was cut short."""
    rows = {name: len(frame) for name, frame in tables.items()}
    return {"format_version": FORMAT_VERSION, "tables": rows}


def load_table(folder: Path, name: str) -> pd.DataFrame:
    if name not in COLUMNS:
        raise CurvgraphError(f"There is no table {name!r}: choose from {', '.join(COLUMNS)}.")
    saved = read_run_file(folder)["tables"]
    if name not in saved:
        remedy = "profile again with --save-edges" if name == "edges" else "profile again"
        raise CurvgraphError(f"{folder} has no {name} table: {remedy}.")
    return read_csv(folder / f"{name}.csv", name, saved[name])
