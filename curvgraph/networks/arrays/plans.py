"""The transport plans of the edges that a user has chosen."""

from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.sparse.problems import MOST_COSTS
from curvgraph.networks.arrays.forms import as_array
from curvgraph.networks.arrays.joining import JoinedGraphs
from curvgraph.networks.network import Network
from curvgraph.networks.ollivier import CurvatureMethod, Ollivier


class TransportPlan(NamedTuple):
    """A cheapest way to move the measure of an edge's source to that of its target.

    The edge's curvature is `1 - (masses * distances).sum() / distances[0, 0]`.

    Args:
        sources: The edge's source and then its neighbours, or its predecessors if it is directed.
        targets: The edge's target and then its neighbours, or its successors.
        masses: The mass that moves from each of the `sources` to each of the `targets`.
        distances: The shortest paths between them, in the graph's unit of length.

    Example:
        >>> _, plans = cg.edge_curvature(np.array([[0, 1, 2], [1, 2, 0]]), plans=[(0, 1)])
        >>> plans[0, 1].sources, plans[0, 1].masses.sum(axis=1)
        (array([0, 1, 2]), array([0.5 , 0.25, 0.25]))
    """

    sources: np.ndarray
    targets: np.ndarray
    masses: np.ndarray
    distances: np.ndarray


def transport_plans(
    graphs: JoinedGraphs, network: Network, method: CurvatureMethod, chosen: Any
) -> dict[tuple[int, ...], TransportPlan]:
    """Return the plans of the `chosen` edges, or if that is True of all, by their ends."""
    ends = graphs.listed_edges if chosen is True else _chosen_ends(graphs, chosen)
    _require_room(network, ends)
    node_ids = np.concatenate(graphs.node_ids)
    keys = np.vstack([graphs.graphs_of(ends[0]), node_ids[ends]])[0 if graphs.is_stack else 1 :]
    pairs = ends.T if network.is_directed else np.sort(ends.T, axis=1)
    pairs, pair_numbers = np.unique(pairs, axis=0, return_inverse=True)
    solved = Ollivier(network, method, pairs).plans(network.lengths)
    plans = {}
    for key, source, pair in zip(keys.T.tolist(), ends[0], pair_numbers.ravel(), strict=True):
        givers, takers, masses, distances = solved[pair]
        if givers[0] != source:
            givers, takers, masses, distances = takers, givers, masses.T, distances.T
        rows, columns = _centre_first(givers), _centre_first(takers)
        cells = np.ix_(rows, columns)
        plans[tuple(key)] = TransportPlan(
            node_ids[givers[rows]], node_ids[takers[columns]], masses[cells], distances[cells]
        )
    return plans


def _centre_first(nodes: np.ndarray) -> np.ndarray:
    """Return the order that keeps the first node first, and sorts its neighbours."""
    return np.append(0, nodes[1:].argsort() + 1)


def _chosen_ends(graphs: JoinedGraphs, chosen: Any) -> np.ndarray:
    """Return the (2, K) numbers in the network of the ends of the edges that the user has named."""
    rows, width = as_array(chosen, "plans"), 3 if graphs.is_stack else 2
    if not rows.size:
        return np.empty((2, 0), int)
    if rows.ndim != 2 or rows.shape[1] != width or rows.dtype.kind not in "iu":
        form = "(graph, source, target)" if graphs.is_stack else "(source, target)"
        raise CurvgraphError(f"plans does not name edges: give True, or a list of {form}.")
    rows = rows.astype(np.int64)
    graph_numbers = rows[:, 0] if graphs.is_stack else np.zeros(len(rows), int)
    ends = np.full((2, len(rows)), -1)
    for graph in np.intersect1d(graph_numbers, np.arange(len(graphs.node_ids))):
        is_in_graph = graph_numbers == graph
        ends[:, is_in_graph] = graphs.numbers_of(graph, rows[is_in_graph, -2:].T)
    if not (is_edge := graphs.are_edges(ends)).all():
        raise CurvgraphError(
            f"{tuple(rows[is_edge.argmin()].tolist())} is not an edge: leave it out of plans."
        )
    return ends


def _require_room(network: Network, ends: np.ndarray) -> None:
    in_degrees = out_degrees = network.degrees
    if network.is_directed:
        in_degrees = np.bincount(network.edges[:, 1], minlength=len(network.nodes))
        out_degrees = network.degrees - in_degrees
    cell_count = int((in_degrees[ends[0]] + 1) @ (out_degrees[ends[1]] + 1))
    if cell_count > MOST_COSTS:
        raise CurvgraphError(
            f"The plans would have {cell_count:,} cells, and the limit is {MOST_COSTS:,}: name "
            "fewer edges in plans, and none between two hubs."
        )
