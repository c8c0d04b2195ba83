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
    rows: np.ndarray  # of each node that has one
    distances: np.ndarray  # from that node to every other

    def solve(self, batch: Batch, start: int, stop: int, problem: Problem, simplex: Simplex) -> int:
        return _solve_pairs(self, batch, start, stop, problem, simplex)


def portions(batch: Batch) -> Iterator[tuple[int, int, np.ndarray]]:
    """Runs of pairs whose table fits in memory, and the givers of each run."""
    starts, nodes = batch.before[:2]
    most, is_giver = rows_at_once(len(starts) - 1), np.zeros(len(starts) - 1, bool)
    sources, places = np.unique(batch.sources, return_index=True)
    start = count = 0
    if len(is_giver) <= most:
        is_giver[sources] = True
        is_giver[nodes[is_giver.repeat(np.diff(starts))]] = True
        sources = places = sources[:0]
    for source, place in zip(sources.tolist(), places.tolist(), strict=True):
        if count >= most:
            yield start, place, np.flatnonzero(is_giver)
            start, count, is_giver[:] = place, 0, False
        own = nodes[starts[source] : starts[source + 1]]
        count, is_giver[own] = count + len(own) - np.count_nonzero(is_giver[own]), True
    yield start, len(batch.sources), np.flatnonzero(is_giver)


def rows_at_once(n: int) -> int:
    return max(_DISTANCES_AT_ONCE // n, WIDTH)


def reach_of(batch: Batch) -> np.ndarray:
    """For each giver, more than the longest distance that is needed from it."""
    before, after = batch.before, batch.after
    onward, reach = np.zeros((2, len(before.starts) - 1))
    longest = np.maximum.reduceat(after.lengths, after.starts[:-1])
    np.maximum.at(onward, batch.sources, batch.direct + longest[batch.targets])
    np.maximum.at(reach, before.nodes, before.lengths + onward.repeat(np.diff(before.starts)))
    return reach * (1 + 1e-9)


def table_from(
    before: Neighbourhoods, sources: np.ndarray, reach: np.ndarray, threads: int
) -> Table:
    """The distances from each source. One that is beyond its `reach` may be given as no less."""
    n = len(before.starts) - 1
    table = Table(np.zeros(n, np.int64), np.empty((len(sources), n)))
    table.rows[sources] = np.arange(len(sources))

    def run(firsts: np.ndarray) -> None:
        lanes = aligned(n * WIDTH, None)
        for first in firsts.tolist():
            own = slice(first, first + WIDTH)
            _sweep(before, sources[own], reach[own].max(), lanes, table.distances[own])

    firsts = np.arange(0, len(sources), WIDTH)
    map_threads(run, np.array_split(firsts, threads * _TASKS_PER_THREAD), threads)
    return table


@kernel
def _sweep(
    before: Neighbourhoods, sources: np.ndarray, reach: float, lanes: np.ndarray, rows: np.ndarray
) -> None:
    """Bellman and Ford's search from `WIDTH` sources at once, in sweeps that have no branches."""
    n = rows.shape[1]
    for node in range(n):
        store(lanes, node * WIDTH, splat(reach))
    for lane, source in enumerate(sources):
        lanes[source * WIDTH + lane] = 0.0
    node = settled = 0
    while settled < n:
        start, stop = entries_of(before, node)
        best = known = load(lanes, node * WIDTH)
        for entry in range(start + np.uint64(1), stop):
            through = load(lanes, before.nodes[entry] * WIDTH) + splat(before.lengths[entry])
            best = smaller(through, best)
        store(lanes, node * WIDTH, best)
        settled = (settled + 1) * (below(best, known) == 0)
        node = node + 1 if node + 1 < n else 0
    for lane in range(len(sources)):
        for other in range(np.uint64(n)):
            rows[lane, other] = lanes[other * np.uint64(WIDTH) + np.uint64(lane)]


@kernel
def _solve_pairs(
    table: Table, batch: Batch, start: int, stop: int, problem: Problem, simplex: Simplex
) -> int:
    """Returns the first pair that is not solved."""
    columns = simplex.tree.order  # The tree does not use this yet.
    for pair in range(start, stop):
        givers, takers = list_masses(batch, pair, problem)
        for taker in range(takers):
            columns[taker] = batch.after.nodes[problem.takers[taker]]
        for giver in range(givers):
            own = table.distances[np.uint64(table.rows[batch.before.nodes[problem.givers[giver]]])]
            row = np.uint64(giver * padded(takers))
            for taker in range(np.uint64(takers)):
                problem.costs[row + taker] = own[columns[taker]]
        if not solve(batch, pair, problem, simplex):
            return pair
    return stop
