"""Preparing a dense graph once for the many transport problems that share it.

The trees (twigs) that hang from it are folded away, since their flows are known without a search.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.distances import next_hops
from curvgraph.geometry.solver.jit import kernel
from curvgraph.geometry.solver.simd import WIDTH, aligned, padded
from curvgraph.geometry.solver.simplex import SLACK, Blocks

_WORTH_FOLDING = 0.1  # as a share of the nodes
# Two tokens on one twig both have nearly all their mass beyond its stalk. The stalk's length
# multiplies the rounding of that mass, so it may only be this many times their distance.
_MAX_STALK_RATIO = 1e4
# Past this ratio of lengths, float64 potentials no longer resolve the short edges.
MAX_LENGTH_RATIO = 1e12
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Folded(NamedTuple):
    """Rows are those of the measures. The twigs' part of W1 is the L1 distance between rows."""

    core: np.ndarray  # the nodes that are left
    anchor: np.ndarray  # for each node, the number in `core` of the one that it hangs from
    masses: np.ndarray  # on each node of the core and all that hangs from it
    twigs: np.ndarray  # the mass beyond each edge that was taken off, times its length


def fold(lengths: np.ndarray, is_edge: np.ndarray, measures: np.ndarray) -> Folded:
    n = len(lengths)
    stem, room = np.arange(n), np.empty(n, np.int64)
    order = room[: _peel(lengths, is_edge, is_edge.sum(1), np.full(n, np.inf), stem, room)]
    if len(order) < max(_WORTH_FOLDING * n, 1):
        return unfolded(measures)
    masses, anchor = measures.T.copy(), np.arange(n)
    _gather(stem, order, masses, anchor)
    is_core = stem == np.arange(n)
    twigs = masses[order] * lengths[order, stem[order], None]
    number = np.cumsum(is_core) - 1
    return Folded(
        np.flatnonzero(is_core), number[anchor], in_lanes(masses[is_core].T), in_lanes(twigs.T)
    )


def unfolded(measures: np.ndarray) -> Folded:
    nodes = np.arange(len(measures))
    return Folded(nodes, nodes, in_lanes(measures), np.zeros((len(measures), 0)))


def in_lanes(rows: np.ndarray) -> np.ndarray:
    """Pad each row with zeros, to a whole number of SIMD vectors."""
    wide = np.zeros((len(rows), padded(rows.shape[1])))
    wide[:, : rows.shape[1]] = rows
    return wide


@kernel
def _peel(
    lengths: np.ndarray,
    is_edge: np.ndarray,
    degree: np.ndarray,
    shortest: np.ndarray,
    stem: np.ndarray,
    order: np.ndarray,
) -> int:
    """Remove leaves while that is safe, noting their order and what each hung from.

    `shortest` follows the shortest edge among all that hangs from each node.
    """
    size = 0
    for start in range(len(degree)):
        leaf = start
        while degree[leaf] == 1:
            above = 0
            while not (is_edge[leaf, above] and degree[above]):
                above += 1
            if lengths[leaf, above] > _MAX_STALK_RATIO * shortest[leaf]:
                break
            shortest[above] = min(shortest[above], shortest[leaf], lengths[leaf, above])
            stem[leaf], order[size], degree[leaf] = above, leaf, 0
            degree[above] -= 1
            leaf, size = above, size + 1
    return size


@kernel
def _gather(stem: np.ndarray, order: np.ndarray, masses: np.ndarray, anchor: np.ndarray) -> None:
    for leaf in order:
        own, above = masses[leaf], masses[stem[leaf]]
        for row in range(len(own)):
            above[row] += own[row]
    for rank in range(len(order) - 1, -1, -1):
        anchor[order[rank]] = anchor[stem[order[rank]]]


class TokenGraph(NamedTuple):
    """Dense (n, n) arrays. A length is infinite where there is no edge."""

    weights: np.ndarray
    lengths: np.ndarray
    measures: np.ndarray
    distances: np.ndarray
    is_edge: np.ndarray
    is_geodesic: np.ndarray


class MetricGraph(TokenGraph):
    """A graph on points whose distances are given for all pairs, and are not those of paths."""


class Network(NamedTuple):
    """What is left of a graph after folding its hanging trees, with the fields of `Folded`."""

    anchor: np.ndarray
    masses: np.ndarray
    twigs: np.ndarray
    lengths: np.ndarray
    distances: np.ndarray
    hops: np.ndarray
    blocks: Blocks


def build_network(graph: TokenGraph, whole: bool = False) -> Network:
    """With `whole` nothing is folded, since an optimal plan needs every node."""
    lengths, distances, is_geodesic = graph.lengths, graph.distances, graph.is_geodesic
    require_resolvable(lengths[is_geodesic])
    folded = unfolded(graph.measures) if whole else fold(lengths, is_geodesic, graph.measures)
    if len(folded.core) < len(lengths):
        lengths, distances, is_geodesic = (
            matrix.take(folded.core, 0).take(folded.core, 1)
            for matrix in (lengths, distances, is_geodesic)
        )
    hops = next_hops(lengths, distances)
    return Network(*folded[1:], lengths, distances, hops, _blocks(lengths, is_geodesic))


def require_resolvable(lengths: np.ndarray) -> None:
    if len(lengths) and lengths.max() > MAX_LENGTH_RATIO * lengths.min():
        raise CurvgraphError(
            f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart "
            "for an exact result: drop the longest edges (for attention, raise min_weight "
            "to 1e-12 or more)."
        )


def _blocks(lengths: np.ndarray, is_geodesic: np.ndarray) -> Blocks:
    n, groups = len(lengths), padded(len(lengths)) // WIDTH
    room = np.empty(n * groups, np.int64)
    chosen = room[: _cover(is_geodesic.copy(), np.zeros((n, groups), np.int8), room)]
    # Shuffled, so that each stretch of blocks holds edges from all over the graph.
    nodes, group = np.divmod(
        chosen[np.argsort(np.arange(len(chosen)) * _GOLDEN_RATIO % 1)], max(groups, 1)
    )
    blocks = Blocks(
        nodes.astype(INDEX), (group * WIDTH).astype(INDEX), aligned(len(chosen) * WIDTH, np.inf)
    )
    _fill(blocks, lengths, is_geodesic)
    return blocks


@kernel
def _cover(is_open: np.ndarray, counts: np.ndarray, chosen: np.ndarray) -> int:
    """Choose few blocks that hold every edge from one of its ends, the fullest first."""
    n, groups = counts.shape
    for node in range(n):
        for other in range(n):
            counts[node, other // WIDTH] += is_open[node, other]
    size = 0
    for least in range(WIDTH, 0, -1):
        for node in range(n):
            for group in range(groups):
                if counts[node, group] < least:
                    continue
                chosen[size], counts[node, group] = node * groups + group, 0
                size += 1
                for other in range(group * WIDTH, min((group + 1) * WIDTH, n)):
                    counts[other, node // WIDTH] -= is_open[node, other]
                    is_open[node, other] = is_open[other, node] = False
    return size


@kernel
def _fill(blocks: Blocks, lengths: np.ndarray, is_geodesic: np.ndarray) -> None:
    for block in range(len(blocks.node)):
        node, first = blocks.node[block], blocks.first[block]
        for lane in range(min(WIDTH, len(lengths) - first)):
            if is_geodesic[node, first + lane]:
                blocks.limits[block * WIDTH + lane] = SLACK * lengths[node, first + lane]
