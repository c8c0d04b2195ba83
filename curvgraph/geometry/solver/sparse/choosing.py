"""Choosing where a batch's costs come from.

The choice follows the expected nanoseconds, and not a trial, so that every run chooses alike.
"""

import numpy as np

from curvgraph.geometry.solver.simd import WIDTH
from curvgraph.geometry.solver.sparse.balls import Balls
from curvgraph.geometry.solver.sparse.local_tables import LocalTables
from curvgraph.geometry.solver.sparse.problems import Batch, Extent, neighbourhood_sizes
from curvgraph.geometry.solver.sparse.shortcuts import Shortcuts
from curvgraph.geometry.solver.sparse.tables import Table, giver_nodes, onward_reach

_MOST_TABLE_ENTRIES = 1 << 27
# Each thread has a local table of its own.
_MOST_LOCAL_ENTRIES = 1 << 24
_NEGLIGIBLE_NANOSECONDS = 2e7


def cheapest_costs(batch: Batch, extent: Extent, threads: int) -> Table | LocalTables | Shortcuts:
    """Prepare the source of costs that should be the fastest."""
    if not extent.is_within_limits:
        return Shortcuts(Balls.of(batch).with_hubs(threads))
    n, (givers, takers) = extent.graph_nodes, neighbourhood_sizes(batch)
    first_pairs = np.flatnonzero(np.diff(batch.sources, prepend=-1))
    searches, costs = float(givers[first_pairs].sum() + takers.sum()), float(givers @ takers)

    rows = len(giver_nodes(batch))
    table_time = rows * (len(batch.before.nodes) + 4.0 * n) + costs
    if rows * n > _MOST_TABLE_ENTRIES:
        table_time = np.inf
    if table_time < max(_NEGLIGIBLE_NANOSECONDS, 100 * searches):
        return Table.of(batch, threads)

    local_entries = givers[first_pairs] * np.add.reduceat(takers, first_pairs).clip(max=n)
    local_tables, local_time = LocalTables(onward_reach(batch), int(local_entries.max())), np.inf
    if local_tables.most_entries <= _MOST_LOCAL_ENTRIES:
        search_counts = -(-givers[first_pairs] // WIDTH)
        steps = local_tables.mean_steps(batch, batch.sources[first_pairs], search_counts)
        local_time = 2 * steps * search_counts.sum() + costs

    balls = Balls.of(batch)
    ball_size = balls.mean_size()
    balls_time = 20 * searches * ball_size + 3 * costs * ball_size**2 / n
    if table_time <= min(local_time, balls_time):
        return Table.of(batch, threads)
    return local_tables if local_time <= balls_time else Shortcuts(balls.with_hubs(threads))
