"""Finding a map's edges in one pass, and among them the few that a shortest path may use.

The map is read in strips of eight tokens, each against all earlier tokens. An edge is left out if a
detour is shorter. A detour runs through the hub, which is the most attended token, or along the
tree in which each token hangs from its nearest earlier token. A long map may come tile by tile.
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
    load_strided,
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
    """A tile of a map, and what says whether a pair is an edge, and how long.

    The tile holds the attention between some consecutive tokens and all tokens up to the last of
    them. A whole map is one tile. Its arrays are float32 or float64.
    """

    sent: np.ndarray  # from each token of the tile
    received: np.ndarray  # to each token of the tile, from each token from `first_sender` on
    first: int  # the tile's first token
    first_sender: int  # Earlier tokens do not attend to the tile, as in a causal map.
    scale: np.ndarray  # the factor that makes each row sum to 1
    min_weight: float
    least: np.ndarray  # each token's threshold; an edge must reach that of one of its ends
    kind: int  # an index into LENGTH_KINDS


class EdgeList(NamedTuple):
    """Edges in the order in which the strips hold them."""

    later: np.ndarray
    earlier: np.ndarray
    length: np.ndarray


class Adjacency(NamedTuple):
    """Each node's edges, ordered by their other end. Dropping an edge moves `stop` down."""

    start: np.ndarray
    stop: np.ndarray
    other: np.ndarray
    length: np.ndarray


class Detours(NamedTuple):
    """The arrays in which detours are searched for, for one strip at a time."""

    direct: np.ndarray  # for each token, the lengths of its edges to the strip's eight tokens
    shortest: np.ndarray  # the same for the shortest known paths
    edge_lanes: np.ndarray  # for each token, a bit for each of those edges that exists
    parent: np.ndarray
    to_parent: np.ndarray
    to_hub: np.ndarray
    hub: int


@routine
def new_detours(hub_tile: Weights, hub: int) -> Detours:
    """Make the arrays for a map, given the tile that holds its hub."""
    n = len(hub_tile.scale)
    direct, shortest = aligned(n * WIDTH), aligned(n * WIDTH)
    to_parent, to_hub = aligned(padded(n)), aligned(padded(n))
    for j in range(hub):
        to_hub[j] = _length_of(hub_tile, hub, j)
    edge_lanes, parent = np.zeros(n, np.uint8), np.zeros(n, INDEX)
    return Detours(direct, shortest, edge_lanes, parent, to_parent, to_hub, hub)


@step
def weight_of(weights: Weights, i: Any, j: Any) -> float:
    """Return the mean of the normalised attention from i, a token of the tile, to j and back."""
    row, sender = np.uint64(np.int64(i) - weights.first), np.int64(j) - weights.first_sender
    both = weights.sent[row, np.uint64(j)] * weights.scale[np.uint64(i)]
    if sender >= 0:
        both += weights.received[np.uint64(sender), row] * weights.scale[np.uint64(j)]
    return float(both) / 2


@step
def strip_weights(weights: Weights, first: int, j: int) -> Any:
    """Return the weights between j and each token of a whole strip, as `weight_of` would."""
    row, width = first - weights.first, weights.sent.shape[1]
    both = widened(load_strided(weights.sent, row * width + j, width)) * load(weights.scale, first)
    if j >= weights.first_sender:
        offset = (j - weights.first_sender) * weights.received.shape[1] + row
        both = both + widened(load(weights.received, offset)) * splat(weights.scale[np.uint64(j)])
    return both * splat(0.5)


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
    """Return a mask of a whole map's edges, and an adjacency with at least the geodesic ones."""
    is_edge, kept_edges = scan_tile(weights, new_detours(weights, hub))
    return is_edge, adjacency_of(len(weights.scale), kept_edges)


@routine
def scan_tile(weights: Weights, detours: Detours) -> tuple[np.ndarray, EdgeList]:
    """Return a mask of the edges of a tile's tokens, and those of them that have no detour.

    Tiles must come in order, with the same `detours`, and begin at whole strips.
    """
    count = len(weights.sent)
    stop = weights.first + count
    is_edge = np.empty((count, stop), np.bool_)
    kept = np.empty((padded(count) // WIDTH, stop), np.uint8)  # a bit for each token of each strip
    size = _scan_strips(weights, detours, is_edge, kept)
    kept_edges = EdgeList(np.empty(size, INDEX), np.empty(size, INDEX), np.empty(size))
    _list_kept_edges(weights, kept, kept_edges)
    return is_edge, kept_edges


@routine
def adjacency_of(n: int, listed: EdgeList) -> Adjacency:
    """Enter each edge from both of its ends."""
    edges = new_adjacency(n, 2 * len(listed.length))
    for k in range(len(listed.length)):
        edges.stop[listed.later[k]] += 1
        edges.stop[listed.earlier[k]] += 1
    size = 0
    for node in range(n):
        degree = edges.stop[node]
        edges.start[node] = edges.stop[node] = size
        size += degree
    for k in range(len(listed.length)):
        i, j = listed.later[k], listed.earlier[k]
        for node, other in ((i, j), (j, i)):
            edges.other[edges.stop[node]] = other
            edges.length[edges.stop[node]] = listed.length[k]
            edges.stop[node] += 1
    return edges


@routine
def edge_mask(weights: Weights) -> np.ndarray:
    """Return a mask of the edges of a tile's tokens, without looking for detours."""
    count = len(weights.sent)
    is_edge = np.empty((count, weights.first + count), np.bool_)
    for row in range(count):
        for j in range(is_edge.shape[1]):
            is_edge[row, j] = _length_of(weights, weights.first + row, j) < np.inf
    return is_edge


@helper
def new_adjacency(n: int, size: int) -> Adjacency:
    start, stop = np.zeros(n, np.int64), np.zeros(n, np.int64)
    return Adjacency(start, stop, np.empty(size, INDEX), np.empty(size))


@step
def _scan_strips(weights: Weights, detours: Detours, is_edge: np.ndarray, kept: np.ndarray) -> int:
    """Mark the edges and those of them to keep, and count the kept ones."""
    tile_stop, size = is_edge.shape[1], 0
    for strip, first in enumerate(range(weights.first, tile_stop, WIDTH)):
        stop = min(first + WIDTH, tile_stop)
        _read_strip(weights, first, stop, detours)
        _mark_edges(weights.first, first, stop, detours.edge_lanes, is_edge)
        _hang_strip(first, stop, detours)
        _follow_detours(first, stop, detours)
        kept_of_strip = kept[strip]
        for j in range(stop):
            kept_lanes = below(
                load(detours.direct, j * WIDTH) * splat(TIE), load(detours.shortest, j * WIDTH)
            )
            kept_lanes &= -1 << max(j + 1 - first, 0)  # Each edge is taken from its later end.
            kept_of_strip[np.uint64(j)] = kept_lanes
            while kept_lanes:
                kept_lanes &= kept_lanes - 1
                size += 1
    return size


@step
def _read_strip(weights: Weights, first: int, stop: int, detours: Detours) -> None:
    """Fill `direct` and `edge_lanes` for the strip's tokens against every token before `stop`."""
    direct, infinity = detours.direct, splat(np.inf)
    # Vectors serve the default inverse lengths, from a whole strip to the tokens before it.
    in_vectors = first if weights.kind == 0 and stop - first == WIDTH else 0
    for j in range(in_vectors):
        weight = strip_weights(weights, first, j)
        least = smaller(load(weights.least, first), splat(weights.least[np.uint64(j)]))
        edge_lanes = below(splat(weights.min_weight), weight) & ~below(weight, least)
        lengths = splat(1.0) / larger(weight, splat(_TINY_WEIGHT))
        store(direct, j * WIDTH, where(edge_lanes, lengths, infinity))
        detours.edge_lanes[np.uint64(j)] = edge_lanes
    for j in range(in_vectors, stop):
        for i in range(first, first + WIDTH):
            direct[j * WIDTH + i - first] = _length_of(weights, i, j) if i < stop else np.inf
        detours.edge_lanes[j] = below(load(direct, j * WIDTH), infinity)


@step
def _mark_edges(
    tile_first: int, first: int, stop: int, edge_lanes: np.ndarray, is_edge: np.ndarray
) -> None:
    """Enter a strip's edges in its own rows of `is_edge`, and in the tile's earlier rows."""
    for lane in range(stop - first):
        row, bit = is_edge[first - tile_first + lane], np.uint8(1 << lane)
        for j in range(np.uint64(stop)):
            row[j] = edge_lanes[j] & bit != 0
    for j in range(tile_first, first):
        if stop - first == WIDTH:
            store_bits(is_edge[j - tile_first], first, edge_lanes[j])
        else:
            for i in range(first, stop):
                is_edge[j - tile_first, i] = is_edge[i - tile_first, j]


@step
def _hang_strip(first: int, stop: int, detours: Detours) -> None:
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
        if i > detours.hub:
            detours.to_hub[i] = detours.direct[detours.hub * WIDTH + i - first]
        by_parent = detours.to_hub[detours.parent[i]] + detours.to_parent[i]
        detours.to_hub[i] = min(detours.to_hub[i], by_parent)


@step
def _follow_detours(first: int, stop: int, detours: Detours) -> None:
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
def _list_kept_edges(weights: Weights, kept: np.ndarray, edges: EdgeList) -> None:
    size = 0
    for strip in range(len(kept)):
        first, kept_of_strip = weights.first + strip * WIDTH, kept[strip]
        for j in range(min(first + WIDTH, len(kept_of_strip))):
            kept_lanes = kept_of_strip[np.uint64(j)]
            for lane in range(WIDTH if kept_lanes else 0):
                if kept_lanes >> lane & 1:
                    edges.later[size], edges.earlier[size] = first + lane, j
                    edges.length[size] = _length_of(weights, first + lane, j)
                    size += 1
