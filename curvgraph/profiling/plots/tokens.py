"""One head's curvature on the words or patches of one input."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from rich.cells import cell_len

from curvgraph.reporting.canvas import (
    COLOURS,
    MISSING,
    SCALE,
    WIDE,
    ReportFigure,
    label,
    new_figure,
)
from curvgraph.reporting.examples import JsonObject, open_thumbnail, tokens_of
from curvgraph.reporting.phrases import head_name

_LINE_LENGTH = 80  # in characters of a monospaced font
_LINE_INCHES = 0.27
_EDGES_LISTED = 3


def tokens(example: JsonObject, view: JsonObject) -> ReportFigure:
    """Colour each word or patch by its curvature, and name the lowest edges in the title."""
    layout = example["layouts"][view["layout"]]
    curvature = np.array(view["curvature"], float)
    lowest_edges = view["lowest"][:_EDGES_LISTED]
    is_picture = bool(example["image"] and layout["grid"])
    texts = tokens_of(layout)["texts"][layout["start"] :][: len(curvature)]
    lines = [] if is_picture else _wrap_words([label(text, 24) for text in texts])
    size = (5.2, 6.2) if is_picture else (WIDE, 1.5 + _LINE_INCHES * len(lines))
    with new_figure(1, 1, size) as (figure, axes):
        axis = axes[0, 0]
        if is_picture:
            _draw_patches(axis, example["image"], layout, curvature, lowest_edges)
        else:
            _draw_words(axis, lines, curvature)
        lowest = "; ".join(_describe_edge(texts, edge) for edge in lowest_edges)
        figure.suptitle(f"{head_name(view)}, input {example['input']}")
        axis.set_title(f"Lowest: {lowest}" if lowest else "No edges", size=8)
        axis.set_axis_off()
        figure.colorbar(
            ScalarMappable(SCALE, COLOURS),
            ax=axis,
            location="bottom",
            aspect=40,
            fraction=0.3,
            extend="min" if (curvature < -1).any() else "neither",
            label="Token curvature",
        )
    return figure


def _describe_edge(texts: Sequence[str], edge: Sequence[Any]) -> str:
    """An edge's two tokens and its curvature. A token that is not shown goes by its stored name."""
    source_place, target_place, source_name, target_name, curvature = edge
    source = texts[source_place] if source_place >= 0 else source_name
    target = texts[target_place] if target_place >= 0 else target_name
    return f"{label(source, 12)} ↔ {label(target, 12)} {curvature:.2f}"


def _wrap_words(words: Sequence[str]) -> list[list[tuple[int, str]]]:
    """Lines of words, each with the column that it starts in."""
    lines: list[list[tuple[int, str]]] = [[]]
    column = 0
    for word in words:
        if column + cell_len(word) > _LINE_LENGTH:
            lines.append([])
            column = 0
        lines[-1].append((column, word))
        column += cell_len(word) + 1
    return lines


def _draw_words(axis: Axes, lines: list[list[tuple[int, str]]], curvature: np.ndarray) -> None:
    places = ((column, row, word) for row, line in enumerate(lines) for column, word in line)
    for (column, row, word), kappa in zip(places, curvature, strict=True):
        axis.text(
            column,
            row,
            word,
            family=["DejaVu Sans Mono", *mpl.rcParams["font.family"]],
            size=9,
            va="center",
            color="white" if abs(kappa) > 0.6 else "black",
            bbox={
                "facecolor": MISSING if np.isnan(kappa) else COLOURS(SCALE(kappa)),
                "pad": 2,
                "linewidth": 0,
            },
            in_layout=False,
        )
    axis.set(xlim=(-0.5, _LINE_LENGTH + 0.5), ylim=(len(lines) - 0.5, -0.5))


def _draw_patches(
    axis: Axes, image: str, layout: JsonObject, curvature: np.ndarray, lowest_edges: Sequence[Any]
) -> None:
    """Lay the patches' colours over the image in grey, and draw the lowest edges between them."""
    rows, columns = layout["grid"]
    cells = np.array(layout["cells"])
    is_patch = cells >= 0
    cell_curvature = np.full(rows * columns, np.nan)
    cell_curvature[cells[is_patch]] = curvature[is_patch]
    extent = (0, columns, rows, 0)
    picture = open_thumbnail(image).convert("L")
    axis.imshow(picture, cmap="gray", extent=extent)
    axis.imshow(
        cell_curvature.reshape(rows, columns),
        COLOURS,
        SCALE,
        alpha=0.65,
        extent=extent,
        interpolation="none",
    )
    for source_place, target_place, *_ in lowest_edges:
        ends = cells[[source_place, target_place]]
        if ends.min() >= 0:
            axis.plot(ends % columns + 0.5, ends // columns + 0.5, "o-", color="yellow", ms=3)
