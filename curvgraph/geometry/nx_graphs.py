"""Curvature on networkx graphs."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.checks import as_maps, as_values, node_mask
from curvgraph.geometry.curvature import map_curvature
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.solver.neighbourhoods import solve_edges
from curvgraph.geometry.solver.network import require_resolvable
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.options import checked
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
    own = build_graph(matrix[np.ix_(nodes, nodes)], spec, None if points is None else points[nodes])
    found, _ = map_curvature(own, "all", (0,), threads=thread_count(None))

    graph = nx.Graph()
    graph.add_nodes_from(
        (node, {} if tokens is None else {"token": tokens[node]}) for node in nodes
    )
    for (i, j), curvature, weight, length in zip(*(array.tolist() for array in found), strict=True):
        graph.add_edge(nodes[i], nodes[j], weight=weight, length=length, curvature=curvature)
    return graph


def graph_curvature(
    graph: nx.Graph,
    *,
    alpha: float = 0.5,
    weight: str | None = "weight",
    threads: int | None = None,
) -> nx.Graph:
    """Compute the Ollivier-Ricci curvature of any graph, with GraphRicciCurvature's conventions.

    Args:
        graph: A simple undirected networkx graph. Self-loops are removed.
        alpha: The share of its mass that a node keeps. It gives the rest to its neighbours in
            proportion to exp(-length²).
        weight: The edge attribute that holds a length. With None, or if no edge has it, all are 1.
        threads: How many cores to use. By default, all.

    Returns:
        A copy with `ricciCurvature` on its edges, and on each node the mean over its edges.

    Example:
        >>> graph = cg.graph_curvature(nx.karate_club_graph(), weight=None)
        >>> round(graph[0][1]["ricciCurvature"], 3)
        0.111
    """
    alpha = checked("alpha", alpha, float, 0, 1)
    if not isinstance(graph, nx.Graph) or graph.is_directed() or graph.is_multigraph():
        raise CurvgraphError(
            f"The graph is a {type(graph).__name__}, not a simple undirected graph: "
            "convert it with networkx.Graph(graph)."
        )
    result = graph.copy()
    result.remove_edges_from(list(nx.selfloop_edges(result)))
    if not result.number_of_edges():
        return result
    number = {node: index for index, node in enumerate(result)}
    pairs = np.array([(number[u], number[v]) for u, v in result.edges])
    lengths = np.array(_edge_lengths(result, weight))
    both_ways = (np.concatenate(pairs.T), np.concatenate(pairs.T[::-1]))
    adjacency = csr_array((np.tile(lengths, 2), both_ways), shape=(len(number),) * 2)

    # Curvature does not depend on the unit of the distances, and the solver wants one near 1.
    scaled = csr_array(adjacency / lengths.min())
    cost, distance = solve_edges(scaled, _measures(adjacency, alpha), pairs, thread_count(threads))
    require_resolvable(distance * lengths.min())
    curvature = 1 - cost / distance
    for (_, _, attributes), value in zip(result.edges(data=True), curvature.tolist(), strict=True):
        attributes["ricciCurvature"] = value
    for node, total in result.degree(weight="ricciCurvature"):
        if degree := result.degree(node):
            result.nodes[node]["ricciCurvature"] = total / degree
    return result


def _edge_lengths(graph: nx.Graph, weight: str | None) -> list[float]:
    if weight is None or not nx.get_edge_attributes(graph, weight):
        if weight not in (None, "weight"):
            warnings.warn(
                f"No edge has the attribute {weight!r}, so all lengths are 1.", stacklevel=3
            )
        return [1.0] * graph.number_of_edges()
    lengths = []
    for u, v, length in graph.edges(data=weight):
        if not isinstance(length, Real) or not 0 < float(length) < np.inf:
            raise CurvgraphError(
                f"Edge ({u!r}, {v!r}) has {weight} {length!r}: give every edge a positive, "
                "finite length, or pass weight=None."
            )
        lengths.append(float(length))
    return lengths


def _measures(adjacency: csr_array, alpha: float) -> csr_array:
    n = adjacency.shape[0]
    nodes = np.arange(n)
    owner, lengths = np.repeat(nodes, np.diff(adjacency.indptr)), adjacency.data
    shortest = np.full(n, np.inf)
    np.minimum.at(shortest, owner, lengths)
    # Relative to the nearest neighbour, so that long edges do not all underflow to 0.
    mass = np.exp((shortest[owner] - lengths) * (shortest[owner] + lengths))
    mass *= (1 - alpha) / np.bincount(owner, mass)[owner]
    entries = (np.concatenate([owner, nodes]), np.concatenate([adjacency.indices, nodes]))
    return csr_array((np.concatenate([mass, np.full(n, alpha)]), entries), shape=(n, n))
