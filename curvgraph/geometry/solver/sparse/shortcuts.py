"""Posing a pair's problem from its shortcuts alone, so that a hub's other neighbours cost nothing.

Any giver reaches any taker by way of the pair's source or its target. A shortcut is a path that is
shorter than both. A giver without one hands its mass to the source, and a taker without one gets
its mass from the target. Only the others have a row or a column of costs.
"""

from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.jit import kernel, step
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
from curvgraph.geometry.solver.sparse.balls import (
    Givers,
    Labels,
    Search,
    SearchGraph,
    describe_givers,
    distance_via_hubs,
    grow_ball,
    prefetch_centre,
)
from curvgraph.geometry.solver.sparse.problems import (
    MOST_COSTS,
    MOST_NODES,
    TIE,
    Batch,
    Extent,
    Problem,
    Simplex,
    TooLargeError,
    Worker,
    demand_at,
    entries_of,
    new_problem,
    supply_at,
)
from curvgraph.geometry.solver.sparse.solving import finish_with_pot, solve

# A thread's arrays start small, and grow when a pair needs more of any of these.
_LABELS, _SHORTCUTS, _NODES, _COSTS = range(4)
_FIRST_CAPACITY = (1 << 16, 1 << 16, 1 << 10, 1 << 16)
_MOST_CAPACITY = (MOST_COSTS // 2, MOST_COSTS, MOST_NODES, MOST_COSTS)
# A smaller share of the givers' total mass would be blurred if it were found by subtracting.
_LEAST_SUBTRACTED_SHARE = 1e-2
# The counts that are kept while a problem is posed, in `_Posing.counts`.
_LISTED, _NEAR, _SHORTCUT_COUNT = range(3)


class _Posing(NamedTuple):
    """One thread's arrays for posing a problem."""

    counts: np.ndarray
    # The places of the givers that share mass with a taker or have a shortcut, and by place their
    # supply, which is negative for all others, and their row of costs, or 0.
    listed: np.ndarray
    supply: np.ndarray
    row_of: np.ndarray
    # The places of the givers that may have a shortcut to the current taker, and by place its
    # length, which is infinite for all others.
    near: np.ndarray
    to_taker: np.ndarray
    # By row, the distances to the source and to the target; by column, those from them.
    to_source: np.ndarray
    to_target: np.ndarray
    from_source: np.ndarray
    from_target: np.ndarray
    shortcut_cells: np.ndarray  # the row and the column of each shortcut
    shortcut_lengths: np.ndarray


class _Workspace(NamedTuple):
    capacity: np.ndarray
    needed: np.ndarray  # the capacity that the last pair needs, as far as that is known
    search: Search
    labels: Labels
    givers: Givers
    posing: _Posing
    problem: Problem
    simplex: Simplex


def _new_workspace(graph: SearchGraph, extent: Extent, capacity: np.ndarray) -> _Workspace:
    labels, shortcuts, nodes, costs = capacity.tolist()
    places = padded(extent.nodes)
    posing = _Posing(
        counts=np.zeros(3, np.int64),
        listed=np.empty(places, INDEX),
        supply=np.full(places, -1.0),
        row_of=np.zeros(places, INDEX),
        near=np.empty(places, INDEX),
        to_taker=np.full(places, np.inf),
        to_source=np.zeros(places),
        to_target=np.zeros(places),
        from_source=aligned(places),
        from_target=aligned(places),
        # There is room for one more taker's, so that the capacity is checked once a taker.
        shortcut_cells=np.empty((shortcuts + places, 2), INDEX),
        shortcut_lengths=np.empty(shortcuts + places),
    )
    return _Workspace(
        capacity,
        np.zeros_like(capacity),
        Search.of(extent.graph_nodes),
        Labels.of(extent.graph_nodes, labels),
        Givers.of(graph, places),
        posing,
        *new_problem(extent, nodes, costs),
    )


class Shortcuts(NamedTuple):
    """The source of costs for a large graph in which many nodes are within a few edges."""

    graph: SearchGraph

    def worker(self, batch: Batch, extent: Extent) -> Worker:
        workspace = _new_workspace(self.graph, extent, np.minimum(_FIRST_CAPACITY, _MOST_CAPACITY))

        def solve_run(start: int, stop: int) -> None:
            nonlocal workspace
            while (start := _solve_pairs(self.graph, batch, start, stop, *workspace)) < stop:
                needed, capacity = workspace.needed, workspace.capacity
                if (needed <= capacity).all():
                    finish_with_pot(batch, start, workspace.problem)
                    start += 1
                    continue
                fits = (needed <= _MOST_CAPACITY).all()
                if fits:
                    grown = np.minimum(4 * needed, _MOST_CAPACITY)
                    capacity = np.where(needed > capacity, grown, capacity)
                # A problem that was left half posed spoils the arrays, also for the next run.
                workspace = _new_workspace(self.graph, extent, capacity)
                if not fits:
                    raise TooLargeError(start)

        return solve_run


@step
def _list_giver(batch: Batch, pair: int, first_entry: Any, place: int, posing: _Posing) -> None:
    """Take a giver out of those that simply hand their whole mass to the source."""
    if posing.supply[place] < 0:
        posing.supply[place] = supply_at(batch, pair, INDEX(first_entry + place))
        posing.listed[np.uint64(posing.counts[_LISTED])] = place
        posing.counts[_LISTED] += 1


@step
def _cancel_shared_mass(
    graph: SearchGraph, batch: Batch, pair: int, givers: Givers, posing: _Posing, problem: Problem
) -> int:
    """List the takers that are left with some demand, and count them."""
    first_giver, givers_end = entries_of(batch.before, batch.sources[pair])
    first_taker, takers_end = entries_of(batch.after, batch.targets[pair])
    _list_giver(batch, pair, np.int64(first_giver), INDEX(0), posing)
    takers = 0
    for entry in range(first_taker, takers_end):
        prefetch_centre(graph.backward, graph.from_hubs, batch.after.nodes[entry])
        demand, giver = demand_at(batch, pair, entry), givers.entry_of[batch.after.nodes[entry]]
        if first_giver <= giver < givers_end:
            place = INDEX(giver - first_giver)
            _list_giver(batch, pair, np.int64(first_giver), place, posing)
            shared = 0.0 if batch.is_average else min(posing.supply[place], demand)
            posing.supply[place] -= shared
            demand -= shared
        problem.takers[INDEX(takers)], problem.demand[INDEX(takers)] = entry, demand
        takers += (demand > 0) | (takers == 0)
    return takers


@step
def _note_path(posing: _Posing, place: int, length: float) -> None:
    """Note a path from a giver to the current taker."""
    if posing.to_taker[place] == np.inf:
        posing.near[np.uint64(posing.counts[_NEAR])] = place
        posing.counts[_NEAR] += 1
    posing.to_taker[place] = min(posing.to_taker[place], length)


@step
def _search_from_taker(
    graph: SearchGraph,
    source: int,
    target: int,
    taker: int,
    bound: float,
    search: Search,
    labels: Labels,
    givers: Givers,
    posing: _Posing,
) -> tuple[float, float]:
    """Note the paths that avoid the hubs, and have an excess below `bound`.

    Returns the lengths of the shortest ones that were found from the source and from the target.
    """
    search.is_queued[source] = search.is_queued[target] = True
    radius = max(bound - graph.margins[source] - graph.slack, 0.0)
    ball_size = grow_ball(graph.backward, search, np.int64(taker), radius)
    search.is_queued[source] = search.is_queued[target] = False
    from_source, from_target = np.inf, search.distances[target]
    for k in range(ball_size):
        node = search.reached[k]
        to_taker, search.distances[node] = search.distances[node], np.inf
        label = labels.first[node]
        while label and labels.numbers[label, 1] < bound - to_taker:
            place, length = labels.links[label, 1], labels.numbers[label, 0] + to_taker
            if not place:
                from_source = min(from_source, length)
            elif length < (givers.to_source[place] + bound) * TIE:
                _note_path(posing, place, length)
            label = labels.links[label, 0]
    return from_source, from_target


@step
def _note_paths_via_hub(
    givers: Givers, place_count: int, hub: int, from_hub: float, bound: float, posing: _Posing
) -> None:
    """Note the paths through a hub that have an excess below `bound`."""
    to_hub = givers.to_hubs[hub]
    for first in range(0, place_count, WIDTH):
        via_source = (load(givers.to_source, first) + splat(bound)) * splat(TIE)
        lanes = below(load(to_hub, first) + splat(from_hub), via_source)
        if lanes:
            for place in range(max(first, 1), min(first + WIDTH, place_count)):
                if lanes >> (place - first) & 1:
                    _note_path(posing, INDEX(place), to_hub[INDEX(place)] + from_hub)


@step
def _find_paths(
    graph: SearchGraph,
    batch: Batch,
    pair: int,
    entry: int,
    distance: float,
    search: Search,
    labels: Labels,
    givers: Givers,
    posing: _Posing,
) -> tuple[float, float]:
    """Note the paths that may be shortcuts to the taker at this entry of `after`.

    `distance` is the length of some path from the source to the target. Returns the taker's
    distance from the source, and the length of some path to it from the target.
    """
    source, target, taker = batch.sources[pair], batch.targets[pair], batch.after.nodes[entry]
    from_target = batch.after.lengths[entry]
    if taker == source:
        return 0.0, from_target
    from_target = min(from_target, distance_via_hubs(graph, target, taker))
    from_source = min(distance + from_target, distance_via_hubs(graph, source, taker))
    if taker >= graph.hubs:
        searched_from_source, searched_from_target = _search_from_taker(
            graph, source, target, taker, from_source, search, labels, givers, posing
        )
        from_target = min(from_target, searched_from_target)
        from_source = min(from_source, searched_from_source, distance + from_target)
    place_count = batch.before.starts[source + 1] - batch.before.starts[source]
    from_hubs = graph.from_hubs[taker]
    for first in range(0, graph.hubs, WIDTH):
        to_taker = load(from_hubs, first)
        lanes = below(load(givers.least_excess, first) + to_taker, splat(from_source * TIE))
        if taker != target:
            via_target = load(graph.from_hubs[target], first) + splat(from_target)
            lanes &= below(to_taker, via_target * splat(TIE))
        hub = first
        while lanes:
            if lanes & 1:
                _note_paths_via_hub(givers, place_count, hub, from_hubs[hub], from_source, posing)
            hub, lanes = hub + 1, lanes >> 1
    return from_source, from_target


@step
def _keep_shortcuts(
    batch: Batch, pair: int, column: int, givers: Givers, posing: _Posing, problem: Problem
) -> None:
    """Keep the noted paths that are shortcuts to this taker, and give their givers rows."""
    first_entry = batch.before.starts[batch.sources[pair]]
    for place in posing.near[: posing.counts[_NEAR]]:
        length, posing.to_taker[place] = posing.to_taker[place], np.inf
        row, to_source = posing.row_of[place], givers.to_source[place]
        way_round = to_source + posing.from_source[column]
        if row:
            way_round = min(way_round, posing.to_target[row] + posing.from_target[column])
        if length >= way_round * TIE:
            continue
        if not row:
            _list_giver(batch, pair, first_entry, place, posing)
            if not posing.supply[place]:
                continue
            posing.row_of[place] = row = INDEX(problem.sizes[0])
            problem.sizes[0] += 1
            problem.givers[row], problem.supply[row] = first_entry + place, posing.supply[place]
            posing.to_source[row] = to_source
            posing.to_target[row] = to_source + posing.from_source[0] if column else length
        shortcut = np.uint64(posing.counts[_SHORTCUT_COUNT])
        posing.shortcut_cells[shortcut, 0], posing.shortcut_cells[shortcut, 1] = row, column
        posing.shortcut_lengths[shortcut] = length
        posing.counts[_SHORTCUT_COUNT] += 1
    posing.counts[_NEAR] = 0


@step
def _hand_to_source(
    batch: Batch, pair: int, givers: Givers, posing: _Posing, problem: Problem
) -> float:
    """Move the mass of all givers without a row to the source, and return what that costs."""
    first, end = entries_of(batch.before, batch.sources[pair])
    listed, masses = posing.listed[: posing.counts[_LISTED]], batch.before.masses[first:end]
    mass, cost = givers.totals[0], givers.totals[1]
    for place in listed[1:]:
        mass, cost = mass - masses[place], cost - masses[place] * givers.to_source[place]
    if min(mass / givers.totals[0], cost / givers.totals[1]) < _LEAST_SUBTRACTED_SHARE:
        mass = cost = 0.0
        for other in range(len(masses)):
            if posing.supply[other] < 0:
                mass, cost = mass + masses[other], cost + masses[other] * givers.to_source[other]
    if len(batch.factors):
        mass, cost = mass * batch.factors[pair, 0], cost * batch.factors[pair, 0]
    for place in listed:
        if not posing.row_of[place]:
            supply = posing.supply[place]
            mass, cost = mass + supply, cost + supply * givers.to_source[place]
        posing.supply[place], posing.row_of[place] = -1.0, 0
    problem.givers[0], problem.supply[0] = first, mass
    return float(cost)


@step
def _fill_costs(posing: _Posing, problem: Problem) -> None:
    width = padded(problem.sizes[1])
    for row in range(problem.sizes[0]):
        to_source, to_target = splat(posing.to_source[row]), splat(posing.to_target[row])
        for first in range(0, width, WIDTH):
            via_source = to_source + load(posing.from_source, first)
            via_target = to_target + load(posing.from_target, first)
            store(problem.costs, row * width + first, smaller(via_source, via_target))
    cells = posing.shortcut_cells
    for shortcut in range(posing.counts[_SHORTCUT_COUNT]):
        cell = np.uint64(cells[shortcut, 0] * width + cells[shortcut, 1])
        problem.costs[cell] = posing.shortcut_lengths[shortcut]


@kernel
def _pose_problem(
    graph: SearchGraph,
    batch: Batch,
    pair: int,
    capacity: np.ndarray,
    needed: np.ndarray,
    search: Search,
    labels: Labels,
    givers: Givers,
    posing: _Posing,
    problem: Problem,
) -> float:
    """Fill in the problem, and return the cost of the mass that is moved outside of it.

    That is NaN if the arrays are too small.
    """
    posing.counts[_LISTED] = posing.counts[_SHORTCUT_COUNT] = 0
    problem.sizes[0], columns, cost, distance = 1, 0, 0.0, batch.direct[pair]
    for taker in range(_cancel_shared_mass(graph, batch, pair, givers, posing, problem)):
        entry, demand = problem.takers[taker], problem.demand[taker]
        from_source, from_target = _find_paths(
            graph, batch, pair, entry, distance, search, labels, givers, posing
        )
        posing.from_source[columns], posing.from_target[columns] = from_source, from_target
        if not taker:
            distance = posing.to_target[0] = from_source
        shortcuts_before = posing.counts[_SHORTCUT_COUNT]
        _keep_shortcuts(batch, pair, columns, givers, posing, problem)
        has_shortcut = posing.counts[_SHORTCUT_COUNT] > shortcuts_before
        if taker and not has_shortcut and from_source >= (distance + from_target) * TIE:
            problem.demand[0] += demand
            cost += demand * from_target
            continue
        problem.takers[columns], problem.demand[columns] = entry, demand
        columns += 1
        needed[_SHORTCUTS] = posing.counts[_SHORTCUT_COUNT]
        needed[_NODES] = problem.sizes[0] + columns
        needed[_COSTS] = problem.sizes[0] * padded(columns)
        for kind in (_SHORTCUTS, _NODES, _COSTS):
            if needed[kind] > capacity[kind]:
                return np.nan
    problem.sizes[1] = columns
    _fill_costs(posing, problem)
    return cost + _hand_to_source(batch, pair, givers, posing, problem)


@kernel
def _solve_pairs(
    graph: SearchGraph,
    batch: Batch,
    start: int,
    stop: int,
    capacity: np.ndarray,
    needed: np.ndarray,
    search: Search,
    labels: Labels,
    givers: Givers,
    posing: _Posing,
    problem: Problem,
    simplex: Simplex,
) -> int:
    """Solve the pairs from `start` to `stop`, and return the first that is not solved."""
    for pair in range(start, stop):
        source = batch.sources[pair]
        is_new_source = pair == start or source != batch.sources[pair - 1]
        if is_new_source and not describe_givers(graph, batch, source, search, labels, givers):
            needed[_LABELS] = labels.used[0]
            return pair
        outside_cost = _pose_problem(
            graph, batch, pair, capacity, needed, search, labels, givers, posing, problem
        )
        if np.isnan(outside_cost):
            return pair
        is_solved = solve(batch, pair, problem, simplex)
        batch.costs[pair] += outside_cost
        if not is_solved:
            return pair
    return stop
