"""Joining the entries of one or more graphs into a single network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from curvgraph.errors import CurvgraphError
from curvgraph.networks.arrays.forms import Listing, as_array, read_matrix, read_vector
from curvgraph.networks.network import Network

# An edge's weights may differ by this share, as those of a float32 matrix do by rounding.
_ROUNDING = 1e-4


class JoinedGraphs:
    """Some graphs as one network, in which each edge stands once, and whose lengths are weights."""

    def __init__(self, listings: Sequence[Listing], is_stack: bool, is_directed: bool) -> None:
        self._listings, self.is_stack = listings, is_stack
        self.node_ids = [_node_ids(listing) for listing in listings]
        self.first_nodes = np.cumsum([0, *map(len, self.node_ids)])
        self._first_entries = np.cumsum([0, *(len(listing.values) for listing in listings)])
        self._n, self._is_directed = int(self.first_nodes[-1]), is_directed
        self._ends = self._joined_ends([listing.ends for listing in listings])
        weights = np.concatenate([listing.values for listing in listings])
        is_loop = self._ends[0] == self._ends[1]
        self._require_valid(np.where(is_loop, 0, weights))
        self.zero_entries = np.flatnonzero(~is_loop & (weights == 0))
        self.is_edge = ~is_loop & (weights != 0)
        self._keys, self._edge_of_entry = np.unique(
            self._keys_of(self._ends)[self.is_edge], return_inverse=True
        )
        edges = np.column_stack(np.divmod(self._keys, max(self._n, 1)))
        self.network = Network(
            nodes=np.concatenate(self.node_ids).tolist(),
            edges=edges,
            lengths=self._one_weight_an_edge(weights[self.is_edge]),
            is_directed=is_directed,
            graph_of_edge=self.graphs_of(edges[:, 0]) if is_stack else None,
        )

    @property
    def listed_edges(self) -> np.ndarray:
        """The (2, E) ends of the entries that are edges, in the order given."""
        return self._ends[:, self.is_edge]

    def graphs_of(self, nodes: np.ndarray) -> np.ndarray:
        return self.first_nodes.searchsorted(nodes, "right") - 1

    def numbers_of(self, graph: int, node_ids: np.ndarray) -> np.ndarray:
        """Return the network's numbers for some nodes of a graph, or -1 for unknown ones."""
        known_ids = self.node_ids[graph]
        if not len(known_ids):
            return np.full(node_ids.shape, -1)
        is_range = known_ids[-1] == len(known_ids) - 1
        places = node_ids if is_range else known_ids.searchsorted(node_ids)
        is_known = known_ids.take(places, mode="clip") == node_ids
        return np.where(is_known, places + self.first_nodes[graph], -1)

    def are_edges(self, ends: np.ndarray) -> np.ndarray:
        """Tell for each column of node numbers whether it is an edge."""
        return np.isin(self._keys_of(ends), self._keys) & (ends >= 0).all(0)

    def describe_entry(self, entry: int) -> str:
        graph = int(self._first_entries.searchsorted(entry, "right")) - 1
        source, target = self._listings[graph].ends[:, entry - self._first_entries[graph]]
        return f"({source}, {target})" + (f" of graph {graph}" if self.is_stack else "")

    def in_given_forms(self, edge_values: np.ndarray) -> list[Any]:
        """Return each graph's values in the form that it came in, with NaN where no edge is."""
        entry_values = np.full(len(self.is_edge), np.nan)
        entry_values[self.is_edge] = edge_values[self._edge_of_entry]
        parts = np.split(entry_values, self._first_entries[1:-1])
        return [
            listing.in_given_form(part) for listing, part in zip(self._listings, parts, strict=True)
        ]

    def graph_of_each_edge(self, batch: Any) -> np.ndarray:
        """Number the edges' graphs, by an array that has the graph of each node."""
        graph_of_node, node_ids = as_array(batch, "batch"), self.node_ids[0]
        if (
            self.is_stack
            or graph_of_node.ndim != 1
            or len(graph_of_node) <= node_ids.max(initial=-1)
        ):
            raise CurvgraphError(
                "batch does not fit the graph: give one edge index or matrix, and in batch the "
                "number of each node's graph."
            )
        _, graph_numbers = np.unique(graph_of_node, return_inverse=True)
        edges = node_ids[self.network.edges]
        at_sources, at_targets = graph_numbers[edges.T]
        if (crosses := at_sources != at_targets).any():
            raise CurvgraphError(
                f"The edge {tuple(edges[crosses.argmax()].tolist())} joins two graphs of batch: "
                "give the number of each node's graph, or leave out batch."
            )
        return np.asarray(at_sources)

    def neighbour_weights(self, measures: Sequence[Any]) -> csr_array:
        """Read each graph's `measure` into one matrix, with a row for each node."""
        parts = [_read_measure(*pair) for pair in zip(measures, self._listings, strict=True)]
        ends = self._joined_ends([given_ends for given_ends, _ in parts])
        weights = np.concatenate([values for _, values in parts])
        is_used = (ends[0] != ends[1]) | (ends[0] < 0)
        ends, weights = ends[:, is_used], weights[is_used]
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise CurvgraphError(
                "measure has negative or missing values: give weights of 0 or more."
            )
        if weights[~self.are_edges(ends)].any():
            raise CurvgraphError(
                "measure gives mass to nodes that are not neighbours: set it to 0 wherever the "
                "graph has no edge."
            )
        is_known = (ends >= 0).all(0)
        (sources, targets), weights = ends[:, is_known], weights[is_known]
        # The first entry for a place counts. So an edge that is listed one way serves both ways.
        keys = np.concatenate([sources * self._n + targets, targets * self._n + sources])
        serves_both = self._is_indexed()[self.graphs_of(sources)]
        keys, firsts = np.unique(keys, return_index=True)
        weights = np.concatenate([weights, np.where(serves_both, weights, 0)])[firsts]
        return csr_array((weights, np.divmod(keys, max(self._n, 1))), shape=(self._n, self._n))

    def _is_indexed(self) -> np.ndarray:
        """Tell for each graph whether it was given as an edge index."""
        return np.array([listing.shape is None for listing in self._listings])

    def _joined_ends(self, ends_by_graph: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack([self.numbers_of(graph, ends) for graph, ends in enumerate(ends_by_graph)])

    def _keys_of(self, ends: np.ndarray) -> np.ndarray:
        sources, targets = ends if self._is_directed else (ends.min(0), ends.max(0))
        return np.asarray(sources * self._n + targets)

    def _require_valid(self, weights: np.ndarray) -> None:
        if not (is_finite := np.isfinite(weights)).all():
            entry = int(is_finite.argmin())
            raise CurvgraphError(
                f"The weight of {self.describe_entry(entry)} is {weights[entry]}: give finite "
                "weights, and 0 where a matrix has no edge."
            )
        if (is_negative := weights < 0).any():
            entry = int(is_negative.argmax())
            raise CurvgraphError(
                f"The weight of {self.describe_entry(entry)} is {weights[entry]:.3g}, and "
                "curvature needs positive weights. For correlations r, pass r.clip(0) to drop the "
                "negative ones, or abs(r), each with invert=True; or pass the lengths 1 - r with "
                "invert=False."
            )

    def _one_weight_an_edge(self, weights: np.ndarray) -> np.ndarray:
        least, most = np.full(len(self._keys), np.inf), np.zeros(len(self._keys))
        np.minimum.at(least, self._edge_of_entry, weights)
        np.maximum.at(most, self._edge_of_entry, weights)
        if (differs := most - least > _ROUNDING * most).any():
            edge = differs.argmax()
            entry = np.flatnonzero(self.is_edge)[(self._edge_of_entry == edge).argmax()]
            remedy = "list it once"
            if not self._is_directed:
                remedy = "give it one weight, as (graph + graph.T) / 2 does, or pass directed=True"
            raise CurvgraphError(
                f"The edge {self.describe_entry(entry)} has the weights {least[edge]:.6g} and "
                f"{most[edge]:.6g}: {remedy}."
            )
        return np.asarray(least + (most - least) / 2)


def _node_ids(listing: Listing) -> np.ndarray:
    """Return the user's node numbers, in order. If most are unused, those are left out."""
    count = int(listing.ends.max(initial=-1)) + 1
    return np.arange(count) if count <= 2 * listing.ends.size else np.unique(listing.ends)


def _read_measure(measure: Any, graph: Listing) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends and the values of a measure, which has the form of its graph's weights."""
    if graph.shape is None:
        return graph.ends, read_vector(measure, "measure", graph.ends)
    listing = read_matrix(measure, "measure")
    if listing.shape != graph.shape:
        raise CurvgraphError(
            f"measure has the shape {listing.shape}: give a matrix of the graph's, {graph.shape}."
        )
    return listing.ends, listing.values
