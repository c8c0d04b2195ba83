"""curvgraph compare"""

from pathlib import Path
from typing import Annotated

import typer

import curvgraph as cg
from curvgraph_cli import options
from curvgraph_cli.options import option


def compare(
    run_a: Annotated[
        Path, typer.Argument(metavar="RUN_A", help="A profile's or a probe run's folder.")
    ],
    run_b: Annotated[Path, typer.Argument(metavar="RUN_B", help="Another of the same kind.")],
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, option("Output", "The folder.", show_default="reports/comparison-TIME")
    ] = None,
    figures: options.Figures = "png",
    overwrite: options.Overwrite = False,
) -> None:
    """Find where two profiles, or two probe runs, differ. Differences are B less A."""
    from curvgraph.reporting.folders import default_folder
    from curvgraph.reporting.page import figure_formats
    from curvgraph_cli.summary import print_comparison

    formats = figure_formats(figures)
    folder = (out or default_folder("comparison")).expanduser()
    comparison = cg.compare(run_a, run_b, seed=seed)
    print_comparison(comparison, comparison.save(folder, overwrite=overwrite, figures=formats))
