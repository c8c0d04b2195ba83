"""Ollivier-Ricci curvature of attention maps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import require_integer
from curvgraph.geometry.graph import TokenGraph, build_graph
from curvgraph.geometry.maps import as_maps, is_tensor, node_mask, normalise_rows
from curvgraph.geometry.network import build_network
from curvgraph.geometry.ordering import along_a_tour, split_between_sources, unlikeness
from curvgraph.geometry.parallel import map_threads, thread_count
from curvgraph.geometry.sampling import EdgeChoice, choose_pairs, require_edge_choice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.geometry.transport import solve

# Maps with more edges to solve than this are each shared among the threads.
_MANY_EDGES = 2048
# So many entries of such maps are made ready at once.
_ENTRIES_AT_ONCE = 1 << 20
# Ordering the pairs pays for itself from about this many per node.
_PAIRS_WORTH_ORDERING = 16


class EdgeCurvatures(NamedTuple):
    """The computed edges of one map."""

    pairs: np.ndarray  # (k, 2) node indices
    curvature: np.ndarray
    weight: np.ndarray


def curvature_tasks(
    graph: TokenGraph, pairs: np.ndarray
) -> tuple[EdgeCurvatures, list[Callable[[], None]]]:
    """The result, and tasks that fill in its curvatures in any order and on any threads."""
    found = EdgeCurvatures(pairs, np.empty(len(pairs)), graph.weights[pairs[:, 0], pairs[:, 1]])
    network, order, gaps = build_network(graph), np.arange(len(pairs)), None
    n = len(graph.weights)
    if len(pairs) > _PAIRS_WORTH_ORDERING * n and len(network.blocks.node) > n // 2:
        gaps = unlikeness(graph.measures, graph.lengths)
        pairs, order = along_a_tour(pairs, gaps)

    def run(rows: np.ndarray) -> None:
        solutions = solve(graph, network, pairs[rows], gaps)
        found.curvature[rows] = 1 - solutions.cost / solutions.distance

    return found, [partial(run, order[part]) for part in split_between_sources(pairs[order, 0])]


def many_curvatures(
    maps: Sequence[np.ndarray],
    keys: Sequence[tuple[int, ...]],
    spec: GraphSpec,
    edges: EdgeChoice,
    threads: int,
    on_solved: Callable[[float], None] = lambda share: None,
    graphs: Sequence[TokenGraph] = (),
) -> list[EdgeCurvatures]:
    """The curvature of maps whose rows sum to 1, on all threads whether they are large or many.

    `keys` seed the draws of edges. `on_solved` is told each share of a map that is done.
    `graphs` are those of the maps, if the caller has already built them.
    """

    def prepare(index: int) -> tuple[EdgeCurvatures, list[tuple[Callable[[], None], float]]]:
        graph = graphs[index] if graphs else build_graph(maps[index], spec)
        candidates = graph.is_geodesic if edges == "geodesic" else graph.is_edge
        found, tasks = curvature_tasks(graph, choose_pairs(np.triu(candidates), edges, keys[index]))
        return found, [(task, 1 / len(tasks)) for task in tasks]

    def run(entry: tuple[Callable[[], None], float]) -> None:
        entry[0]()
        on_solved(entry[1])

    def run_whole(index: int) -> EdgeCurvatures:
        found, tasks = prepare(index)
        map_threads(run, tasks, 1)
        return found

    n = max((len(rows) for rows in maps), default=0)
    all_edges = n * (n - 1) // 2
    per_map = 4 * n if edges == "geodesic" else all_edges if edges == "all" else edges
    if min(per_map, all_edges) <= _MANY_EDGES:
        return map_threads(run_whole, range(len(maps)), threads)
    results, group = [], max(_ENTRIES_AT_ONCE // n**2, 1)
    for start in range(0, len(maps), group):
        prepared = map_threads(prepare, range(start, min(start + group, len(maps))), threads)
        map_threads(run, [task for _, tasks in prepared for task in tasks], threads)
        results += [found for found, _ in prepared]
    return results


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
