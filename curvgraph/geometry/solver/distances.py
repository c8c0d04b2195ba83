"""Shortest paths from many sources, which also show more edges to be needless."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.edges import TIE, Adjacency, new_adjacency
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    load,
    padded,
    smaller,
    splat,
    store,
)

# Sources are searched from together, in two vectors.
_AT_ONCE = 2 * WIDTH


class _Search(NamedTuple):
    reach: np.ndarray  # each node's distances from the current sources
    is_due: np.ndarray  # whether a neighbour has come closer since the node's last turn
    row: np.ndarray  # of each node that has been a source, or -1


def distances_from(edges: Adjacency, sources: np.ndarray) -> np.ndarray:
    """A row for each source, padded with zeros to whole vectors.

    Edges are dropped from `edges` where a path is found to be shorter. Once every node has been a
    source, only the geodesic ones are left.
    """
    distances = np.empty((len(sources), padded(len(edges.start))))
    _search_all(edges, sources, distances)
    return distances


@routine
def _search_all(edges: Adjacency, sources: np.ndarray, distances: np.ndarray) -> None:
    """Bellman and Ford's method."""
    n = len(edges.start)
    search = _Search(aligned(n * _AT_ONCE), np.zeros(n, np.bool_), np.full(n, -1))
    for turn, first in enumerate(range(0, len(sources), _AT_ONCE)):
        current = sources[first : first + _AT_ONCE]
        _begin(current, distances, search)
        # Attention is often local, so that paths run along the text: sweep to and fro.
        direction = 1
        while _sweep(edges, search, direction):
            direction = -direction
        if turn & (turn - 1) == 0:  # The first sources find the most.
            _drop_detoured(edges, search.reach)
        for lane, source in enumerate(current):
            search.row[source], row = first + lane, distances[first + lane]
            store(row, len(row) - WIDTH, splat(0.0))
        _keep(search.reach, n, distances[first : first + _AT_ONCE])
    _drop_longer_than_distance(edges, search.row, distances)


@step
def _begin(sources: np.ndarray, distances: np.ndarray, search: _Search) -> None:
    """Distances are symmetric, so those to the earlier sources are known."""
    for node in range(len(search.row)):
        store(search.reach, node * _AT_ONCE, splat(np.inf))
        store(search.reach, node * _AT_ONCE + WIDTH, splat(np.inf))
        search.is_due[node] = search.row[node] < 0
        if search.row[node] >= 0:
            own, known = search.reach[node * _AT_ONCE :], distances[search.row[node]]
            for lane in range(np.uint64(len(sources))):
                own[lane] = known[np.uint64(sources[lane])]
    for lane, source in enumerate(sources):
        search.reach[source * _AT_ONCE + lane] = 0.0


@step
def _sweep(edges: Adjacency, search: _Search, direction: int) -> bool:
    """Shorten each node's distances by way of its neighbours. Tell whether that gained anything."""
    reach, n, has_gained = search.reach, len(search.row), False
    for place in range(0 if direction > 0 else n - 1, n if direction > 0 else -1, direction):
        node, own = np.uint64(place), place * _AT_ONCE
        if not search.is_due[node] & (search.row[node] < 0):
            continue
        search.is_due[node] = False
        low, high = load(reach, own), load(reach, own + WIDTH)
        start, stop = np.uint64(edges.start[node]), np.uint64(edges.stop[node])
        for k in range(start, stop):
            other, length = edges.other[k] * _AT_ONCE, splat(edges.length[k])
            low = smaller(load(reach, other) + length, low)
            high = smaller(load(reach, other + WIDTH) + length, high)
        if below(low, load(reach, own)) | below(high, load(reach, own + WIDTH)):
            store(reach, own, low)
            store(reach, own + WIDTH, high)
            has_gained = True
            for k in range(start, stop):
                search.is_due[edges.other[k]] = True
    return has_gained


@step
def _keep(reach: np.ndarray, n: int, rows: np.ndarray) -> None:
    """Transpose, in pieces that stay in the cache."""
    for start in range(0, n, 8 * WIDTH):
        for lane in range(np.uint64(len(rows))):
            for node in range(np.uint64(start), np.uint64(min(start + 8 * WIDTH, n))):
                rows[lane, node] = reach[node * np.uint64(_AT_ONCE) + lane]


@step
def _drop_detoured(edges: Adjacency, reach: np.ndarray) -> None:
    """Drop the edges that are longer than the way through one of the current sources."""
    for node in range(len(edges.start)):
        low, high = load(reach, node * _AT_ONCE), load(reach, node * _AT_ONCE + WIDTH)
        kept = np.uint64(edges.start[node])
        for k in range(kept, np.uint64(edges.stop[node])):
            other, length = edges.other[k], edges.length[k]
            edges.other[kept], edges.length[kept] = other, length
            detours = smaller(
                low + load(reach, other * _AT_ONCE), high + load(reach, other * _AT_ONCE + WIDTH)
            )
            kept += np.uint64(not below(detours, splat(length * TIE)))
        edges.stop[node] = kept


@step
def _drop_longer_than_distance(edges: Adjacency, row: np.ndarray, distances: np.ndarray) -> None:
    for node in range(len(edges.start)):
        kept = edges.start[node]
        for k in range(kept, edges.stop[node]):
            other, length = np.int64(edges.other[k]), edges.length[k]
            edges.other[kept], edges.length[kept] = other, length
            # From the same end in both directions, so that rounding cannot split them.
            source, end = (node, other) if row[node] > row[other] else (other, node)
            kept += row[source] < 0 or distances[row[source], end] >= length * TIE
        edges.stop[node] = kept


@routine
def among(edges: Adjacency, distances: np.ndarray, nodes: np.ndarray) -> Adjacency:
    """The edges of the least graph that keeps the shortest paths from `nodes` to all its nodes.

    `distances` has a row for each of `nodes`.
    """
    n, size = len(edges.start), len(nodes)
    kept, is_kept = np.zeros(n, np.int64), np.zeros(n, np.bool_)
    for place in range(size):
        kept[place], is_kept[nodes[place]] = nodes[place], True
    place = 0
    while place < size:
        node, place = kept[place], place + 1
        for k in range(edges.start[node], edges.stop[node]):
            other = edges.other[k]
            if not is_kept[other] and _leads_to(distances, other, node, edges.length[k]):
                kept[size], is_kept[other], size = other, True, size + 1
    left, size = new_adjacency(n, len(edges.other)), 0
    for node in range(n):
        left.start[node] = size
        for k in range(edges.start[node], edges.stop[node]):
            if is_kept[node] and is_kept[edges.other[k]]:
                left.other[size], left.length[size], size = (
                    edges.other[k],
                    edges.length[k],
                    size + 1,
                )
        left.stop[node] = size
    return left


@step
def _leads_to(distances: np.ndarray, via: int, node: int, length: float) -> bool:
    """Whether a shortest path from some source ends with this edge, with room for rounding."""
    row = 0
    while row < len(distances) and distances[row, via] + length > distances[row, node] * (1 + 1e-9):
        row += 1
    return row < len(distances)


@routine
def nearest_lengths(edges: Adjacency) -> np.ndarray:
    """Each node's shortest edge, or 0 if it has none, padded to whole vectors."""
    nearest = aligned(padded(len(edges.start)))
    for node in range(len(edges.start)):
        least = np.inf
        for k in range(edges.start[node], edges.stop[node]):
            least = min(least, edges.length[k])
        nearest[node] = least if least < np.inf else 0.0
    return nearest


def listed(edges: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """Each edge in both directions, as its first node and its place in the adjacency's arrays."""
    degree = edges.stop - edges.start
    nodes = np.repeat(np.arange(len(degree)), degree)
    return nodes, np.arange(len(nodes)) + (edges.stop - degree.cumsum())[nodes]
