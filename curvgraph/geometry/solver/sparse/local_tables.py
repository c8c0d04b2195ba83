"""Costs from one small table for each source, with the distances from its givers to its takers.

This suits a graph in which few nodes are within three edges of a node: a mesh, the nearest
neighbours of points on a surface, or many small graphs side by side.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    load,
    smaller,
    splat,
    store,
    where,
)
from curvgraph.geometry.solver.sparse.problems import (
    Batch,
    Extent,
    Neighbourhoods,
    Problem,
    Simplex,
    Worker,
    copy_costs,
    entries_of,
    list_masses,
    new_problem,
)
from curvgraph.geometry.solver.sparse.solving import finish_with_pot, solve

_SAMPLED_SEARCHES = 32


class LaneSearch(NamedTuple):
    """The arrays of a search from `WIDTH` nodes at once, each of which has a lane."""

    distances: np.ndarray  # a vector for each node; infinite between searches
    limits: np.ndarray  # how far each lane searches
    queue: np.ndarray
    is_queued: np.ndarray
    reached: np.ndarray
    is_reached: np.ndarray

    @classmethod
    def of(cls, n: int) -> "LaneSearch":
        return cls(
            distances=aligned(n * WIDTH, np.inf),
            limits=aligned(WIDTH),
            queue=np.empty(n + 1, INDEX),
            is_queued=np.zeros(n, bool),
            reached=np.empty(n + 1, INDEX),
            is_reached=np.zeros(n, bool),
        )


class _LocalTable(NamedTuple):
    nodes: np.ndarray  # the taker of each column
    column_of: np.ndarray  # for each node of the graph; a stale value does not match `nodes`
    distances: np.ndarray  # a row for each entry of the source's neighbourhood


class LocalTables(NamedTuple):
    """The bounds that the searches need."""

    onward: np.ndarray  # for each source, a bound on its distance to any of its takers
    most_entries: int  # of any one table

    def mean_steps(self, batch: Batch, sources: np.ndarray, search_counts: np.ndarray) -> float:
        """Estimate from a sample how many edges a search looks at."""
        shares = search_counts / search_counts.sum()
        sample = np.random.default_rng(0).choice(sources, _SAMPLED_SEARCHES, p=shares).tolist()
        search = LaneSearch.of(len(self.onward))
        no_takers, no_rows = np.empty(0, INDEX), np.empty(0)
        steps = 0
        for source in sample:
            first, end = batch.before.starts[source : source + 2].tolist()
            end = min(end, first + WIDTH)
            steps += find_distances(
                batch, first, end, self.onward[source], no_takers, search, no_rows
            )
        return steps / _SAMPLED_SEARCHES

    def worker(self, batch: Batch, extent: Extent) -> Worker:
        n = extent.graph_nodes
        table = _LocalTable(np.zeros(n, INDEX), np.zeros(n, INDEX), np.empty(self.most_entries))
        problem, simplex = new_problem(extent, extent.nodes, extent.costs)
        workspace = self.onward, LaneSearch.of(n), table, problem, simplex

        def solve_run(start: int, stop: int) -> None:
            while (start := _solve_pairs(batch, start, stop, *workspace)) < stop:
                finish_with_pot(batch, start, problem)
                start += 1

        return solve_run


@kernel
def find_distances(
    batch: Batch,
    first: int,
    end: int,
    onward: float,
    takers: np.ndarray,
    search: LaneSearch,
    rows: np.ndarray,
) -> int:
    """Write the distances from the entries `first` to `end` of `before` to the nodes `takers`.

    No taker may be further than `onward` from the source of those entries. Returns how many edges
    were looked at.
    """
    steps = 0
    for group in range(first, end, WIDTH):
        lanes = min(WIDTH, end - group)
        for lane in range(lanes):
            node = batch.before.nodes[group + lane]
            search.limits[lane] = (batch.before.lengths[group + lane] + onward) * (1 + 1e-9)
            search.distances[node * WIDTH + lane] = 0.0
            search.queue[lane], search.is_queued[node] = node, True
        reached_count, group_steps = _search(batch.after, search, lanes)
        steps += group_steps
        for lane in range(lanes):
            row_start = (group - first + lane) * len(takers)
            for column in range(len(takers)):
                distance = search.distances[np.uint64(takers[column] * WIDTH + lane)]
                rows[np.uint64(row_start + column)] = distance
        for node in search.reached[:reached_count]:
            store(search.distances, node * WIDTH, splat(np.inf))
            search.is_reached[node] = False
    return steps


@step
def _search(after: Neighbourhoods, search: LaneSearch, queued_count: int) -> tuple[int, int]:
    """Search from the queued nodes. Return how many nodes were reached, and edges looked at."""
    distances, queue, limits = search.distances, search.queue, load(search.limits, 0)
    front, back, reached_count, steps = 0, queued_count, 0, np.int64(0)
    while front != back:
        node = queue[INDEX(front)]
        front, search.is_queued[node] = (front + 1) * (front + 1 < len(queue)), False
        search.reached[INDEX(reached_count)] = node
        reached_count += not search.is_reached[node]
        search.is_reached[node] = True
        node_distances, (start, stop) = load(distances, node * WIDTH), entries_of(after, node)
        steps += np.int64(stop - start)
        for entry in range(start + np.uint64(1), stop):
            other, through = after.nodes[entry], node_distances + splat(after.lengths[entry])
            old_distances = load(distances, other * WIDTH)
            shorter_lanes = below(through, smaller(old_distances, limits))
            store(distances, other * WIDTH, where(shorter_lanes, through, old_distances))
            is_new = (shorter_lanes != 0) & (not search.is_queued[other])
            search.is_queued[other] |= is_new
            queue[INDEX(back)] = other
            back = (back + is_new) * (back + is_new < len(queue))
    return reached_count, int(steps)


@step
def _list_takers(batch: Batch, start: int, stop: int, table: _LocalTable) -> int:
    """Give a column to each taker of the pairs from `start` that share a source, and count them."""
    column_count, pair = 0, start
    while pair < stop and batch.sources[pair] == batch.sources[start]:
        first, end = entries_of(batch.after, batch.targets[pair])
        for entry in range(first, end):
            node = batch.after.nodes[entry]
            column = table.column_of[node]
            if column >= column_count or table.nodes[column] != node:
                table.column_of[node], table.nodes[column_count] = column_count, node
                column_count += 1
        pair += 1
    return column_count


@kernel
def _solve_pairs(
    batch: Batch,
    start: int,
    stop: int,
    onward: np.ndarray,
    search: LaneSearch,
    table: _LocalTable,
    problem: Problem,
    simplex: Simplex,
) -> int:
    """Solve the pairs from `start` to `stop`, and return the first that is not solved."""
    columns, width = simplex.tree.order, 0  # The tree does not use this array yet.
    for pair in range(start, stop):
        source = batch.sources[pair]
        first, end = batch.before.starts[source], batch.before.starts[source + 1]
        if pair == start or source != batch.sources[pair - 1]:
            width = _list_takers(batch, pair, stop, table)
            find_distances(
                batch, first, end, onward[source], table.nodes[:width], search, table.distances
            )
        givers, takers = list_masses(batch, pair, problem)
        for taker in range(takers):
            columns[taker] = table.column_of[batch.after.nodes[problem.takers[taker]]]
        for giver in range(givers):
            row_start = (problem.givers[giver] - first) * width
            copy_costs(table.distances[row_start:], columns, problem, giver)
        if not solve(batch, pair, problem, simplex):
            return pair
    return stop
