"""Solving many pairs of one graph, once or again and again as its lengths change."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from threading import get_ident
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.simd import padded
from curvgraph.geometry.solver.sparse.balls import Balls, Searches
from curvgraph.geometry.solver.sparse.problems import (
    Batch,
    Neighbourhoods,
    Problem,
    Simplex,
    new_problem,
)
from curvgraph.geometry.solver.sparse.tables import (
    Table,
    portions,
    reach_of,
    rows_at_once,
    table_from,
)
from curvgraph.parallel import map_threads

# A function that takes the lengths, starts and nodes of some neighbourhoods, and returns the mass
# of each entry.
Spread = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
OnSolved = Callable[[float], object]

_MOST_TASKS = 500
# Work is counted in entries of cost matrices.
_WORK_PER_PAIR, _WORK_OF_ONE_TASK = 300, 30_000
# Trees that would take more entries than this are not kept.
_MOST_TREE_ENTRIES = 1 << 26
_NEGLIGIBLE_NANOSECONDS = 2e7


class _Side(NamedTuple):
    """The part of some `Neighbourhoods` that stays the same when the lengths change."""

    starts: np.ndarray
    nodes: np.ndarray
    edges: np.ndarray  # each entry's edge, or -1 for a node's entry for itself

    @classmethod
    def of(cls, n: int, owners: np.ndarray, others: np.ndarray, edges: np.ndarray) -> "_Side":
        """Group the edges by their `owners`, with each node's entry for itself first."""
        all_nodes = np.arange(n)
        order = np.concatenate([all_nodes * (n + 1), owners * (n + 1) + others + 1]).argsort()
        starts = np.concatenate([[0], (np.bincount(owners, minlength=n) + 1).cumsum()])
        nodes = np.concatenate([all_nodes, others])[order].astype(INDEX)
        return cls(starts, nodes, np.concatenate([np.full(n, -1), edges])[order])


class _Part(NamedTuple):
    """Pairs whose source has the larger neighbourhood, in the graph or in its reverse."""

    is_reversed: bool
    rows: np.ndarray  # the indices of these pairs among all pairs
    sources: np.ndarray
    targets: np.ndarray
    tree_starts: np.ndarray
    trees: np.ndarray


class PairSolver:
    """Finds W1 from the source's predecessors to the target's successors, for pairs of nodes."""

    def __init__(
        self, n: int, edges: np.ndarray, is_directed: bool, pairs: np.ndarray, is_repeated: bool
    ) -> None:
        """With `is_repeated`, each `solve` starts from the optimal trees of the one before."""
        self._is_directed, self._pair_count = is_directed, len(pairs)
        # The solver numbers the nodes by falling degree.
        self._original_nodes = (-np.bincount(edges.ravel(), minlength=n)).argsort(kind="stable")
        rank, edge_numbers = self._original_nodes.argsort(), np.arange(len(edges))
        (tails, heads), (sources, targets) = rank[edges.T], rank[pairs.T]
        if is_directed:
            self._sides = [
                _Side.of(n, heads, tails, edge_numbers),
                _Side.of(n, tails, heads, edge_numbers),
            ]
        else:
            both_ways = np.concatenate([tails, heads]), np.concatenate([heads, tails])
            self._sides = [_Side.of(n, *both_ways, np.tile(edge_numbers, 2))]
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        givers = np.diff(self._sides[0].starts)[sources]
        takers = np.diff(self._sides[-1].starts)[targets]
        self.work = float((givers * takers + _WORK_PER_PAIR).sum())
        tree_sizes = givers + takers
        keeps_trees = is_repeated and tree_sizes.sum() <= _MOST_TREE_ENTRIES
        if not keeps_trees:
            tree_sizes[:] = 0
        self._parts = []
        for is_reversed, first, second in ((False, sources, targets), (True, targets, sources)):
            if len(rows := np.flatnonzero((givers < takers) == is_reversed)):
                rows = rows[(first[rows] * n + second[rows]).argsort()]
                starts = np.concatenate([[0], tree_sizes[rows].cumsum()])
                ends = first[rows].astype(INDEX), second[rows].astype(INDEX)
                trees = np.zeros(starts[-1], INDEX)
                self._parts.append(_Part(is_reversed, rows, *ends, starts, trees))

    def solve(
        self,
        lengths: np.ndarray,
        direct: np.ndarray,
        spread: Spread,
        is_average: bool,
        threads: int,
        on_solved: OnSolved,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's cost and distance.

        `direct` has the length of any path between each pair's nodes. `on_solved` is called with
        the share of the work that each finished task had.
        """
        unit, sides = lengths.min(), []  # The simplex wants lengths near 1.
        for starts, nodes, edges in self._sides:
            entry_lengths = np.append(lengths, 0)[edges]
            masses = spread(entry_lengths, starts, self._original_nodes[nodes])
            sides.append(Neighbourhoods(starts, nodes, entry_lengths / unit, masses))
        costs_and_distances = np.empty((2, self._pair_count))
        for part in self._parts:
            batch = Batch(
                before=sides[-1 if part.is_reversed else 0],
                after=sides[0 if part.is_reversed else -1],
                sources=part.sources,
                targets=part.targets,
                direct=direct[part.rows] / unit,
                costs=np.empty(len(part.rows)),
                distances=np.empty(len(part.rows)),
                tree_starts=part.tree_starts,
                trees=part.trees,
                is_directed=self._is_directed,
                is_average=is_average,
                pivots_per_node=transport.PIVOTS_PER_NODE,
            )
            _solve_batch(batch, threads, lambda work: on_solved(work / self.work))
            costs_and_distances[:, part.rows] = batch.costs, batch.distances
        return costs_and_distances[0] * unit, costs_and_distances[1] * unit


def _giver_and_taker_counts(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return how many givers and how many takers each pair has at most."""
    return np.diff(batch.before.starts)[batch.sources], np.diff(batch.after.starts)[batch.targets]


def _solve_batch(batch: Batch, threads: int, on_solved: OnSolved) -> None:
    givers, takers = _giver_and_taker_counts(batch)
    work = np.concatenate([[0], (givers * takers + _WORK_PER_PAIR).cumsum()])

    @cache
    def workspace_of(thread: int) -> tuple[Problem, Simplex]:
        # The arrays' size breaks ties. All threads get the same size, so that their number changes
        # no bit of the results.
        return new_problem(givers, takers, len(batch.before.starts) - 1)

    def solve_run(costs: Table | Searches, run: tuple[int, int]) -> None:
        _solve_run(batch, costs, *run, *workspace_of(get_ident()))
        on_solved(work[run[1]] - work[run[0]])

    def solve(costs: Table | Searches, start: int, stop: int) -> None:
        tasks = min(int(np.sqrt((work[stop] - work[start]) / _WORK_OF_ONE_TASK)) + 1, _MOST_TASKS)
        bounds = np.unique(work.searchsorted(np.linspace(work[start], work[stop], tasks + 1)))
        map_threads(partial(solve_run, costs), list(pairwise(bounds.tolist())), threads)
        workspace_of.cache_clear()

    if (balls := _balls_if_faster(batch)) is not None:
        solve(balls.with_hubs(threads), 0, len(batch.sources))
        return
    reach = reach_of(batch)
    for start, stop, rows in portions(batch):
        solve(table_from(batch.before, rows, reach[rows], threads), start, stop)


def _balls_if_faster(batch: Batch) -> Balls | None:
    """Return the balls if searching them should be faster than a table, and otherwise None.

    The choice follows the expected nanoseconds, and not a trial, so that every run chooses alike.
    """
    n, (givers, takers) = len(batch.before.starts) - 1, _giver_and_taker_counts(batch)
    distinct_givers = givers[np.diff(batch.sources, prepend=-1) != 0].sum()
    rows = distinct_givers if n > rows_at_once(n) else min(distinct_givers, n)
    table_time = rows * (len(batch.before.nodes) + 4.0 * n)
    searches, entries = float(distinct_givers + takers.sum()), float(givers @ takers)
    if table_time < max(_NEGLIGIBLE_NANOSECONDS, 100 * searches + 8 * entries):
        return None
    ball_size = (balls := Balls.of(batch)).mean_size()
    return (
        balls
        if 20 * searches * ball_size + entries * (8 + 3 * ball_size**2 / n) < table_time
        else None
    )


def _solve_run(
    batch: Batch, costs: Table | Searches, start: int, stop: int, problem: Problem, simplex: Simplex
) -> None:
    """Solve the pairs from `start` to `stop`. POT finishes those that the simplex gives up on."""
    while (start := costs.solve(batch, start, stop, problem, simplex)) < stop:
        givers, takers = problem.sizes
        matrix = problem.costs[: givers * padded(takers)].reshape(givers, -1)[:, :takers]
        supply, demand = problem.supply[:givers], problem.demand[:takers]
        if (mass := supply.sum()) and demand.any():
            shares = supply / mass, demand / demand.sum()
            batch.costs[start] += mass * transport.solve_with_pot(*shares, matrix)
        start += 1
