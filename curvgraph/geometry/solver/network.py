"""Preparing a graph once for the many transport problems that share it.

The trees (twigs) that hang from it are folded away, since their flows are known without a search.
"""

import math
from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.edges import Adjacency, new_adjacency
from curvgraph.geometry.solver.jit import helper, routine, step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, padded, store
from curvgraph.geometry.solver.simplex import SLACK, Blocks

# Two tokens on one twig both have nearly all their mass beyond its stalk. The stalk's length
# multiplies the rounding of that mass, so it may only be this many times their distance.
_MAX_STALK_RATIO = 1e4
# Past this ratio of lengths, float64 potentials no longer resolve the short edges.
MAX_LENGTH_RATIO = 1e12
_GOLDEN_SECTION = (5**0.5 - 1) / 2


class Twigs(NamedTuple):
    """The nodes that were folded away, leaves first, and the edge by which each hangs."""

    node: np.ndarray
    stem: np.ndarray
    length: np.ndarray


class Network(NamedTuple):
    """The core that is left after folding. Its `edges` and `blocks` number the nodes anew."""

    core: np.ndarray  # the graph's number of each of its nodes
    anchor: np.ndarray  # for each node of the graph, the node of the core that it hangs from
    twigs: Twigs
    edges: Adjacency
    blocks: Blocks


class Folded(NamedTuple):
    """A row for each measure. The twigs' part of W1 is the L1 distance between their rows."""

    masses: np.ndarray  # on each node of the core and all that hangs from it
    twigs: np.ndarray  # the mass beyond each edge that was taken off, times its length


@routine
def build_network(edges: Adjacency, whole: bool) -> Network:
    """With `whole` nothing is folded, since an optimal plan needs every node."""
    n, degree = len(edges.start), edges.stop - edges.start
    twigs = Twigs(np.empty(n, INDEX), np.empty(n, INDEX), np.empty(n))
    size, is_folded = degree.sum(), np.zeros(n, np.bool_)
    for node in range(0 if whole else n):  # No mass reaches a node without edges.
        is_folded[node] = degree[node] == 0
    alone = is_folded.sum()
    count = 0 if whole else _peel(edges, degree, aligned(n, np.inf), is_folded, twigs)
    twigs = Twigs(twigs.node[:count], twigs.stem[:count], twigs.length[:count])
    core, anchor = np.empty(n - alone - count, INDEX), np.empty(n, INDEX)
    left = new_adjacency(len(core), size - 2 * count)
    _renumber(edges, is_folded, twigs, core, anchor, left)
    return Network(core, anchor, twigs, left, _blocks(left))


@step
def _peel(
    edges: Adjacency, degree: np.ndarray, shortest: np.ndarray, is_folded: np.ndarray, twigs: Twigs
) -> int:
    """Remove leaves while that is safe, and return how many.

    `shortest` follows the shortest edge among all that hangs from each node.
    """
    size = 0
    for start in range(len(degree)):
        leaf = start
        while degree[leaf] == 1:
            k = edges.start[leaf]
            while is_folded[edges.other[k]]:
                k += 1
            above, length = edges.other[k] + 0, edges.length[k]  # signed, like `leaf`
            if length > _MAX_STALK_RATIO * shortest[leaf]:
                break
            shortest[above] = min(shortest[above], shortest[leaf], length)
            twigs.node[size], twigs.stem[size], twigs.length[size] = leaf, above, length
            degree[leaf], is_folded[leaf] = 0, True
            degree[above] -= 1
            leaf, size = above, size + 1
    return size


@step
def _renumber(
    edges: Adjacency,
    is_folded: np.ndarray,
    twigs: Twigs,
    core: np.ndarray,
    anchor: np.ndarray,
    left: Adjacency,
) -> None:
    count = size = 0
    for node in range(len(anchor)):
        if not is_folded[node]:
            core[count], anchor[node], count = node, count, count + 1
    for rank in range(len(twigs.node) - 1, -1, -1):
        anchor[twigs.node[rank]] = anchor[twigs.stem[rank]]
    for number in range(len(core)):
        left.start[number] = size
        for k in range(edges.start[core[number]], edges.stop[core[number]]):
            if not is_folded[edges.other[k]]:
                left.other[size], left.length[size] = anchor[edges.other[k]], edges.length[k]
                size += 1
        left.stop[number] = size


@helper
def new_folded(network: Network, rows: int) -> Folded:
    core, twigs = padded(len(network.core)), padded(len(network.twigs.node))
    return Folded(np.zeros((rows, core)), np.zeros((rows, twigs)))


@step
def fold(network: Network, measure: np.ndarray, mass: np.ndarray, folded: Folded, row: int) -> None:
    """Fill in one row of `folded`. `mass` is room to work in."""
    twigs = network.twigs
    for start in range(0, len(measure), WIDTH):
        store(mass, start, load(measure, start))
    for rank in range(len(twigs.node)):
        mass[twigs.stem[rank]] += mass[twigs.node[rank]]
        folded.twigs[row, rank] = mass[twigs.node[rank]] * twigs.length[rank]
    for node in range(len(network.core)):
        folded.masses[row, node] = mass[network.core[node]]


def is_resolvable(lengths: np.ndarray) -> bool:
    return not len(lengths) or bool(lengths.max() <= MAX_LENGTH_RATIO * lengths.min())


def require_resolvable(lengths: np.ndarray) -> None:
    if not is_resolvable(lengths):
        raise CurvgraphError(
            f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart "
            "for an exact result: drop the longest edges (for attention, raise min_weight "
            "to 1e-12 or more)."
        )


@helper
def _blocks(edges: Adjacency) -> Blocks:
    size = len(edges.other)
    twin, nodes, starts = np.empty(size, INDEX), np.empty(size, INDEX), np.empty(size, INDEX)
    _find_twins(edges, np.zeros(len(edges.start), np.int64), twin)
    count = _cover(edges, twin, np.zeros(size, np.bool_), nodes, starts)
    blocks = Blocks(np.empty(count, INDEX), np.empty(count, INDEX), aligned(count * WIDTH, np.inf))
    # Shuffled, so that each stretch of blocks holds edges from all over the graph.
    stride = round(count * _GOLDEN_SECTION)
    while math.gcd(stride, count) > 1:
        stride += 1
    _fill(edges, nodes, starts, stride, blocks)
    return blocks


@step
def _find_twins(edges: Adjacency, found: np.ndarray, twin: np.ndarray) -> None:
    """Find each edge among those of its other end, which are in order too."""
    for k in range(len(twin)):
        twin[k] = edges.start[edges.other[k]] + found[edges.other[k]]
        found[edges.other[k]] += 1


@step
def _end_of_block(edges: Adjacency, node: int, start: int) -> int:
    stop, past = start + 1, (edges.other[start] // WIDTH + 1) * WIDTH
    while stop < edges.stop[node] and edges.other[stop] < past:
        stop += 1
    return stop


@step
def _cover(
    edges: Adjacency,
    twin: np.ndarray,
    is_covered: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Choose few blocks that hold every edge from one of its ends, the fullest first."""
    count = 0
    for least in (7, 4, 2, 1):
        for node in range(len(edges.start)):
            start = edges.start[node]
            while start + least <= edges.stop[node]:
                stop, still_open = _end_of_block(edges, node, start), 0
                for k in range(start, stop):
                    still_open += not is_covered[k]
                if still_open >= least:
                    nodes[count], starts[count], count = node, start, count + 1
                    for k in range(start, stop):
                        is_covered[k] = is_covered[twin[k]] = True
                start = stop
    return count


@step
def _fill(
    edges: Adjacency, nodes: np.ndarray, starts: np.ndarray, stride: int, blocks: Blocks
) -> None:
    for block in range(len(blocks.node)):
        chosen = block * stride % len(blocks.node)
        node, start = nodes[chosen], starts[chosen]
        blocks.node[block], blocks.first[block] = node, edges.other[start] // WIDTH * WIDTH
        for k in range(start, _end_of_block(edges, node, start)):
            blocks.limits[block * WIDTH + edges.other[k] % WIDTH] = SLACK * edges.length[k]
