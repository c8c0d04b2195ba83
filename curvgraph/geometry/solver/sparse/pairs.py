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

# From the lengths in some neighbourhoods, their starts and their nodes, the mass of each entry.
Spread = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
OnSolved = Callable[[float], object]

_MOST_TASKS = 500
# Work is counted in entries of cost matrices.
_WORK_PER_PAIR, _WORK_OF_ONE_TASK = 300, 30_000
# Trees that would take more entries than this are not kept.
_MOST_TREE_ENTRIES = 1 << 26
_NEGLIGIBLE_NANOSECONDS = 2e7


class _Side(NamedTuple):
    """What does not change of some `Neighbourhoods`."""

    starts: np.ndarray
    nodes: np.ndarray
    edges: np.ndarray  # -1 for a node's own entry

    @classmethod
    def of(cls, n: int, owners: np.ndarray, others: np.ndarray, edges: np.ndarray) -> "_Side":
        own = np.arange(n)
        order = np.concatenate([own * (n + 1), owners * (n + 1) + others + 1]).argsort()
        starts = np.concatenate([[0], (np.bincount(owners, minlength=n) + 1).cumsum()])
        nodes = np.concatenate([own, others])[order].astype(INDEX)
        return cls(starts, nodes, np.concatenate([np.full(n, -1), edges])[order])


class _Part(NamedTuple):
    """Pairs whose source has the larger neighbourhood, in the graph or in its reverse."""

    is_reversed: bool
    rows: np.ndarray  # among all pairs
    sources: np.ndarray
    targets: np.ndarray
    tree_starts: np.ndarray
    trees: np.ndarray


class PairSolver:
    """W1 from the source's predecessors to the target's successors, for some pairs of nodes."""

    def __init__(
        self, n: int, edges: np.ndarray, is_directed: bool, pairs: np.ndarray, is_repeated: bool
    ) -> None:
        """With `is_repeated`, each `solve` starts from the trees of the one before."""
        self._is_directed, self._count = is_directed, len(pairs)
        self._names = (-np.bincount(edges.ravel(), minlength=n)).argsort(kind="stable")
        rank, numbers = self._names.argsort(), np.arange(len(edges))
        (tails, heads), (sources, targets) = rank[edges.T], rank[pairs.T]
        if is_directed:
            self._sides = [_Side.of(n, heads, tails, numbers), _Side.of(n, tails, heads, numbers)]
        else:
            both_ways = np.concatenate([tails, heads]), np.concatenate([heads, tails])
            self._sides = [_Side.of(n, *both_ways, np.tile(numbers, 2))]
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        givers = np.diff(self._sides[0].starts)[sources]
        takers = np.diff(self._sides[-1].starts)[targets]
        self.work = float((givers * takers + _WORK_PER_PAIR).sum())
        sizes = givers + takers
        sizes *= is_repeated and sizes.sum() <= _MOST_TREE_ENTRIES
        self._parts = []
        for is_reversed, first, second in ((False, sources, targets), (True, targets, sources)):
            if len(rows := np.flatnonzero((givers < takers) == is_reversed)):
                rows = rows[(first[rows] * n + second[rows]).argsort()]
                starts = np.concatenate([[0], sizes[rows].cumsum()])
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
        """Each pair's cost and distance. `on_solved` is told each share of the work that is done.

        `direct` has the length of any path between each pair's nodes.
        """
        unit, sides = lengths.min(), []  # The simplex wants lengths near 1.
        for starts, nodes, edges in self._sides:
            own = np.append(lengths, 0)[edges]
            masses = spread(own, starts, self._names[nodes])
            sides.append(Neighbourhoods(starts, nodes, own / unit, masses))
        found = np.empty((2, self._count))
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
            found[:, part.rows] = batch.costs, batch.distances
        return found[0] * unit, found[1] * unit


def _sizes(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """How many givers and takers each pair has at most."""
    return np.diff(batch.before.starts)[batch.sources], np.diff(batch.after.starts)[batch.targets]


def _solve_batch(batch: Batch, threads: int, on_solved: OnSolved) -> None:
    givers, takers = _sizes(batch)
    work = np.concatenate([[0], (givers * takers + _WORK_PER_PAIR).cumsum()])

    @cache
    def room_of(thread: int) -> tuple[Problem, Simplex]:
        # All are of one size, which breaks ties: so the threads change no bit of the results.
        return new_problem(givers, takers, len(batch.before.starts) - 1)

    def solve_run(costs: Table | Searches, run: tuple[int, int]) -> None:
        _solve_run(batch, costs, *run, *room_of(get_ident()))
        on_solved(work[run[1]] - work[run[0]])

    def solve(costs: Table | Searches, start: int, stop: int) -> None:
        tasks = min(int(np.sqrt((work[stop] - work[start]) / _WORK_OF_ONE_TASK)) + 1, _MOST_TASKS)
        bounds = np.unique(work.searchsorted(np.linspace(work[start], work[stop], tasks + 1)))
        map_threads(partial(solve_run, costs), list(pairwise(bounds.tolist())), threads)
        room_of.cache_clear()

    if (balls := _balls_if_faster(batch)) is not None:
        solve(balls.with_hubs(threads), 0, len(batch.sources))
        return
    reach = reach_of(batch)
    for start, stop, rows in portions(batch):
        solve(table_from(batch.before, rows, reach[rows], threads), start, stop)


def _balls_if_faster(batch: Batch) -> Balls | None:
    """Choose by the expected nanoseconds, and not by a trial, so that every run chooses alike."""
    n, (givers, takers) = len(batch.before.starts) - 1, _sizes(batch)
    distinct = givers[np.diff(batch.sources, prepend=-1) != 0].sum()
    rows = distinct if n > rows_at_once(n) else min(distinct, n)
    by_table = rows * (len(batch.before.nodes) + 4.0 * n)
    searches, entries = float(distinct + takers.sum()), float(givers @ takers)
    if by_table < max(_NEGLIGIBLE_NANOSECONDS, 100 * searches + 8 * entries):
        return None
    size = (balls := Balls.of(batch)).mean_size()
    return balls if 20 * searches * size + entries * (8 + 3 * size**2 / n) < by_table else None


def _solve_run(
    batch: Batch, costs: Table | Searches, start: int, stop: int, problem: Problem, simplex: Simplex
) -> None:
    """POT finishes what the simplex gives up on."""
    while (start := costs.solve(batch, start, stop, problem, simplex)) < stop:
        givers, takers = problem.sizes
        matrix = problem.costs[: givers * padded(takers)].reshape(givers, -1)[:, :takers]
        supply, demand = problem.supply[:givers], problem.demand[:takers]
        if (mass := supply.sum()) and demand.any():
            shares = supply / mass, demand / demand.sum()
            batch.costs[start] += mass * transport.solve_with_pot(*shares, matrix)
        start += 1
