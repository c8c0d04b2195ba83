"""The command that works on any graph."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from curvgraph.networks.options import FileOptions, FlowOptions, Forman, Walk
from curvgraph.options.common import OutputOptions
from curvgraph_cli.flags import DryRun, with_flags

_OPTION_GROUPS = FileOptions, Walk, FlowOptions, OutputOptions
_OPTION_NAMES = " ".join(
    field.name for group in _OPTION_GROUPS for field in fields(group) if field.name != "resume"
)


def _curvature_option(help: str, **details: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Curvature", **details)


@with_flags(*_OPTION_GROUPS, only=_OPTION_NAMES)
def graph(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="An edge list, an adjacency matrix, GraphML or the like."
        ),
    ],
    forman: Annotated[Forman, _curvature_option("The kind of Forman curvature.")] = "augmented",
    threads: Annotated[
        int | None, _curvature_option("How many cores to use.", show_default="all")
    ] = None,
    dry_run: DryRun = False,
    **options: Any,
) -> None:
    """Measure any graph's curvature, and find its communities by Ricci flow."""
    from curvgraph.networks.ollivier import CurvatureMethod
    from curvgraph.networks.reading.preview import preview_file
    from curvgraph.networks.run import analyse_file
    from curvgraph.parallel import thread_count
    from curvgraph.runs.folder import output_folder

    options["out"] = folder = output_folder(options["out"], file.stem)

    def fill_group(group: Any) -> Any:
        names = [field.name for field in fields(group) if field.name in options]
        return group(**{name: options[name] for name in names})

    reading, walk, flow_options, output = map(fill_group, _OPTION_GROUPS)
    if dry_run:
        print("\n".join(preview_file(file.expanduser(), reading)))
        return
    method = CurvatureMethod(walk, thread_count(threads))
    report = analyse_file(file.expanduser(), reading, method, flow_options, forman, output)
    report._summary().print(folder)
