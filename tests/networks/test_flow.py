import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings

import curvgraph as cg
from curvgraph.geometry.solver import transport
from curvgraph.networks.communities import modularity
from curvgraph.networks.flow import Flow
from curvgraph.networks.network import AttachedNetwork
from curvgraph.networks.ollivier import CurvatureMethod
from curvgraph.networks.options import FlowOptions, Walk
from graphs import (
    graph_curvature,
    graphs,
    karate,
    on_edges,
    ricci_communities,
    ricci_flow,
    weighted,
)


def flow_by_hand(graph, steps, step):
    """The Ricci flow by its definition: no step reuses the solutions of the step before."""
    for _ in range(steps):
        graph = graph_curvature(graph)
        for component in nx.connected_components(graph.to_undirected()):
            edges = [edge for *_, edge in graph.edges(component, data=True)]
            lengths = np.array(
                [edge["weight"] * (1 - step * edge["ricciCurvature"]) for edge in edges]
            )
            for edge, length in zip(edges, lengths, strict=True):
                edge["weight"] = length / lengths.mean()
    return graph_curvature(graph)


@settings(max_examples=40)
@given(graphs(30, spreads=(0, 1)))
def test_a_flow_that_starts_warm_is_that_of_the_definition(graph):
    actual = ricci_flow(graph, 4, 0.7, delta=0)
    expected = flow_by_hand(graph, 4, 0.7)
    for name in ("weight", "ricciCurvature"):
        assert on_edges(actual, name) == pytest.approx(on_edges(expected, name), abs=1e-8)
    assert on_edges(actual, "original_RC") == on_edges(graph_curvature(graph))


def test_a_solve_starts_from_the_last_ones_trees(monkeypatch):
    """On the same lengths the trees are still optimal, so the solve needs no pivot and no POT."""

    def record_pot_call(*_):
        pot_calls.append(1)
        return 0.0

    graph = weighted(nx.complete_graph(12))
    pot_calls = []
    flow = Flow(AttachedNetwork(graph, "weight").network, CurvatureMethod(Walk()), FlowOptions())
    flow.measure(lambda _: None)
    monkeypatch.setattr(transport, "PIVOTS_PER_NODE", 0)
    monkeypatch.setattr(transport, "solve_with_pot", record_pot_call)
    flow.measure(lambda _: None)
    assert not pot_calls
    graph_curvature(graph)
    assert pot_calls


@pytest.mark.parametrize(
    "graph", [karate(), weighted(nx.gnp_random_graph(30, 0.15, seed=0, directed=True))]
)
def test_a_long_flow_keeps_its_lengths_positive(graph):
    flowed = ricci_flow(graph, 150, delta=0)
    lengths = np.array(list(on_edges(flowed, "weight").values()))
    assert lengths.min() > 0
    assert lengths.mean() == pytest.approx(1)
    assert on_edges(flowed) == pytest.approx(on_edges(graph_curvature(flowed)), abs=1e-5, rel=1e-6)


def test_a_flow_ends_when_curvature_is_even():
    assert ricci_flow(nx.cycle_graph(9), 10**4, surgery=pytest.fail, surgery_every=1).size() == 9


def test_surgery_cuts_the_longest_edges():
    flowed = ricci_flow(nx.barbell_graph(5, 0), 3, surgery=0.1, surgery_every=2, weight=None)
    assert list(nx.connected_components(flowed)) == [set(range(5)), set(range(5, 10))]
    assert flowed.size() == 20  # The next eight are equally long, and more than the share.
    assert flowed.size("weight") == pytest.approx(20)


def test_a_surgery_of_ones_own_may_add_edges_and_nodes():
    def surgery(graph):
        seen_lengths.append(graph[0][1]["weight"])
        graph.add_edge(0, len(graph), weight=1.0)
        return graph

    seen_lengths = []
    flowed = ricci_flow(karate(), 6, surgery=surgery, surgery_every=2)
    assert seen_lengths[0] == ricci_flow(karate(), 2)[0][1]["weight"]
    assert len(flowed) == 36
    assert on_edges(flowed) == pytest.approx(on_edges(graph_curvature(flowed)))
    assert not ricci_flow(karate(), 6, surgery=nx.create_empty_copy, surgery_every=2).size()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 5}, "below 0"),
        ({"step": 0}, "above 0"),
        ({"iterations": -1}, "0 or more"),
        ({"surgery": 5}, "from 0 to 1"),
        ({"surgery": lambda graph: None}, "returned a NoneType"),
        ({"base": 0}, "above 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        ricci_flow(karate(), **options)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_planted_communities_are_found(kind):
    graph = nx.planted_partition_graph(4, 15, 0.7, 0.03, seed=0, directed=kind is nx.DiGraph)
    assert ricci_communities(graph) == graph.graph["partition"]


def test_many_small_cliques_stay_apart_although_pairs_of_them_have_more_modularity():
    assert list(map(len, ricci_communities(nx.ring_of_cliques(40, 4)))) == [4] * 40


def best_modularity(graph, nodes):
    """The most that `nodes` add to the modularity, however often their longest edges are cut."""
    subgraph = graph.subgraph(nodes)
    n_edges = graph.size()
    both_ways = graph if graph.is_directed() else graph.to_directed()
    out_degree, in_degree = (
        sum(degree for _, degree in degrees_of(nodes))
        for degrees_of in (both_ways.out_degree, both_ways.in_degree)
    )
    uncut = subgraph.size() / n_edges - out_degree * in_degree / both_ways.size() ** 2
    for cutoff in sorted({length for *_, length in subgraph.edges(data="weight")}, reverse=True):
        rest = nx.empty_graph(nodes)
        rest.add_edges_from(
            (u, v) for u, v, length in subgraph.edges(data="weight") if length < cutoff
        )
        pieces = list(nx.connected_components(rest))
        if len(pieces) > 1:
            return max(uncut, sum(best_modularity(graph, piece) for piece in pieces))
    return uncut


@settings(max_examples=60)
@given(graphs(12, spreads=[1]).filter(nx.Graph.size))
def test_the_cut_has_the_best_modularity(graph):
    for *_, attributes in graph.edges(data=True):
        attributes["weight"] = round(attributes["weight"], 1)
    communities = ricci_communities(graph, iterations=0)
    score = nx.community.modularity(graph, communities, weight=None)
    components = nx.connected_components(graph.to_undirected())
    assert score == pytest.approx(
        sum(best_modularity(graph, component) for component in components), abs=1e-12
    )
    assert sorted(communities, key=len, reverse=True) == communities
    labels = np.array(
        [[node in community for community in communities].index(True) for node in graph]
    )
    assert modularity(AttachedNetwork(graph, None).network, labels) == pytest.approx(
        score, abs=1e-12
    )
