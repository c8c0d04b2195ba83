"""Finding a map's edges in one pass, and among them the few that a shortest path may use.

The map is read in strips of eight tokens, each against all earlier tokens. An edge is left out if a
detour is shorter. A detour runs through the hub, which is the most attended token, or along the
tree in which each token hangs from its nearest earlier token.
"""

from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.jit import helper, routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    larger,
    load,
    padded,
    smaller,
    splat,
    store,
    store_bits,
    where,
    widened,
)

# A path that ties with an edge may come out shorter by a rounding error.
TIE = 1 - 1e-13
# The inverse of a smaller weight could overflow, and read as "no edge".
_TINY_WEIGHT = 1e-300
LENGTH_KINDS = ("inverse", "log", "hop")


class Weights(NamedTuple):
    """What is needed to compute a pair's weight, whether the pair is an edge, and its length."""

    attention: np.ndarray  # float32 or float64
    scale: np.ndarray  # the factor that makes each row sum to 1
    min_weight: float
    least: np.ndarray  # each token's threshold; an edge must reach that of one of its ends
    kind: int  # an index into LENGTH_KINDS


class Adjacency(NamedTuple):
    """Each node's edges, ordered by their other end. Dropping an edge moves `stop` down."""

    start: np.ndarray
    stop: np.ndarray
    other: np.ndarray
    length: np.ndarray


class _Detours(NamedTuple):
    """The arrays in which detours are searched for, for one strip at a time."""

    direct: np.ndarray  # for each token, the lengths of its edges to the strip's eight tokens
    shortest: np.ndarray  # the same for the shortest known paths
    parent: np.ndarray
    to_parent: np.ndarray
    to_hub: np.ndarray


@step
def weight_of(weights: Weights, i: Any, j: Any) -> float:
    """Return the mean of the normalised attention from i to j and from j to i."""
    i, j, attention = np.uint64(i), np.uint64(j), weights.attention
    return float(attention[i, j] * weights.scale[i] + attention[j, i] * weights.scale[j]) / 2


@step
def _length_of(weights: Weights, i: int, j: int) -> float:
    """Return the length of the edge between i and j, or infinity if there is no such edge."""
    weight = weight_of(weights, i, j)
    least_weight = min(weights.least[np.uint64(i)], weights.least[np.uint64(j)])
    if weights.kind == 0:
        length = 1 / max(weight, _TINY_WEIGHT)
    else:
        length = 1 - np.log(weight) if weights.kind == 1 else 1.0
    return length if (weight > weights.min_weight) & (weight >= least_weight) & (i != j) else np.inf


@routine
def find_edges(weights: Weights, hub: int) -> tuple[np.ndarray, Adjacency]:
    """Return a mask of all edges, and an adjacency that holds at least the geodesic ones."""
    n = len(weights.scale)
    is_edge, degree = np.empty((n, n), np.bool_), np.zeros(n, np.int64)
    kept = np.empty((padded(n) // WIDTH, n), np.uint8)  # a bit for each token of each strip
    direct, shortest = aligned(n * WIDTH), aligned(n * WIDTH)
    detours = _Detours(direct, shortest, np.zeros(n, INDEX), aligned(padded(n)), aligned(padded(n)))
    _scan_strips(weights, hub, detours, is_edge, kept, degree)
    edges = new_adjacency(n, degree.sum())
    for node in range(1, n):
        edges.start[node] = edges.stop[node] = edges.start[node - 1] + degree[node - 1]
    _list_kept_edges(weights, kept, edges)
    return is_edge, edges


@helper
def new_adjacency(n: int, size: int) -> Adjacency:
    start, stop = np.zeros(n, np.int64), np.zeros(n, np.int64)
    return Adjacency(start, stop, np.empty(size, INDEX), np.empty(size))


@step
def _scan_strips(
    weights: Weights,
    hub: int,
    detours: _Detours,
    is_edge: np.ndarray,
    kept: np.ndarray,
    degree: np.ndarray,
) -> None:
    """Mark the edges and those of them to keep, and count each node's kept edges."""
    n = len(degree)
    for first in range(0, n, WIDTH):
        stop = min(first + WIDTH, n)
        _read_strip(weights, first, stop, detours.direct, is_edge)
        _hang_strip(weights, hub, first, stop, detours)
        _follow_detours(first, stop, detours)
        for j in range(stop):
            kept_lanes = below(
                load(detours.direct, j * WIDTH) * splat(TIE), load(detours.shortest, j * WIDTH)
            )
            kept_lanes &= -1 << max(j + 1 - first, 0)  # Each edge is taken from its later end.
            kept[first // WIDTH, j] = kept_lanes
            for lane in range(stop - first if kept_lanes else 0):
                is_kept = kept_lanes >> lane & 1
                degree[first + lane] += is_kept
                degree[j] += is_kept


@step
def _read_strip(
    weights: Weights, first: int, stop: int, direct: np.ndarray, is_edge: np.ndarray
) -> None:
    """Fill `direct` and `is_edge` for the strip's tokens against every token before `stop`."""
    if weights.kind or stop - first < WIDTH:
        for j in range(stop):
            for i in range(first, first + WIDTH):
                direct[j * WIDTH + i - first] = _length_of(weights, i, j) if i < stop else np.inf
    else:
        _read_inverse_lengths(weights, first, direct)
    for lane in range(np.uint64(stop - first)):
        row = is_edge[np.uint64(first) + lane]
        for j in range(np.uint64(stop)):
            row[j] = direct[j * np.uint64(WIDTH) + lane] < np.inf
    for j in range(first):
        if stop - first == WIDTH:
            store_bits(is_edge[j], first, below(load(direct, j * WIDTH), splat(np.inf)))
        else:
            for i in range(first, stop):
                is_edge[j, i] = is_edge[i, j]


@step
def _read_inverse_lengths(weights: Weights, first: int, direct: np.ndarray) -> None:
    """Fill `direct` as `_length_of` would, but in vectors, for the default inverse lengths."""
    attention, stop = weights.attention, first + WIDTH
    for lane in range(np.uint64(WIDTH)):
        row, scale = attention[np.uint64(first) + lane], weights.scale[np.uint64(first) + lane]
        for j in range(np.uint64(stop)):
            direct[j * np.uint64(WIDTH) + lane] = row[j] * scale
    strip_least, infinity = load(weights.least, first), splat(np.inf)
    for j in range(stop):
        received = widened(load(attention[j], first)) * splat(weights.scale[j])
        weight = (load(direct, j * WIDTH) + received) * splat(0.5)
        edge_lanes = below(splat(weights.min_weight), weight)
        edge_lanes &= ~below(weight, smaller(strip_least, splat(weights.least[j])))
        store(
            direct,
            j * WIDTH,
            where(edge_lanes, splat(1.0) / larger(weight, splat(_TINY_WEIGHT)), infinity),
        )
    for lane in range(WIDTH):
        direct[(first + lane) * WIDTH + lane] = np.inf


@step
def _hang_strip(weights: Weights, hub: int, first: int, stop: int, detours: _Detours) -> None:
    """Give each token of the strip its parent, and a bound on its distance from the hub."""
    for i in range(first, stop):
        detours.to_parent[i] = np.inf
    for j in range(stop):
        if j < first and not below(load(detours.direct, j * WIDTH), load(detours.to_parent, first)):
            continue
        for i in range(max(first, j + 1), stop):
            length = detours.direct[j * WIDTH + i - first]
            if length < detours.to_parent[i]:
                detours.parent[i], detours.to_parent[i] = j, length
    for i in range(first, stop):
        detours.to_hub[i] = 0.0 if i == hub else _length_of(weights, i, hub)
        by_parent = detours.to_hub[detours.parent[i]] + detours.to_parent[i]
        detours.to_hub[i] = min(detours.to_hub[i], by_parent)


@step
def _follow_detours(first: int, stop: int, detours: _Detours) -> None:
    """Shorten the paths through the hub, then up the tree, and then down it."""
    shortest, to_hub = detours.shortest, load(detours.to_hub, first)
    for j in range(stop):
        by_hub = to_hub + splat(detours.to_hub[j])
        store(shortest, j * WIDTH, smaller(by_hub, load(detours.direct, j * WIDTH)))
    for j in range(stop - 1, 0, -1):
        _shorten_via(shortest, j, detours.parent[j], detours.to_parent[j])
    for j in range(1, stop):
        _shorten_via(shortest, detours.parent[j], j, detours.to_parent[j])


@step
def _shorten_via(shortest: np.ndarray, via: int, end: int, length: float) -> None:
    """Shorten the strip's paths to `end`, where going by way of `via` is shorter."""
    through = load(shortest, via * WIDTH) + splat(length)
    store(shortest, end * WIDTH, smaller(through, load(shortest, end * WIDTH)))


@step
def _list_kept_edges(weights: Weights, kept: np.ndarray, edges: Adjacency) -> None:
    """Write each kept edge into the adjacency, once from each of its ends."""
    for strip in range(len(kept)):
        for j in range(min((strip + 1) * WIDTH, kept.shape[1])):
            for lane in range(WIDTH if kept[strip, j] else 0):
                if kept[strip, j] >> lane & 1:
                    i = strip * WIDTH + lane
                    length = _length_of(weights, i, j)
                    for node, other in ((i, j), (j, i)):
                        edges.other[edges.stop[node]], edges.length[edges.stop[node]] = (
                            other,
                            length,
                        )
                        edges.stop[node] += 1
