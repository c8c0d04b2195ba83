"""curvgraph export"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, get_args

import typer

import curvgraph as cg
from curvgraph import CurvgraphError
from curvgraph_cli import options
from curvgraph_cli.options import option

Format = Literal["csv", "parquet", "json", "graphml"]
Table = Literal["heads", "layers", "samples", "distributions", "inputs", "edges", "summary"]


def export(
    run: options.Run,
    table: Annotated[
        Table | None, typer.Option(help="Which table.", show_default="heads, or summary")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="The file's format.", show_default="that of --out, or csv")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The file, or - for standard output.", show_default="RUN-TABLE.FORMAT"),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    layer: Annotated[int | None, option("GraphML", "The head's layer.")] = None,
    head: Annotated[int | None, option("GraphML", "The head.")] = None,
    stack: Annotated[str | None, option("GraphML", "Its stack, if there are several.")] = None,
    input: Annotated[int | None, option("GraphML", "The input.", show_default="the first")] = None,
    window: Annotated[int, option("GraphML", "The window, in a model like Swin.")] = 0,
) -> None:
    """Write one table of a run as CSV, Parquet or JSON, or one head's graph as GraphML."""
    from curvgraph.reporting.graphs import write_graphml
    from curvgraph.reporting.opening import open_result
    from curvgraph.reporting.result import table_of
    from curvgraph.reporting.tables import write_table

    suffix = out.suffix.lower().removeprefix(".") if out else ""
    chosen = format or suffix or "csv"
    if chosen not in get_args(Format) or (suffix in get_args(Format) and suffix != chosen):
        raise CurvgraphError(
            f"{out} does not suit the format: end it in .csv, .parquet, .json or .graphml to match."
        )
    run, stem = run.expanduser(), run.resolve().name
    if chosen != "graphml":
        if window or {layer, head, stack, input} != {None}:
            raise CurvgraphError("A table is exported whole: choose a head with --format graphml.")
        result = open_result(run)
        table = table or next(iter(result.run["tables"]))
        rows = table_of(result, table)
        write = partial(write_table, rows, format=chosen)
        _deliver(write, f"{len(rows):,} rows", f"{stem}-{table}.{chosen}", out, overwrite)
        return
    if layer is None or head is None or table not in (None, "edges"):
        raise CurvgraphError("GraphML holds one head's edges: give --layer and --head, no --table.")
    report = cg.Report.load(run)
    graph = report.graph(layer, head, stack=stack, input=input, window=window)
    what = f"{graph.number_of_edges():,} edges (of --edges {report.run['edges']})"
    name = f"{stem}-input{graph.graph['input']}-layer{layer}-head{head}.graphml"
    _deliver(partial(write_graphml, graph), what, name, out, overwrite)


def _deliver(
    write: Callable[[BinaryIO], None], what: str, name: str, out: Path | None, overwrite: bool
) -> None:
    from curvgraph.reporting.folders import staging

    if out == Path("-"):
        write(sys.stdout.buffer)
        return
    path = out / name if out and out.is_dir() else out or Path(name)
    if path.exists() and not overwrite:
        raise CurvgraphError(f"{path} exists: choose another file with --out, or pass --overwrite.")
    with staging(path.parent, path) as stage:
        with (stage / name).open("wb") as file:
            write(file)
        (stage / name).replace(path)
    print(f"Wrote {what} to {path}")
