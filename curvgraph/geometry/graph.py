"""The graph of an attention map. Measures and distances are computed only for nodes in use."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.bounds import (
    euclidean_bounds,
    landmark_bounds,
    means_of,
    path_bounds,
    radii_of,
)
from curvgraph.geometry.solver.dense import solve_dense
from curvgraph.geometry.solver.distances import distances_from, listed, nearest_lengths
from curvgraph.geometry.solver.edges import LENGTH_KINDS, Adjacency, Weights, find_edges
from curvgraph.geometry.solver.euclidean import distances_between
from curvgraph.geometry.solver.jit import brief_routine
from curvgraph.geometry.solver.measures import spread_mass, sums_of
from curvgraph.geometry.solver.network import (
    MAX_LENGTH_RATIO,
    build_network,
    is_resolvable,
    require_resolvable,
)
from curvgraph.geometry.solver.ordering import measure_distances, order_along_tour
from curvgraph.geometry.solver.simd import padded
from curvgraph.geometry.solver.transport import Ends, Solutions, no_ends, solve, solve_with_pot
from curvgraph.geometry.spec import GraphSpec, Length
from curvgraph.geometry.value_space import are_apart


class _LengthFormula(NamedTuple):
    """How an edge's length follows from its weight W."""

    from_weights: Callable[[np.ndarray], np.ndarray]
    derivative_power: int | None  # p in the derivative -1/Wᵖ, or None for a constant length


LENGTHS: dict[str, _LengthFormula] = {
    "inverse": _LengthFormula(lambda w: 1 / np.maximum(w, 1e-300), 2),
    "log": _LengthFormula(lambda w: 1 - np.log(w, out=np.full_like(w, -np.inf), where=w > 0), 1),
    "hop": _LengthFormula(np.ones_like, None),
}
# If more than this share of the nodes is in use, distances are computed from all of them. That
# also drops every edge that is not geodesic.
_NEARLY_ALL = 0.75
# Ordering the pairs pays for itself from about this many pairs per node.
_PAIRS_WORTH_ORDERING = 16
_ROWS_AT_ONCE = 256
# In a longer map than this, bounds take their distances from the most attended tokens alone.
_MOST_TOKENS_WITHOUT_LANDMARKS = 1024
_LANDMARKS = 8
_PAIRS_TO_BOUND_AT_ONCE = 32
_ENTRIES_TO_COMPARE = 1 << 16


def length_of(weights: np.ndarray, length: Length) -> np.ndarray:
    return LENGTHS[length].from_weights(weights)


def normalise_rows(mass: np.ndarray) -> np.ndarray:
    """Scale each row of (..., n, n) to sum to 1. An empty row gets all its mass on the diagonal."""
    totals = mass.sum(axis=-1, keepdims=True)
    is_empty = totals == 0
    rows: np.ndarray = mass / np.where(is_empty, 1.0, totals)
    return rows + np.eye(mass.shape[-1]) * is_empty if is_empty.any() else rows


def build_graph(
    attention: np.ndarray, spec: GraphSpec, values: np.ndarray | None = None
) -> "TokenGraph":
    """Build the graph of a map (n, n), whose rows need not sum to 1. Value space needs `values`."""
    if not spec.is_in_value_space:
        return TokenGraph(attention, spec)
    assert values is not None
    return ValueGraph(attention, spec, values)


class TokenGraph:
    """A graph whose distances are those of shortest paths.

    Call `prepare` with the pairs to solve. `solve` may then be called from several threads.
    """

    most_pairs_at_once: float = np.inf

    def __init__(self, attention: np.ndarray, spec: GraphSpec) -> None:
        # A float32 map is read as it is. Its entries are exact in float64, as are all sums here.
        if attention.dtype != np.float32:
            attention = normalise_rows(attention.astype(np.float64, copy=False))
        attention = np.ascontiguousarray(attention)
        totals, received = sums_of(attention)
        if not totals.all():
            attention = normalise_rows(attention.astype(np.float64))
            totals, received = sums_of(attention)
        self._begin(attention, spec, totals, received)
        self.is_edge, self._edges = find_edges(self.tile, self.most_attended)
        # A token's mass may lie on itself and on its `support`. An empty array allows all tokens.
        self.support = self.is_edge

    def _begin(
        self, attention: np.ndarray, spec: GraphSpec, totals: np.ndarray, received: np.ndarray
    ) -> None:
        """Set up all but the edges, given the sums of the map's rows and of its columns."""
        self.spec = spec
        self.n = len(totals)
        kind = LENGTH_KINDS.index("hop" if spec.is_in_value_space else spec.length)
        least_weights = np.zeros(self.n)
        self.tile = Weights(
            sent=attention,
            received=attention,
            first=0,
            first_sender=0,
            scale=1 / totals,
            min_weight=float(spec.min_weight),
            least=least_weights,
            kind=kind,
        )
        if spec.top_k is not None and spec.top_k < self.n - 1:
            least_weights[:] = self._kth_heaviest(spec.top_k)
        self._hubs = np.argsort(-received, kind="stable")[:_LANDMARKS]  # the most attended tokens
        self._ends = no_ends(self.n)

    @property
    def most_attended(self) -> int:
        return int(self._hubs[0]) if self.n else 0

    def weights(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the weights W between two arrays of nodes, which broadcast together."""
        attention, scale = self.tile.sent, self.tile.scale
        both = attention[first, second] * scale[first] + attention[second, first] * scale[second]
        return np.asarray(both / 2)

    def weights_from(self, nodes: np.ndarray) -> np.ndarray:
        """Return these nodes' rows of W."""
        attention, scale = self.tile.sent, self.tile.scale
        received = attention.take(nodes, 1).T * scale
        return np.asarray((attention[nodes] * scale[nodes, None] + received) / 2)

    def attention_from(self, nodes: np.ndarray) -> np.ndarray:
        """Return these nodes' rows of the map, each up to a factor."""
        return np.asarray(self.tile.sent[nodes])

    def normalised_rows(self, nodes: np.ndarray) -> np.ndarray:
        """Return these nodes' rows of the map, which each sum to 1."""
        return np.asarray(self.attention_from(nodes) * self.tile.scale[nodes, None])

    def total_variations(self, pairs: np.ndarray) -> np.ndarray:
        """Return the total variation distance between each pair's two rows of the map."""
        variations = np.empty(len(pairs))
        order = np.argsort(pairs[:, 1], kind="stable")  # Early rows of a causal map are short.
        pairs_at_once = max(_ENTRIES_TO_COMPARE // max(self.n, 1), _PAIRS_TO_BOUND_AT_ONCE)
        for start in range(0, len(pairs), pairs_at_once):
            portion = order[start : start + pairs_at_once]
            nodes, places = np.unique(pairs[portion], return_inverse=True)
            first, second = self.normalised_rows(nodes)[places.reshape(-1, 2).T]
            variations[portion] = np.abs(first - second).sum(1) / 2
        return variations

    def edges_from(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of these nodes' neighbours, and their rows of W."""
        return self.is_edge[nodes], self.weights_from(nodes)

    def lengths(self, pairs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return these edges' lengths. Giving their `weights` spares computing them again."""
        return length_of(self.weights(*pairs.T) if weights is None else weights, self.spec.length)

    def measures(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these nodes' measures, and the mass of each before it was renormalised.

        The measures are padded to whole vectors.
        """
        measures, totals = np.empty((len(nodes), padded(self.n))), np.empty(len(nodes))
        is_symmetric = self.spec.measure == "symmetric"
        laziness = float(self.spec.laziness)
        spread_mass(self.tile, self.support, is_symmetric, laziness, nodes, measures, totals)
        return measures, totals

    def geodesic_edges(self) -> np.ndarray:
        """Return a mask of the edges that are themselves a shortest path between their ends."""
        self.ends(np.arange(self.n))  # This drops all the other edges.
        nodes, places = listed(self._edges)
        mask = np.zeros_like(self.is_edge)
        mask[nodes, self._edges.other[places]] = True
        return mask

    def ends(self, nodes: np.ndarray) -> Ends:
        """Return the measures and distances of at least these nodes and the hub, and keep them."""
        if not _lacks_any(self._ends.row, nodes.ravel()):
            return self._ends
        used, row = _nodes_in_use(self.n, nodes.ravel(), self.most_attended)
        measures, _ = self.measures(used)
        self._ends = Ends(row, measures, distances_from(self._edges, used, self.most_attended))
        return self._ends

    def bounds(self, pairs: np.ndarray) -> np.ndarray:
        """Return columns of cheap bounds that predict each pair's W1 / d."""
        if self.n <= _MOST_TOKENS_WITHOUT_LANDMARKS:
            return path_bounds(self.ends(pairs), self._edges, pairs, self.most_attended)
        from_landmarks = distances_from(self._edges, self._hubs, self.most_attended)
        nearest = nearest_lengths(self._edges)
        lengths = self.lengths(pairs)
        bounds = np.empty((len(pairs), 3))
        for portion, measures, rows in self._in_portions(pairs):
            bounds[portion] = landmark_bounds(
                measures, rows, pairs[portion], lengths[portion], from_landmarks, nearest
            )
        return bounds

    def _in_portions(self, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the indices of a few pairs at a time, with `_measures_of_ends` of those pairs."""
        order = np.argsort(pairs[:, 1], kind="stable")  # Early rows of a causal map are short.
        for start in range(0, len(pairs), _PAIRS_TO_BOUND_AT_ONCE):
            portion = order[start : start + _PAIRS_TO_BOUND_AT_ONCE]
            yield portion, *self._measures_of_ends(pairs[portion])

    def _measures_of_ends(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the measures of the pairs' distinct ends, and each end's row among them."""
        nodes, rows = np.unique(pairs, return_inverse=True)
        measures, _ = self.measures(nodes)
        return measures, rows.reshape(-1, 2)

    def prepare(self, pairs: np.ndarray, plans: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Get ready to solve these pairs. Return them oriented, and the best order for them."""
        self.ends(pairs)
        if self.spec.min_weight * MAX_LENGTH_RATIO < 1:
            if not is_resolvable(self._remaining_lengths()):
                self.ends(np.arange(self.n))  # This may drop the longest edges as needless.
            require_resolvable(self._remaining_lengths())
        self._network = build_network(self._edges, plans)
        self._gaps: np.ndarray | None = None
        is_worth_ordering = len(pairs) > _PAIRS_WORTH_ORDERING * self.n and not plans
        if not is_worth_ordering or len(self._network.blocks.node) <= self.n // 2:
            return pairs, np.arange(len(pairs))
        measures = self.ends(np.arange(self.n)).measures
        self._gaps = measure_distances(measures, nearest_lengths(self._edges))
        return order_along_tour(pairs, self._gaps)

    def solve(self, pairs: np.ndarray, plans: bool = False) -> Solutions:
        """Solve the transport of each pair. POT takes over where the kernel gives no cost."""
        solutions = solve(self._network, self._ends, pairs, self._gaps, plans)
        for row in np.flatnonzero(np.isnan(solutions.cost)):
            supply, demand = self._ends.measures[self._ends.row[pairs[row]]]
            # `distances_from` drops edges, while other threads are reading the original.
            edges_copy = Adjacency(*map(np.copy, self._edges))
            costs = distances_from(edges_copy, np.flatnonzero(supply))[:, demand > 0]
            solutions.cost[row] = solve_with_pot(supply[supply > 0], demand[demand > 0], costs)
        return solutions

    def shortest_paths(self, pairs: np.ndarray) -> Solutions:
        """Return each pair's shortest path, as the plan between point masses on its ends."""
        point_masses = np.zeros_like(self._ends.measures)
        used = np.flatnonzero(self._ends.row >= 0)
        point_masses[self._ends.row[used], used] = 1
        return solve(self._network, self._ends._replace(measures=point_masses), pairs, plans=True)

    def _remaining_lengths(self) -> np.ndarray:
        """Return the lengths of the edges that have not been dropped."""
        _, places = listed(self._edges)
        return np.asarray(self._edges.length[places])

    def _kth_heaviest(self, k: int) -> np.ndarray:
        """Return the k-th largest weight of each node, lowered a little so that ties pass it."""
        thresholds = []
        for start in range(0, self.n, _ROWS_AT_ONCE):
            nodes = np.arange(start, min(start + _ROWS_AT_ONCE, self.n))
            weights = self.weights_from(nodes)
            weights[nodes - start, nodes] = 0
            thresholds.append(np.partition(weights, -k, axis=1)[:, -k].copy())
        # Renormalising splits ties by a rounding error, and the token order must not decide.
        return np.asarray(np.concatenate(thresholds) * (1 - 1e-12))


@brief_routine
def _lacks_any(rows: np.ndarray, nodes: np.ndarray) -> bool:
    lowest_row = 0
    for node in nodes:
        lowest_row = min(lowest_row, rows[node])
    return lowest_row < 0


@brief_routine
def _nodes_in_use(n: int, nodes: np.ndarray, hub: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct nodes with the hub, or all n, and each node's row among them or -1."""
    is_used = np.zeros(n, np.bool_)
    is_used[hub] = True
    for node in nodes:
        is_used[node] = True
    uses_all = is_used.sum() > _NEARLY_ALL * n
    used, rows, count = np.empty(n, np.int64), np.full(n, -1), 0
    for node in range(n):
        if uses_all or is_used[node]:
            used[count], rows[node] = node, count
            count += 1
    return used[:count], rows


class ValueGraph(TokenGraph):
    """A graph whose distances are those between value vectors, and not those of paths."""

    def __init__(self, attention: np.ndarray, spec: GraphSpec, values: np.ndarray) -> None:
        super().__init__(attention, spec)
        self.values = values
        self.distances = distances_between(values, values)
        self.is_edge &= are_apart(self.distances, self.distances.max(initial=0))
        self.support = np.empty((0, 0), bool)

    @cached_property
    def _measures(self) -> np.ndarray:
        measures, _ = self.measures(np.arange(self.n))
        return measures

    def lengths(self, pairs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(self.distances[*pairs.T])

    def geodesic_edges(self) -> np.ndarray:
        return self.is_edge

    def bounds(self, pairs: np.ndarray) -> np.ndarray:
        means = means_of(self._measures, self.values)
        bounds = euclidean_bounds(self._measures, pairs, radii_of(self.values, means), means, pairs)
        return np.asarray(bounds / self.distances[*pairs.T][:, None])

    def prepare(self, pairs: np.ndarray, plans: bool = False) -> tuple[np.ndarray, np.ndarray]:
        return pairs, np.arange(len(pairs))

    def solve(self, pairs: np.ndarray, plans: bool = False) -> Solutions:
        return solve_dense(self._measures, self.distances, pairs, plans)

    def shortest_paths(self, pairs: np.ndarray) -> Solutions:
        return solve_dense(np.eye(*self._measures.shape), self.distances, pairs, plans=True)
