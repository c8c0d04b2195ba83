"""A node with very many neighbours takes memory in proportion to its edges."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest

import curvgraph as cg
from graphs import COST_SOURCES, graph_curvature, on_edges, take_costs_from, weighted

LEAVES = 100_000


def spokes(hub, first_leaf, count=LEAVES):
    return np.stack([np.full(count, hub), first_leaf + np.arange(count)])


def curvature_within(megabytes, *arguments, **options):
    cg.edge_curvature(spokes(0, 1, 40_000))  # Compiling is not counted.
    tracemalloc.start()
    try:
        curvature = cg.edge_curvature(*arguments, threads=2, **options)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < megabytes * 2**20
    return curvature


def test_a_star():
    assert curvature_within(150, spokes(0, 1)) == pytest.approx(1 / LEAVES, abs=1e-11)


def test_two_stars_whose_hubs_are_joined():
    curvature = curvature_within(300, np.hstack([[[0], [1]], spokes(0, 2), spokes(1, LEAVES + 2)]))
    degree = LEAVES + 1
    assert curvature[0] == pytest.approx(2 / degree - 1, abs=1e-11)
    assert curvature[1:] == pytest.approx(1 / degree, abs=1e-11)


def test_a_wheel_with_unequal_lengths():
    rim = np.stack([np.arange(LEAVES), np.roll(np.arange(LEAVES), 1)]) + 1
    lengths = np.random.default_rng(0).uniform(0.2, 2, 2 * LEAVES)
    curvature = curvature_within(300, np.hstack([spokes(0, 1), rim]), lengths, invert=False)
    assert np.isfinite(curvature).all()


def test_more_hubs_than_have_tables_of_their_own():
    stars = np.hstack([spokes(hub, 40 + 5000 * hub, 5000) for hub in range(40)])
    edges = np.hstack([stars, [np.arange(39), np.arange(1, 40)]])
    lengths = np.random.default_rng(0).uniform(0.05, 2, edges.shape[1])
    assert np.isfinite(curvature_within(300, edges, lengths, invert=False)).all()


@pytest.mark.parametrize("lengths", [(1, 1), (0.05, 2)])
@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize(
    "graph",
    [
        nx.wheel_graph(60),
        nx.complete_bipartite_graph(2, 40),
        nx.complete_multipartite_graph(1, 1, 40),
        nx.Graph([(0, 1), *((leaf % 2, leaf) for leaf in range(2, 60))]),
    ],
    ids=["wheel", "shared-leaves", "joined-with-shared-leaves", "joined-stars"],
)
def test_small_hubs_get_the_same_from_every_source_of_costs(graph, alpha, lengths, monkeypatch):
    graph = weighted(graph.copy(), *lengths)
    expected = pytest.approx(on_edges(graph_curvature(graph, alpha=alpha)), abs=1e-12)
    for source in COST_SOURCES:
        take_costs_from(monkeypatch, source)
        assert on_edges(graph_curvature(graph, alpha=alpha)) == expected


def test_a_problem_past_the_limit_is_refused_with_a_remedy_that_works():
    edges = np.hstack([spokes(7, 10), spokes(8, 10)])
    with pytest.raises(cg.CurvgraphError, match=r"from [78] to \d+ joins nodes of 100,000 and 2 "):
        cg.edge_curvature(edges)
    assert np.isfinite(cg.edge_curvature(edges[:, edges[0] != 7])).all()


@pytest.mark.parametrize(("plans", "message"), [(True, "name fewer"), ([(0, 1)], "out of plans")])
def test_plans_past_the_limit_are_refused(plans, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.edge_curvature(spokes(0, 1), plans=plans)


def test_a_graph_whose_nodes_times_its_edges_overflow_32_bits(monkeypatch):
    small = np.array(nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=0).edges).T
    lengths = np.random.default_rng(0).uniform(0.2, 2, small.shape[1])
    expected = cg.edge_curvature(small, lengths, invert=False)
    copies = 2500
    edges = np.hstack([small + 30 * copy for copy in range(copies)]).astype(np.int32)
    take_costs_from(monkeypatch, "balls")
    curvature = cg.edge_curvature(edges, np.tile(lengths, copies), invert=False)
    np.testing.assert_allclose(curvature, np.tile(expected, copies), atol=1e-10)
