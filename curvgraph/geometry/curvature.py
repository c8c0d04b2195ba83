"""Ollivier-Ricci curvature of attention maps."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import require_integer
from curvgraph.geometry.distances import geodesic_edges
from curvgraph.geometry.graph import TokenGraph, build_graph
from curvgraph.geometry.maps import as_maps, is_tensor, node_mask, normalise_rows
from curvgraph.geometry.parallel import map_threads, thread_count
from curvgraph.geometry.sampling import EdgeChoice, choose_pairs, require_edge_choice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.geometry.transport import Network, similar_order, solve, sparse_rows

# Maps with more edges to solve than this are each shared among the threads.
_MANY_EDGES = 2048
# Ordering the pairs pays for itself from about this many per node.
_PAIRS_WORTH_ORDERING = 16


class EdgeCurvatures(NamedTuple):
    """The computed edges of one map."""

    pairs: np.ndarray  # (k, 2) node indices
    curvature: np.ndarray
    weight: np.ndarray


def geodesic_network(graph: TokenGraph) -> tuple[Network, np.ndarray]:
    """The network that carries the graph's transport, and the mask of its edges."""
    geodesic = geodesic_edges(graph.lengths)
    return Network.from_adjacency(sparse_rows(graph.lengths, geodesic)), geodesic


def map_curvature(
    rows: np.ndarray, spec: GraphSpec, edges: EdgeChoice, key: tuple[int, ...], threads: int = 1
) -> EdgeCurvatures:
    """The curvature of one map whose rows sum to 1. `key` seeds the draw of edges."""
    graph = build_graph(rows, spec)
    network, geodesic = geodesic_network(graph)
    pairs = choose_pairs(np.triu(geodesic if edges == "geodesic" else graph.is_edge), edges, key)
    return pair_curvatures(graph, network, pairs, threads)


def pair_curvatures(
    graph: TokenGraph, network: Network, pairs: np.ndarray, threads: int = 1
) -> EdgeCurvatures:
    order = np.arange(len(pairs))
    if len(pairs) > _PAIRS_WORTH_ORDERING * len(network):
        rank = similar_order(graph.measures, graph.lengths)
        order = np.lexsort((rank[pairs[:, 1]], pairs[:, 0]))
    measures = sparse_rows(graph.measures, graph.measures > 0)
    solutions = solve(network, measures, pairs[order], threads=threads)
    curvature = np.empty(len(pairs))
    curvature[order] = 1 - solutions.cost / solutions.distance
    return EdgeCurvatures(pairs, curvature, graph.weights[pairs[:, 0], pairs[:, 1]])


def many_curvatures(
    maps: Sequence[np.ndarray],
    keys: Sequence[tuple[int, ...]],
    spec: GraphSpec,
    edges: EdgeChoice,
    threads: int,
    on_solved: Callable[[], None] = lambda: None,
) -> list[EdgeCurvatures]:
    """`map_curvature` of each map, on all the threads whether the maps are large or many."""
    n = max((len(rows) for rows in maps), default=0)
    all_edges = n * (n - 1) // 2
    per_map = n if edges == "geodesic" else all_edges if edges == "all" else min(edges, all_edges)
    share_each_map = per_map > _MANY_EDGES or len(maps) == 1

    def run(index: int) -> EdgeCurvatures:
        found = map_curvature(
            maps[index], spec, edges, keys[index], threads if share_each_map else 1
        )
        on_solved()
        return found

    return map_threads(run, range(len(maps)), 1 if share_each_map else threads)


def ollivier_ricci(
    attention: Any,
    spec: GraphSpec = DEFAULT_SPEC,
    *,
    edges: EdgeChoice = "all",
    seed: int = 0,
    threads: int | None = None,
    special: Any = None,
) -> Any:
    """Return the exact curvature of the edges of one or many attention maps.

    Args:
        attention: An array or tensor of shape (..., n, n), without padding.
        spec: How a map becomes a graph.
        edges: `"all"`, `"geodesic"`, or how many to draw uniformly from each map.
        seed: Seeds that draw, together with the map's index.
        threads: How many cores to use. By default, all.
        special: For `drop_special`, a mask of shape (..., n) that is true for special tokens.

    Returns:
        The same kind and shape in float64: symmetric, and NaN where no edge was computed.
        A tensor stays on its device and carries gradients.
    """
    edges, seed = require_edge_choice(edges), require_integer("seed", seed, 0)
    maps = as_maps(attention)
    keys = [(seed, number) for number in range(math.prod(maps.shape[:-2]))]
    is_node, threads = node_mask(maps.shape, spec, special), thread_count(threads)
    curvature = curvature_matrices(maps, is_node, keys, spec, edges, threads)
    if not is_tensor(attention):
        return curvature

    from curvgraph.geometry.autograd import attach_gradient

    return attach_gradient(attention, curvature, is_node, spec, threads)


def curvature_matrices(
    maps: np.ndarray,
    is_node: np.ndarray,
    keys: Sequence[tuple[int, ...]],
    spec: GraphSpec,
    edges: EdgeChoice,
    threads: int,
) -> np.ndarray:
    """The curvature among the nodes of maps (..., n, n), in an array of the same shape."""
    indices = list(np.ndindex(maps.shape[:-2]))
    nodes = [np.flatnonzero(is_node[index]) for index in indices]
    found = many_curvatures(
        [
            normalise_rows(maps[i][np.ix_(kept, kept)])
            for i, kept in zip(indices, nodes, strict=True)
        ],
        keys,
        spec,
        edges,
        threads,
    )
    curvature = np.full(maps.shape, np.nan)
    for index, kept, (pairs, values, _) in zip(indices, nodes, found, strict=True):
        first, second = kept[pairs.T]
        curvature[index][first, second] = curvature[index][second, first] = values
    return curvature
