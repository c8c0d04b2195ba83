"""Ollivier-Ricci curvature on one graph: of its edges, and of its tokens."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.sampling import Candidates, MaskedEdges, edges_between
from curvgraph.geometry.solver.ordering import PAIRS_PER_TASK, split_between_sources
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.geometry.strata import stratify
from curvgraph.parallel import map_threads

# Rows of W are searched in parts of about this size.
_WEIGHTS_AT_ONCE = 1 << 17
_FEWEST_ROWS = 32


class EdgeCurvatures(NamedTuple):
    """The computed edges of one map."""

    pairs: np.ndarray  # (k, 2) node indices
    curvature: np.ndarray
    weight: np.ndarray
    length: np.ndarray


def solve_edges(
    graph: TokenGraph,
    pairs: np.ndarray,
    threads: int = 1,
    on_solved: Callable[[float], None] = lambda share: None,
) -> EdgeCurvatures:
    """Compute the exact curvature of these edges, and add their weights and lengths."""
    return with_weights_and_lengths(graph, pairs, curvatures_of(graph, pairs, threads, on_solved))


def with_weights_and_lengths(
    graph: TokenGraph, pairs: np.ndarray, curvature: np.ndarray
) -> EdgeCurvatures:
    weights = graph.weights(*pairs.T)
    return EdgeCurvatures(pairs, curvature, weights, graph.lengths(pairs, weights))


def curvatures_of(
    graph: TokenGraph,
    pairs: np.ndarray,
    threads: int = 1,
    on_solved: Callable[[float], None] = lambda share: None,
) -> np.ndarray:
    """Compute the exact curvature of these edges.

    `on_solved` is called after each part of the work, with that part's share of the whole.
    """
    if len(pairs) > graph.most_pairs_at_once:
        portions = np.array_split(pairs, math.ceil(len(pairs) / graph.most_pairs_at_once))
        solved = [
            curvatures_of(graph, portion, threads, lambda share: on_solved(share / len(portions)))
            for portion in portions
        ]
        return np.concatenate(solved)
    curvature = np.empty(len(pairs))
    oriented, order = graph.prepare(pairs)
    oriented = oriented.take(order, 0)
    parts = split_between_sources(oriented[:, 0])

    def solve(part: slice) -> None:
        solutions = graph.solve(oriented[part])
        curvature[order[part]] = 1 - solutions.cost / solutions.distance
        on_solved(1 / len(parts))

    if len(pairs):
        map_threads(solve, parts, threads)
    else:
        on_solved(1)
    return curvature


def map_curvature(
    graph: TokenGraph,
    edges: EdgeChoice,
    key: tuple[int, ...],
    ends: np.ndarray | None = None,
    threads: int = 1,
    on_solved: Callable[[float], None] = lambda share: None,
) -> tuple[EdgeCurvatures, float | None]:
    """Choose a map's edges and solve them.

    The second result estimates the map's mean curvature better than the mean of the solved edges
    does. It is None unless the edges were drawn by strata.

    `key` seeds the draw. `ends` holds masks (2, n) of two sets of nodes, and limits the edges to
    those between the sets.
    """
    is_edge = graph.geodesic_edges() if edges == "geodesic" else graph.is_edge
    if ends is not None:
        is_edge = edges_between(is_edge, ends)
    return solve_candidates(graph, MaskedEdges(is_edge, key), edges, threads, on_solved)


def solve_candidates(
    graph: TokenGraph,
    candidates: Candidates,
    edges: EdgeChoice,
    threads: int,
    on_solved: Callable[[float], None],
) -> tuple[EdgeCurvatures, float | None]:
    """Draw edges from the candidates and solve them, with the results of `map_curvature`."""
    strata = stratify(graph, candidates) if edges == "auto" else None
    if strata is None:
        count = min(edges, candidates.total) if isinstance(edges, int) else candidates.total
        pairs, _ = candidates.draw(count)
    else:
        pairs = strata.pairs
    solved = solve_edges(graph, pairs, threads, on_solved)
    estimated_mean = None if strata is None else strata.mean(solved.curvature)
    return solved, estimated_mean


def share_threads(threads: int, maps: int, edges: EdgeChoice, n: int) -> tuple[int, int]:
    """Decide how many maps to solve at once, and with how many threads each.

    A map with many edges gets all threads, since one head can take a hundred times as long as the
    next.
    """
    pair_count = n * (n - 1) // 2
    if edges == "all":
        edges_to_solve = pair_count
    elif isinstance(edges, int):
        edges_to_solve = min(edges, pair_count)
    else:
        edges_to_solve = 0  # The edges of "auto" and "geodesic" count as few.
    has_many_edges = edges_to_solve > 4 * threads * PAIRS_PER_TASK
    workers = 1 if has_many_edges else max(min(threads, maps), 1)
    return workers, threads // workers


def strongest_pairs(
    graph: TokenGraph,
    per_node: int,
    nodes: slice | np.ndarray = slice(None),
    targets: np.ndarray | bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the `per_node` strongest edges from each of the `nodes` to the `targets`.

    The second result has the shape of the pairs, and is true for each end that chose its edge.
    """
    sources = np.arange(graph.n)[nodes]
    part_count = min(len(sources) * graph.n // _WEIGHTS_AT_ONCE, len(sources) // _FEWEST_ROWS)
    edges_by_part = [
        _strongest_edges(graph, per_node, part, targets)
        for part in np.array_split(sources, max(part_count, 1))
    ]
    choosers, neighbours = np.concatenate(edges_by_part, axis=1)
    pairs, pair_rows = distinct_pairs(np.column_stack([choosers, neighbours]), graph.n)
    # A pair has its lower node in column 0, and its higher node in column 1.
    chooser_columns = np.where(choosers > neighbours, 1, 0)
    chosen_by = np.zeros(pairs.shape, bool)
    chosen_by[pair_rows, chooser_columns] = True
    return pairs, chosen_by


def _strongest_edges(
    graph: TokenGraph, per_node: int, sources: np.ndarray, targets: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source and the other end of each source's `per_node` strongest edges."""
    is_edge, weights = graph.edges_from(sources)
    is_candidate = is_edge & targets
    is_chosen = is_candidate
    if per_node < graph.n:
        is_chosen = np.zeros_like(is_candidate)
        remaining_weights = np.multiply(weights, is_candidate, out=weights)
        for _ in range(per_node):  # Among equal weights, the first is taken.
            strongest = np.arange(len(remaining_weights)), remaining_weights.argmax(1)
            is_chosen[strongest] = is_candidate[strongest]
            remaining_weights[strongest] = -1
    rows, neighbours = np.divmod(np.flatnonzero(is_chosen), max(graph.n, 1))
    return sources[rows], neighbours


def distinct_pairs(pairs: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort undirected pairs of `n` nodes, and remove the repeats.

    The second result gives each of the original pairs its row in the first.
    """
    identities, rows = np.unique(np.sort(pairs) @ [n, 1], return_inverse=True)
    return np.column_stack(np.divmod(identities, max(n, 1))), rows


def mean_at_nodes(edges: EdgeCurvatures, n: int, counts: np.ndarray | bool = True) -> np.ndarray:
    """Return the mean curvature of each node's edges, or NaN for a node that has none.

    `counts` says for which of its two ends an edge counts.
    """
    is_counted = np.broadcast_to(counts, edges.pairs.shape)
    totals = np.bincount(edges.pairs.ravel(), (is_counted * edges.curvature[:, None]).ravel(), n)
    degrees = np.bincount(edges.pairs.ravel(), is_counted.ravel(), n)
    return np.asarray(totals / np.where(degrees > 0, degrees, np.nan))
