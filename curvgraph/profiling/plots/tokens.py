"""One head's curvature on the words or patches of one input."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from PIL import Image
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
from curvgraph.reporting.examples import JsonObject, tokens_of
from curvgraph.reporting.phrases import head_name

_LINE_LENGTH = 80  # in characters of a monospaced font
_LINE_INCHES = 0.27
_EDGES_LISTED = 3


def tokens(example: JsonObject, view: JsonObject) -> ReportFigure:
    layout = example["layouts"][view["layout"]]
    values = np.array(view["curvature"], float)
    is_picture = bool(example["image"] and layout["grid"])
    named = tokens_of(layout)
    texts = named["texts"][layout["start"] :][: len(values)]
    lines = [] if is_picture else _wrapped([label(text, 24) for text in texts])
    size = (5.2, 6.2) if is_picture else (WIDE, 1.5 + _LINE_INCHES * len(lines))
    with new_figure(1, 1, size) as (figure, axes):
        axis = axes[0, 0]
        if is_picture:
            _overlay(axis, example["image"], layout, values, view["lowest"][:_EDGES_LISTED])
        else:
            _words(axis, lines, values)
        lowest = "; ".join(
            f"{_end(texts, edge, 0)} ↔ {_end(texts, edge, 1)} {edge[-1]:.2f}"
            for edge in view["lowest"][:_EDGES_LISTED]
        )
        figure.suptitle(f"{head_name(view)}, input {example['input']}")
        axis.set_title(f"Lowest: {lowest}" if lowest else "No edges", size=8)
        axis.set_axis_off()
        figure.colorbar(
            ScalarMappable(SCALE, COLOURS),
            ax=axis,
            location="bottom",
            aspect=40,
            fraction=0.3,
            extend="min" if (values < -1).any() else "neither",
            label="Token curvature",
        )
    return figure


def _end(texts: Sequence[str], edge: Sequence[Any], end: int) -> str:
    """The text of an edge's token, or its label if it is not among those shown."""
    return label(texts[edge[end]] if edge[end] >= 0 else edge[2 + end], 12)


def _wrapped(words: Sequence[str]) -> list[list[tuple[int, str]]]:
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


def _words(axis: Axes, lines: list[list[tuple[int, str]]], values: np.ndarray) -> None:
    places = ((column, row, word) for row, line in enumerate(lines) for column, word in line)
    for (column, row, word), value in zip(places, values, strict=True):
        axis.text(
            column,
            row,
            word,
            family=["DejaVu Sans Mono", *mpl.rcParams["font.family"]],
            size=9,
            va="center",
            color="white" if abs(value) > 0.6 else "black",
            bbox={
                "facecolor": MISSING if np.isnan(value) else COLOURS(SCALE(value)),
                "pad": 2,
                "linewidth": 0,
            },
            in_layout=False,
        )
    axis.set(xlim=(-0.5, _LINE_LENGTH + 0.5), ylim=(len(lines) - 0.5, -0.5))


def _overlay(
    axis: Axes, image: str, layout: JsonObject, values: np.ndarray, lowest: Sequence[Any]
) -> None:
    rows, columns = layout["grid"]
    cells = np.array(layout["cells"])
    shown = np.full(rows * columns, np.nan)
    shown[cells[cells >= 0]] = values[cells >= 0]
    extent = (0, columns, rows, 0)
    picture = Image.open(io.BytesIO(base64.b64decode(image))).convert("L")
    axis.imshow(picture, cmap="gray", extent=extent)
    axis.imshow(
        shown.reshape(rows, columns),
        COLOURS,
        SCALE,
        alpha=0.65,
        extent=extent,
        interpolation="none",
    )
    for edge in lowest:
        if (ends := cells[list(edge[:2])]).min() >= 0:
            axis.plot(ends % columns + 0.5, ends // columns + 0.5, "o-", color="yellow", ms=3)
