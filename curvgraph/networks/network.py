"""A simple graph as arrays, and its conversion from and to networkx."""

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
    """A graph whose nodes are numbered by their position in `nodes`."""

    nodes: Sequence[Hashable]
    edges: np.ndarray  # (m, 2) numbers of nodes, without loops or repeats
    lengths: np.ndarray
    is_directed: bool
    # If it holds several graphs, each with a unit of its own, this numbers each edge's graph.
    graph_of_edge: np.ndarray | None = None

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each node's number of edges. In a directed graph, incoming and outgoing ones count."""
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def matrix(self, values: np.ndarray, rows: Any = slice(None)) -> csr_array:
        """Return the values of the edges `rows` as a matrix, each in its listed direction only."""
        ends = self.edges[rows].T.astype(np.int32)  # Older SciPy's graph routines take only int32.
        return csr_array((values[rows], tuple(ends)), shape=(len(self.nodes),) * 2)

    def components(self, rows: Any = slice(None)) -> np.ndarray:
        """Return each node's component under the edges `rows`, whatever their directions.

        The first node is in component 0.
        """
        _, labels = connected_components(self.matrix(self.lengths, rows), directed=False)
        return np.asarray(labels)

    def mean_at_nodes(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over each node's edges divided by its degree, or NaN if it has no edges.

        In a directed graph, only the outgoing edges add to the sum.
        """
        sources, targets = self.edges.T
        n = len(self.nodes)
        # Multiplying by 0 keeps a missing value NaN, so that its target gets no mean either.
        incoming = values * (0 if self.is_directed else 1)
        totals = np.bincount(sources, values, n) + np.bincount(targets, incoming, n)
        return np.asarray(totals / np.where(self.degrees, self.degrees, np.nan))


class AttachedNetwork:
    """A networkx graph with its `Network`. Results are written into the graph itself."""

    def __init__(self, graph: nx.Graph, weight: str | None) -> None:
        require_simple(graph)
        self.graph = graph
        self.node_numbers = node_numbers = {node: k for k, node in enumerate(graph)}
        ends: list[int] = []
        self.edge_attributes: list[dict[str, Any]] = []
        is_directed = graph.is_directed()
        for node, neighbours in graph.adjacency():
            source = node_numbers[node]
            for neighbour, attributes in neighbours.items():
                target = node_numbers[neighbour]
                # This skips self-loops, and takes an undirected edge only from its earlier end.
                if target > source or (is_directed and target != source):
                    ends += source, target
                    self.edge_attributes.append(attributes)
        nodes = list(node_numbers)
        edges = np.array(ends, np.int64).reshape(-1, 2)
        if weight not in (None, "weight") and ends and not _any_has(self.edge_attributes, weight):
            warnings.warn(
                f"No edge has the attribute {weight!r}, so all lengths are 1.",
                CurvgraphWarning,
                stacklevel=3,
            )
        lengths = positive_values(
            self.edge_attributes,
            weight,
            lambda k: f"Edge {tuple(nodes[end] for end in edges[k])!r}",
        )
        self.network = Network(nodes, edges, lengths, is_directed)

    def set_on_edges(self, name: str, values: np.ndarray) -> None:
        _set_attribute(self.edge_attributes, name, values)

    def set_curvature(self, name: str, values: np.ndarray) -> None:
        """Set a curvature on the edges, and its mean on the nodes."""
        self.set_on_edges(name, values)
        _set_attribute(self.graph.nodes.values(), name, self.network.mean_at_nodes(values))


def _any_has(attribute_dicts: Iterable[dict[str, Any]], name: str) -> bool:
    return any(name in attributes for attributes in attribute_dicts)


def _set_attribute(
    attribute_dicts: Iterable[dict[str, Any]], name: str, values: np.ndarray
) -> None:
    """Set an attribute of each edge or node. A NaN removes it, so that no older value remains."""
    for attributes, value in zip(attribute_dicts, values.tolist(), strict=True):
        if value == value:  # Only NaN differs from itself.
            attributes[name] = value
        else:
            attributes.pop(name, None)


def positive_values(
    attribute_dicts: Sequence[dict[str, Any]], name: str | None, describe: Callable[[int], str]
) -> np.ndarray:
    """Return an attribute that all edges or nodes must have, or 1 for each if none has it.

    `describe` names the edge or node at a position, for the error.
    """
    if name is None or not _any_has(attribute_dicts, name):
        return np.ones(len(attribute_dicts))
    raw_weights: list[Any] = [attributes.get(name) for attributes in attribute_dicts]
    real_types = {kind for kind in set(map(type, raw_weights)) if issubclass(kind, Real)}
    weights = np.array(
        [weight if type(weight) in real_types else np.nan for weight in raw_weights], float
    )
    invalid = np.flatnonzero(~((weights > 0) & (weights < np.inf)))
    if len(invalid):
        k = int(invalid[0])
        fault = f"{name} {raw_weights[k]!r}" if name in attribute_dicts[k] else f"no {name}"
        raise CurvgraphError(
            f"{describe(k)} has {fault}: give every one a positive, finite {name}, or pass "
            "weight=None."
        )
    return weights


def require_simple(graph: Any) -> None:
    """Refuse anything but a networkx graph without parallel edges."""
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
    """Return a copy without self-loops."""
    require_simple(graph)
    # `Graph.copy` would add each undirected edge twice, which takes twice as long.
    copy = type(graph)()
    copy.graph.update(graph.graph)
    copy.add_nodes_from(graph.nodes.items())
    copy.add_edges_from(graph.edges(data=True))
    copy.remove_edges_from(list(nx.selfloop_edges(copy)))
    return copy
