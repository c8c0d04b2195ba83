"""Solving many pairs of one graph, once or again and again as its lengths change."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from threading import get_ident
from typing import NamedTuple, Protocol

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.sparse.choosing import cheapest_costs
from curvgraph.geometry.solver.sparse.leaving_out import factors_without
from curvgraph.geometry.solver.sparse.plans import plans_of
from curvgraph.geometry.solver.sparse.problems import (
    MOST_COSTS,
    MOST_NODES,
    Batch,
    Extent,
    Neighbourhoods,
    TooLargeError,
    Worker,
    neighbourhood_sizes,
)
from curvgraph.parallel import map_threads

OnSolved = Callable[[float], object]

_MOST_TASKS = 500
# Work is counted in entries of cost matrices. Most neighbours of a hub get no entries.
_WORK_PER_PAIR, _WORK_OF_ONE_TASK, _MOST_COUNTED_GIVERS = 300, 30_000, 200
# Trees that would take more entries than this are not kept.
_MOST_TREE_ENTRIES = 1 << 26


class Entries(NamedTuple):
    """All nodes' neighbourhoods, end to end. Each starts with its centre, the node itself."""

    starts: np.ndarray
    nodes: np.ndarray
    lengths: np.ndarray
    are_predecessors: bool  # whether the edges of a directed graph lead to the centres


class Measures(Protocol):
    """How the nodes spread their mass, and how the cost of moving it is taken."""

    @property
    def is_average(self) -> bool: ...

    @property
    def leaves_out_ends(self) -> bool:
        """Whether a pair's measures give nothing to its other end, which must be a neighbour."""

    def masses(self, entries: Entries) -> np.ndarray:
        """Return each entry's mass.

        If ends are left out, the neighbours' masses need only be in proportion.
        """


class Plan(NamedTuple):
    givers: np.ndarray
    takers: np.ndarray
    masses: np.ndarray
    distances: np.ndarray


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
        return cls(starts, nodes, np.concatenate([np.full(n, -1, edges.dtype), edges])[order])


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
        rank = self._original_nodes.argsort()
        edge_numbers = np.arange(len(edges), dtype=np.int32)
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
        self.work = float(_work_of(givers, takers).sum())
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
        measures: Measures,
        threads: int,
        on_solved: OnSolved,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's cost and distance.

        `direct` has the length of any path between each pair's nodes. `on_solved` is called with
        the share of the work that each finished task had.
        """
        costs_and_distances = np.empty((2, self._pair_count))
        for part, batch in self._batches(lengths, direct, measures):
            try:
                _solve_batch(batch, threads, lambda work: on_solved(work / self.work))
            except TooLargeError as error:
                raise TooLargeError(part.rows[error.pair]) from None
            costs_and_distances[:, part.rows] = batch.costs, batch.distances
        costs_and_distances *= lengths.min()
        return costs_and_distances[0], costs_and_distances[1]

    def plans(self, lengths: np.ndarray, direct: np.ndarray, measures: Measures) -> list[Plan]:
        """Return each pair's optimal plan. The arguments are those of `solve`."""
        plan_of_row, unit = {}, lengths.min()
        for part, batch in self._batches(lengths, direct, measures):
            giver_counts, taker_counts = neighbourhood_sizes(batch)
            is_too_large = giver_counts + taker_counts > MOST_NODES
            is_too_large |= giver_counts * taker_counts > MOST_COSTS
            if is_too_large.any():
                raise TooLargeError(part.rows[is_too_large.argmax()])
            for row, (givers, takers, masses, distances) in zip(
                part.rows.tolist(), plans_of(batch), strict=True
            ):
                givers, takers = self._original_nodes[givers], self._original_nodes[takers]
                distances *= unit
                if part.is_reversed:
                    plan_of_row[row] = Plan(takers, givers, masses.T, distances.T)
                else:
                    plan_of_row[row] = Plan(givers, takers, masses, distances)
        return [plan_of_row[row] for row in range(self._pair_count)]

    def _batches(
        self, lengths: np.ndarray, direct: np.ndarray, measures: Measures
    ) -> Iterator[tuple[_Part, Batch]]:
        unit = lengths.min()  # The simplex wants lengths near 1.
        sides: list[Neighbourhoods] = []
        for starts, nodes, edges in self._sides:
            entry_lengths = np.append(lengths, 0)[edges]
            are_predecessors = self._is_directed and not sides
            masses = measures.masses(
                Entries(starts, self._original_nodes[nodes], entry_lengths, are_predecessors)
            )
            entry_lengths /= unit
            sides.append(Neighbourhoods(starts, nodes, entry_lengths, masses))
        for part in self._parts:
            before, after = (
                sides[-1 if part.is_reversed else 0],
                sides[0 if part.is_reversed else -1],
            )
            factors: np.ndarray = np.empty((0, 2))
            if measures.leaves_out_ends:
                factors = np.column_stack(
                    [
                        factors_without(before, part.sources, part.targets),
                        factors_without(after, part.targets, part.sources),
                    ]
                )
            batch = Batch(
                before=before,
                after=after,
                sources=part.sources,
                targets=part.targets,
                direct=direct[part.rows] / unit,
                factors=factors,
                costs=np.empty(len(part.rows)),
                distances=np.empty(len(part.rows)),
                tree_starts=part.tree_starts,
                trees=part.trees,
                is_directed=self._is_directed,
                is_average=measures.is_average,
                pivots_per_node=transport.PIVOTS_PER_NODE,
            )
            yield part, batch


def _work_of(givers: np.ndarray, takers: np.ndarray) -> np.ndarray:
    counted = np.minimum(givers, np.maximum(takers, _MOST_COUNTED_GIVERS))
    return np.asarray(counted * takers.clip(max=MOST_NODES) + _WORK_PER_PAIR)


def _solve_batch(batch: Batch, threads: int, on_solved: OnSolved) -> None:
    work = np.concatenate([[0], _work_of(*neighbourhood_sizes(batch)).cumsum()])
    extent = Extent.of(batch)
    costs = cheapest_costs(batch, extent, threads)

    @cache
    def worker_of(thread: int) -> Worker:
        return costs.worker(batch, extent)

    def solve_run(run: tuple[int, int]) -> None:
        worker_of(get_ident())(*run)
        on_solved(work[run[1]] - work[run[0]])

    tasks = min(int(np.sqrt(work[-1] / _WORK_OF_ONE_TASK)) + 1, _MOST_TASKS)
    bounds = np.unique(work.searchsorted(np.linspace(0, work[-1], tasks + 1)))
    map_threads(solve_run, list(pairwise(bounds.tolist())), threads)
