"""Ollivier-Ricci curvature of attention maps: of their edges, and of their tokens."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.graph import (
    as_maps,
    as_values,
    build_graph,
    is_tensor,
    node_mask,
    normalise_rows,
)
from curvgraph.geometry.sampling import choose_pairs, edges_between
from curvgraph.geometry.solver.dense import solve_dense
from curvgraph.geometry.solver.network import MetricGraph, TokenGraph, build_network
from curvgraph.geometry.solver.ordering import (
    along_a_tour,
    measure_distances,
    split_between_sources,
)
from curvgraph.geometry.solver.transport import solve
from curvgraph.geometry.spec import DEFAULT_SPEC, EdgeChoice, GraphSpec, read_edges
from curvgraph.options import checked
from curvgraph.parallel import map_threads, thread_count

# Maps with more edges to solve than this are each shared among the threads.
_MANY_EDGES = 2048
# The graphs of such maps are built in groups of at most this many entries.
_ENTRIES_AT_ONCE = 1 << 20
# Ordering the pairs pays for itself from about this many per node.
_PAIRS_WORTH_ORDERING = 16
# The mean over all of a token's edges would cost a hundred times a sampled profile.
_EDGES_PER_NODE = 2


class EdgeCurvatures(NamedTuple):
    """The computed edges of one map."""

    pairs: np.ndarray  # (k, 2) node indices
    curvature: np.ndarray
    weight: np.ndarray
    length: np.ndarray


def curvature_tasks(
    graph: TokenGraph, pairs: np.ndarray
) -> tuple[EdgeCurvatures, list[Callable[[], None]]]:
    """Return the edges to solve, and tasks that fill in their curvatures on any threads."""
    found = EdgeCurvatures(
        pairs, np.empty(len(pairs)), graph.weights[*pairs.T], graph.lengths[*pairs.T]
    )

    def run_dense(rows: slice) -> None:
        solutions = solve_dense(graph.measures, graph.distances, pairs[rows])
        found.curvature[rows] = 1 - solutions.cost / solutions.distance

    if isinstance(graph, MetricGraph):
        return found, [partial(run_dense, part) for part in split_between_sources(pairs[:, 0])]
    network, order, gaps = build_network(graph), np.arange(len(pairs)), None
    n = len(graph.weights)
    if len(pairs) > _PAIRS_WORTH_ORDERING * n and len(network.blocks.node) > n // 2:
        gaps = measure_distances(graph.measures, graph.lengths)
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
    ends: Sequence[np.ndarray] = (),
    values: Sequence[np.ndarray] = (),
) -> list[EdgeCurvatures]:
    """Compute the curvature of several maps, whose rows sum to 1, on a pool of threads.

    `keys` seed the draws of edges. `on_solved` is told each share of a map that is done.
    `graphs` are those of the maps, if the caller has already built them. `ends` limit each
    map's edges to those between two sets of nodes, given as masks (2, n). Value space needs each
    map's `values`.
    """

    def prepare(index: int) -> tuple[EdgeCurvatures, list[tuple[Callable[[], None], float]]]:
        points = values[index] if values else None
        graph = graphs[index] if graphs else build_graph(maps[index], spec, points)
        candidates = graph.is_geodesic if edges == "geodesic" else graph.is_edge
        if ends:
            candidates = edges_between(candidates, ends[index])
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
    edges = "all" if edges == "geodesic" and spec.length == "values" else edges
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
    values: Any = None,
) -> Any:
    """Return the exact curvature of the edges of one or many attention maps.

    Args:
        attention: An array or tensor of shape (..., n, n), without padding.
        spec: How a map becomes a graph.
        edges: `"all"`, `"geodesic"`, or how many to draw uniformly from each map.
        seed: Seeds that draw, together with the map's index.
        threads: How many cores to use. By default, all.
        special: For `drop_special`, a mask of shape (..., n) that is true for special tokens.
        values: For `length="values"`, the value vectors, of shape (..., n, d).

    Returns:
        The same kind and shape in float64: symmetric, and NaN where no edge was computed.
        A tensor stays on its device and carries gradients, also to the values.

    Example:
        >>> causal = np.tri(3) / [[1], [2], [3]]
        >>> print(cg.ollivier_ricci(causal)[0, 2].round(3))
        0.444
    """
    edges, seed = read_edges("edges", edges), checked("seed", seed, int, 0)
    maps = as_maps(attention)
    keys = [(seed, number) for number in range(math.prod(maps.shape[:-2]))]
    is_node, threads = node_mask(maps.shape, spec, special), thread_count(threads)
    points = as_values(values, maps.shape, spec)
    curvature = curvature_matrices(maps, is_node, keys, spec, edges, threads, values=points)
    if not (is_tensor(attention) or is_tensor(values)):
        return curvature

    from curvgraph.geometry.gradients import attach_gradient

    return attach_gradient(attention, curvature, is_node, spec, threads, values)


def curvature_matrices(
    maps: np.ndarray,
    is_node: np.ndarray,
    keys: Sequence[tuple[int, ...]],
    spec: GraphSpec,
    edges: EdgeChoice,
    threads: int,
    ends: np.ndarray | None = None,
    values: np.ndarray | None = None,
) -> np.ndarray:
    """The curvature among the nodes of maps (..., n, n), in an array of the same shape."""
    indices = list(np.ndindex(maps.shape[:-2]))
    nodes = [np.flatnonzero(is_node[index]) for index in indices]
    rows = [
        normalise_rows(maps[i][np.ix_(own, own)]) for i, own in zip(indices, nodes, strict=True)
    ]
    own_ends = [] if ends is None else [ends[i][:, k] for i, k in zip(indices, nodes, strict=True)]
    points = [] if values is None else [values[i][k] for i, k in zip(indices, nodes, strict=True)]
    found = many_curvatures(rows, keys, spec, edges, threads, ends=own_ends, values=points)
    curvature = np.full(maps.shape, np.nan)
    for index, kept, own in zip(indices, nodes, found, strict=True):
        first, second = kept[own.pairs.T]
        curvature[index][first, second] = curvature[index][second, first] = own.curvature
    return curvature


def node_curvature(graph: TokenGraph, nodes: slice) -> tuple[np.ndarray, EdgeCurvatures]:
    """Return each of these nodes' mean over its strongest edges, and those edges."""
    edges, is_own = strongest_curvatures(graph, _EDGES_PER_NODE, nodes)
    return mean_at_nodes(edges, len(graph.weights), is_own)[nodes], edges


def strongest_curvatures(
    graph: TokenGraph,
    per_node: int,
    nodes: slice | np.ndarray = slice(None),
    targets: np.ndarray | bool = True,
) -> tuple[EdgeCurvatures, np.ndarray]:
    """Solve the strongest edges from some nodes to the `targets`, and mark which end chose each."""
    takes_all = per_node >= len(graph.weights)
    sources = np.arange(len(graph.weights))[nodes]
    is_candidate = graph.is_edge & targets
    is_own = np.zeros(graph.weights.shape, bool)
    is_own[sources] = takes_all
    left = graph.weights[sources] * is_candidate[sources]
    for _ in range(0 if takes_all else per_node):  # Of equals, the first is taken.
        strongest = left.argmax(1)
        is_own[sources, strongest], left[np.arange(len(left)), strongest] = True, -1
    is_own &= is_candidate
    pairs = np.argwhere(np.triu(is_own | is_own.T))
    edges, tasks = curvature_tasks(graph, pairs)
    for task in tasks:
        task()
    return edges, is_own[pairs, pairs[:, ::-1]]


def mean_at_nodes(edges: EdgeCurvatures, n: int, counts: np.ndarray | bool = True) -> np.ndarray:
    """Average curvature per node, or NaN. `counts` says for which of its ends an edge counts."""
    shares = np.broadcast_to(counts, edges.pairs.shape)
    totals = np.bincount(edges.pairs.ravel(), (shares * edges.curvature[:, None]).ravel(), n)
    sizes = np.bincount(edges.pairs.ravel(), shares.ravel(), n)
    return np.asarray(totals / np.where(sizes > 0, sizes, np.nan))
