"""The style that all figures share. Nothing here touches pyplot's state or the user's settings."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

CURVATURE = "Curvature κ"
MEAN_CURVATURE = "Mean curvature κ"
MISSING = "#c8c8c8"
BLUE, ORANGE = "#0173b2", "#de8f05"
# Red is negative and blue positive, on the same scale in every figure.
COLOURS = mpl.colormaps["RdBu"]
SCALE = Normalize(-1, 1)

_STYLE: Any = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=1.1),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.05,
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans"],
    # Labels hold users' text, in which $ is not mathematics.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    # Text stays text in vector files, and the same figure gives the same bytes.
    "svg.fonttype": "none",
    "svg.hashsalt": "curvgraph",
    "pdf.fonttype": 42,
}
_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MOST_ANNOTATED_COLUMNS = 16


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class Sheet(Figure):
    """A figure that shows itself in a notebook, although pyplot does not know of it."""

    def encoded(self, format: str) -> bytes:
        file = io.BytesIO()
        with _styled():
            self.savefig(file, format=format, dpi=150, metadata=_NO_DATE.get(format))
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


@contextmanager
def sheet(
    rows: int, columns: int, panel: tuple[float, float], **sharing: Any
) -> Iterator[tuple[Sheet, Any]]:
    """A figure and its grid of axes. `panel` is the size of one, in inches."""
    with _styled():
        figure = Sheet(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
        FigureCanvasAgg(figure)
        yield figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def by_stack(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("stack", sort=False))


def label(text: str, length: int = 48) -> str:
    """Users' text on one line, without the characters that a vector file cannot hold."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[-2 * length // 3 :]}"


def whole_ticks(axis: Axes) -> None:
    axis.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def layer_colours(layers: pd.Series) -> tuple[Colormap, Normalize]:
    return sns.color_palette("flare", as_cmap=True), Normalize(0, max(layers.max(), 1))


def heatmap_size(heads: pd.DataFrame) -> tuple[float, float]:
    columns, rows = heads["head"].nunique(), heads.layer.nunique()
    return float(np.clip(0.42 * columns + 1.8, 3.6, 11)), float(np.clip(0.3 * rows + 1.1, 2.4, 10))


def head_heatmap(
    axis: Axes,
    heads: pd.DataFrame,
    value: str,
    title: str,
    colours: Any = COLOURS,
    scale: Normalize = SCALE,
    annotated: bool = True,
) -> pd.DataFrame:
    """Draw a column as layers by heads, and return that grid."""
    grid = heads.pivot(index="layer", columns="head", values=value)
    sns.heatmap(
        grid,
        ax=axis,
        cmap=colours,
        vmin=scale.vmin,
        vmax=scale.vmax,
        annot=annotated and grid.shape[1] <= _MOST_ANNOTATED_COLUMNS,
        fmt=".2f",
        annot_kws={"size": 7},
        linewidths=0.5,
        cbar_kws={
            "label": title,
            "extend": "min" if (grid < scale.vmin).any(axis=None) else "neither",
        },
    )
    # A head without edges is grey, and one that the layer lacks is blank.
    for row, column in zip(*cells_of(grid, heads[heads[value].isna()]), strict=True):
        axis.add_patch(Rectangle((column, row), 1, 1, facecolor=MISSING, edgecolor="white"))
    axis.set(xlabel="Head", ylabel="Layer")
    axis.tick_params(length=0, labelrotation=0)
    return grid


def cells_of(grid: pd.DataFrame, heads: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return grid.index.get_indexer(heads.layer), grid.columns.get_indexer(heads["head"])
