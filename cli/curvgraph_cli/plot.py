"""curvgraph plot"""

from curvgraph import CurvgraphError
from curvgraph_cli import options


def plot(run: options.Run, figures: options.Figures = "png") -> None:
    """Draw a finished run's figures and page again, for instance as SVG or PDF."""
    from curvgraph.reporting.opening import open_page
    from curvgraph.reporting.page import add_pictures, figure_formats

    if not (formats := figure_formats(figures)):
        raise CurvgraphError("--figures none draws nothing: give png, svg or pdf.")
    folder = run.expanduser()
    add_pictures(open_page(folder), folder, formats)
    print(f"Drew {folder / 'figures'} and {folder / 'report.html'}")
