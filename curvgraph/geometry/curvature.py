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
    """Compute the exact curvature of these edges.

    `on_solved` is called after each part of the work, with that part's share of the whole.
    """
    if len(pairs) > graph.most_pairs_at_once:
        portions = np.array_split(pairs, math.ceil(len(pairs) / graph.most_pairs_at_once))
        solved = [
            solve_edges(graph, portion, threads, lambda share: on_solved(share / len(portions)))
            for portion in portions
        ]
        return EdgeCurvatures(*map(np.concatenate, zip(*solved, strict=True)))
    weights = graph.weights(pairs[:, 0], pairs[:, 1])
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
    return EdgeCurvatures(pairs, curvature, weights, graph.lengths(pairs, weights))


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


def strongest_curvatures(
    graph: TokenGraph,
    per_node: int,
    nodes: slice | np.ndarray = slice(None),
    targets: np.ndarray | bool = True,
) -> tuple[EdgeCurvatures, np.ndarray]:
    """Solve the edges that `strongest_pairs` chooses, and mark which end chose each."""
    pairs, chosen_by = strongest_pairs(graph, per_node, nodes, targets)
    last_node = np.arange(graph.n)[nodes].max(initial=0)
    return solve_near_and_far(graph, pairs, last_node), chosen_by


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
    choosers = sources[rows]
    pairs, pair_rows = distinct_pairs(np.column_stack([choosers, neighbours]), graph.n)
    # A pair has its lower node in column 0, and its higher node in column 1.
    chooser_columns = np.where(choosers > neighbours, 1, 0)
    chosen_by = np.zeros(pairs.shape, bool)
    chosen_by[pair_rows, chooser_columns] = True
    return pairs, chosen_by


def distinct_pairs(pairs: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort undirected pairs of `n` nodes, and remove the repeats.

    The second result gives each of the original pairs its row in the first.
    """
    identities, rows = np.unique(np.sort(pairs) @ [n, 1], return_inverse=True)
    return np.column_stack(np.divmod(identities, max(n, 1))), rows


def solve_near_and_far(graph: TokenGraph, pairs: np.ndarray, last: int) -> EdgeCurvatures:
    """Solve pairs, of which only a few reach far past the `last` token.

    Those few are solved separately, since they would keep the solver from leaving out the later
    tokens.
    """
    is_far = pairs[:, 1] > last * 9 // 8
    if not is_far.any():
        return solve_edges(graph, pairs)
    near, far = solve_edges(graph, pairs[~is_far]), solve_edges(graph, pairs[is_far])
    order = np.argsort(np.argsort(is_far, kind="stable"))
    columns = zip(near, far, strict=True)
    return EdgeCurvatures(*(np.concatenate(near_and_far)[order] for near_and_far in columns))


def mean_at_nodes(edges: EdgeCurvatures, n: int, counts: np.ndarray | bool = True) -> np.ndarray:
    """Return the mean curvature of each node's edges, or NaN for a node that has none.

    `counts` says for which of its two ends an edge counts.
    """
    is_counted = np.broadcast_to(counts, edges.pairs.shape)
    totals = np.bincount(edges.pairs.ravel(), (is_counted * edges.curvature[:, None]).ravel(), n)
    degrees = np.bincount(edges.pairs.ravel(), is_counted.ravel(), n)
    return np.asarray(totals / np.where(degrees > 0, degrees, np.nan))
