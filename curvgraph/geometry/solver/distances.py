"""Shortest paths on a dense graph in which few edges lie on one."""

import numpy as np

from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    larger,
    largest,
    load,
    padded,
    smaller,
    splat,
    store,
)

# A path that ties with an edge may come out shorter by a rounding error.
_TIE = 1e-13


@step
def _relax(distances: np.ndarray, node: int, via: int, length: float) -> bool:
    """Shorten a node's whole row by way of a neighbour, and tell whether that gained anything."""
    width, first_leg, gained = distances.shape[1], splat(length), splat(0.0)
    for start in range(0, width, WIDTH):
        before = load(distances, node * width + start)
        through = load(distances, via * width + start) + first_leg
        gained = larger(before - through, gained)
        store(distances, node * width + start, smaller(through, before))
    return bool(largest(gained) > 0)


@kernel
def _bellman_ford(
    lengths: np.ndarray, neighbours: np.ndarray, distances: np.ndarray, counters: np.ndarray
) -> None:
    """Sweep to and fro over the rows until none changes.

    An edge that is longer than some path is dropped, and the nearest neighbour shows most to be.
    So a sweep costs n for each geodesic edge, where Floyd and Warshall pay n for every pair.
    """
    n, degree, changed_at, visited_at = len(lengths), counters[0], counters[1], counters[2]
    clock, last_change = 0, 0
    while clock - last_change < 2 * n:
        turn = clock % (2 * n)
        node, kept = turn if turn < n else 2 * n - 1 - turn, 0
        own, clock = neighbours[node], clock + 1
        for k in range(degree[node]):
            via = own[k]
            length = lengths[node, via]
            if length <= distances[node, via] and length < np.inf:
                own[kept], kept = via, kept + 1
                if changed_at[via] >= visited_at[node] and _relax(distances, node, via, length):
                    changed_at[node] = last_change = clock
        degree[node], visited_at[node] = kept, clock


def shortest_distances(lengths: np.ndarray) -> np.ndarray:
    """`lengths` is symmetric, and infinite on the diagonal and where there is no edge."""
    n = len(lengths)
    distances = aligned(n * padded(n), np.inf).reshape(n, padded(n))
    distances[:, :n] = lengths
    np.fill_diagonal(distances, 0.0)
    if n:
        neighbours, nearest = np.tile(np.arange(n, dtype=np.uint16), (n, 1)), lengths.argmin(1)
        neighbours[:, 0], neighbours[np.arange(n), nearest] = nearest, 0
        counters = np.repeat([[n], [0], [0]], n, axis=1)
        _bellman_ford(np.ascontiguousarray(lengths), neighbours, distances, counters)
    return np.ascontiguousarray(distances[:, :n])


def geodesic_edges(lengths: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Mark the edges that are themselves a shortest path between their ends."""
    geodesic: np.ndarray = (lengths * (1 - _TIE) <= distances) & (lengths < np.inf)
    return np.asarray(geodesic | geodesic.T)


@kernel
def _find_next_hops(
    lengths: np.ndarray, distances: np.ndarray, hops: np.ndarray, best: np.ndarray
) -> None:
    n = len(lengths)
    for node in range(n):
        own, chosen = distances[node], hops[node]
        for end in range(n):
            best[end], chosen[end] = np.inf, node
        for via in range(n):
            length, onward = lengths[node, via], distances[via]
            if length * (1 - _TIE) > own[via] or length == np.inf:
                continue
            for end in range(n):
                # Each hop must come strictly closer, or rounding could close a loop.
                is_better = (length + onward[end] < best[end]) & (onward[end] < own[end])
                best[end] = length + onward[end] if is_better else best[end]
                chosen[end] = via if is_better else chosen[end]


def next_hops(lengths: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For each node and each end, the neighbour on the way; or the node itself if there is none."""
    hops = np.empty(lengths.shape, np.int32)
    _find_next_hops(lengths, distances, hops, np.empty(len(lengths)))
    return hops
