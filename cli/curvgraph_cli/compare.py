"""curvgraph compare"""

from pathlib import Path
from typing import Annotated

import typer

import curvgraph as cg
from curvgraph_cli import options
from curvgraph_cli.options import option


def compare(
    run_a: Annotated[Path, typer.Argument(metavar="RUN_A", help="A profile's folder.")],
    run_b: Annotated[Path, typer.Argument(metavar="RUN_B", help="Another, with the same spec.")],
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, option("Output", "The folder.", show_default="reports/comparison-TIME")
    ] = None,
    figures: options.Figures = "png",
    overwrite: options.Overwrite = False,
) -> None:
    """Find the heads and layers in which two profiles differ. Differences are B less A."""
    from curvgraph.reporting.folders import COMPARISON_FILE, default_folder, require_free_folder
    from curvgraph.reporting.page import figure_formats
    from curvgraph_cli.summary import print_comparison

    formats = figure_formats(figures)
    folder = (out or default_folder("comparison")).expanduser()
    require_free_folder(folder, COMPARISON_FILE, overwrite)
    comparison = cg.compare(run_a, run_b, seed=seed)
    print_comparison(comparison, comparison.save(folder, overwrite=overwrite, figures=formats))
