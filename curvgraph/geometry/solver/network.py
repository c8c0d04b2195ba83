"""Preparing a graph once for the many transport problems that share it.

The trees that hang from the graph, called twigs, are folded away, since their flows are known
without a search.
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
    """The nodes that were folded away, leaves first, and the edge from each to its `stem` node."""

    node: np.ndarray
    stem: np.ndarray
    length: np.ndarray


class Network(NamedTuple):
    """The core that is left after folding. Its `edges` and `blocks` number the nodes anew."""

    core: np.ndarray  # the graph's number for each node of the core
    anchor: np.ndarray  # for each node of the graph, the node of the core that it hangs from
    twigs: Twigs
    edges: Adjacency
    blocks: Blocks


class Folded(NamedTuple):
    """Folded measures, one in each row. The twigs' part of W1 is the L1 distance of two rows."""

    masses: np.ndarray  # the mass on each node of the core and on all that hangs from it
    twigs: np.ndarray  # the mass beyond each edge that was taken off, times its length


@routine
def build_network(edges: Adjacency, whole: bool) -> Network:
    """Fold the graph's twigs away, and pack the remaining edges into blocks.

    With `whole`, nothing is folded, since an optimal plan needs every node.
    """
    n, degree = len(edges.start), edges.stop - edges.start
    twigs = Twigs(np.empty(n, INDEX), np.empty(n, INDEX), np.empty(n))
    entry_count, is_folded = degree.sum(), np.zeros(n, np.bool_)
    for node in range(0 if whole else n):  # No mass reaches a node without edges.
        is_folded[node] = degree[node] == 0
    isolated_count = is_folded.sum()
    twig_count = 0 if whole else _peel_twigs(edges, degree, aligned(n, np.inf), is_folded, twigs)
    twigs = Twigs(twigs.node[:twig_count], twigs.stem[:twig_count], twigs.length[:twig_count])
    core, anchor = np.empty(n - isolated_count - twig_count, INDEX), np.empty(n, INDEX)
    core_edges = new_adjacency(len(core), entry_count - 2 * twig_count)
    _renumber_core(edges, is_folded, twigs, core, anchor, core_edges)
    return Network(core, anchor, twigs, core_edges, _pack_into_blocks(core_edges))


@step
def _peel_twigs(
    edges: Adjacency, degree: np.ndarray, shortest: np.ndarray, is_folded: np.ndarray, twigs: Twigs
) -> int:
    """Remove leaves while that is numerically safe, and return how many were removed.

    `shortest` tracks the shortest edge among all that hangs from each node.
    """
    twig_count = 0
    for start in range(len(degree)):
        leaf = start
        while degree[leaf] == 1:
            k = edges.start[leaf]
            while is_folded[edges.other[k]]:
                k += 1
            # Adding 0 makes the number signed, like `leaf`.
            stem, length = edges.other[k] + 0, edges.length[k]
            if length > _MAX_STALK_RATIO * shortest[leaf]:
                break
            shortest[stem] = min(shortest[stem], shortest[leaf], length)
            twigs.node[twig_count], twigs.stem[twig_count], twigs.length[twig_count] = (
                leaf,
                stem,
                length,
            )
            degree[leaf], is_folded[leaf] = 0, True
            degree[stem] -= 1
            leaf, twig_count = stem, twig_count + 1
    return twig_count


@step
def _renumber_core(
    edges: Adjacency,
    is_folded: np.ndarray,
    twigs: Twigs,
    core: np.ndarray,
    anchor: np.ndarray,
    core_edges: Adjacency,
) -> None:
    """Renumber the nodes that are not folded, and fill in `core`, `anchor` and `core_edges`."""
    core_count = entry_count = 0
    for node in range(len(anchor)):
        if not is_folded[node]:
            core[core_count], anchor[node], core_count = node, core_count, core_count + 1
    for rank in range(len(twigs.node) - 1, -1, -1):
        anchor[twigs.node[rank]] = anchor[twigs.stem[rank]]
    for core_node in range(len(core)):
        core_edges.start[core_node] = entry_count
        for k in range(edges.start[core[core_node]], edges.stop[core[core_node]]):
            if not is_folded[edges.other[k]]:
                core_edges.other[entry_count], core_edges.length[entry_count] = (
                    anchor[edges.other[k]],
                    edges.length[k],
                )
                entry_count += 1
        core_edges.stop[core_node] = entry_count


@helper
def new_folded(network: Network, rows: int) -> Folded:
    core_width, twig_width = padded(len(network.core)), padded(len(network.twigs.node))
    return Folded(np.zeros((rows, core_width)), np.zeros((rows, twig_width)))


@step
def fold(
    network: Network, measure: np.ndarray, subtree_mass: np.ndarray, folded: Folded, row: int
) -> None:
    """Fill in one row of `folded`. `subtree_mass` is scratch space."""
    twigs = network.twigs
    for start in range(0, len(measure), WIDTH):
        store(subtree_mass, start, load(measure, start))
    for rank in range(len(twigs.node)):
        subtree_mass[twigs.stem[rank]] += subtree_mass[twigs.node[rank]]
        folded.twigs[row, rank] = subtree_mass[twigs.node[rank]] * twigs.length[rank]
    for node in range(len(network.core)):
        folded.masses[row, node] = subtree_mass[network.core[node]]


def is_resolvable(lengths: np.ndarray) -> bool:
    """Tell whether the lengths are close enough to each other for an exact result in float64."""
    return not len(lengths) or bool(lengths.max() <= MAX_LENGTH_RATIO * lengths.min())


def require_resolvable(lengths: np.ndarray) -> None:
    if not is_resolvable(lengths):
        raise CurvgraphError(
            f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart "
            "for an exact result: drop the longest edges (for attention, raise min_weight "
            "to 1e-12 or more)."
        )


@helper
def _pack_into_blocks(edges: Adjacency) -> Blocks:
    entry_count = len(edges.other)
    twin, nodes, starts = (
        np.empty(entry_count, INDEX),
        np.empty(entry_count, INDEX),
        np.empty(entry_count, INDEX),
    )
    _find_twins(edges, np.zeros(len(edges.start), np.int64), twin)
    block_count = _choose_blocks(edges, twin, np.zeros(entry_count, np.bool_), nodes, starts)
    blocks = Blocks(
        np.empty(block_count, INDEX),
        np.empty(block_count, INDEX),
        aligned(block_count * WIDTH, np.inf),
    )
    # The blocks are shuffled, so that each stretch holds edges from all over the graph.
    stride = round(block_count * _GOLDEN_SECTION)
    while math.gcd(stride, block_count) > 1:
        stride += 1
    _fill_blocks(edges, nodes, starts, stride, blocks)
    return blocks


@step
def _find_twins(edges: Adjacency, matched_counts: np.ndarray, twin: np.ndarray) -> None:
    """Find each edge's twin, which is the same edge as its other end lists it.

    Counting is enough for that, since each node's edges are ordered by their other end.
    """
    for k in range(len(twin)):
        twin[k] = edges.start[edges.other[k]] + matched_counts[edges.other[k]]
        matched_counts[edges.other[k]] += 1


@step
def _end_of_block(edges: Adjacency, node: int, start: int) -> int:
    """Return the index after the last of a node's edges that share a block with edge `start`."""
    stop, next_group = start + 1, (edges.other[start] // WIDTH + 1) * WIDTH
    while stop < edges.stop[node] and edges.other[stop] < next_group:
        stop += 1
    return stop


@step
def _choose_blocks(
    edges: Adjacency,
    twin: np.ndarray,
    is_covered: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Choose few blocks that hold every edge from one of its ends, the fullest first.

    Returns how many blocks were chosen.
    """
    block_count = 0
    for least_uncovered in (7, 4, 2, 1):
        for node in range(len(edges.start)):
            start = edges.start[node]
            while start + least_uncovered <= edges.stop[node]:
                stop, uncovered = _end_of_block(edges, node, start), 0
                for k in range(start, stop):
                    uncovered += not is_covered[k]
                if uncovered >= least_uncovered:
                    nodes[block_count], starts[block_count], block_count = (
                        node,
                        start,
                        block_count + 1,
                    )
                    for k in range(start, stop):
                        is_covered[k] = is_covered[twin[k]] = True
                start = stop
    return block_count


@step
def _fill_blocks(
    edges: Adjacency, nodes: np.ndarray, starts: np.ndarray, stride: int, blocks: Blocks
) -> None:
    for block in range(len(blocks.node)):
        chosen = block * stride % len(blocks.node)
        node, start = nodes[chosen], starts[chosen]
        blocks.node[block], blocks.first[block] = node, edges.other[start] // WIDTH * WIDTH
        for k in range(start, _end_of_block(edges, node, start)):
            blocks.limits[block * WIDTH + edges.other[k] % WIDTH] = SLACK * edges.length[k]
