"""The style that all figures share. Nothing here touches pyplot's state or the user's settings."""

import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from curvgraph.reporting import fitting
from curvgraph.reporting.fitting import FONT_SIZE, LINE, text_width
from curvgraph.reporting.phrases import printable

CURVATURE = "Curvature κ"
MEAN_CURVATURE = "Mean curvature κ"
MISSING = "#c8c8c8"
BLUE, ORANGE = "#0173b2", "#de8f05"
# Red is negative and blue positive, on the same scale in every figure.
COLOURS = mpl.colormaps["RdBu"]
SCALE = Normalize(-1, 1)
# Lines have the same hues, but are grey at 0, since a white line could not be seen.
LINE_COLOURS = LinearSegmentedColormap.from_list(
    "curvature_lines", ["#c4161c", "#f07c3c", "#a9a9a9", "#3f9be0", "#2142b8"]
)
# For a difference, orange is less and purple is more.
DIFFERENCES = mpl.colormaps["PuOr"]
# For an amount, which has no sign, dark is little and yellow is much.
AMOUNTS = mpl.colormaps["viridis"]
# These are the widths of figures in inches. Text is 6 pt when a narrow figure is scaled to a column
# of 3.25 inches, and 6.5 pt when a wide one is scaled to a page of 5.5 inches.
NARROW, WIDE = 4.3, 6.75

_STYLE: Any = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper"),
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize"), FONT_SIZE),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), FONT_SIZE),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "axes.titlepad"), 3),
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 2),
    **dict.fromkeys(("xtick.major.width", "ytick.major.width", "axes.linewidth"), 0.7),
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.constrained_layout.w_pad": 0.06,
    "figure.constrained_layout.h_pad": 0.05,
    "savefig.bbox": "standard",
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
# DejaVu Sans has no Chinese, Japanese or Korean, so it falls back on those of these fonts that the
# system has.
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Arial Unicode MS", "Hiragino Sans GB", "Microsoft YaHei"}
_STYLE["font.family"] = ["sans-serif", *sorted(_FALLBACK_FONTS & {*fontManager.get_font_names()})]
_METADATA_WITHOUT_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_DPI = 200
# With seven hues and eight shapes, no two of 56 series are alike.
_HUES = (BLUE, ORANGE, "#029e73", "#000000", "#cc78bc", "#56b4e9", "#a03a00")
_SHAPES = "osD^vPX*"
MANY_HEADS = 16
_MARGINS = np.array([1.0, 0.65])  # about what a panel's labels take of its width and height


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class ReportFigure(Figure):
    """A figure that shows itself in a notebook, although pyplot does not know of it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # These steps wait until the figure is laid out, since they need the panels' true sizes.
        self.when_laid_out: list[Callable[[], None]] = []

    def lay_out(self) -> None:
        if engine := self.get_layout_engine():
            with _styled():
                engine.execute(self)

    def encoded(self, format: str) -> bytes:
        """Return the figure as a file's bytes, just as it was last laid out.

        Left to itself, `savefig` would lay it out anew for each format.
        """
        file = io.BytesIO()
        engine = self.get_layout_engine()
        metadata = _METADATA_WITHOUT_DATE.get(format)
        with _styled():
            self.set_layout_engine(None)
            try:
                self.savefig(file, format=format, dpi=_DPI, metadata=metadata)
            finally:
                self.set_layout_engine(engine)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        self.lay_out()  # The user may have changed the figure.
        return self.encoded("png")


@contextmanager
def new_figure(
    rows: int, columns: int, panel: tuple[float, float], **sharing: Any
) -> Iterator[tuple[ReportFigure, Any]]:
    """Yield a figure and its grid of axes, and lay the figure out when the block ends.

    `panel` is the width and the height of one cell of the grid, in inches.
    """
    with _styled():
        size = panel[0] * columns, panel[1] * rows
        figure = ReportFigure(figsize=size, layout=ConstrainedLayoutEngine())
        FigureCanvasAgg(figure)
        axes = figure.subplots(rows, columns, squeeze=False, **sharing)
        for axis in axes.flat:
            width, height = estimated_size(axis)
            axis.xaxis.set_major_locator(_tick_locator(width / 0.45))
            axis.yaxis.set_major_locator(_tick_locator(height / 0.2))
        yield figure, axes
        figure.lay_out()
        were_wrapped = [fitting.wrap_labels(axis) for axis in figure.axes]
        if any(were_wrapped):
            figure.lay_out()
        while figure.when_laid_out:
            waiting_step = figure.when_laid_out.pop()
            waiting_step()
        fitting.rasterize_if_crowded(figure)


@contextmanager
def panels(
    count: int, most_columns: int, height: float, width: float = NARROW, **sharing: Any
) -> Iterator[tuple[ReportFigure, list[Axes]]]:
    """Yield a figure with `count` axes, in as many rows as they need.

    A figure of one column has this `width`, and a figure of several is `WIDE`.
    """
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    panel_width = width if columns == 1 else WIDE / columns
    with new_figure(rows, columns, (panel_width, height), **sharing) as (figure, axes):
        for unused in axes.flat[count:]:
            unused.remove()
        yield figure, list(axes.flat[:count])


def _tick_locator(count: float) -> MaxNLocator:
    """Fix the number of ticks, so that they stay those whose labels the layout made room for."""
    return MaxNLocator(int(np.clip(count, 3, 8)), steps=[1, 2, 5, 10])


def estimated_size(axis: Any) -> Any:
    """Estimate an axis's width and height in inches, before the figure is laid out."""
    rows, columns = axis.get_gridspec().get_geometry()
    panel = axis.figure.get_size_inches() / (columns, rows)
    return np.maximum(panel - _MARGINS, 0.55 * panel)  # Small panels share their labels.


def by_stack(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("stack", sort=False))


def label(text: str, length: int = 48) -> str:
    """Make a user's text printable, and shorten it in the middle if it is too long."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[-2 * length // 3 :]}"


def whole_ticks(axis: Axes) -> None:
    """Put the ticks of the x axis at whole numbers only."""
    axis.locator_params("x", integer=True, min_n_ticks=1)


def series(number: int) -> dict[str, Any]:
    """Return the style of one of several lines. Its marker tells it apart if its hue does not."""
    return {"color": _HUES[number % len(_HUES)], "marker": _SHAPES[number % len(_SHAPES)]}


def marker_size(axis: Axes, count: int) -> float:
    """Return a diameter in points at which `count` markers fit side by side."""
    width, _ = estimated_size(axis)
    return float(np.clip(0.8 * 72 * width / count, 1.5, 3.5))


def legend_below(figure: ReportFigure) -> None:
    """Add one legend for all panels, in as many columns as fit. The figure grows to hold it."""
    handles: dict[str, Any] = {}
    for axis in figure.axes:
        for handle, name in zip(*axis.get_legend_handles_labels(), strict=True):
            handles.setdefault(name, handle)
    if not handles:
        return
    column_width = max(map(text_width, handles)) + 0.5
    columns = max(int(figure.get_figwidth() / column_width), 1)
    rows = math.ceil(len(handles) / columns)
    figure.set_figheight(figure.get_figheight() + 1.3 * LINE * rows + 0.1)
    figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside lower center",
        ncols=math.ceil(len(handles) / rows),
        columnspacing=1.2,
    )


def colour_bar(mappable: ScalarMappable, axes: list[Any], name: str, **options: Any) -> None:
    """Add a colour bar beside these panels. It is as thin beside many panels as beside one."""
    rows = len({axis.get_subplotspec().rowspan.start for axis in axes})
    _, axis_height = estimated_size(axes[0])
    _, margin = _MARGINS
    height = rows * (axis_height + margin) - margin
    defaults = {"aspect": height / 0.09, "pad": 0.02, "ticks": _tick_locator(height / 0.25)}
    bar = axes[0].figure.colorbar(mappable, ax=axes, label=name, **(defaults | options))
    bar.outline.set_visible(False)


def layer_colours(layers: pd.Series) -> tuple[Colormap, Normalize]:
    return sns.color_palette("flare", as_cmap=True), Normalize(0, max(layers.max(), 1))


def layer_bar(axes: list[Axes], layers: pd.Series) -> None:
    """Add a colour bar that tells which colour is which layer."""
    colours, scale = layer_colours(layers)
    colour_bar(
        ScalarMappable(scale, colours),
        axes,
        "Layer",
        ticks=MaxNLocator(6, steps=[1, 2, 5, 10], integer=True),
    )


def head_dots(axis: Axes, x: pd.Series, y: pd.Series, layers: pd.Series) -> None:
    """Draw a dot for each head that has an `x`, in the colour of its layer."""
    colours, scale = layer_colours(layers)
    shades = colours(scale(layers[x.index].to_numpy()))
    style: Any = {"s": 14, "ec": "white", "lw": 0.3}
    if len(x) > 1000:
        style = {"s": 1.5, "lw": 0, "marker": "s"}
    axis.scatter(x, y, c=shades, **style)


def heatmap_size(heads: pd.DataFrame) -> tuple[float, float]:
    """Return the width and the height of a heatmap that has a row of the figure to itself."""
    width = NARROW if heads["head"].nunique() <= MANY_HEADS else WIDE
    height = float(np.clip(0.13 * heads.layer.nunique() + 0.9, 1.8, 5.5))
    return width, height


def small_heatmaps(heads: pd.DataFrame) -> tuple[int, float]:
    """Return how many heatmaps without numbers in their cells share a row, and their height."""
    columns = 3 if heads["head"].nunique() <= MANY_HEADS else 2
    return columns, float(np.clip(0.06 * heads.layer.nunique() + 1.3, 1.8, 3.8))


def heatmap(axis: Axes, grid: pd.DataFrame, colours: Any, scale: Normalize, rim: float) -> QuadMesh:
    """Draw a grid with its first row on top and its columns named.

    Cell k spans k to k + 1. `rim` is the width of the white lines between the cells.
    """
    mesh = axis.pcolormesh(
        np.ma.masked_invalid(grid.to_numpy(float)),
        cmap=colours,
        norm=Normalize(scale.vmin, scale.vmax),
        edgecolors="white" if rim else "none",
        linewidth=rim,
    )
    column_centres = np.arange(len(grid.columns)) + 0.5
    width, _ = estimated_size(axis)
    fitting.spaced_ticks(axis.xaxis, column_centres, list(grid.columns), width)
    axis.set_ylim(len(grid), 0)
    axis.spines[:].set_visible(False)
    axis.tick_params(left=False, bottom=False, length=0)
    return mesh


def head_heatmap(
    axis: Any,
    heads: pd.DataFrame,
    value: str,
    title: str | None,
    colours: Any = COLOURS,
    scale: Normalize = SCALE,
    annotated: bool = True,
    dotted: bool = False,
) -> pd.DataFrame:
    """Draw the column `value` as a grid of layers by heads, and return that grid.

    `title` labels the colour bar, and None leaves the bar out. With `annotated`, the cells show
    their numbers if those fit. With `dotted`, the significant cells get a dot.
    """
    grid = heads.pivot(index="layer", columns="head", values=value)
    mesh = heatmap(axis, grid, colours, scale, rim=0.4 if max(grid.shape) <= 40 else 0.0)
    row_centres = np.arange(len(grid)) + 0.5
    _, height = estimated_size(axis)
    fitting.spaced_ticks(axis.yaxis, row_centres, list(grid.index), height)
    if title is not None:
        is_below_scale = (grid < scale.vmin).any(axis=None)
        colour_bar(mesh, [axis], title, extend="min" if is_below_scale else "neither")
    # A head without a value is grey, and one that the layer lacks is blank.
    heads_without_value = heads[heads[value].isna()]
    missing_cells = cells_of(grid, heads_without_value)
    if len(heads_without_value):
        greyed = np.full(grid.shape, np.nan)
        greyed[missing_cells] = 0
        axis.pcolormesh(np.ma.masked_invalid(greyed), cmap=ListedColormap([MISSING]))
    dotted_cells = cells_of(grid, heads[heads.significant]) if dotted else None
    axis.figure.when_laid_out.append(
        partial(_mark_cells, mesh, annotated, missing_cells, dotted_cells)
    )
    axis.set(xlabel="Head", ylabel="Layer")
    return grid


def cells_of(grid: pd.DataFrame, heads: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each of these heads in a grid of layers by heads."""
    return grid.index.get_indexer(heads.layer), grid.columns.get_indexer(heads["head"])


def _mark_cells(mesh: Any, annotated: bool, missing_cells: Any, dotted_cells: Any) -> None:
    """Draw a heatmap's numbers if they fit, its crosses for missing values, and its dots."""
    axis = mesh.axes
    values = mesh.get_array()
    cell_width, cell_height = fitting.size_of(axis) / values.shape[::-1]
    texts = {}
    if annotated and cell_height >= FONT_SIZE / 72:
        texts = {cell: _short_number(value) for cell, value in np.ma.ndenumerate(values)}
    room_beside_text = 0.01 if dotted_cells is None else 0.16
    if max(map(text_width, set(texts.values())), default=0) + room_beside_text > cell_width:
        texts = {}
    ink_colours = np.full(values.shape, "black")
    is_dark = sns.utils.relative_luminance(mesh.to_rgba(values).reshape(-1, 4)) < 0.2
    ink_colours.flat[np.flatnonzero(is_dark)] = "white"
    for (row, column), text in texts.items():
        style = {"ha": "center", "va": "center_baseline", "color": ink_colours[row, column]}
        axis.text(column + 0.5, row + 0.5, text, in_layout=False, **style)
    size = min(0.6 * 72 * min(cell_width, cell_height), 3.5)
    # A missing value gets a cross, since grey alone could be taken for a pale red.
    missing_rows, missing_columns = missing_cells
    axis.scatter(missing_columns + 0.5, missing_rows + 0.5, size**2, "0.3", marker="x", lw=size / 6)
    if dotted_cells is not None:
        dot_rows, dot_columns = dotted_cells
        # A dot goes to the right of the cell's number, or in the middle if there is no number.
        offset = 1 - 0.05 / cell_width if texts else 0.5
        axis.scatter(dot_columns + offset, dot_rows + 0.5, size**2, ink_colours[dotted_cells], lw=0)


def _short_number(value: float) -> str:
    """Write two digits in the least room, as in .66, -.05, 1.0 and -12."""
    if abs(value) >= 0.995:
        return f"{value:.1f}" if abs(value) < 9.95 else f"{value:.0f}"
    return f"{value:z.2f}".replace("0.", ".")
