"""A curvature for each token, from its strongest edges."""

import numpy as np

from curvgraph.geometry.curvature import EdgeCurvatures, curvature_tasks
from curvgraph.geometry.graph import TokenGraph

# The mean over all of a token's edges would cost a hundred times a sampled profile.
_EDGES_PER_NODE = 2


def node_curvature(graph: TokenGraph, count: int) -> tuple[np.ndarray, EdgeCurvatures]:
    """For the first `count` nodes, the mean curvature of their strongest edges; and those edges."""
    edges, is_own = strongest_curvatures(graph, _EDGES_PER_NODE, count)
    return mean_at_nodes(edges, len(graph.weights), is_own)[:count], edges


def strongest_curvatures(
    graph: TokenGraph, per_node: int, count: int | None = None
) -> tuple[EdgeCurvatures, np.ndarray]:
    """The strongest edges of the first `count` nodes, and which of its ends chose each."""
    takes_all = per_node >= len(graph.weights)
    is_own = np.full(graph.weights.shape, takes_all)
    left = (graph.weights * graph.is_edge)[:count]
    for _ in range(0 if takes_all else per_node):  # Of equals, the first is taken.
        strongest = np.arange(len(left)), left.argmax(1)
        is_own[strongest], left[strongest] = True, -1
    is_own &= graph.is_edge
    pairs = np.argwhere(np.triu(is_own | is_own.T))
    edges, tasks = curvature_tasks(graph, pairs)
    for task in tasks:
        task()
    return edges, is_own[pairs, pairs[:, ::-1]]


def mean_at_nodes(edges: EdgeCurvatures, n: int, counts: np.ndarray | bool = True) -> np.ndarray:
    """`counts` tells for which of its two ends an edge counts. A node without any gets NaN."""
    shares = np.broadcast_to(counts, edges.pairs.shape)
    totals = np.bincount(edges.pairs.ravel(), (shares * edges.curvature[:, None]).ravel(), n)
    sizes = np.bincount(edges.pairs.ravel(), shares.ravel(), n)
    return np.asarray(totals / np.where(sizes > 0, sizes, np.nan))
