"""Costs from small searches at both ends of each path, whose time does not grow with the graph.

A ball holds the nodes within some radius of its centre. Nodes are numbered by falling degree. The
first few are hubs: their distances to all nodes are known, and no search enters them. A path that
avoids the hubs, and is shorter than two balls' radii together, crosses from one ball to the other
over some edge. So the path is found if each ball also takes in its nodes' neighbours of a higher
degree, and those are few.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from curvgraph.geometry.solver.basis import INDEX
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, padded, smaller, splat, store
from curvgraph.geometry.solver.sparse.problems import (
    Batch,
    Neighbourhoods,
    Problem,
    Simplex,
    entries_of,
    list_masses,
)
from curvgraph.geometry.solver.sparse.solving import solve
from curvgraph.geometry.solver.sparse.tables import reach_of, table_from

_MOST_HUBS = 32
_HUB_DEGREE = 32
_FIRST_LABELS = 1 << 16
_LEVELS, _LEVELS_PER_MARGIN, _LEVEL_OF_0 = 32, 4, 12
_SAMPLED_BALLS = 64


class Edges(NamedTuple):
    """Each node's edges to non-hubs: first those to a higher degree, then the others by length."""

    starts: np.ndarray
    nodes: np.ndarray
    lengths: np.ndarray


class _Search(NamedTuple):
    distances: np.ndarray  # infinite between searches
    reached: np.ndarray
    queue: np.ndarray
    is_queued: np.ndarray


class _Labels(NamedTuple):
    """For each node, the givers whose balls hold it, as a linked list of labels that ends with 0.

    A label's excess is its distance minus the length of its giver's edge to the source. Each list
    is ordered by the excess, rounded down to a level, so that a search can stop where no shortcut
    is left.
    """

    # The one number here counts the labels that are in use.
    used: np.ndarray
    # These two hold the first label of each node's list, and of each level's while sorting.
    first: np.ndarray
    first_of_level: np.ndarray
    links: np.ndarray  # columns: the next label, the giver's neighbourhood entry, and the node
    numbers: np.ndarray  # columns: the distance, and the excess rounded down


class _SearchGraph(NamedTuple):
    forward: Edges
    backward: Edges
    to_hubs: np.ndarray  # (nodes, hubs)
    from_hubs: np.ndarray
    margins: np.ndarray  # for each source, how far a giver's ball reaches beyond its edge to it


@dataclass(frozen=True)
class Balls:
    """A batch's graph without its hubs, which is enough to estimate the time of the searches."""

    batch: Batch
    hubs: int
    forward: Edges
    backward: Edges

    @classmethod
    def of(cls, batch: Batch) -> Self:
        degrees = np.diff(batch.before.starts[: _MOST_HUBS + 1])
        degrees += np.diff(batch.after.starts[: _MOST_HUBS + 1])
        hubs = int(np.count_nonzero(degrees > 2 * _HUB_DEGREE))
        forward = _without_hubs(batch.after, hubs)
        backward = _without_hubs(batch.before, hubs) if batch.is_directed else forward
        return cls(batch, hubs, forward, backward)

    def mean_size(self) -> float:
        """Estimate from a sample how many nodes a ball has."""
        batch, after, rng = self.batch, self.batch.after, np.random.default_rng(0)
        pairs = rng.integers(len(batch.targets), size=_SAMPLED_BALLS)
        targets = batch.targets[pairs]
        entries = rng.integers(after.starts[targets], after.starts[targets + 1])
        radii = after.lengths[entries] + batch.direct[pairs] / 2
        search, sizes = _new_search(len(after.starts) - 1), []
        for node, radius in zip(after.nodes[entries].tolist(), radii.tolist(), strict=True):
            sizes.append(_grow_ball(self.backward, search, node, radius))
            search.distances[search.reached[: sizes[-1]]] = np.inf
        return float(np.mean(sizes))

    def with_hubs(self, threads: int) -> "Searches":
        """Compute the hubs' distances, which the searches need."""
        batch, hubs = self.batch, np.arange(self.hubs)
        reach = np.full(self.hubs, reach_of(batch).max())
        to_hubs = from_hubs = table_from(batch.before, hubs, reach, threads).distances.T.copy()
        if batch.is_directed:
            to_hubs = table_from(batch.after, hubs, reach, threads).distances.T.copy()
        counts = np.bincount(batch.sources).clip(1)
        margins = np.exp(np.bincount(batch.sources, np.log(batch.direct)) / counts) / 2
        return Searches(_SearchGraph(self.forward, self.backward, to_hubs, from_hubs, margins))


@dataclass(frozen=True)
class Searches:
    """A source of costs that searches balls. It is the alternative to a `Table`."""

    graph: _SearchGraph

    def solve(self, batch: Batch, start: int, stop: int, problem: Problem, simplex: Simplex) -> int:
        """Solve the pairs from `start` to `stop`, and return the first that is not solved.

        If the labels run out of room, the solve goes on with larger arrays.
        """
        (n, hubs), capacity = self.graph.to_hubs.shape, _FIRST_LABELS
        by_hub = aligned(WIDTH * (hubs + 1))
        while True:
            list_heads = np.zeros(n, INDEX), np.zeros(_LEVELS, INDEX)
            label_arrays = np.empty((capacity, 3), INDEX), np.empty((capacity, 2))
            labels = _Labels(np.zeros(1, np.int64), *list_heads, *label_arrays)
            workspace = _new_search(n), labels, by_hub, problem, simplex
            start = _solve_pairs(self.graph, batch, start, stop, *workspace)
            if labels.used[0] < capacity:
                return start
            capacity = 4 * int(labels.used[0])


def _without_hubs(neighbourhoods: Neighbourhoods, hubs: int) -> Edges:
    starts, nodes, lengths, _ = neighbourhoods
    owners = np.arange(len(starts) - 1).repeat(np.diff(starts))
    kept = np.flatnonzero((nodes >= hubs) & (owners >= hubs) & (nodes != owners))
    edges = Edges(owners[kept].searchsorted(np.arange(len(starts))), nodes[kept], lengths[kept])
    by_length = np.where(edges.nodes < owners[kept], 0, edges.lengths).argsort().argsort()
    order = (owners[kept] * len(kept) + by_length).argsort()
    return Edges(edges.starts, edges.nodes[order], edges.lengths[order])


def _new_search(n: int) -> _Search:
    return _Search(
        np.full(n, np.inf), np.empty(n + 1, INDEX), np.empty(n + 1, INDEX), np.zeros(n, bool)
    )


@kernel
def _grow_ball(edges: Edges, search: _Search, centre: Any, radius: float) -> int:
    """List a ball's nodes with their distances, and count them."""
    distances, queue = search.distances, search.queue
    distances[centre], search.reached[0], queue[0] = 0.0, centre, centre
    count, front, back = 1, 0, 1
    while front != back:
        node = queue[INDEX(front)]
        front, search.is_queued[node] = (front + 1) * (front + 1 < len(queue)), False
        node_distance = distances[node]
        for edge in range(np.uint64(edges.starts[node]), np.uint64(edges.starts[node + INDEX(1)])):
            other, through = edges.nodes[edge], node_distance + edges.lengths[edge]
            if (through > radius) & (other > node):
                break
            old_distance = distances[other]
            distances[other] = min(old_distance, through)
            search.reached[INDEX(count)] = queue[INDEX(back)] = other
            count += old_distance == np.inf
            is_new = (through < old_distance) & (through <= radius) & (not search.is_queued[other])
            search.is_queued[other] |= is_new
            back = (back + is_new) * (back + is_new < len(queue))
    return count


@step
def _label_neighbourhood(
    graph: _SearchGraph, batch: Batch, source: int, search: _Search, labels: _Labels
) -> bool:
    """Replace the labels by those of this source's neighbourhood. Tell whether they all fit."""
    links, numbers, margin = labels.links, labels.numbers, graph.margins[source]
    for old_label in range(1, labels.used[0] + 1):
        labels.first[links[old_label, 2]] = 0
    label_count, (start, stop), spacing = (
        0,
        entries_of(batch.before, source),
        margin / _LEVELS_PER_MARGIN,
    )
    for entry in range(start, stop):
        if entry != start and not batch.before.masses[entry]:
            continue
        length = batch.before.lengths[entry]
        ball_size = _grow_ball(
            graph.forward, search, np.int64(batch.before.nodes[entry]), length + margin
        )
        labels.used[0] = label_count + ball_size
        if label_count + ball_size >= len(links):
            return False
        for k in range(ball_size):
            node, label_count = search.reached[k], label_count + 1
            label, distance, search.distances[node] = (
                INDEX(label_count),
                search.distances[node],
                np.inf,
            )
            level = INDEX(min(max((distance - length) / spacing + _LEVEL_OF_0, 0), _LEVELS - 1))
            links[label, 0], labels.first_of_level[level] = labels.first_of_level[level], label
            links[label, 1], links[label, 2], numbers[label, 0] = entry - start, node, distance
    for rank in range(_LEVELS - 1, -1, -1):
        label, labels.first_of_level[rank] = labels.first_of_level[rank], 0
        while label:
            following, node = links[label, 0], links[label, 2]
            links[label, 0], labels.first[node] = labels.first[node], label
            numbers[label, 1], label = (
                (rank - _LEVEL_OF_0) * spacing if rank else -np.inf,
                following,
            )
    return True


@step
def _bound_costs(
    graph: _SearchGraph, batch: Batch, pair: int, problem: Problem, by_hub: np.ndarray
) -> None:
    """Set each cost to that of the shortest path by way of the pair itself or of a hub."""
    givers, takers, width = problem.sizes[0], problem.sizes[1], padded(problem.sizes[1])
    hubs = graph.to_hubs.shape[1]
    for first in range(0, width, WIDTH):
        for lane in range(min(WIDTH, takers - first)):
            entry = problem.takers[np.uint64(first + lane)]
            by_hub[np.uint64(hubs * WIDTH + lane)] = batch.direct[pair] + batch.after.lengths[entry]
            hub_distances = graph.from_hubs[batch.after.nodes[entry]]
            for hub in range(hubs):
                by_hub[np.uint64(hub * WIDTH + lane)] = hub_distances[hub]
        for giver in range(givers):
            entry = problem.givers[giver]
            best = load(by_hub, hubs * WIDTH) + splat(batch.before.lengths[entry])
            hub_distances = graph.to_hubs[batch.before.nodes[entry]]
            for hub in range(hubs):
                best = smaller(load(by_hub, hub * WIDTH) + splat(hub_distances[hub]), best)
            store(problem.costs, giver * width + first, best)


@step
def _shorten_costs(
    graph: _SearchGraph,
    batch: Batch,
    pair: int,
    search: _Search,
    labels: _Labels,
    problem: Problem,
    column: np.ndarray,
) -> None:
    """Lower each cost to that of the shortest path that avoids the hubs."""
    givers, takers, width = problem.sizes[0], problem.sizes[1], padded(problem.sizes[1])
    margin, first_entry = graph.margins[batch.sources[pair]], problem.givers[0]
    for taker in range(takers):
        centre, radius = np.int64(batch.after.nodes[problem.takers[taker]]), 0.0
        if centre < graph.to_hubs.shape[1]:
            continue
        for giver in range(givers):
            entry, cost = problem.givers[giver], problem.costs[np.uint64(giver * width + taker)]
            column[INDEX(entry - first_entry)] = cost
            radius = max(radius, cost - batch.before.lengths[entry] - margin)
        for k in range(_grow_ball(graph.backward, search, centre, radius)):
            node = search.reached[k]
            to_taker, search.distances[node] = search.distances[node], np.inf
            label, excess_limit = labels.first[node], margin + radius - to_taker
            while label and labels.numbers[label, 1] < excess_limit:
                giver = labels.links[label, 1]
                column[giver] = min(column[giver], labels.numbers[label, 0] + to_taker)
                label = labels.links[label, 0]
        for giver in range(givers):
            cost = column[INDEX(problem.givers[giver] - first_entry)]
            problem.costs[np.uint64(giver * width + taker)] = cost


@kernel
def _solve_pairs(
    graph: _SearchGraph,
    batch: Batch,
    start: int,
    stop: int,
    search: _Search,
    labels: _Labels,
    by_hub: np.ndarray,
    problem: Problem,
    simplex: Simplex,
) -> int:
    """Solve the pairs from `start` to `stop`, and return the first that is not solved."""
    for pair in range(start, stop):
        source = batch.sources[pair]
        is_new_source = pair == start or source != batch.sources[pair - 1]
        if is_new_source and not _label_neighbourhood(graph, batch, source, search, labels):
            return pair
        list_masses(batch, pair, problem)
        _bound_costs(graph, batch, pair, problem, by_hub)
        # The tree does not use its flows yet, so they serve as scratch space.
        _shorten_costs(graph, batch, pair, search, labels, problem, simplex.tree.flow)
        if not solve(batch, pair, problem, simplex):
            return pair
    return stop
