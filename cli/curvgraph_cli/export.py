"""curvgraph export"""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from curvgraph import CurvgraphError


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    table: Annotated[
        Literal["heads", "layers", "samples", "inputs", "edges"], typer.Option(help="Which table.")
    ] = "heads",
    format: Annotated[
        Literal["csv", "parquet", "json"] | None,
        typer.Option(help="The file's format.", show_default="that of --out, or csv"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The file, or - for standard output.", show_default="RUN-TABLE.FORMAT"),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write one table of a run as CSV, Parquet or JSON."""
    from curvgraph.reporting.folders import staging
    from curvgraph.reporting.report import load_table
    from curvgraph.reporting.tables import FORMATS, write_table

    suffix = out.suffix.lower().removeprefix(".") if out else ""
    chosen = format or suffix or "csv"
    if chosen not in FORMATS or (suffix in FORMATS and suffix != chosen):
        raise CurvgraphError(
            f"{out} does not suit the format: end it in .csv, .parquet or .json to match."
        )
    frame = load_table(run, table)
    if out == Path("-"):
        write_table(frame, sys.stdout.buffer, chosen)
        return
    name = f"{run.resolve().name}-{table}.{chosen}"
    path = out / name if out and out.is_dir() else out or Path(name)
    if path.exists() and not overwrite:
        raise CurvgraphError(f"{path} exists: choose another file with --out, or pass --overwrite.")
    with staging(path.parent, path) as stage:
        with (stage / name).open("wb") as file:
            write_table(frame, file, chosen)
        (stage / name).replace(path)
    print(f"Wrote {len(frame):,} rows to {path}")
