"""Fitting a figure to its room: labels to their axes, and marks to a small vector file."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

FONT_SIZE = 8
LINE = 1.2 * FONT_SIZE / 72  # in inches, as all lengths here
_OVERHANG = 0.1  # how much longer than its axis a label may be
# A mark takes about 170 bytes of an SVG, and so do seven corners of a path.
_MOST_MARKS, _CORNERS = 1500, 7


def text_width(text: str, size: Any = FONT_SIZE) -> float:
    font = FontProperties(family=["DejaVu Sans"], size=size)
    sizes = (text_to_path.get_text_width_height_descent(x, font, False) for x in text.split("\n"))
    return float(max(width for width, _, _ in sizes)) / 72


def size_of(axis: Any) -> Any:
    return axis.bbox.size / axis.figure.dpi


def wrap_labels(axis: Axes) -> bool:
    """Break a title or label that is too long, which the layout would not. Says if any was."""
    width, height = size_of(axis) + _OVERHANG
    has_changed = False
    for text, room in ((axis.title, width), (axis.xaxis.label, width), (axis.yaxis.label, height)):
        lines = text.get_text().split("\n")
        length = max(map(len, lines))
        while length > 6 and text_width(text.get_text(), text.get_fontsize()) > room:
            length, has_changed = length - 1, True
            text.set_text("\n".join(textwrap.fill(line, length) for line in lines))
    return has_changed


def spaced_ticks(axis: Axis, places: Any, names: Sequence[Any], room: float) -> None:
    """Name each of the places, or as many at even steps as there is room for."""
    labels = list(map(str, names))
    each = LINE if axis.axis_name == "y" else text_width(max(labels, key=len)) + 0.04  # type: ignore[attr-defined]
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(own for own in steps if own * room >= len(labels) * each * (1.5 if own > 1 else 1))
    axis.set_ticks(np.asarray(places)[::step], labels[::step])


def rasterize_if_crowded(figure: Figure) -> None:
    """Make pixels of the marks where there are very many, cells first. Text stays text."""
    marks = [own for axis in figure.axes for own in (*axis.collections, *axis.lines)]
    cells = [own for own in marks if isinstance(own, QuadMesh) and not own.get_rasterized()]
    others = [own for own in marks if not isinstance(own, QuadMesh)]
    count, texts = sum(map(_count, others)), sum(len(axis.texts) for axis in figure.axes)
    is_crowded = count + texts + sum(map(_count, cells)) > _MOST_MARKS
    for own in [*cells * is_crowded, *others * (count > _MOST_MARKS)]:
        # With smooth rims, the picture would be larger than the marks that it replaces.
        own.set(rasterized=True, antialiased=False)


def _count(marks: Any) -> float:
    if isinstance(marks, QuadMesh):
        return int(np.ma.size(marks.get_array()))
    if isinstance(marks, Collection):
        paths = marks.get_paths()
        return max(len(paths), np.size(marks.get_offsets()) / 2) + sum(map(len, paths)) / _CORNERS
    return len(marks.get_xdata()) / (_CORNERS if marks.get_marker() in ("", "None") else 1)
