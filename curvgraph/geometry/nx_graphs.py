"""An attention map as a networkx graph."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.checks import as_maps, as_values, node_mask
from curvgraph.geometry.curvature import map_curvature
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.parallel import thread_count


def attention_graph(
    attention: Any,
    spec: GraphSpec = DEFAULT_SPEC,
    *,
    tokens: Sequence[str] | None = None,
    special: Any = None,
    values: Any = None,
) -> nx.Graph:
    """Turn one attention map into a networkx graph with the curvature of every edge.

    Args:
        attention: An array or tensor of shape (n, n), without padding.
        spec: How the map becomes a graph.
        tokens: A name for each position, kept as the node attribute `token`.
        special: For `drop_special`, a mask of length n that is true for special tokens.
        values: For `length="values"`, the value vectors, of shape (n, d).

    Returns:
        A graph of token positions, whose edges have `weight`, `length` and `curvature`.

    Example:
        >>> graph = cg.attention_graph(np.tri(3) / [[1], [2], [3]], tokens=["a", "b", "c"])
        >>> round(graph[0][2]["curvature"], 3)
        0.444
    """
    matrix = as_maps(attention)
    if matrix.ndim != 2:
        raise CurvgraphError(f"The attention has shape {matrix.shape}: give one head, (n, n).")
    if tokens is not None and len(tokens) != len(matrix):
        raise CurvgraphError(
            f"There are {len(tokens)} tokens for {len(matrix)} rows: give one each."
        )
    nodes = np.flatnonzero(node_mask(matrix.shape, spec, special)).tolist()
    points = as_values(values, matrix.shape, spec)
    node_points = None if points is None else points[nodes]
    token_graph = build_graph(matrix[np.ix_(nodes, nodes)], spec, node_points)
    solved, _ = map_curvature(token_graph, "all", key=(0,), threads=thread_count(None))

    graph = nx.Graph()
    graph.add_nodes_from(
        (node, {} if tokens is None else {"token": tokens[node]}) for node in nodes
    )
    columns = (column.tolist() for column in solved)
    for (i, j), curvature, weight, length in zip(*columns, strict=True):
        graph.add_edge(nodes[i], nodes[j], weight=weight, length=length, curvature=curvature)
    return graph
