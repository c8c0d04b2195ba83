"""One head's graph on one input: arcs between tokens, or lines between an image's patches."""

import base64
import io
from collections.abc import Sequence
from itertools import groupby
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
from curvgraph.reporting.drawings import Drawing
from curvgraph.reporting.examples import JsonObject, tokens_of
from curvgraph.reporting.fitting import FONT_SIZE
from curvgraph.reporting.phrases import head_name

_INCHES_PER_TOKEN = 0.125
_TOKENS_BY_DEFAULT, _TOKENS_FROM_AFAR = 42, 3
_LABEL_LENGTH = 12
_THINNEST, _WIDEST = 0.3, 3.5


def graph(
    example: JsonObject, view: JsonObject, min_weight: float, tokens: Sequence[int] | None
) -> ReportFigure:
    """`tokens` are the positions to draw of a text. By default, as many as stay legible."""
    named, drawing = (
        tokens_of(example["layouts"][view["layout"]]),
        Drawing.unpacked(view["drawing"]),
    )
    is_picture = bool(example["image"] and named["grid"])
    if is_picture and tokens is not None:
        raise OptionError("tokens", tokens, "an image is drawn whole, so leave it out")
    nodes = drawing.nodes.ravel() if is_picture else _chosen_nodes(drawing, named, tokens)
    # A sketch has no weights.
    weights = drawing.weight if len(drawing.weight) else np.full(len(drawing.source), np.nan)
    is_within = np.isin(drawing.source, nodes) & np.isin(drawing.target, nodes)
    edges = np.flatnonzero(is_within & ~(weights < min_weight))
    edges = edges[np.argsort(weights[edges], kind="stable")]
    strongest = float(np.nan_to_num(weights[edges]).max(initial=0))
    ends = np.column_stack([drawing.source, drawing.target])[edges]
    at_nodes = np.full(len(named["texts"]), np.nan)
    at_nodes[drawing.nodes] = drawing.token_curvature

    width = max(0 if is_picture else _INCHES_PER_TOKEN * (len(nodes) + 6), 3.4)
    with new_figure(1, 1, (width, 4.5 if is_picture else 3.3)) as (figure, axes):
        axis = axes[0, 0]
        if is_picture:
            places = _patches(axis, example["image"], named)
            lines = places[ends]
        else:
            places = _tokens(axis, named, nodes)
            lines = _arcs(places[ends, 0])
        widths = _widths(weights[edges], strongest, is_picture)
        colours = LINE_COLOURS(SCALE(drawing.curvature[edges]))
        axis.add_collection(
            LineCollection(list(lines), colors=colours, linewidths=widths, capstyle="round"), False
        )
        shades = LINE_COLOURS.with_extremes(bad="white")(SCALE(at_nodes[nodes]))
        size = min(1200 / len(nodes), 6) if is_picture else 22
        axis.scatter(*places[nodes].T, size, shades, ec="0.2", lw=0.3, zorder=3, clip_on=False)
        axis.spines[:].set_visible(False)
        axis.set_yticks([])
        title = f"{head_name(view)}, input {example['input']}"
        if len(nodes) < named["n_tokens"]:
            title += f"\n{len(nodes)} of {named['n_tokens']:,} tokens"
        axis.set_title(title + ": no edges" * (not len(edges)), size=FONT_SIZE)
        _legends(figure, axis, strongest, is_picture, bool((drawing.curvature[edges] < -1).any()))
    return figure


def _chosen_nodes(drawing: Drawing, named: JsonObject, tokens: Sequence[int] | None) -> np.ndarray:
    if tokens is not None:
        nodes = np.array(tokens)
        if len(absent := np.setdiff1d(nodes, drawing.nodes)):
            kept = drawing.nodes.ravel()
            runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
            spans = ",".join(f"{own[0]}-{own[-1]}" if own[1:].size else str(*own) for own in runs)
            token = int(absent[0])
            raise OptionError("One of the tokens", token, f"this example keeps {spans}")
        return np.asarray(nodes)
    nodes = drawing.nodes[0]
    if len(nodes) <= _TOKENS_BY_DEFAULT + _TOKENS_FROM_AFAR:
        return np.asarray(nodes)
    answer = np.flatnonzero(np.array(named["segments"])[nodes] == "answer")
    start = min(max(answer[-1] + 1 - _TOKENS_BY_DEFAULT, 0), answer[0]) if len(answer) else 0
    near = nodes[start : start + _TOKENS_BY_DEFAULT]
    ends = np.column_stack([drawing.source, drawing.target])
    is_near = np.isin(ends, near)
    others, counts = np.unique(ends[~is_near & is_near[:, ::-1]], return_counts=True)
    return np.union1d(near, others[np.argsort(-counts, kind="stable")[:_TOKENS_FROM_AFAR]])


def _tokens(axis: Any, named: JsonObject, nodes: np.ndarray) -> np.ndarray:
    """Set the tokens in a row, with a gap where some are left out. Returns each one's place."""
    places = np.zeros((len(named["texts"]), 2))
    places[nodes, 0] = x = np.diff(nodes, prepend=nodes[:1]).clip(max=2).cumsum()
    texts = [label(named["texts"][node], _LABEL_LENGTH) for node in nodes]
    axis.set_xticks(x, texts, rotation=90 * any(text[1:] for text in texts), size=FONT_SIZE)
    axis.tick_params(length=0, pad=9)
    axis.set(xlim=(-0.7, x.max(initial=0) + 0.7), ylim=(0, 1.04))
    for gap in x[1:][np.diff(x) > 1]:
        axis.text(gap - 1, 0, "…", ha="center", va="baseline", size=FONT_SIZE)
    segments = [named["segments"][node] for node in nodes]
    below, styles = offset_copy(axis.transData, axis.figure, y=-6, units="points"), dict[str, Any]()
    runs = groupby(zip(segments, x, strict=True), lambda own: own[0])
    for name, run in (
        runs if len(set(segments)) > 1 and set(segments) != {"text", "template"} else ()
    ):
        span = [place for _, place in run]
        is_new = name not in styles
        style = styles.setdefault(name, _segment_style(name, len(styles)))
        line = Line2D([span[0] - 0.35, span[-1] + 0.35], [0, 0], transform=below, **style)
        line.set(clip_on=False, in_layout=False, label=name if is_new else None)
        axis.add_line(line)
    for text, segment in zip(axis.get_xticklabels(), segments, strict=True):
        text.set_fontweight("bold" if segment == "answer" else "normal")
    return places


def _segment_style(name: str, number: int) -> dict[str, Any]:
    if name == "answer":
        return {"color": ORANGE, "linewidth": 3, "solid_capstyle": "butt"}
    shade, dashes = ("0.1", "0.65")[number % 2], ("-", "-", ":", ":", "--", "--")[number % 6]
    return {"color": shade, "linewidth": 1.5, "linestyle": dashes, "solid_capstyle": "butt"}


def _arcs(ends: np.ndarray) -> np.ndarray:
    middle, half = ends.mean(1, keepdims=True), np.abs(np.diff(ends)) / 2
    angles = np.linspace(0, np.pi, 33)
    heights = (half / half.max(initial=0.5)) ** 0.6
    return np.stack([middle - half * np.cos(angles), heights * np.sin(angles)], -1)


def _patches(axis: Axes, image: str, named: JsonObject) -> np.ndarray:
    """Show the image, with the tokens that are no patches below it. Returns each one's place."""
    (rows, columns), cells = named["grid"], np.array(named["cells"])
    picture = Image.open(io.BytesIO(base64.b64decode(image)))
    axis.imshow(picture, alpha=0.45, extent=(0, columns, rows, 0))
    places = np.column_stack([cells % columns, cells // columns]) + 0.5
    others = np.flatnonzero(cells < 0)
    places[others, 0] = (np.arange(len(others)) + 0.5) * columns / max(len(others), 1)
    places[others, 1] = bottom = rows * (1.07 if len(others) else 1)
    texts = [label(named["texts"][node], _LABEL_LENGTH) for node in others]
    axis.set_xticks(places[others, 0], texts, size=FONT_SIZE, rotation=90 * (len(others) > 5))
    axis.tick_params(length=0, pad=4)
    axis.set(xlim=(0, columns), ylim=(bottom, 0))
    return np.asarray(places)


def _widths(weights: np.ndarray, strongest: float, is_picture: bool) -> np.ndarray:
    widths = _THINNEST + (_WIDEST - _THINNEST) * weights / (strongest or 1)
    return np.asarray(np.nan_to_num(widths, nan=1.5) * (0.6 if is_picture else 1))


def _legends(
    figure: ReportFigure, axis: Axes, strongest: float, is_picture: bool, is_cut: bool
) -> None:
    bar = figure.colorbar(
        ScalarMappable(SCALE, LINE_COLOURS),
        ax=axis,
        location="bottom",
        aspect=35,
        shrink=min(3 / figure.get_figwidth(), 0.9),
        pad=0.02,
        ticks=[-1, -0.5, 0, 0.5, 1],
        extend="min" if is_cut else "neither",
    )
    bar.set_label(CURVATURE, size=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    shares = (0.2, 0.9) if strongest else ()
    weights = np.unique([float(f"{strongest * share:.1g}") for share in shares])
    widths = _widths(weights, strongest, is_picture)
    handles: list[Any] = [
        Line2D([], [], color="0.4", linewidth=width, label=f"attention {weight:g}")
        for weight, width in zip(weights, widths, strict=True)
    ]
    if handles := handles + axis.get_legend_handles_labels()[0]:
        columns = int(figure.get_figwidth() / 1.25)
        options = {"ncols": columns, "fontsize": FONT_SIZE, "columnspacing": 1}
        figure.legend(handles=handles, loc="outside lower center", **options)
