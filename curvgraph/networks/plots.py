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
_MOST_NODES = 1000
_MOST_EDGES = 20_000
_MOST_NAMED_NODES = 40
_MOST_NUMBERED_DISCS = 15
_SMALLEST_NUMBERED_RADIUS = 0.025  # as a share of the drawing
_INK = "#222222"
# These two are in units of the room that a node takes.
_RIM_MARGIN = 0.6  # from a disc's rim to its nodes
_DISC_GAP = 0.9  # from a disc's rim to the next disc
# The ends of the colour bar that get an arrow, by whether any curvature is below and above it.
_COLOUR_BAR_ARROWS = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


def graph(edges: pd.DataFrame, nodes: pd.DataFrame, groups: str) -> ReportFigure:
    """Draw the nodes that have edges, in one disc for each value of the column `groups`."""
    nodes = nodes[nodes.degree > 0]
    drawn_nodes = nodes.nlargest(_MOST_NODES, "degree").sort_index().set_index("node")
    ends = np.column_stack(
        [drawn_nodes.index.get_indexer(edges[end]) for end in ("source", "target")]
    )
    rows = np.random.default_rng(0).permutation(np.flatnonzero(ends.min(1) >= 0))[:_MOST_EDGES]
    ends, curvature = ends[rows], edges.curvature.to_numpy()[rows]
    group_numbers, labels, sizes = np.unique(
        drawn_nodes[groups], return_inverse=True, return_counts=True
    )
    centres, radii = _place_discs(sizes, labels[ends])
    offsets = _place_within_discs(labels, ends) * (radii[labels, None] - _RIM_MARGIN)
    positions = centres[labels] + offsets
    limit = max(float(np.quantile(np.abs(edges.curvature), 0.98)), 0.1)
    with new_figure(1, 1, (_WIDTH, _WIDTH)) as (figure, axes):
        axis = axes[0, 0]
        is_inside = np.equal(*labels[ends.T])
        width = np.clip(22 / np.sqrt(len(ends) + 1), 0.2, 1.8)
        # In a large graph, the edges between groups pass under the discs, so as not to hide them.
        layer_between = 0 if len(positions) > _MOST_NAMED_NODES else 2
        for is_chosen, layer, thinning in ((~is_inside, layer_between, 0.7), (is_inside, 2, 1.0)):
            lines = LineCollection(
                list(positions[ends[is_chosen]]),
                array=curvature[is_chosen],
                cmap=LINE_COLOURS,
                norm=Normalize(-limit, limit),
                linewidths=width * thinning,
                zorder=layer,
            )
            axis.add_collection(lines)
        axis.scatter(*positions.T, np.clip(900 / len(positions), 1.5, 16), _INK, lw=0, zorder=3)
        if len(sizes) > 1:
            has_disc = sizes > 1
            _draw_discs(axis, centres[has_disc], radii[has_disc], group_numbers[has_disc])
        if len(positions) <= _MOST_NAMED_NODES:
            _write_names(axis, drawn_nodes.index, positions)
        if len(ends) < len(edges):
            edge_counts = f"{len(ends):,} of {len(edges):,} edges"
            axis.set_title(f"{edge_counts}, among the {len(drawn_nodes):,} best connected nodes")
        axis.set_aspect("equal", "datalim")
        axis.margins(0.04)
        axis.set_axis_off()
        any_below = bool(curvature.min(initial=0) < -limit)
        any_above = bool(curvature.max(initial=0) > limit)
        extend = _COLOUR_BAR_ARROWS[any_below, any_above]
        style: Any = {"location": "bottom", "shrink": 0.6, "aspect": 30, "pad": 0.01}
        figure.colorbar(lines, label=CURVATURE, extend=extend, ticks=MaxNLocator(5), **style)
    for marks in axis.collections:  # Crowded marks lose their antialiasing, but thin lines need it.
        marks.set_antialiased(True)
    return figure


def _write_names(axis: Axes, names: pd.Index, positions: np.ndarray) -> None:
    """Write each name above its node, or below it if an earlier name is in the way."""
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    style: Any = {"textcoords": "offset points", "ha": "center", "va": "center", "bbox": box}
    name_size = np.ptp(positions, axis=0).max() * np.array([0.15, 0.03])
    for k, name in enumerate(names):
        is_crowded = (np.abs(positions[:k] - positions[k]) < name_size).all(1).any()
        offset = (0, -8 if is_crowded else 7)
        axis.annotate(label(name, 16), positions[k], offset, zorder=5, **style)


def _draw_discs(axis: Axes, centres: np.ndarray, radii: np.ndarray, numbers: np.ndarray) -> None:
    """Draw the discs, and write their numbers on the largest."""
    box = {"boxstyle": "round,pad=0.2", "facecolor": _INK, "linewidth": 0}
    style: Any = {"ha": "center", "va": "center", "color": "white", "weight": "bold"}
    smallest_radius = _SMALLEST_NUMBERED_RADIUS * max(axis.dataLim.size)
    for rank, k in enumerate(np.argsort(-radii, kind="stable")):
        axis.add_patch(Circle(centres[k], radii[k], fc=(1, 1, 1, 0.75), ec="#777777", lw=0.6))
        if rank < _MOST_NUMBERED_DISCS and radii[k] > smallest_radius:
            axis.text(
                centres[k, 0],
                centres[k, 1] + radii[k],
                str(numbers[k]),
                bbox=box,
                zorder=4,
                **style,
            )


def _place_discs(sizes: np.ndarray, end_groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the radius of each group's disc.

    The largest group is placed first, and each next one near the groups that it shares edges with.
    `end_groups` has the groups at the two ends of each edge.
    """
    radii = np.sqrt(sizes - 1) + _RIM_MARGIN
    edge_counts = np.zeros((len(sizes),) * 2)
    np.add.at(edge_counts, tuple(end_groups.T), 1)
    # The possible centres are complex numbers on a sunflower's spiral, which is even and grows from
    # the middle.
    turns = np.arange(1 << 13)
    spots = (
        np.sqrt(turns / len(turns))
        * 2.5
        * np.linalg.norm(radii + _DISC_GAP)
        * np.exp(2.399963j * turns)
    )
    clearance = np.full(len(spots), np.inf)  # from each spot to the nearest disc
    centres = np.zeros(len(sizes), complex)
    order = np.argsort(-sizes, kind="stable")
    for rank, group in enumerate(order):
        placed = order[:rank]
        pulls = (edge_counts[group] + edge_counts[:, group])[placed]
        ideal_centre = pulls @ centres[placed] / (2 * pulls.sum() or 1)
        free_spots = spots[clearance >= min(radii[group] + _DISC_GAP, clearance.max())]
        centres[group] = free_spots[np.abs(free_spots - ideal_centre).argmin()]
        clearance = np.minimum(clearance, np.abs(spots - centres[group]) - radii[group])
    return np.column_stack([centres.real, centres.imag]), radii


def _place_within_discs(labels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each node's position in a unit disc, from a spring layout of its group alone.

    A node's distance from the middle goes by its rank, so that the group fills the disc.
    """
    positions = np.zeros((len(labels), 2))
    inside_edges = ends[labels[ends[:, 0]] == labels[ends[:, 1]]]
    for group in np.flatnonzero(np.bincount(labels) > 1):
        members = np.flatnonzero(labels == group)
        subgraph = nx.empty_graph(members.tolist())
        subgraph.add_edges_from(inside_edges[labels[inside_edges[:, 0]] == group].tolist())
        layout = np.array(list(nx.spring_layout(subgraph, seed=0).values()))
        distances = np.linalg.norm(layout, axis=1).clip(1e-9)
        even_distances = np.sqrt((distances.argsort().argsort() + 1) / len(members))
        positions[members] = layout * (even_distances / distances)[:, None]
    return positions


def histogram(edges: pd.DataFrame, nodes: pd.DataFrame) -> ReportFigure:
    """Draw the edges' curvatures, split into those inside and between any communities."""
    curvature = edges.curvature.to_numpy()
    # Curvature has no lower bound, and one edge must not squeeze the others into a single bar.
    lowest = min(float(np.quantile(curvature, 0.002)), -2.0)
    is_clipped = curvature.min() < lowest
    curvature = curvature.clip(lowest)
    bins = np.linspace(min(curvature.min(), 0) - 0.02, max(curvature.max(), 0) + 0.02, 41)
    with new_figure(1, 1, (_WIDTH, 2.8)) as (figure, axes):
        axis = axes[0, 0]
        if "community" in nodes:
            community_of = nodes.set_index("node").community
            is_inside = (
                community_of[edges.source].to_numpy() == community_of[edges.target].to_numpy()
            )
            parts = [curvature[~is_inside], curvature[is_inside]]
            names = ["Between communities", "Inside a community"]
            axis.hist(parts, bins, stacked=True, color=[ORANGE, BLUE], label=names)
            figure.legend(loc="outside upper center", ncols=2)
        else:
            axis.hist(curvature, bins, color=BLUE)
        axis.axvline(0, color=_INK, linewidth=0.6)
        remark = f" (the first bar has all below {lowest:.3g})" if is_clipped else ""
        axis.set(xlabel=CURVATURE + remark, ylabel="Edges")
        axis.locator_params("y", integer=True)
    return figure
