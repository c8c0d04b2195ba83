"""Solving the edges of a few consecutive tokens on the small part of a graph that they reach.

The first tokens of a causal map have no mass on later ones, and few paths between them go there.
"""

from collections.abc import Iterator

import numpy as np

from curvgraph.geometry.curvature import (
    EdgeCurvatures,
    curvatures_of,
    strongest_pairs,
    with_weights_and_lengths,
)
from curvgraph.geometry.flows import Transports, blank_transports, main_flows
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.solver.distances import among, distances_from
from curvgraph.geometry.solver.simd import padded
from curvgraph.geometry.solver.transport import no_ends

# Cutting out a part pays in a graph of at least this many tokens, if the mass lies on few of them.
_FEWEST_TOKENS = 384
_LARGEST_SHARE = 0.7
_MOST_TOKENS_WITH_MASS = 1024


class _Neighbourhood(TokenGraph):
    """Some `nodes` of a graph, numbered anew. Transports between its `ends` cost what they did."""

    def __init__(
        self, graph: TokenGraph, ends: np.ndarray, measures: np.ndarray, with_mass: np.ndarray
    ) -> None:
        """The `measures` of the `ends` lie on the nodes `with_mass`, which include the ends."""
        sources = np.union1d(with_mass, graph._hubs[:1])
        distances = distances_from(graph._edges, sources, graph.most_attended)
        self.nodes, self._edges = among(graph._edges, distances, sources)
        self.spec, self.n = graph.spec, len(self.nodes)
        self._hubs = self.nodes.searchsorted(graph._hubs[:1])
        self._ends = no_ends(self.n)
        self._measures = np.zeros((self.n, padded(self.n)))
        self._measures[self.nodes.searchsorted(ends), : self.n] = measures.take(self.nodes, 1)

    def measures(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._measures[nodes], np.ones(len(nodes))  # They are normalised already.


class NearAndFar:
    """Solves pairs of which most lie before the `last` token, or just after it."""

    def __init__(self, graph: TokenGraph, pairs: np.ndarray, last: int) -> None:
        """The methods take these `pairs`, or some of them."""
        self._graph = graph
        self._last = last * 9 // 8  # The last tokens often have an edge to one just after them.
        self._near = _neighbourhood_of(graph, np.unique(pairs[pairs[:, 1] <= self._last]))

    def curvatures(self, pairs: np.ndarray) -> np.ndarray:
        curvature = np.empty(len(pairs))
        for rows, graph, nodes in self._parts(pairs):
            curvature[rows] = curvatures_of(graph, nodes.searchsorted(pairs[rows]))
        return curvature

    def transports(self, pairs: np.ndarray, count: int) -> Transports:
        """Return the `count` costliest flows of each pair, as `main_flows` does."""
        transports = blank_transports(len(pairs), count)
        flows = transports.flows
        for rows, graph, nodes in self._parts(pairs):
            part = main_flows(graph, nodes.searchsorted(pairs[rows]), count)
            transports.curvature[rows], transports.moved[rows] = part.curvature, part.moved
            flows.giver[rows], flows.taker[rows] = nodes[part.flows.giver], nodes[part.flows.taker]
            flows.mass[rows], flows.distance[rows] = part.flows.mass, part.flows.distance
        return transports

    def _parts(self, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, TokenGraph, np.ndarray]]:
        """Yield masks of the pairs, each with the graph to solve them on and that graph's nodes."""
        is_near: np.ndarray = np.zeros(len(pairs), bool)
        if self._near is not None:
            is_near = pairs[:, 1] <= self._last
            yield is_near, self._near, self._near.nodes
        if not is_near.all():
            yield ~is_near, self._graph, np.arange(self._graph.n)


def _neighbourhood_of(graph: TokenGraph, ends: np.ndarray) -> _Neighbourhood | None:
    """Cut out what transports between these nodes may use, unless that is most of the graph."""
    most_nodes = min(_LARGEST_SHARE * graph.n, _MOST_TOKENS_WITH_MASS)
    if graph.spec.is_in_value_space or graph.n < _FEWEST_TOKENS or not 0 < len(ends) <= most_nodes:
        return None
    measures, _ = graph.measures(ends)
    with_mass = np.union1d(np.flatnonzero(measures.any(0)), ends)
    if len(with_mass) > most_nodes:
        return None
    return _Neighbourhood(graph, ends, measures, with_mass)


def strongest_curvatures(
    graph: TokenGraph,
    per_node: int,
    nodes: slice | np.ndarray = slice(None),
    targets: np.ndarray | bool = True,
) -> tuple[EdgeCurvatures, np.ndarray]:
    """Solve the edges that `strongest_pairs` chooses, and mark which end chose each."""
    pairs, chosen_by = strongest_pairs(graph, per_node, nodes, targets)
    last_node = np.arange(graph.n)[nodes].max(initial=0)
    curvature = NearAndFar(graph, pairs, last_node).curvatures(pairs)
    return with_weights_and_lengths(graph, pairs, curvature), chosen_by
