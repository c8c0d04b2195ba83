"""A simple graph as arrays, and the way to it from networkx and back."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from curvgraph.errors import CurvgraphError, CurvgraphWarning


@dataclass(frozen=True)
class Network:
    nodes: Sequence[Hashable]
    edges: np.ndarray  # (m, 2) numbers of nodes, without loops or repeats
    lengths: np.ndarray
    is_directed: bool

    @cached_property
    def degrees(self) -> np.ndarray:
        """In a directed graph, the edges in and out together."""
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def matrix(self, values: np.ndarray, rows: Any = slice(None)) -> csr_array:
        """A value for each of some edges, in the direction in which the edge is listed."""
        ends = self.edges[rows].T.astype(np.int32)  # Older SciPy's graph routines take no other.
        return csr_array((values[rows], tuple(ends)), shape=(len(self.nodes),) * 2)

    def components(self, rows: Any = slice(None)) -> np.ndarray:
        """Each node's component under some edges, in either direction. The first node's is 0."""
        return np.asarray(connected_components(self.matrix(self.lengths, rows), directed=False)[1])

    def mean_at_nodes(self, values: np.ndarray) -> np.ndarray:
        """The sum over a node's edges, or its outgoing ones, over its degree. NaN without edges."""
        (sources, targets), n = self.edges.T, len(self.nodes)
        incoming = values * (not self.is_directed)  # A value that is missing stays so.
        totals = np.bincount(sources, values, n) + np.bincount(targets, incoming, n)
        return np.asarray(totals / np.where(self.degrees, self.degrees, np.nan))


class Attached:
    """A networkx graph with its `Network`. Results are written into the graph itself."""

    def __init__(self, graph: nx.Graph, weight: str | None) -> None:
        require_simple(graph)
        self.graph = graph
        self.number = number = {node: k for k, node in enumerate(graph)}
        ends: list[int] = []
        self.attributes: list[dict[str, Any]] = []
        is_directed = graph.is_directed()
        for node, neighbours in graph.adjacency():
            own = number[node]
            for neighbour, attributes in neighbours.items():
                if (other := number[neighbour]) > own or (is_directed and other != own):
                    ends += own, other
                    self.attributes.append(attributes)
        nodes, edges = list(number), np.array(ends, np.int64).reshape(-1, 2)
        if weight not in (None, "weight") and ends and not _has(self.attributes, weight):
            warnings.warn(
                f"No edge has the attribute {weight!r}, so all lengths are 1.",
                CurvgraphWarning,
                stacklevel=3,
            )
        lengths = positive_values(
            self.attributes, weight, lambda k: f"Edge {tuple(nodes[end] for end in edges[k])!r}"
        )
        self.network = Network(nodes, edges, lengths, is_directed)

    def set_on_edges(self, name: str, values: np.ndarray) -> None:
        _set(self.attributes, name, values)

    def set_curvature(self, name: str, values: np.ndarray) -> None:
        """Set it on the edges, and its mean on the nodes."""
        self.set_on_edges(name, values)
        _set(self.graph.nodes.values(), name, self.network.mean_at_nodes(values))


def _has(attributes: Iterable[dict[str, Any]], name: str) -> bool:
    return any(name in own for own in attributes)


def _set(attributes: Iterable[dict[str, Any]], name: str, values: np.ndarray) -> None:
    """Where a value is NaN there is none, and one from an earlier call must not pass for it."""
    for own, value in zip(attributes, values.tolist(), strict=True):
        if value == value:
            own[name] = value
        else:
            own.pop(name, None)


def positive_values(
    attributes: Sequence[dict[str, Any]], name: str | None, owner: Callable[[int], str]
) -> np.ndarray:
    """An attribute that all edges or nodes have, or 1 for each if none has it."""
    if name is None or not _has(attributes, name):
        return np.ones(len(attributes))
    given: list[Any] = [own.get(name) for own in attributes]
    numeric = {kind for kind in set(map(type, given)) if issubclass(kind, Real)}
    values = np.array([own if type(own) in numeric else np.nan for own in given], float)
    for bad in np.flatnonzero(~((values > 0) & (values < np.inf)))[:1].tolist():
        has = f"{name} {given[bad]!r}" if name in attributes[bad] else f"no {name}"
        raise CurvgraphError(
            f"{owner(bad)} has {has}: give every one a positive, finite {name}, or pass "
            "weight=None."
        )
    return values


def require_simple(graph: Any) -> None:
    if not isinstance(graph, nx.Graph):
        raise CurvgraphError(
            f"The graph is a {type(graph).__name__}: give a networkx Graph or DiGraph."
        )
    if graph.is_multigraph():
        kind = "DiGraph" if graph.is_directed() else "Graph"
        raise CurvgraphError(
            f"The graph is a {type(graph).__name__}, and parallel edges have no one length: "
            f"merge them, or keep the last of each with networkx.{kind}(graph)."
        )


def without_loops(graph: nx.Graph) -> nx.Graph:
    """A copy. `Graph.copy` would add each undirected edge twice, which takes twice as long."""
    require_simple(graph)
    copy = type(graph)()
    copy.graph.update(graph.graph)
    copy.add_nodes_from(graph.nodes.items())
    copy.add_edges_from(graph.edges(data=True))
    copy.remove_edges_from(list(nx.selfloop_edges(copy)))
    return copy
