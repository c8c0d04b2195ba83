"""The figures of a graph from a file."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from curvgraph.reporting.canvas import (
    BLUE,
    CURVATURE,
    LINE_COLOURS,
    ORANGE,
    ReportFigure,
    label,
    new_figure,
)

_WIDTH = 5.5
_MOST_NODES, _MOST_EDGES, _MOST_NAMES, _MOST_NUMBERS = 1000, 20_000, 40, 15
_SMALLEST_NUMBERED = 0.025  # a disc's radius, as a share of the drawing
_INK = "#222222"
# In units of the room that a node takes: from a disc's rim to its nodes, and to the next disc.
_MARGIN, _GAP = 0.6, 0.9


def graph(edges: pd.DataFrame, nodes: pd.DataFrame, groups: str) -> ReportFigure:
    """The nodes that have edges, in a disc for each value of the column `groups`."""
    nodes = nodes[nodes.degree > 0]
    shown = nodes.nlargest(_MOST_NODES, "degree").sort_index().set_index("node")
    ends = np.column_stack([shown.index.get_indexer(edges[end]) for end in ("source", "target")])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(ends.min(1) >= 0))[:_MOST_EDGES]
    ends, curvature = ends[rows], edges.curvature.to_numpy()[rows]
    numbers, labels, sizes = np.unique(shown[groups], return_inverse=True, return_counts=True)
    centres, radii = _discs(sizes, labels[ends])
    places = centres[labels] + _within_discs(labels, ends) * (radii[labels, None] - _MARGIN)
    limit = max(float(np.quantile(np.abs(edges.curvature), 0.98)), 0.1)
    with new_figure(1, 1, (_WIDTH, _WIDTH)) as (figure, axes):
        axis, is_inside = axes[0, 0], np.equal(*labels[ends.T])
        width = np.clip(22 / np.sqrt(len(ends) + 1), 0.2, 1.8)
        # Many edges between groups pass under the discs, which would else be lost among them.
        between = 0 if len(places) > _MOST_NAMES else 2
        for chosen, layer, thinning in ((~is_inside, between, 0.7), (is_inside, 2, 1.0)):
            lines = LineCollection(
                list(places[ends[chosen]]),
                array=curvature[chosen],
                cmap=LINE_COLOURS,
                norm=Normalize(-limit, limit),
                linewidths=width * thinning,
                zorder=layer,
            )
            axis.add_collection(lines)
        axis.scatter(*places.T, np.clip(900 / len(places), 1.5, 16), _INK, lw=0, zorder=3)
        if len(sizes) > 1:
            _draw_discs(axis, centres[sizes > 1], radii[sizes > 1], numbers[sizes > 1])
        if len(places) <= _MOST_NAMES:
            _write_names(axis, shown.index, places)
        if len(ends) < len(edges):
            drawn = f"{len(ends):,} of {len(edges):,} edges"
            axis.set_title(f"{drawn}, among the {len(shown):,} best connected nodes")
        axis.set_aspect("equal", "datalim")
        axis.margins(0.04)
        axis.set_axis_off()
        below, above = curvature.min(initial=0) < -limit, curvature.max(initial=0) > limit
        extend = ("neither", "min", "max", "both")[int(below) + 2 * int(above)]
        style: Any = {"location": "bottom", "shrink": 0.6, "aspect": 30, "pad": 0.01}
        figure.colorbar(lines, label=CURVATURE, extend=extend, ticks=MaxNLocator(5), **style)
    for marks in axis.collections:  # Crowded marks lose it, but thin lines need it.
        marks.set_antialiased(True)
    return figure


def _write_names(axis: Axes, names: pd.Index, places: np.ndarray) -> None:
    """Above its node, or below it if an earlier name is in the way."""
    paper = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    style: Any = {"textcoords": "offset points", "ha": "center", "va": "center", "bbox": paper}
    room = np.ptp(places, axis=0).max() * np.array([0.15, 0.03])
    for k, name in enumerate(names):
        is_crowded = (np.abs(places[:k] - places[k]) < room).all(1).any()
        axis.annotate(label(name, 16), places[k], (0, -8 if is_crowded else 7), zorder=5, **style)


def _draw_discs(axis: Axes, centres: np.ndarray, radii: np.ndarray, numbers: np.ndarray) -> None:
    tag = {"boxstyle": "round,pad=0.2", "facecolor": _INK, "linewidth": 0}
    style: Any = {"ha": "center", "va": "center", "color": "white", "weight": "bold"}
    least = _SMALLEST_NUMBERED * max(axis.dataLim.size)
    for rank, k in enumerate(np.argsort(-radii, kind="stable")):
        axis.add_patch(Circle(centres[k], radii[k], fc=(1, 1, 1, 0.75), ec="#777777", lw=0.6))
        if rank < _MOST_NUMBERS and radii[k] > least:
            axis.text(
                centres[k, 0],
                centres[k, 1] + radii[k],
                str(numbers[k]),
                bbox=tag,
                zorder=4,
                **style,
            )


def _discs(sizes: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the largest group first, and each next one where it is nearest to those it is tied to."""
    radii = np.sqrt(sizes - 1) + _MARGIN
    ties = np.zeros((len(sizes),) * 2)
    np.add.at(ties, tuple(links.T), 1)
    # The free places lie on a sunflower's spiral, which is even and grows from the middle.
    turns = np.arange(1 << 13)
    free = (
        np.sqrt(turns / len(turns)) * 2.5 * np.linalg.norm(radii + _GAP) * np.exp(2.399963j * turns)
    )
    room, placed = np.full(len(free), np.inf), np.zeros(len(sizes), complex)
    for rank, group in enumerate(order := np.argsort(-sizes, kind="stable")):
        pulls = (ties[group] + ties[:, group])[order[:rank]]
        wanted = pulls @ placed[order[:rank]] / (2 * pulls.sum() or 1)
        is_free = room >= min(radii[group] + _GAP, room.max())
        placed[group] = free[is_free][np.abs(free[is_free] - wanted).argmin()]
        room = np.minimum(room, np.abs(free - placed[group]) - radii[group])
    return np.column_stack([placed.real, placed.imag]), radii


def _within_discs(labels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each group's own layout. Distances from its middle go by rank, so that it fills a disc."""
    places, inside = np.zeros((len(labels), 2)), ends[labels[ends[:, 0]] == labels[ends[:, 1]]]
    for group in np.flatnonzero(np.bincount(labels) > 1):
        own = nx.empty_graph((members := np.flatnonzero(labels == group)).tolist())
        own.add_edges_from(inside[labels[inside[:, 0]] == group].tolist())
        found = np.array(list(nx.spring_layout(own, seed=0).values()))
        spans = np.linalg.norm(found, axis=1).clip(1e-9)
        even = np.sqrt((spans.argsort().argsort() + 1) / len(members))
        places[members] = found * (even / spans)[:, None]
    return places


def histogram(edges: pd.DataFrame, nodes: pd.DataFrame) -> ReportFigure:
    curvature = edges.curvature.to_numpy()
    # Curvature has no lower bound, and one edge must not squeeze the others into a single bar.
    lowest = min(float(np.quantile(curvature, 0.002)), -2.0)
    is_cut, curvature = curvature.min() < lowest, curvature.clip(lowest)
    bins = np.linspace(min(curvature.min(), 0) - 0.02, max(curvature.max(), 0) + 0.02, 41)
    with new_figure(1, 1, (_WIDTH, 2.8)) as (figure, axes):
        axis = axes[0, 0]
        if "community" in nodes:
            of_node = nodes.set_index("node").community
            is_inside = of_node[edges.source].to_numpy() == of_node[edges.target].to_numpy()
            parts = [curvature[~is_inside], curvature[is_inside]]
            names = ["Between communities", "Inside a community"]
            axis.hist(parts, bins, stacked=True, color=[ORANGE, BLUE], label=names)
            figure.legend(loc="outside upper center", ncols=2)
        else:
            axis.hist(curvature, bins, color=BLUE)
        axis.axvline(0, color=_INK, linewidth=0.6)
        cut = f" (the first bar has all below {lowest:.3g})" if is_cut else ""
        axis.set(xlabel=CURVATURE + cut, ylabel="Edges")
        axis.locator_params("y", integer=True)
    return figure
