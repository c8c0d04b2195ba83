"""Distances from small searches at both ends of each path, whose time does not grow with the graph.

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
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    load,
    padded,
    prefetch,
    smaller,
    smallest,
    splat,
    store,
)
from curvgraph.geometry.solver.sparse.problems import Batch, Neighbourhoods, entries_of
from curvgraph.geometry.solver.sparse.tables import fill_distances, onward_reach

_MOST_HUBS = 32
_HUB_DEGREE = 32
_LEVELS, _LEVELS_PER_MARGIN, _LEVEL_OF_0 = 32, 4, 12
_SAMPLED_BALLS = 64
# The givers' balls cover more than half of a pair's length, since they serve all pairs of a source.
_GIVERS_SHARE = 0.65
_LOOK_AHEAD = np.uint64(2)


class Edges(NamedTuple):
    """Each node's edges to non-hubs: first those to a higher degree, then the others by length."""

    starts: np.ndarray
    nodes: np.ndarray
    lengths: np.ndarray


class Search(NamedTuple):
    distances: np.ndarray  # infinite between searches
    reached: np.ndarray
    queue: np.ndarray
    is_queued: np.ndarray  # a node that is marked beforehand is reached, but not passed through

    @classmethod
    def of(cls, n: int) -> "Search":
        return cls(
            np.full(n, np.inf), np.empty(n + 1, INDEX), np.empty(n + 1, INDEX), np.zeros(n, bool)
        )


class SearchGraph(NamedTuple):
    forward: Edges
    backward: Edges
    hubs: int
    # These have a row for each node and a column for each hub, padded with infinity.
    to_hubs: np.ndarray
    from_hubs: np.ndarray
    margins: np.ndarray  # for each source, how far a giver's ball reaches beyond its edge to it
    # If all lengths are 1, a shorter path is shorter by 1, so both balls may be smaller by a half.
    slack: float


class Labels(NamedTuple):
    """For each node, the givers whose balls hold it, as a linked list of labels that ends with 0.

    A label's excess is its distance minus its giver's distance to the source. Each list is ordered
    by the excess, rounded down to a level, so that a search can stop where no shortcut is left.
    """

    # The one number here counts the labels that are in use.
    used: np.ndarray
    # These two hold the first label of each node's list, and of each level's while sorting.
    first: np.ndarray
    first_of_level: np.ndarray
    links: np.ndarray  # columns: the next label, the giver's place, and the node
    numbers: np.ndarray  # columns: the distance, and the excess rounded down

    @classmethod
    def of(cls, n: int, capacity: int) -> "Labels":
        list_heads = np.zeros(n, INDEX), np.zeros(_LEVELS, INDEX)
        label_arrays = np.empty((capacity + 1, 3), INDEX), np.empty((capacity + 1, 2))
        return cls(np.zeros(1, np.int64), *list_heads, *label_arrays)


class Givers(NamedTuple):
    """What all pairs of one source share. A giver's place is its position in the neighbourhood."""

    entry_of: np.ndarray  # for each node of the graph; a stale value lies outside the neighbourhood
    to_source: np.ndarray  # the distance, by place
    to_hubs: np.ndarray  # a row for each hub, with the distances by place
    least_excess: np.ndarray  # for each hub, the least excess of any giver but the source
    totals: np.ndarray  # of the masses without the source's, and of those times `to_source`

    @classmethod
    def of(cls, graph: SearchGraph, most_places: int) -> "Givers":
        (n, hub_columns), width = graph.to_hubs.shape, padded(most_places)
        return cls(
            entry_of=np.full(n, np.iinfo(INDEX).max, INDEX),
            to_source=aligned(width),
            to_hubs=aligned(graph.hubs * width).reshape(graph.hubs, width),
            least_excess=aligned(hub_columns),
            totals=np.zeros(2),
        )


@dataclass(frozen=True)
class Balls:
    """A batch's graph without its hubs, which is enough to estimate the time of the searches."""

    batch: Batch
    hubs: int
    forward: Edges
    backward: Edges
    slack: float

    @classmethod
    def of(cls, batch: Batch) -> Self:
        degrees = np.diff(batch.before.starts[: _MOST_HUBS + 1])
        degrees += np.diff(batch.after.starts[: _MOST_HUBS + 1])
        hubs = int(np.count_nonzero(degrees > 2 * _HUB_DEGREE))
        forward = _without_hubs(batch.after, hubs)
        backward = _without_hubs(batch.before, hubs) if batch.is_directed else forward
        slack = 0.5 if batch.before.lengths.max() == 1 else 0.0  # The shortest length is 1.
        return cls(batch, hubs, forward, backward, slack)

    def mean_size(self) -> float:
        """Estimate from a sample how many nodes a ball has."""
        batch, after, rng = self.batch, self.batch.after, np.random.default_rng(0)
        pairs = rng.integers(len(batch.targets), size=_SAMPLED_BALLS)
        targets = batch.targets[pairs]
        entries = rng.integers(after.starts[targets], after.starts[targets + 1])
        takers_share = 0 if self.slack else 1 - _GIVERS_SHARE
        radii = after.lengths[entries] + takers_share * batch.direct[pairs]
        search, sizes = Search.of(len(after.starts) - 1), []
        for node, radius in zip(after.nodes[entries].tolist(), radii.tolist(), strict=True):
            sizes.append(grow_ball(self.backward, search, node, radius))
            search.distances[search.reached[: sizes[-1]]] = np.inf
        return float(np.mean(sizes))

    def with_hubs(self, threads: int) -> SearchGraph:
        """Compute the hubs' distances, which the searches need."""
        batch, n = self.batch, len(self.forward.starts) - 1
        reach = (batch.before.lengths.max() + onward_reach(batch).max()) * (1 + 1e-9)

        def hub_distances(side: Neighbourhoods) -> np.ndarray:
            table = aligned(n * padded(self.hubs), np.inf).reshape(n, padded(self.hubs))
            hubs = np.arange(self.hubs)
            fill_distances(side, hubs, np.full(self.hubs, reach), threads, table.T[: self.hubs])
            return table

        from_hubs = hub_distances(batch.before)
        to_hubs = hub_distances(batch.after) if batch.is_directed else from_hubs
        counts = np.bincount(batch.sources).clip(1)
        margins = np.exp(np.bincount(batch.sources, np.log(batch.direct)) / counts)
        margins *= self.slack or _GIVERS_SHARE
        return SearchGraph(
            self.forward, self.backward, self.hubs, to_hubs, from_hubs, margins, self.slack
        )


def _without_hubs(neighbourhoods: Neighbourhoods, hubs: int) -> Edges:
    starts, nodes, lengths, _ = neighbourhoods
    owners = np.arange(len(starts) - 1, dtype=INDEX).repeat(np.diff(starts))
    is_kept = (nodes >= hubs) & (owners >= hubs) & (nodes != owners)
    owners, nodes, lengths = owners[is_kept], nodes[is_kept], lengths[is_kept]
    by_length = np.where(nodes < owners, 0, lengths).argsort()
    keys = owners[by_length].astype(np.int64) * len(owners) + np.arange(len(owners))
    order = by_length[keys.argsort()]
    return Edges(
        owners.searchsorted(np.arange(len(starts), dtype=INDEX)), nodes[order], lengths[order]
    )


@kernel
def grow_ball(edges: Edges, search: Search, centre: Any, radius: float) -> int:
    """List a ball's nodes with their distances, and count them."""
    distances, queue = search.distances, search.queue
    distances[centre], search.reached[0], queue[0] = 0.0, centre, centre
    count, front, back, fetched = 1, 0, 1, 1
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
            is_new = (through < old_distance) & (through < radius) & (not search.is_queued[other])
            search.is_queued[other] |= is_new
            back = (back + is_new) * (back + is_new < len(queue))
        while fetched != back:
            _prefetch_edges(edges, queue[INDEX(fetched)])
            fetched = (fetched + 1) * (fetched + 1 < len(queue))
    return count


@step
def _prefetch_edges(edges: Edges, node: int) -> None:
    """Start loading a node's edges. In a large graph, searches mostly wait for memory."""
    prefetch(edges.nodes, edges.starts[node])
    prefetch(edges.lengths, edges.starts[node])


@step
def prefetch_centre(edges: Edges, hub_distances: np.ndarray, node: int) -> None:
    """Start loading what a ball around this node needs first."""
    _prefetch_edges(edges, node)
    for first in range(0, hub_distances.shape[1], WIDTH):
        prefetch(hub_distances[node], first)


@step
def distance_via_hubs(graph: SearchGraph, start: int, goal: int) -> float:
    """Return the length of the shortest path that passes a hub, or infinity without hubs."""
    shortest, to_hubs, from_hubs = splat(np.inf), graph.to_hubs[start], graph.from_hubs[goal]
    for first in range(0, graph.hubs, WIDTH):
        shortest = smaller(load(to_hubs, first) + load(from_hubs, first), shortest)
    return float(smallest(shortest))


@kernel
def describe_givers(
    graph: SearchGraph, batch: Batch, source: Any, search: Search, labels: Labels, givers: Givers
) -> bool:
    """Replace the labels and `givers` by those of this source. Tell whether the labels all fit."""
    for old_label in range(1, labels.used[0] + 1):
        labels.first[labels.links[old_label, 2]] = 0
    labels.used[0], givers.totals[0], givers.totals[1] = 0, 0.0, 0.0
    for first in range(0, graph.hubs, WIDTH):
        store(givers.least_excess, first, splat(np.inf))
    before, margin = batch.before, graph.margins[source]
    start, stop = entries_of(before, source)
    for entry in range(start, stop):
        place: Any = np.int64(entry - start)
        node: Any = np.int64(before.nodes[entry])
        if entry + _LOOK_AHEAD < stop:
            prefetch_centre(graph.forward, graph.to_hubs, before.nodes[entry + _LOOK_AHEAD])
        # A path through the source is no shortcut, so only the source's own ball passes it.
        search.is_queued[source] = True
        radius = before.lengths[entry] + margin - graph.slack
        ball_size = grow_ball(graph.forward, search, node, radius)
        search.is_queued[source] = False
        to_source = min(search.distances[source], distance_via_hubs(graph, node, source))
        givers.entry_of[node], givers.to_source[place] = entry, to_source
        if not _add_labels(search, ball_size, place, to_source, margin, labels):
            return False
        if place:
            givers.totals[0] += before.masses[entry]
            givers.totals[1] += before.masses[entry] * to_source
            _note_hub_distances(graph, node, place, givers)
    _order_labels(labels, margin)
    return True


@step
def _note_hub_distances(graph: SearchGraph, node: int, place: int, givers: Givers) -> None:
    to_hubs = graph.to_hubs[node]
    for hub in range(graph.hubs):
        givers.to_hubs[hub, place] = to_hubs[hub]
    for first in range(0, graph.hubs, WIDTH):
        excess = load(to_hubs, first) - splat(givers.to_source[place])
        store(givers.least_excess, first, smaller(excess, load(givers.least_excess, first)))


@step
def _add_labels(
    search: Search, ball_size: int, place: int, to_source: float, margin: float, labels: Labels
) -> bool:
    """Put a label for each node of a giver's ball into its level. Tell whether they fit."""
    links, label_count = labels.links, labels.used[0]
    labels.used[0] += ball_size
    if labels.used[0] >= len(links):
        return False
    levels_per_length = _LEVELS_PER_MARGIN / margin
    for k in range(ball_size):
        node, label = search.reached[k], INDEX(label_count + k + 1)
        distance, search.distances[node] = search.distances[node], np.inf
        level = (distance - to_source) * levels_per_length + _LEVEL_OF_0
        rank = INDEX(min(max(level, 0), _LEVELS - 1))
        links[label, 0], labels.first_of_level[rank] = labels.first_of_level[rank], label
        links[label, 1], links[label, 2], labels.numbers[label, 0] = place, node, distance
    return True


@step
def _order_labels(labels: Labels, margin: float) -> None:
    """Move the labels from their levels to their nodes' lists."""
    links = labels.links
    for rank in range(_LEVELS - 1, -1, -1):
        excess = (rank - _LEVEL_OF_0) * margin / _LEVELS_PER_MARGIN if rank else -np.inf
        label, labels.first_of_level[rank] = labels.first_of_level[rank], 0
        while label:
            following, node = links[label, 0], links[label, 2]
            links[label, 0], labels.first[node] = labels.first[node], label
            labels.numbers[label, 1], label = excess, following
