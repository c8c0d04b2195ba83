"""The optimal plan of a pair, between all of its two ends' neighbours."""

from collections.abc import Iterator

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.jit import kernel
from curvgraph.geometry.solver.simd import padded
from curvgraph.geometry.solver.sparse.local_tables import LaneSearch, find_distances
from curvgraph.geometry.solver.sparse.problems import (
    Batch,
    Extent,
    Problem,
    Simplex,
    demand_at,
    new_problem,
    supply_at,
)
from curvgraph.geometry.solver.sparse.solving import solve_for_plan


def plans_of(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each pair's givers and takers, and the matrices of its plan and of its distances."""
    extent, before, after = Extent.of(batch), batch.before, batch.after
    search = LaneSearch.of(extent.graph_nodes)
    problem, simplex = new_problem(extent, extent.nodes, extent.costs)
    for pair, (source, target) in enumerate(zip(batch.sources, batch.targets, strict=True)):
        givers = before.nodes[before.starts[source] : before.starts[source + 1]]
        takers = after.nodes[after.starts[target] : after.starts[target + 1]]
        plan, distances = np.zeros((2, len(givers), len(takers)))
        if not _solve_pair(batch, pair, search, problem, simplex, plan, distances.ravel()):
            raise transport.unfinished()
        yield givers, takers, plan, distances


@kernel
def _solve_pair(
    batch: Batch,
    pair: int,
    search: LaneSearch,
    problem: Problem,
    simplex: Simplex,
    plan: np.ndarray,
    distances: np.ndarray,
) -> bool:
    givers, takers = plan.shape
    first_giver = batch.before.starts[batch.sources[pair]]
    first_taker = batch.after.starts[batch.targets[pair]]
    longest = 0.0
    for taker in range(takers):
        problem.demand[taker] = demand_at(batch, pair, first_taker + taker)
        longest = max(longest, batch.after.lengths[first_taker + taker])
    taker_nodes = batch.after.nodes[first_taker : first_taker + takers]
    onward = batch.direct[pair] + longest
    find_distances(batch, first_giver, first_giver + givers, onward, taker_nodes, search, distances)
    for giver in range(givers):
        problem.supply[giver] = supply_at(batch, pair, first_giver + giver)
        for taker in range(takers):
            problem.costs[giver * padded(takers) + taker] = distances[giver * takers + taker]
    problem.sizes[0], problem.sizes[1] = givers, takers
    return solve_for_plan(problem, simplex, batch.pivots_per_node * (givers + takers), plan)
