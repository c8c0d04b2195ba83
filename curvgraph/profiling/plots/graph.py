"""One head's graph on one input: arcs between tokens, or lines between an image's patches."""

import base64
import io
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from PIL import Image

from curvgraph.errors import OptionError
from curvgraph.reporting.canvas import (
    CURVATURE,
    LINE_COLOURS,
    ORANGE,
    SCALE,
    ReportFigure,
    label,
    new_figure,
)
from curvgraph.reporting.drawings import Drawing, is_in_segment
from curvgraph.reporting.examples import JsonObject, tokens_of
from curvgraph.reporting.fitting import FONT_SIZE
from curvgraph.reporting.phrases import as_ranges, head_name

_INCHES_PER_TOKEN = 0.125
_TOKENS_BY_DEFAULT = 42
_DISTANT_TOKENS = 3
_LABEL_LENGTH = 12
_THINNEST_LINE, _WIDEST_LINE = 0.3, 3.5


def graph(
    example: JsonObject, view: JsonObject, min_weight: float, tokens: Sequence[int] | None
) -> ReportFigure:
    """Draw one head's graph.

    For a text, `tokens` are the positions to draw. By default, as many are drawn as stay legible.
    """
    layout = tokens_of(example["layouts"][view["layout"]])
    drawing = Drawing.unpacked(view["drawing"])
    is_picture = bool(example["image"] and layout["grid"])
    if is_picture and tokens is not None:
        raise OptionError("tokens", tokens, "an image is drawn whole, so leave it out")
    if is_picture:
        nodes = drawing.nodes.ravel()
    elif tokens is None:
        nodes = _default_nodes(drawing, layout)
    else:
        nodes = _requested_nodes(drawing, layout, tokens)

    # A sketch has no weights.
    weights = drawing.weight if len(drawing.weight) else np.full(len(drawing.source), np.nan)
    is_within = np.isin(drawing.source, nodes) & np.isin(drawing.target, nodes)
    is_drawn = is_within & _is_solved_in_segment(drawing, layout) & ~(weights < min_weight)
    edges = np.flatnonzero(is_drawn)
    edges = edges[np.argsort(weights[edges], kind="stable")]
    top_weight = float(np.nan_to_num(weights[edges]).max(initial=0))
    ends = np.column_stack([drawing.source, drawing.target])[edges]
    token_curvature = np.full(len(layout["texts"]), np.nan)
    token_curvature[: len(drawing.all_token_curvature)] = drawing.all_token_curvature
    token_curvature[drawing.nodes] = drawing.token_curvature

    size = (3.4, 4.5) if is_picture else (max(_INCHES_PER_TOKEN * (len(nodes) + 6), 3.4), 3.3)
    with new_figure(1, 1, size) as (figure, axes):
        axis = axes[0, 0]
        if is_picture:
            places = _draw_picture(axis, example["image"], layout)
            lines = places[ends]
        else:
            places = _draw_tokens(axis, layout, nodes)
            lines = _arcs(places[ends, 0])
        widths = _line_widths(weights[edges], top_weight, is_picture)
        colours = LINE_COLOURS(SCALE(drawing.curvature[edges]))
        axis.add_collection(
            LineCollection(list(lines), colors=colours, linewidths=widths, capstyle="round"),
            autolim=False,
        )
        shades = LINE_COLOURS.with_extremes(bad="white")(SCALE(token_curvature[nodes]))
        dot_size = min(1200 / len(nodes), 6) if is_picture else 22
        axis.scatter(*places[nodes].T, dot_size, shades, ec="0.2", lw=0.3, zorder=3, clip_on=False)
        axis.spines[:].set_visible(False)
        axis.set_yticks([])
        title = f"{head_name(view)}, input {example['input']}"
        if len(nodes) < layout["n_tokens"]:
            title += f"\n{len(nodes)} of {layout['n_tokens']:,} tokens"
        if not len(edges):
            title += ": no edges"
        axis.set_title(title, size=FONT_SIZE)
        goes_below_scale = bool((drawing.curvature[edges] < -1).any())
        _draw_legends(figure, axis, top_weight, is_picture, goes_below_scale)
    return figure


def _is_solved_in_segment(drawing: Drawing, layout: JsonObject) -> np.ndarray:
    """Mark the edges that have a curvature and, if the run has a segment, belong to it."""
    is_solved = ~np.isnan(drawing.curvature)
    if "ends" not in layout:
        return np.asarray(is_solved)
    pairs = np.column_stack([drawing.source, drawing.target])
    return np.asarray(is_solved & is_in_segment(pairs, np.array(layout["ends"], bool)))


def _requested_nodes(drawing: Drawing, layout: JsonObject, tokens: Sequence[int]) -> np.ndarray:
    """The nodes at the positions `tokens`. Raises if the example does not keep one of them."""
    positions = np.array(layout.get("positions", range(len(layout["texts"]))))
    kept = positions if len(drawing.all_token_curvature) else positions[drawing.nodes.ravel()]
    absent = np.setdiff1d(tokens, kept)
    if len(absent):
        spans = as_ranges(kept.tolist())
        raise OptionError("One of the tokens", int(absent[0]), f"this example keeps {spans}")
    return np.asarray(positions.searchsorted(tokens))


def _default_nodes(drawing: Drawing, layout: JsonObject) -> np.ndarray:
    """The first tokens or those up to the answer, and the distant ones that they link to most."""
    nodes = drawing.nodes[0]
    if len(nodes) <= _TOKENS_BY_DEFAULT + _DISTANT_TOKENS:
        return np.asarray(nodes)
    answer = np.flatnonzero(np.array(layout["segments"])[nodes] == "answer")
    start = min(max(answer[-1] + 1 - _TOKENS_BY_DEFAULT, 0), answer[0]) if len(answer) else 0
    near = nodes[start : start + _TOKENS_BY_DEFAULT]
    ends = np.column_stack([drawing.source, drawing.target])[_is_solved_in_segment(drawing, layout)]
    is_near = np.isin(ends, near)
    other_end_is_near = is_near[:, ::-1]
    distant, counts = np.unique(ends[~is_near & other_end_is_near], return_counts=True)
    return np.union1d(near, distant[np.argsort(-counts, kind="stable")[:_DISTANT_TOKENS]])


def _draw_tokens(axis: Any, layout: JsonObject, nodes: np.ndarray) -> np.ndarray:
    """Set the tokens in a row, with a gap where some are left out. Returns each one's place."""
    x = np.diff(nodes, prepend=nodes[:1]).clip(max=2).cumsum()
    places = np.zeros((len(layout["texts"]), 2))
    places[nodes, 0] = x
    texts = [label(layout["texts"][node], _LABEL_LENGTH) for node in nodes]
    rotation = 90 if any(len(text) > 1 for text in texts) else 0
    axis.set_xticks(x, texts, rotation=rotation, size=FONT_SIZE)
    axis.tick_params(length=0, pad=9)
    axis.set(xlim=(-0.7, x.max(initial=0) + 0.7), ylim=(0, 1.04))
    for after_gap in x[1:][np.diff(x) > 1]:
        axis.text(after_gap - 1, 0, "…", ha="center", va="baseline", size=FONT_SIZE)
    segments = [layout["segments"][node] for node in nodes]
    if len(set(segments)) > 1 and set(segments) != {"text", "template"}:
        _underline_segments(axis, segments, x)
    for tick_label, segment in zip(axis.get_xticklabels(), segments, strict=True):
        tick_label.set_fontweight("bold" if segment == "answer" else "normal")
    return places


def _underline_segments(axis: Any, segments: Sequence[str], x: np.ndarray) -> None:
    """Draw a line below each run of tokens of one segment. The legend names each segment once."""
    below = offset_copy(axis.transData, axis.figure, y=-6, units="points")
    styles: dict[str, dict[str, Any]] = {}
    for name, run in groupby(zip(segments, x, strict=True), itemgetter(0)):
        span = [place for _, place in run]
        is_new = name not in styles
        if is_new:
            styles[name] = _segment_style(name, len(styles))
        line = Line2D([span[0] - 0.35, span[-1] + 0.35], [0, 0], transform=below, **styles[name])
        line.set(clip_on=False, in_layout=False, label=name if is_new else None)
        axis.add_line(line)


def _segment_style(name: str, number: int) -> dict[str, Any]:
    if name == "answer":
        return {"color": ORANGE, "linewidth": 3, "solid_capstyle": "butt"}
    shade = ("0.1", "0.65")[number % 2]
    dashes = ("-", "-", ":", ":", "--", "--")[number % 6]
    return {"color": shade, "linewidth": 1.5, "linestyle": dashes, "solid_capstyle": "butt"}


def _arcs(ends: np.ndarray) -> np.ndarray:
    """The points of an arc between each pair of places in the row. Longer arcs are higher."""
    middles = ends.mean(1, keepdims=True)
    radii = np.abs(np.diff(ends)) / 2
    angles = np.linspace(0, np.pi, 33)
    heights = (radii / radii.max(initial=0.5)) ** 0.6
    return np.stack([middles - radii * np.cos(angles), heights * np.sin(angles)], -1)


def _draw_picture(axis: Axes, image: str, layout: JsonObject) -> np.ndarray:
    """Show the image, and below it the tokens that are not patches. Returns each token's place."""
    rows, columns = layout["grid"]
    cells = np.array(layout["cells"])
    picture = Image.open(io.BytesIO(base64.b64decode(image)))
    axis.imshow(picture, alpha=0.45, extent=(0, columns, rows, 0))
    places = np.column_stack([cells % columns, cells // columns]) + 0.5
    others = np.flatnonzero(cells < 0)
    bottom = rows * (1.07 if len(others) else 1)
    places[others, 0] = (np.arange(len(others)) + 0.5) * columns / max(len(others), 1)
    places[others, 1] = bottom
    texts = [label(layout["texts"][node], _LABEL_LENGTH) for node in others]
    axis.set_xticks(places[others, 0], texts, size=FONT_SIZE, rotation=90 if len(others) > 5 else 0)
    axis.tick_params(length=0, pad=4)
    axis.set(xlim=(0, columns), ylim=(bottom, 0))
    return np.asarray(places)


def _line_widths(weights: np.ndarray, top_weight: float, is_picture: bool) -> np.ndarray:
    widths = _THINNEST_LINE + (_WIDEST_LINE - _THINNEST_LINE) * weights / (top_weight or 1)
    return np.asarray(np.nan_to_num(widths, nan=1.5) * (0.6 if is_picture else 1))


def _draw_legends(
    figure: ReportFigure, axis: Axes, top_weight: float, is_picture: bool, goes_below_scale: bool
) -> None:
    """Add the colour bar of curvature, and a legend of the lines' widths and the segments."""
    bar = figure.colorbar(
        ScalarMappable(SCALE, LINE_COLOURS),
        ax=axis,
        location="bottom",
        aspect=35,
        shrink=min(3 / figure.get_figwidth(), 0.9),
        pad=0.02,
        ticks=[-1, -0.5, 0, 0.5, 1],
        extend="min" if goes_below_scale else "neither",
    )
    bar.set_label(CURVATURE, size=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    shares = (0.2, 0.9) if top_weight else ()
    weights = np.unique([float(f"{top_weight * share:.1g}") for share in shares])
    widths = _line_widths(weights, top_weight, is_picture)
    handles: list[Any] = [
        Line2D([], [], color="0.4", linewidth=width, label=f"attention {weight:g}")
        for weight, width in zip(weights, widths, strict=True)
    ]
    segment_handles, _ = axis.get_legend_handles_labels()
    handles += segment_handles
    if handles:
        columns = int(figure.get_figwidth() / 1.25)
        options = {"ncols": columns, "fontsize": FONT_SIZE, "columnspacing": 1}
        figure.legend(handles=handles, loc="outside lower center", **options)
