"""Forman-Ricci curvature of an undirected `Network`."""

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.sparse.cycles import squares, triangles
from curvgraph.networks.network import Attached, Network, positive_values, without_loops
from curvgraph.networks.options import Forman

FORMAN = "formanCurvature"


def forman(network: Network, method: Forman, at_nodes: np.ndarray | None = None) -> np.ndarray:
    """The curvature of each edge. The lengths are the edges' weights, and a triangle weighs 1."""
    degrees, edges = network.degrees, network.edges
    if not len(edges):
        return np.empty(0)
    edges = np.where(degrees[edges[:, :1]] >= degrees[edges[:, 1:]], edges, edges[:, ::-1])
    edges, weights = edges[order := edges[:, 0].argsort()], network.lengths[order]
    matrix = network.matrix(1 / np.sqrt(network.lengths))
    matrix = matrix + matrix.T
    graph = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    faces = np.zeros((len(edges), 3)) if method == "1d" else triangles(*graph, matrix.data, edges)
    if method == "balanced":
        large, small = degrees[edges.T]
        found = (2 + 2 * faces[:, 0] + squares(*graph, edges)) / large + (2 + faces[:, 0]) / small
        found = np.where(small > 1, found - 2, 0.0)
    else:
        # Over the edges that are parallel to each: those at its ends that are in no face with it.
        parallel = matrix.sum(1)[edges] - faces[:, 1:] - 1 / np.sqrt(weights[:, None])
        at_ends = 1.0 if at_nodes is None else at_nodes[edges]
        found = (at_ends * (1 - np.sqrt(weights[:, None]) * parallel)).sum(1)
        with np.errstate(over="ignore", invalid="ignore"):
            found += faces[:, 0] * weights * weights
        if not np.isfinite(found).all():
            raise CurvgraphError(
                f"With lengths of up to {weights.max():.3g} units, Forman's curvature is too large "
                "for a float: take them in a larger unit."
            )
    return np.asarray(found[order.argsort()])


def undirected(graph: nx.Graph) -> nx.Graph:
    """A copy without directions and self-loops."""
    graph = without_loops(graph)
    return graph.to_undirected() if graph.is_directed() else graph


def set_forman(attached: Attached, weight: str | None, method: Forman) -> None:
    nodes, attributes = attached.network.nodes, list(attached.graph.nodes.values())
    at_nodes = positive_values(attributes, weight, lambda k: f"Node {nodes[k]!r}")
    attached.set_curvature(FORMAN, forman(attached.network, method, at_nodes))
    for own in attributes:
        own.setdefault(FORMAN, 0.0)
