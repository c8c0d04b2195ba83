"""Graphs for the tests of networks, and curvature straight from its definition."""

from functools import partial

import networkx as nx
import numpy as np
from hypothesis import strategies as st

import curvgraph as cg
from curvgraph.geometry.solver.sparse import balls, choosing, local_tables, pairs, shortcuts, tables
from curvgraph.geometry.solver.transport import solve_with_pot

# These take the weights as they are given, as the definitions and GraphRicciCurvature do.
graph_curvature, forman_curvature, ricci_flow, ricci_communities = (
    partial(function, invert=False, unit=1)
    for function in (cg.graph_curvature, cg.forman_curvature, cg.ricci_flow, cg.ricci_communities)
)


COST_SOURCES = ["table", "local tables", "balls", "balls and hubs"]


def take_costs_from(patch, source):
    """Make the solver use one of its sources of costs, whatever the size of the graph."""

    def prepare(batch, extent, threads):
        if source == "table":
            return tables.Table.of(batch, threads)
        if source == "local tables":
            return local_tables.LocalTables(choosing.onward_reach(batch), extent.graph_nodes**2)
        return shortcuts.Shortcuts(balls.Balls.of(batch).with_hubs(threads))

    patch.setattr(pairs, "cheapest_costs", prepare)
    patch.setattr(balls, "_MOST_HUBS", 9 if source == "balls and hubs" else 0)
    patch.setattr(balls, "_HUB_DEGREE", 2)


def weighted(graph, low=0.1, high=2):
    """Give the graph's edges seeded random weights between `low` and `high`."""
    rng = np.random.default_rng(0)
    nx.set_edge_attributes(graph, {edge: rng.uniform(low, high) for edge in graph.edges}, "weight")
    return graph


def karate():
    """Return Zachary's karate club without its weights."""
    return nx.Graph(nx.karate_club_graph().edges)


def on_edges(graph, name="ricciCurvature"):
    """Return an attribute by edge. The key of an undirected edge has no order."""
    key = tuple if graph.is_directed() else frozenset
    return {key(edge): value for edge, value in nx.get_edge_attributes(graph, name).items()}


@st.composite
def graphs(draw, most_nodes=25, spreads=(0, 1, 6), directed=(False, True)):
    """Draw a random graph. Each of `spreads` is how many powers of ten its lengths may span."""
    n = draw(st.integers(2, most_nodes))
    density = draw(st.floats(0.05, 1))
    seed = draw(st.integers(0, 999))
    graph = nx.gnp_random_graph(n, density, seed, draw(st.sampled_from(directed)))
    rng = np.random.default_rng(seed)
    spread = draw(st.sampled_from(spreads))
    nx.set_edge_attributes(
        graph, {edge: 10 ** (-spread * rng.random()) for edge in graph.edges}, "weight"
    )
    return graph


def curvature_by_definition(graph, alpha=0.5, edges=None):
    """Return the curvature of the edges. The graph's nodes must be numbered from 0."""
    distances = nx.floyd_warshall_numpy(graph)
    weights = np.exp(-(nx.to_numpy_array(graph, nonedge=np.inf) ** 2))

    def measure(node, shares):
        at_node = np.arange(len(graph)) == node
        if not shares.any():
            return 1.0 * at_node
        return alpha * at_node + (1 - alpha) * shares / shares.sum()

    annotated = nx.create_empty_copy(graph)
    for u, v in edges or graph.edges:
        supply, demand = measure(u, weights[:, u]), measure(v, weights[v])
        costs = distances[np.ix_(supply > 0, demand > 0)] / distances[u, v]
        cost = solve_with_pot(supply[supply > 0], demand[demand > 0], costs)
        annotated.add_edge(u, v, ricciCurvature=1 - cost)
    return on_edges(annotated)
