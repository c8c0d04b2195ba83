"""Forman-Ricci curvature of an undirected `Network`."""

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.sparse.cycles import squares, triangles
from curvgraph.networks.network import AttachedNetwork, Network, positive_values, without_loops
from curvgraph.networks.options import Forman

FORMAN = "formanCurvature"


def forman(network: Network, method: Forman, node_weights: np.ndarray | None = None) -> np.ndarray:
    """Return each edge's curvature. The lengths are the edges' weights, and a triangle weighs 1."""
    degrees, edges = network.degrees, network.edges
    if not len(edges):
        return np.empty(0)
    # The kernels need each edge's end of higher degree first, and the edges sorted by that end.
    edges = np.where(degrees[edges[:, :1]] >= degrees[edges[:, 1:]], edges, edges[:, ::-1])
    order = edges[:, 0].argsort()
    edges, weights = edges[order], network.lengths[order]
    matrix = network.matrix(1 / np.sqrt(network.lengths))
    matrix = matrix + matrix.T
    adjacency = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    faces = (
        np.zeros((len(edges), 3)) if method == "1d" else triangles(*adjacency, matrix.data, edges)
    )
    triangle_counts = faces[:, 0]
    triangle_sides = faces[:, 1:]  # at each end, the matrix summed over the triangles' other sides
    if method == "balanced":
        larger_degree, smaller_degree = degrees[edges.T]
        larger_term = (2 + 2 * triangle_counts + squares(*adjacency, edges)) / larger_degree
        smaller_term = (2 + triangle_counts) / smaller_degree
        curvature = np.where(smaller_degree > 1, larger_term + smaller_term - 2, 0.0)
    else:
        # This sums over an edge's parallel edges: those at its ends that share no face with it.
        parallel = matrix.sum(1)[edges] - triangle_sides - 1 / np.sqrt(weights[:, None])
        end_weights = 1.0 if node_weights is None else node_weights[edges]
        curvature = (end_weights * (1 - np.sqrt(weights[:, None]) * parallel)).sum(1)
        with np.errstate(over="ignore", invalid="ignore"):
            curvature += triangle_counts * weights * weights
        if not np.isfinite(curvature).all():
            raise CurvgraphError(
                f"With lengths of up to {weights.max():.3g} units, Forman's curvature is too large "
                "for a float: take them in a larger unit."
            )
    return np.asarray(curvature[order.argsort()])


def undirected(graph: nx.Graph) -> nx.Graph:
    """Return a copy without directions and self-loops."""
    graph = without_loops(graph)
    return graph.to_undirected() if graph.is_directed() else graph


def set_forman(attached: AttachedNetwork, weight: str | None, method: Forman) -> None:
    """Write the curvature on the graph's edges and nodes. A node without edges gets 0."""
    nodes = attached.network.nodes
    node_attributes = list(attached.graph.nodes.values())
    node_weights = positive_values(node_attributes, weight, lambda k: f"Node {nodes[k]!r}")
    attached.set_curvature(FORMAN, forman(attached.network, method, node_weights))
    for attributes in node_attributes:
        attributes.setdefault(FORMAN, 0.0)
