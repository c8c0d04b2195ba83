"""Costs from a table of all distances, which suits a graph that is small, or dense for its size."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.jit import kernel
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    load,
    smaller,
    splat,
    store,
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
from curvgraph.parallel import map_threads

_TASKS_PER_THREAD = 4


class Table(NamedTuple):
    rows: np.ndarray  # each node's row in `distances`, if it has one
    distances: np.ndarray  # from the row's node to every other

    @classmethod
    def of(cls, batch: Batch, threads: int) -> "Table":
        givers, n = giver_nodes(batch), len(batch.before.starts) - 1
        table = cls(np.zeros(n, np.int64), np.empty((len(givers), n)))
        table.rows[givers] = np.arange(len(givers))
        fill_distances(batch.before, givers, reach_of(batch)[givers], threads, table.distances)
        return table

    def worker(self, batch: Batch, extent: Extent) -> Worker:
        problem, simplex = new_problem(extent, extent.nodes, extent.costs)

        def solve_run(start: int, stop: int) -> None:
            while (start := _solve_pairs(self, batch, start, stop, problem, simplex)) < stop:
                finish_with_pot(batch, start, problem)
                start += 1

        return solve_run


def giver_nodes(batch: Batch) -> np.ndarray:
    """Return the nodes that lie in the neighbourhood of some source."""
    starts, nodes = batch.before[:2]
    is_giver = np.zeros(len(starts) - 1, bool)
    is_giver[batch.sources] = True
    is_giver[nodes[is_giver.repeat(np.diff(starts))]] = True
    return np.flatnonzero(is_giver)


def onward_reach(batch: Batch) -> np.ndarray:
    """Return, for each source, a bound on its distance to any of its takers."""
    onward = np.zeros(len(batch.before.starts) - 1)
    longest = np.maximum.reduceat(batch.after.lengths, batch.after.starts[:-1])
    np.maximum.at(onward, batch.sources, batch.direct + longest[batch.targets])
    return onward


def reach_of(batch: Batch) -> np.ndarray:
    """Return, for each giver, slightly more than the longest distance that is needed from it."""
    before, onward = batch.before, onward_reach(batch)
    reach = np.zeros(len(onward))
    np.maximum.at(reach, before.nodes, before.lengths + onward.repeat(np.diff(before.starts)))
    return reach * (1 + 1e-9)


def fill_distances(
    before: Neighbourhoods, sources: np.ndarray, reach: np.ndarray, threads: int, rows: np.ndarray
) -> None:
    """Write the distances from each source to all nodes into its row.

    A distance beyond the source's `reach` may be understated, but never as less than the reach.
    """

    def run(firsts: np.ndarray) -> None:
        lanes = aligned(rows.shape[1] * WIDTH, None)
        for first in firsts.tolist():
            group = slice(first, first + WIDTH)
            _sweep_distances(before, sources[group], reach[group].max(), lanes)
            rows[group] = lanes.reshape(-1, WIDTH).T[: len(sources) - first]

    firsts = np.arange(0, len(sources), WIDTH)
    map_threads(run, np.array_split(firsts, threads * _TASKS_PER_THREAD), threads)


@kernel
def _sweep_distances(
    before: Neighbourhoods, sources: np.ndarray, reach: float, lanes: np.ndarray
) -> None:
    """Run a Bellman-Ford search from `WIDTH` sources at once, in sweeps that have no branches."""
    n = len(lanes) // WIDTH
    for node in range(n):
        store(lanes, node * WIDTH, splat(reach))
    for lane, source in enumerate(sources):
        lanes[source * WIDTH + lane] = 0.0
    node = settled = 0
    while settled < n:
        start, stop = entries_of(before, node)
        best = previous = load(lanes, node * WIDTH)
        for entry in range(start + np.uint64(1), stop):
            through = load(lanes, before.nodes[entry] * WIDTH) + splat(before.lengths[entry])
            best = smaller(through, best)
        store(lanes, node * WIDTH, best)
        settled = (settled + 1) * (below(best, previous) == 0)
        node = node + 1 if node + 1 < n else 0


@kernel
def _solve_pairs(
    table: Table, batch: Batch, start: int, stop: int, problem: Problem, simplex: Simplex
) -> int:
    """Solve the pairs from `start` to `stop`, and return the first that is not solved."""
    columns = simplex.tree.order  # The tree does not use this array yet.
    for pair in range(start, stop):
        givers, takers = list_masses(batch, pair, problem)
        for taker in range(takers):
            columns[taker] = batch.after.nodes[problem.takers[taker]]
        for giver in range(givers):
            row = np.uint64(table.rows[batch.before.nodes[problem.givers[giver]]])
            copy_costs(table.distances[row], columns, problem, giver)
        if not solve(batch, pair, problem, simplex):
            return pair
    return stop
