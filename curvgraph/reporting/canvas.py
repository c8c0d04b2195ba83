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
# Curvature's own hues, but grey at 0: a white line could not be seen.
LINE_COLOURS = LinearSegmentedColormap.from_list(
    "curvature_lines", ["#c4161c", "#f07c3c", "#a9a9a9", "#3f9be0", "#2142b8"]
)
# Orange is less and purple more; and for what has no sign, dark is little and yellow much.
DIFFERENCES, AMOUNTS = mpl.colormaps["PuOr"], mpl.colormaps["viridis"]
# The widths of figures in inches. Text is 6 pt when the first is scaled to a column of 3.25 inches,
# and 6.5 pt when the second is scaled to a page's 5.5.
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
# DejaVu Sans has no Chinese, Japanese or Korean. Such a font of the system's stands behind it.
_FALLBACKS = {"Noto Sans CJK JP", "Arial Unicode MS", "Hiragino Sans GB", "Microsoft YaHei"}
_STYLE["font.family"] = ["sans-serif", *sorted(_FALLBACKS & {*fontManager.get_font_names()})]
_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_DPI = 200
# Seven hues and eight shapes, so that no two of 56 series are alike.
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
        self.when_laid_out: list[Callable[[], None]] = []  # what needs the panels' true sizes

    def lay_out(self) -> None:
        if engine := self.get_layout_engine():
            with _styled():
                engine.execute(self)

    def encoded(self, format: str) -> bytes:
        """The figure as it was last laid out. `savefig` would do that anew for each format."""
        file, engine = io.BytesIO(), self.get_layout_engine()
        with _styled():
            self.set_layout_engine(None)
            try:
                self.savefig(file, format=format, dpi=_DPI, metadata=_NO_DATE.get(format))
            finally:
                self.set_layout_engine(engine)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        self.lay_out()  # The user may have changed it.
        return self.encoded("png")


@contextmanager
def new_figure(
    rows: int, columns: int, panel: tuple[float, float], **sharing: Any
) -> Iterator[tuple[ReportFigure, Any]]:
    """A figure and its grid of axes, laid out at the end. `panel` is the size of one, in inches."""
    with _styled():
        size = panel[0] * columns, panel[1] * rows
        figure = ReportFigure(figsize=size, layout=ConstrainedLayoutEngine())
        FigureCanvasAgg(figure)
        axes = figure.subplots(rows, columns, squeeze=False, **sharing)
        for axis in axes.flat:
            width, height = room_of(axis)
            axis.xaxis.set_major_locator(_ticks(width / 0.45))
            axis.yaxis.set_major_locator(_ticks(height / 0.2))
        yield figure, axes
        figure.lay_out()
        if sum(map(fitting.wrap_labels, figure.axes)):
            figure.lay_out()
        while figure.when_laid_out:
            figure.when_laid_out.pop()()
        fitting.rasterize_if_crowded(figure)


@contextmanager
def panels(
    count: int, most_columns: int, height: float, width: float = NARROW, **sharing: Any
) -> Iterator[tuple[ReportFigure, list[Axes]]]:
    """So many axes, in as many rows as they need. One column has `width`, and more are `WIDE`."""
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    panel = width if columns == 1 else WIDE / columns, height
    with new_figure(rows, columns, panel, **sharing) as (figure, axes):
        for unused in axes.flat[count:]:
            unused.remove()
        yield figure, list(axes.flat[:count])


def _ticks(count: float) -> MaxNLocator:
    """Ticks that do not follow the layout, which has made room for their labels."""
    return MaxNLocator(int(np.clip(count, 3, 8)), steps=[1, 2, 5, 10])


def room_of(axis: Any) -> Any:
    """About how wide and high an axis will be, in inches, before it is laid out."""
    panel = axis.figure.get_size_inches() / axis.get_gridspec().get_geometry()[::-1]
    return np.maximum(panel - _MARGINS, 0.55 * panel)  # Small panels share their labels.


def by_stack(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("stack", sort=False))


def label(text: str, length: int = 48) -> str:
    """Users' text as it can be printed, shortened in the middle."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[-2 * length // 3 :]}"


def whole_ticks(axis: Axes) -> None:
    axis.locator_params("x", integer=True, min_n_ticks=1)


def series(number: int) -> dict[str, Any]:
    """The style of one of several lines. Its shape tells it apart where its hue does not."""
    return {"color": _HUES[number % len(_HUES)], "marker": _SHAPES[number % len(_SHAPES)]}


def marker_size(axis: Axes, count: int) -> float:
    """A diameter in points at which so many markers fit side by side."""
    return float(np.clip(0.8 * 72 * room_of(axis)[0] / count, 1.5, 3.5))


def legend_below(figure: ReportFigure) -> None:
    """One legend for all panels, in as many columns as fit. The figure grows by its height."""
    entries: dict[str, Any] = {}
    for axis in figure.axes:
        for handle, name in zip(*axis.get_legend_handles_labels(), strict=True):
            entries.setdefault(name, handle)
    if entries:
        columns = max(int(figure.get_figwidth() / (max(map(text_width, entries)) + 0.5)), 1)
        rows = math.ceil(len(entries) / columns)
        figure.set_figheight(figure.get_figheight() + 1.3 * LINE * rows + 0.1)
        figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=math.ceil(len(entries) / rows),
            columnspacing=1.2,
        )


def colour_bar(shown: ScalarMappable, axes: list[Any], name: str, **options: Any) -> None:
    """A bar beside these panels, which is as thin beside many as beside one."""
    rows = len({axis.get_subplotspec().rowspan.start for axis in axes})
    height = rows * (room_of(axes[0])[1] + _MARGINS[1]) - _MARGINS[1]
    options = {"aspect": height / 0.09, "pad": 0.02, "ticks": _ticks(height / 0.25)} | options
    bar = axes[0].figure.colorbar(shown, ax=axes, label=name, **options)
    bar.outline.set_visible(False)


def layer_colours(layers: pd.Series) -> tuple[Colormap, Normalize]:
    return sns.color_palette("flare", as_cmap=True), Normalize(0, max(layers.max(), 1))


def layer_bar(axes: list[Axes], layers: pd.Series) -> None:
    colours, scale = layer_colours(layers)
    colour_bar(
        ScalarMappable(scale, colours),
        axes,
        "Layer",
        ticks=MaxNLocator(6, steps=[1, 2, 5, 10], integer=True),
    )


def head_dots(axis: Axes, x: pd.Series, y: pd.Series, layers: pd.Series) -> None:
    """A dot for each head that has an `x`, in the colour of its layer."""
    colours, scale = layer_colours(layers)
    shades = colours(scale(layers[x.index].to_numpy()))
    style: Any = {"s": 14, "ec": "white", "lw": 0.3}
    axis.scatter(x, y, c=shades, **{"s": 1.5, "lw": 0, "marker": "s"} if len(x) > 1000 else style)


def heatmap_size(heads: pd.DataFrame) -> tuple[float, float]:
    """The size of a panel that has a row to itself."""
    height = float(np.clip(0.13 * heads.layer.nunique() + 0.9, 1.8, 5.5))
    return NARROW if heads["head"].nunique() <= MANY_HEADS else WIDE, height


def small_heatmaps(heads: pd.DataFrame) -> tuple[int, float]:
    """How many panels without numbers share a row, and their height."""
    columns = 3 if heads["head"].nunique() <= MANY_HEADS else 2
    return columns, float(np.clip(0.06 * heads.layer.nunique() + 1.3, 1.8, 3.8))


def heatmap(axis: Axes, grid: pd.DataFrame, colours: Any, scale: Normalize, rim: float) -> QuadMesh:
    """Draw a grid with its first row on top and its columns named. Cell k spans k to k + 1."""
    mesh = axis.pcolormesh(
        np.ma.masked_invalid(grid.to_numpy(float)),
        cmap=colours,
        norm=Normalize(scale.vmin, scale.vmax),
        edgecolors="white" if rim else "none",
        linewidth=rim,
    )
    places = np.arange(grid.shape[1]) + 0.5
    fitting.spaced_ticks(axis.xaxis, places, list(grid.columns), room_of(axis)[0])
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
    """Draw a column as layers by heads, and return that grid.

    The colour bar has the `title`, and None leaves it out. Cells are `annotated` where their
    numbers fit, and significant ones may be `dotted`.
    """
    grid = heads.pivot(index="layer", columns="head", values=value)
    mesh = heatmap(axis, grid, colours, scale, 0.4 * (max(grid.shape) <= 40))
    places = np.arange(len(grid)) + 0.5
    fitting.spaced_ticks(axis.yaxis, places, list(grid.index), room_of(axis)[1])
    if title is not None:
        is_cut = (grid < scale.vmin).any(axis=None)
        colour_bar(mesh, [axis], title, extend="min" if is_cut else "neither")
    # A head without a value is grey, and one that the layer lacks is blank.
    if len((missing := cells_of(grid, heads[heads[value].isna()]))[0]):
        greyed = np.full(grid.shape, np.nan)
        greyed[missing] = 0
        axis.pcolormesh(np.ma.masked_invalid(greyed), cmap=ListedColormap([MISSING]))
    dots = cells_of(grid, heads[heads.significant]) if dotted else None
    axis.figure.when_laid_out.append(partial(_mark_cells, mesh, annotated, missing, dots))
    axis.set(xlabel="Head", ylabel="Layer")
    return grid


def cells_of(grid: pd.DataFrame, heads: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return grid.index.get_indexer(heads.layer), grid.columns.get_indexer(heads["head"])


def _mark_cells(mesh: Any, annotated: bool, missing: Any, dots: Any) -> None:
    axis, values = mesh.axes, mesh.get_array()
    width, height = fitting.size_of(axis) / values.shape[::-1]
    numbers = {}
    if annotated and height >= FONT_SIZE / 72:
        numbers = {cell: _short(value) for cell, value in np.ma.ndenumerate(values)}
    beside = 0.01 if dots is None else 0.16
    if max(map(text_width, set(numbers.values())), default=0) + beside > width:
        numbers = {}
    inks = np.full(values.shape, "black")
    is_dark = sns.utils.relative_luminance(mesh.to_rgba(values).reshape(-1, 4)) < 0.2
    inks.flat[np.flatnonzero(is_dark)] = "white"
    for (row, column), text in numbers.items():
        style = {"ha": "center", "va": "center_baseline", "color": inks[row, column]}
        axis.text(column + 0.5, row + 0.5, text, in_layout=False, **style)
    size = min(0.6 * 72 * min(width, height), 3.5)
    # Grey alone could be taken for a pale red.
    axis.scatter(missing[1] + 0.5, missing[0] + 0.5, size**2, "0.3", marker="x", lw=size / 6)
    if dots is not None:
        x = dots[1] + (1 - 0.05 / width if numbers else 0.5)
        axis.scatter(x, dots[0] + 0.5, size**2, inks[dots], lw=0)


def _short(value: float) -> str:
    """Two digits in the least room, as in .66, -.05, 1.0 and -12."""
    if abs(value) >= 0.995:
        return f"{value:.1f}" if abs(value) < 9.95 else f"{value:.0f}"
    return f"{value:z.2f}".replace("0.", ".")
