"""Shortest paths from many sources. They also show which further edges can be dropped."""

from typing import Any, NamedTuple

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

# This many sources are searched from together, in two vectors.
_BATCH_SIZE = 2 * WIDTH
# The same path, summed in another order, may come out shorter by this factor.
_ROUNDING = 1 - 1e-15


class _Search(NamedTuple):
    reach: np.ndarray  # each node's distances from the current sources
    is_due: np.ndarray  # whether a neighbour has come closer since the node's last turn
    row: np.ndarray  # the row of distances of each node that has been a source, or -1


def distances_from(edges: Adjacency, sources: np.ndarray, hub: int = 0) -> np.ndarray:
    """Return a row of distances for each source, padded with zeros to whole vectors.

    An edge is dropped from `edges` where a path turns out to be shorter. Once every node has been a
    source, only the geodesic edges are left. If the `hub` is among the sources, the search is
    quick wherever shortest paths run through it.
    """
    distances = np.empty((len(sources), padded(len(edges.start))))
    _search_all(edges, sources, hub, distances)
    return distances


@routine
def _search_all(edges: Adjacency, sources: np.ndarray, hub: int, distances: np.ndarray) -> None:
    """Fill in `distances` by the Bellman-Ford method, for one batch of sources at a time."""
    n = len(edges.start)
    search = _Search(aligned(n * _BATCH_SIZE), np.zeros(n, np.bool_), np.full(n, -1))
    batch_count, hub_batch = -(-len(sources) // _BATCH_SIZE), 0
    for position in range(len(sources)):
        if sources[position] == hub:
            hub_batch = position // _BATCH_SIZE
    to_hub, by_lane = aligned(n, np.inf), aligned(_BATCH_SIZE)
    for turn in range(batch_count):
        first = (hub_batch + turn) % batch_count * _BATCH_SIZE
        batch = sources[first : first + _BATCH_SIZE]
        _start_search(edges, batch, distances, to_hub, by_lane, search)
        # Attention is often local, so that paths run along the text: sweep to and fro.
        direction = 1
        while _sweep(edges, search, direction):
            direction = -direction
        # Prune after turns 0, 1, 2, 4 and so on: the first sources expose the most detours.
        if turn & (turn - 1) == 0:
            _drop_detoured(edges, search.reach)
        for lane, source in enumerate(batch):
            search.row[source], row = first + lane, distances[first + lane]
            store(row, len(row) - WIDTH, splat(0.0))
        _copy_to_rows(search.reach, n, distances[first : first + _BATCH_SIZE])
        if not turn and search.row[hub] >= 0:
            to_hub = distances[search.row[hub]]
    _drop_longer_than_distance(edges, search.row, distances)


@step
def _start_search(
    edges: Adjacency,
    sources: np.ndarray,
    distances: np.ndarray,
    to_hub: np.ndarray,
    by_lane: np.ndarray,
    search: _Search,
) -> None:
    """Start from the paths through the hub, and make due the nodes that may find a shorter one.

    Distances are symmetric, so those to the earlier sources are already known. `by_lane` is scratch
    space.
    """
    reach = search.reach
    for lane in range(_BATCH_SIZE):
        by_lane[lane] = to_hub[sources[lane]] if lane < len(sources) else np.inf
    low, high = load(by_lane, 0), load(by_lane, WIDTH)
    for node in range(len(search.row)):
        offset, from_hub = node * _BATCH_SIZE, splat(to_hub[np.uint64(node)])
        store(reach, offset, low + from_hub)
        store(reach, offset + WIDTH, high + from_hub)
        if search.row[np.uint64(node)] >= 0:
            node_reach, known_distances = reach[offset:], distances[search.row[node]]
            for lane in range(np.uint64(len(sources))):
                node_reach[lane] = known_distances[np.uint64(sources[lane])]
            known_low, known_high = load(reach, offset), load(reach, offset + WIDTH)
            if _gains(known_low, low + from_hub) | _gains(known_high, high + from_hub):
                _make_neighbours_due(edges, node, search)
    for lane, source in enumerate(sources):
        reach[source * _BATCH_SIZE + lane] = 0.0
        _make_neighbours_due(edges, source, search)


@step
def _gains(new_distances: Any, old_distances: Any) -> int:
    """Return a bit for each distance that is shorter by more than a rounding error."""
    return int(below(new_distances, old_distances * splat(_ROUNDING)))


@step
def _make_neighbours_due(edges: Adjacency, node: int, search: _Search) -> None:
    for k in range(np.uint64(edges.start[node]), np.uint64(edges.stop[node])):
        search.is_due[edges.other[k]] = True


@step
def _sweep(edges: Adjacency, search: _Search, direction: int) -> bool:
    """Shorten each node's distances by way of its neighbours. Tell whether that gained anything."""
    reach, n, has_gained = search.reach, len(search.row), False
    for signed_node in range(0 if direction > 0 else n - 1, n if direction > 0 else -1, direction):
        node, offset = np.uint64(signed_node), signed_node * _BATCH_SIZE
        if not search.is_due[node] & (search.row[node] < 0):
            continue
        search.is_due[node] = False
        low, high = load(reach, offset), load(reach, offset + WIDTH)
        start, stop = np.uint64(edges.start[node]), np.uint64(edges.stop[node])
        for k in range(start, stop):
            other_offset, length = edges.other[k] * _BATCH_SIZE, splat(edges.length[k])
            low = smaller(load(reach, other_offset) + length, low)
            high = smaller(load(reach, other_offset + WIDTH) + length, high)
        if _gains(low, load(reach, offset)) | _gains(high, load(reach, offset + WIDTH)):
            store(reach, offset, low)
            store(reach, offset + WIDTH, high)
            has_gained = True
            _make_neighbours_due(edges, signed_node, search)
    return has_gained


@step
def _copy_to_rows(reach: np.ndarray, n: int, rows: np.ndarray) -> None:
    """Transpose `reach` into a row for each source, in pieces that stay in the cache."""
    for start in range(0, n, 8 * WIDTH):
        for lane in range(np.uint64(len(rows))):
            for node in range(np.uint64(start), np.uint64(min(start + 8 * WIDTH, n))):
                rows[lane, node] = reach[node * np.uint64(_BATCH_SIZE) + lane]


@step
def _drop_detoured(edges: Adjacency, reach: np.ndarray) -> None:
    """Drop the edges that are longer than the way through one of the current sources."""
    for node in range(len(edges.start)):
        low, high = load(reach, node * _BATCH_SIZE), load(reach, node * _BATCH_SIZE + WIDTH)
        kept_end = np.uint64(edges.start[node])
        for k in range(kept_end, np.uint64(edges.stop[node])):
            other, length = edges.other[k], edges.length[k]
            edges.other[kept_end], edges.length[kept_end] = other, length
            detours = smaller(
                low + load(reach, other * _BATCH_SIZE),
                high + load(reach, other * _BATCH_SIZE + WIDTH),
            )
            kept_end += np.uint64(not below(detours, splat(length * TIE)))
        edges.stop[node] = kept_end


@step
def _drop_longer_than_distance(edges: Adjacency, row: np.ndarray, distances: np.ndarray) -> None:
    """Drop the edges that are longer than the known distance between their ends."""
    for node in range(len(edges.start)):
        kept_end = edges.start[node]
        for k in range(kept_end, edges.stop[node]):
            other, length = np.int64(edges.other[k]), edges.length[k]
            edges.other[kept_end], edges.length[kept_end] = other, length
            # Both directions use the same end's distance, so that rounding cannot drop just one.
            source, end = (node, other) if row[node] > row[other] else (other, node)
            kept_end += row[source] < 0 or distances[row[source], end] >= length * TIE
        edges.stop[node] = kept_end


@routine
def among(
    edges: Adjacency, distances: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, Adjacency]:
    """Find the smallest subgraph that keeps the shortest paths from `nodes` to all its nodes.

    `distances` has a row for each of `nodes`. Return the subgraph's nodes in order, and its edges
    with the nodes numbered anew.
    """
    n, size, most_entries = len(edges.start), len(nodes), 0
    # A node's new number is -1 if it is left out. Until the search ends, it is 0 for all others.
    kept, new_numbers = np.zeros(n, np.int64), np.full(n, -1)
    for position in range(size):
        kept[position], new_numbers[nodes[position]] = nodes[position], 0
    position = 0
    while position < size:
        node, position = kept[position], position + 1
        most_entries += edges.stop[node] - edges.start[node]
        for k in range(edges.start[node], edges.stop[node]):
            other = edges.other[k]
            if new_numbers[other] < 0 and _leads_to(distances, other, node, edges.length[k]):
                kept[size], new_numbers[other], size = other, 0, size + 1
    size = 0
    for node in range(n):
        if new_numbers[node] == 0:
            kept[size], new_numbers[node], size = node, size, size + 1
    subgraph, entry = new_adjacency(size, most_entries), 0
    for number, node in enumerate(kept[:size]):
        subgraph.start[number] = entry
        for k in range(edges.start[node], edges.stop[node]):
            if new_numbers[edges.other[k]] >= 0:
                subgraph.other[entry] = new_numbers[edges.other[k]]
                subgraph.length[entry] = edges.length[k]
                entry += 1
        subgraph.stop[number] = entry
    return kept[:size], subgraph


@step
def _leads_to(distances: np.ndarray, via: int, node: int, length: float) -> bool:
    """Tell whether a shortest path from some source ends with this edge, allowing for rounding."""
    row = 0
    while row < len(distances) and distances[row, via] + length > distances[row, node] * (1 + 1e-9):
        row += 1
    return row < len(distances)


@routine
def nearest_lengths(edges: Adjacency) -> np.ndarray:
    """Return the length of each node's shortest edge, or 0 if none, padded to whole vectors."""
    nearest = aligned(padded(len(edges.start)))
    for node in range(len(edges.start)):
        shortest = np.inf
        for k in range(edges.start[node], edges.stop[node]):
            shortest = min(shortest, edges.length[k])
        nearest[node] = shortest if shortest < np.inf else 0.0
    return nearest


def listed(edges: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """List each edge in both directions, as its first node and its index in the adjacency."""
    degree = edges.stop - edges.start
    nodes = np.repeat(np.arange(len(degree)), degree)
    return nodes, np.arange(len(nodes)) + (edges.stop - degree.cumsum())[nodes]
