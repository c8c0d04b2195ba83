"""Making a figure fit: its labels beside their axes, and its marks into a small vector file."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

FONT_SIZE = 8
LINE = 1.2 * FONT_SIZE / 72  # the height of a line of text, in inches like all lengths here
_OVERHANG = 0.1  # how much longer than its axis a label may be
_MOST_VECTOR_MARKS = 1500
# A mark takes about 170 bytes of an SVG, and so do seven corners of a path.
_CORNERS_PER_MARK = 7


def text_width(text: str, size: Any = FONT_SIZE) -> float:
    """Return the width of the text's widest line, in inches."""
    font = FontProperties(family=["DejaVu Sans"], size=size)
    extents = (
        text_to_path.get_text_width_height_descent(line, font, ismath=False)
        for line in text.split("\n")
    )
    return float(max(width for width, _, _ in extents)) / 72


def size_of(axis: Any) -> Any:
    """Return an axis's current width and height, in inches."""
    return axis.bbox.size / axis.figure.dpi


def wrap_labels(axis: Axes) -> bool:
    """Wrap each title or label that is too long, which the layout does not. Tell if any was."""
    width, height = size_of(axis) + _OVERHANG
    has_changed = False
    for text, room in ((axis.title, width), (axis.xaxis.label, width), (axis.yaxis.label, height)):
        lines = text.get_text().split("\n")
        length = max(map(len, lines))
        while length > 6 and text_width(text.get_text(), text.get_fontsize()) > room:
            length -= 1
            has_changed = True
            text.set_text("\n".join(textwrap.fill(line, length) for line in lines))
    return has_changed


def spaced_ticks(axis: Axis, places: Any, names: Sequence[Any], room: float) -> None:
    """Label a tick at each of the places, or at as many evenly spaced ones as fit in `room`."""
    labels = list(map(str, names))
    is_vertical = axis.axis_name == "y"  # type: ignore[attr-defined]
    room_per_label = LINE if is_vertical else text_width(max(labels, key=len)) + 0.04

    def labels_fit(stride: int) -> bool:
        spacing = 1.5 if stride > 1 else 1
        return stride * room >= len(labels) * room_per_label * spacing

    round_steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(filter(labels_fit, round_steps))
    axis.set_ticks(np.asarray(places)[::step], labels[::step])


def rasterize_if_crowded(figure: Figure) -> None:
    """Turn the marks into pixels if there are very many, heatmaps' cells first. Text stays text."""
    artists = [artist for axis in figure.axes for artist in (*axis.collections, *axis.lines)]
    meshes = [
        artist for artist in artists if isinstance(artist, QuadMesh) and not artist.get_rasterized()
    ]
    other_artists = [artist for artist in artists if not isinstance(artist, QuadMesh)]
    other_marks = sum(map(_count_marks, other_artists))
    text_count = sum(len(axis.texts) for axis in figure.axes)
    crowded: list[Artist] = []
    if other_marks + text_count + sum(map(_count_marks, meshes)) > _MOST_VECTOR_MARKS:
        crowded.extend(meshes)
    if other_marks > _MOST_VECTOR_MARKS:
        crowded.extend(other_artists)
    for artist in crowded:
        # With antialiasing, the picture would be larger than the marks that it replaces.
        artist.set(rasterized=True, antialiased=False)


def _count_marks(artist: Any) -> float:
    """Estimate the size of an artist in an SVG, as a number of marks."""
    if isinstance(artist, QuadMesh):
        return int(np.ma.size(artist.get_array()))
    if isinstance(artist, Collection):
        paths = artist.get_paths()
        corners = sum(map(len, paths))
        return max(len(paths), np.size(artist.get_offsets()) / 2) + corners / _CORNERS_PER_MARK
    has_markers = artist.get_marker() not in ("", "None")
    return len(artist.get_xdata()) / (1 if has_markers else _CORNERS_PER_MARK)
