"""Costs from a table of distances, which suits a graph that is small, or dense for its size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.jit import kernel
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    load,
    padded,
    smaller,
    splat,
    store,
)
from curvgraph.geometry.solver.sparse.problems import (
    Batch,
    Neighbourhoods,
    Problem,
    Simplex,
    entries_of,
    list_masses,
)
from curvgraph.geometry.solver.sparse.solving import solve
from curvgraph.parallel import map_threads

_DISTANCES_AT_ONCE = 1 << 27
_TASKS_PER_THREAD = 4


class Table(NamedTuple):
    rows: np.ndarray  # each node's row in `distances`, if it has one
    distances: np.ndarray  # from the row's node to every other

    def solve(self, batch: Batch, start: int, stop: int, problem: Problem, simplex: Simplex) -> int:
        """Solve the pairs from `start` to `stop`, and return the first that is not solved."""
        return _solve_pairs(self, batch, start, stop, problem, simplex)


def portions(batch: Batch) -> Iterator[tuple[int, int, np.ndarray]]:
    """Split the pairs into runs whose table fits in memory. Yield each run's bounds and givers."""
    starts, nodes = batch.before[:2]
    most_rows, is_giver = rows_at_once(len(starts) - 1), np.zeros(len(starts) - 1, bool)
    sources, first_pairs = np.unique(batch.sources, return_index=True)
    start = giver_count = 0
    if len(is_giver) <= most_rows:
        is_giver[sources] = True
        is_giver[nodes[is_giver.repeat(np.diff(starts))]] = True
        sources = first_pairs = sources[:0]
    for source, first_pair in zip(sources.tolist(), first_pairs.tolist(), strict=True):
        if giver_count >= most_rows:
            yield start, first_pair, np.flatnonzero(is_giver)
            start, giver_count, is_giver[:] = first_pair, 0, False
        neighbourhood = nodes[starts[source] : starts[source + 1]]
        giver_count, is_giver[neighbourhood] = (
            giver_count + len(neighbourhood) - np.count_nonzero(is_giver[neighbourhood]),
            True,
        )
    yield start, len(batch.sources), np.flatnonzero(is_giver)


def rows_at_once(n: int) -> int:
    """Return how many rows one table may have, in a graph of n nodes."""
    return max(_DISTANCES_AT_ONCE // n, WIDTH)


def reach_of(batch: Batch) -> np.ndarray:
    """Return, for each giver, slightly more than the longest distance that is needed from it."""
    before, after = batch.before, batch.after
    onward, reach = np.zeros((2, len(before.starts) - 1))
    longest = np.maximum.reduceat(after.lengths, after.starts[:-1])
    np.maximum.at(onward, batch.sources, batch.direct + longest[batch.targets])
    np.maximum.at(reach, before.nodes, before.lengths + onward.repeat(np.diff(before.starts)))
    return reach * (1 + 1e-9)


def table_from(
    before: Neighbourhoods, sources: np.ndarray, reach: np.ndarray, threads: int
) -> Table:
    """Compute the distances from each source.

    A distance beyond the source's `reach` may be understated, but never as less than the reach.
    """
    n = len(before.starts) - 1
    table = Table(np.zeros(n, np.int64), np.empty((len(sources), n)))
    table.rows[sources] = np.arange(len(sources))

    def run(firsts: np.ndarray) -> None:
        lanes = aligned(n * WIDTH, None)
        for first in firsts.tolist():
            group = slice(first, first + WIDTH)
            _sweep_distances(
                before, sources[group], reach[group].max(), lanes, table.distances[group]
            )

    firsts = np.arange(0, len(sources), WIDTH)
    map_threads(run, np.array_split(firsts, threads * _TASKS_PER_THREAD), threads)
    return table


@kernel
def _sweep_distances(
    before: Neighbourhoods, sources: np.ndarray, reach: float, lanes: np.ndarray, rows: np.ndarray
) -> None:
    """Run a Bellman-Ford search from `WIDTH` sources at once, in sweeps that have no branches."""
    n = rows.shape[1]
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
    for lane in range(len(sources)):
        for other in range(np.uint64(n)):
            rows[lane, other] = lanes[other * np.uint64(WIDTH) + np.uint64(lane)]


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
            from_giver = table.distances[
                np.uint64(table.rows[batch.before.nodes[problem.givers[giver]]])
            ]
            row_start = np.uint64(giver * padded(takers))
            for taker in range(np.uint64(takers)):
                problem.costs[row_start + taker] = from_giver[columns[taker]]
        if not solve(batch, pair, problem, simplex):
            return pair
    return stop
