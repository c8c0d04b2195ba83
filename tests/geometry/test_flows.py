import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from curvgraph import GraphSpec
from curvgraph.geometry.flows import main_flows
from curvgraph.geometry.graph import build_graph
from maps import plain_maps, specs
from oracle import graph_and_measures, pot_curvature


def assert_are_plans(transports, pairs, measures, distances):
    """Check that flows turn each pair's first measure into its second, at the least cost.

    The distances that the flows report must be the true ones, relative to that of the pair.
    """
    giver, taker, mass, distance = transports.flows
    for row, (i, j) in enumerate(pairs):
        net = np.bincount(giver[row], mass[row], len(measures))
        net -= np.bincount(taker[row], mass[row], len(measures))
        assert_allclose(net, measures[i] - measures[j], atol=1e-9)
        assert_allclose(transports.moved[row], abs(measures[i] - measures[j]).sum() / 2, atol=1e-9)
        has_mass = mass[row] > 1e-9
        relative_distances = distances[giver[row], taker[row]] / distances[i, j]
        assert_allclose(distance[row, has_mass], relative_distances[has_mass], rtol=1e-6)
    assert_allclose((mass * distance).sum(1), 1 - transports.curvature, rtol=1e-7, atol=1e-9)


@given(plain_maps(), specs)
def test_all_flows_together_are_an_optimal_plan(attention, spec):
    graph = build_graph(attention, spec)
    pairs = np.argwhere(np.triu(graph.is_edge))
    transports = main_flows(graph, pairs, len(attention))
    reference, measures = graph_and_measures(attention, spec)
    assert_are_plans(transports, pairs, measures, nx.floyd_warshall_numpy(reference))
    assert_allclose(transports.curvature, pot_curvature(attention, spec)[*pairs.T], atol=1e-6)


@given(plain_maps(), st.integers(0, 1000))
def test_so_they_are_in_value_space(attention, seed):
    values = np.random.default_rng(seed).normal(size=(len(attention), 3))
    graph = build_graph(attention, GraphSpec(length="values"), values)
    pairs = np.argwhere(np.triu(graph.is_edge))
    measures = attention / attention.sum(1, keepdims=True)
    assert_are_plans(main_flows(graph, pairs, len(values)), pairs, measures, cdist(values, values))


@given(plain_maps())
def test_the_main_flows_are_the_costliest(attention):
    graph = build_graph(attention, GraphSpec())
    pairs = np.argwhere(np.triu(graph.is_edge))
    few, whole = (main_flows(graph, pairs, count).flows for count in (2, len(attention)))
    assert_allclose(few.mass * few.distance, -np.sort(-whole.mass * whole.distance)[:, :2])
