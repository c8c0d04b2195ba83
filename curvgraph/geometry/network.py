"""A dense graph, made ready for the many transport problems that share it."""

from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.basis import INDEX
from curvgraph.geometry.distances import next_hops
from curvgraph.geometry.folding import fold, unfolded
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.jit import kernel
from curvgraph.geometry.lanes import WIDTH, aligned, padded
from curvgraph.geometry.simplex import SLACK, Blocks

# Past this ratio of lengths, float64 potentials no longer resolve the short edges.
MAX_LENGTH_RATIO = 1e12
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Network(NamedTuple):
    """The core of a graph with its measures. The fields are those of `Folded`, and of the core."""

    anchor: np.ndarray
    masses: np.ndarray
    twigs: np.ndarray
    lengths: np.ndarray
    distances: np.ndarray
    hops: np.ndarray
    blocks: Blocks


def build_network(graph: TokenGraph, whole: bool = False) -> Network:
    """With `whole` the core is the whole graph, as optimal plans need."""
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
