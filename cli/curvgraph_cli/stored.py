"""The commands that work on stored runs: compare, plot and export."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, get_args

import typer

import curvgraph as cg
from curvgraph import CurvgraphError
from curvgraph.kinds import KINDS
from curvgraph.options.common import DataOptions, OutputOptions
from curvgraph.options.values import figure_formats, read_heads, read_inputs, read_numbers
from curvgraph_cli.flags import with_flags

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Format = Literal["csv", "parquet", "json", "graphml"]
_TABLE_NAMES = dict.fromkeys(
    name
    for kind in KINDS.values()
    for name in (*(table.name for table in kind.tables), *kind.derived_tables)
)


@with_flags(DataOptions, OutputOptions, only="seed out figures overwrite")
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_A [RUN_B]",
            help="Two profiles, fine-tuning runs or probe runs. For two sets of runs, put vs "
            "between them: a0 a1 a2 vs b0 b1 b2. A folder of finetune --seeds is a set, and alone "
            "it is compared with its controls.",
        ),
    ],
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="In place of RUN_B: compare the groups that this column of inputs.csv gives.",
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Inputs with one value of this column share a source, and stay in one fold. "
            "With none, only copies do.",
            show_default="inputs that share a passage",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Find where two runs or sets differ (B minus A), or which heads tell groups apart."""
    from curvgraph.runs.folder import output_folder

    figure_formats(options["figures"])  # A wrong format is refused before the work is done.
    choices: Any = {"by": by, "cluster": cluster, "seed": options.pop("seed")}
    comparison = cg.compare(*_sides_of(runs), **choices)
    folder = comparison.save(output_folder(options.pop("out"), "comparison"), **options)
    comparison._summary().print(folder)


def _sides_of(words: list[str]) -> list[Any]:
    """Split the command's folders into A and B."""
    if len(words) <= 2:
        return list(words)
    if words.count("vs") != 1:
        raise CurvgraphError("To compare sets of runs, put vs between them: a0 a1 vs b0 b1.")
    middle = words.index("vs")
    return [words[:middle], words[middle + 1 :]]


def _examples_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Examples", show_default="as many as fit")


def _again_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Running the model again", show_default=False)


@with_flags(OutputOptions, only="figures")
def plot(
    run: Run,
    show: Annotated[
        str | None,
        _examples_option(
            "Put the graphs of these inputs on the page, and no others, as in 2,17. If a profile "
            "lacks them, its model runs on them again."
        ),
    ] = None,
    layers: Annotated[
        str | None,
        _examples_option("Put only the graphs of these layers on the page, as in 0,3-5."),
    ] = None,
    heads: Annotated[
        str | None,
        _again_option(
            "Solve these heads along the whole of the long inputs of --show, as in 3.7,5.0 for "
            "LAYER.HEAD."
        ),
    ] = None,
    model: Annotated[str | None, _again_option("The run's model, if it has moved.")] = None,
    data: Annotated[Path | None, _again_option("The run's data, if it has moved.")] = None,
    trust_remote_code: Annotated[
        bool,
        typer.Option(
            "--trust-remote-code",
            help="Let the checkpoint's own code run.",
            rich_help_panel="Running the model again",
        ),
    ] = False,
    **options: Any,
) -> None:
    """Draw a finished run's figures and page again, as SVG or PDF, or with further inputs."""
    from curvgraph.profiling.redrawing import add_graphs, inputs_without_graphs
    from curvgraph.runs.result import open_result, redraw

    if not figure_formats(options["figures"]):
        raise CurvgraphError("--figures none draws nothing: give png, svg or pdf.")
    chosen_inputs = None if show is None else read_inputs("show", show)
    chosen_layers = read_numbers("layers", layers)
    chosen_heads = None if heads is None else read_heads("heads", heads)
    folder = run.expanduser()
    result = open_result(folder)
    if chosen_inputs and isinstance(result, cg.Report):
        lacking = inputs_without_graphs(result, chosen_inputs)
        inputs_to_run = chosen_inputs if chosen_heads else lacking
        if inputs_to_run:
            given = {"model": model, "data": data, "trust_remote_code": trust_remote_code}
            given = {name: value for name, value in given.items() if value}
            result = add_graphs(result, folder, inputs_to_run, chosen_heads, **given, **options)
    elif chosen_heads:
        raise CurvgraphError("--heads solves heads on an input of a profile: give one, and --show.")
    redraw(result, folder, options["figures"], chosen_inputs, chosen_layers)
    print(f"Drew {folder / 'figures'} and {folder / 'report.html'}")


def methods(run: Run) -> None:
    """Print a paragraph on a run's method, with its settings and references, for a paper."""
    from curvgraph.reporting.terminal import print_paragraph
    from curvgraph.runs.result import open_result

    print_paragraph(open_result(run.expanduser()).methods())


def _graphml_option(help: str, **details: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="GraphML", **details)


def export(
    run: Run,
    table: Annotated[
        str | None,
        typer.Option(
            help=f"One of the run's tables: {', '.join(_TABLE_NAMES)}.", show_default="the first"
        ),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="The file's format.", show_default="that of --out, or csv")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The file, or - for standard output.", show_default="RUN-TABLE.FORMAT"),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    layer: Annotated[int | None, _graphml_option("The head's layer.")] = None,
    head: Annotated[int | None, _graphml_option("The head.")] = None,
    stack: Annotated[str | None, _graphml_option("Its stack, if there are several.")] = None,
    input: Annotated[int | None, _graphml_option("The input.", show_default="the first")] = None,
    window: Annotated[int, _graphml_option("The window, in a model like Swin.")] = 0,
) -> None:
    """Write one table of a run as CSV, Parquet or JSON, or a graph as GraphML."""
    from curvgraph.networks.result import NetworkReport
    from curvgraph.runs.graphml import write_graphml
    from curvgraph.runs.result import open_result
    from curvgraph.runs.tables import write_table

    suffix = out.suffix.lower().removeprefix(".") if out else ""
    file_format = format or suffix or "csv"
    known_formats = get_args(Format)
    if file_format not in known_formats or (suffix in known_formats and suffix != file_format):
        raise CurvgraphError(
            f"{out} does not suit the format: end it in .csv, .parquet, .json or .graphml to match."
        )
    stem = run.resolve().name
    run = run.expanduser()
    if file_format != "graphml":
        if window or {layer, head, stack, input} != {None}:
            raise CurvgraphError("A table is exported whole: choose a head with --format graphml.")
        result = open_result(run)
        table = table or next(iter(result._tables))
        rows = result._table(table)
        write = partial(write_table, rows, format=file_format)
        _write_export(write, f"{len(rows):,} rows", f"{stem}-{table}.{file_format}", out, overwrite)
        return
    result = open_result(run)
    if isinstance(result, NetworkReport):
        graph = result._graph()
        contents = f"{graph.number_of_edges():,} edges"
        _write_export(partial(write_graphml, graph), contents, f"{stem}.graphml", out, overwrite)
        return
    # For a run of another kind, `Report.load` raises an error that says why it is no profile.
    report = result if isinstance(result, cg.Report) else cg.Report.load(run)
    if layer is None or head is None or table not in (None, "edges"):
        raise CurvgraphError("GraphML holds one head's edges: give --layer and --head, no --table.")
    graph = report.graph(layer, head, stack=stack, input=input, window=window)
    contents = f"{graph.number_of_edges():,} edges (of --edges {report.record.edges})"
    name = f"{stem}-input{graph.graph['input']}-layer{layer}-head{head}.graphml"
    _write_export(partial(write_graphml, graph), contents, name, out, overwrite)


def _write_export(
    write: Callable[[BinaryIO], None],
    contents: str,
    default_name: str,
    out: Path | None,
    overwrite: bool,
) -> None:
    """Write to `out`, or to the file `default_name` in that folder or the current one."""
    from curvgraph.runs.commits import replace_file

    if out == Path("-"):
        write(sys.stdout.buffer)
        return
    if out is None:
        path = Path(default_name)
    elif out.is_dir():
        path = out / default_name
    else:
        path = out
    if path.exists() and not overwrite:
        raise CurvgraphError(f"{path} exists: choose another file with --out, or pass --overwrite.")
    replace_file(path, write)
    print(f"Wrote {contents} to {path}")
