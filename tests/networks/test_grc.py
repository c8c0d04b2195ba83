"""`curvgraph.grc` is compared with the real GraphRicciCurvature, where that is installed."""

import doctest
import inspect

import networkx as nx
import pytest

import curvgraph as cg
from curvgraph import grc
from graphs import (
    forman_curvature,
    graph_curvature,
    karate,
    on_edges,
    ricci_flow,
    weighted,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

GRAPHS = {
    "karate": karate(),
    "weighted": weighted(nx.gnp_random_graph(25, 0.3, 0)),
    "dense": weighted(nx.complete_graph(20)),
    "pieces": weighted(nx.gnm_random_graph(60, 65, seed=0)),
    "grid": nx.grid_2d_graph(5, 4),
    "directed": nx.gnp_random_graph(30, 0.08, 0, directed=True),
    "weighted-directed": weighted(nx.gnp_random_graph(20, 0.4, 0, directed=True)),
}
UNDIRECTED = [name for name, graph in GRAPHS.items() if not graph.is_directed()]


@pytest.fixture
def real():
    return pytest.importorskip("GraphRicciCurvature.OllivierRicci").OllivierRicci


@pytest.fixture
def real_forman():
    return pytest.importorskip("GraphRicciCurvature.FormanRicci").FormanRicci


def assert_same(ours, theirs, tolerance=1e-9):
    """Assert that each node and edge of the package's graph has the same attributes in ours."""
    assert ours.subgraph(theirs).size() == theirs.size()
    for node, attributes in theirs.nodes.items():
        assert ours.nodes[node] == pytest.approx(attributes, abs=tolerance)
    for edge, attributes in theirs.edges.items():
        assert ours.edges[edge] == pytest.approx(attributes, abs=tolerance)


def test_the_classes_have_the_packages_arguments_methods_and_attributes(real, real_forman):
    for ours, theirs in ((grc.OllivierRicci, real), (grc.FormanRicci, real_forman)):
        assert set(vars(theirs(karate()))) <= set(vars(ours(karate())))
        for name, method in inspect.getmembers(theirs, inspect.isfunction):
            actual, expected = (
                inspect.signature(function).parameters for function in (getattr(ours, name), method)
            )
            assert list(actual) == list(expected)
            for key in set(actual) - {"proc", "surgery"}:
                assert actual[key].default == expected[key].default


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("options", [{}, {"alpha": 0, "base": 0.7, "exp_power": 1}])
def test_curvature(real, name, options):
    theirs = real(GRAPHS[name], method="OTD", proc=1, **options).compute_ricci_curvature()
    assert_same(grc.OllivierRicci(GRAPHS[name], **options).compute_ricci_curvature(), theirs)
    assert on_edges(graph_curvature(GRAPHS[name], **options)) == pytest.approx(on_edges(theirs))


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (GRAPHS["weighted"], {"method": "ATD", "alpha": 0.3}),
        (GRAPHS["weighted-directed"], {"method": "ATD"}),
        (karate(), {"nbr_topk": 3}),
        (GRAPHS["weighted-directed"], {"nbr_topk": 2}),
        (weighted(karate(), 3, 9), {}),
        (nx.Graph([("a", "b"), ("b", "b"), ("b", "c")]), {"weight": "length"}),
    ],
    ids=["ATD", "ATD-directed", "ties-in-topk", "topk", "long-edges", "self-loop"],
)
def test_the_packages_own_rules(real, graph, options):
    options = {"method": "OTD", "proc": 1} | options
    ours, theirs = (ricci_class(graph, **options) for ricci_class in (grc.OllivierRicci, real))
    assert_same(ours.compute_ricci_curvature(), theirs.compute_ricci_curvature())


@pytest.mark.parametrize("name", ["weighted", "weighted-directed"])
def test_chosen_pairs_need_not_be_edges(real, name):
    ours, theirs = (
        ricci_class(GRAPHS[name], method="OTD", proc=1) for ricci_class in (grc.OllivierRicci, real)
    )
    for chosen in ([(k, 0) for k in range(1, 20)] + [(0, 5)], None):
        expected = theirs.compute_ricci_curvature_edges(chosen)
        assert ours.compute_ricci_curvature_edges(chosen) == pytest.approx(expected, abs=1e-9)
    assert not on_edges(ours.G)


@pytest.mark.parametrize("name", UNDIRECTED)
def test_flow(real, name):
    ours, theirs = (
        ricci_class(GRAPHS[name], method="OTD", proc=1) for ricci_class in (grc.OllivierRicci, real)
    )
    assert_same(ours.compute_ricci_flow(4, 0.8), theirs.compute_ricci_flow(4, 0.8), 1e-8)
    flowed = ricci_flow(GRAPHS[name], 4, 0.8).subgraph(theirs.G)
    assert on_edges(flowed, "weight") == pytest.approx(on_edges(theirs.G, "weight"), abs=1e-8)
    assert_same(ours.compute_ricci_flow(1), theirs.compute_ricci_flow(1), 1e-8)
    assert set(ours.G) == set(GRAPHS[name])


def test_flow_with_surgery(real):
    def surgery(graph, weight):
        return nx.Graph(
            graph.edge_subgraph(edge for edge in graph.edges if graph.edges[edge][weight] < 1.5)
        )

    ours, theirs = (
        ricci_class(karate(), method="OTD", proc=1) for ricci_class in (grc.OllivierRicci, real)
    )
    for ricci in (ours, theirs):
        ricci.compute_ricci_flow(5, surgery=(surgery, 2))
    assert not nx.is_connected(theirs.G)
    assert_same(ours.G, theirs.G, 1e-8)


def test_communities(real):
    graph = nx.union(karate(), nx.barbell_graph(4, 0), rename=("", "other"))
    ours, theirs = (
        ricci_class(graph, method="OTD", proc=1) for ricci_class in (grc.OllivierRicci, real)
    )
    actual, expected = (
        ricci.ricci_community_all_possible_clusterings() for ricci in (ours, theirs)
    )
    assert [cutoff for cutoff, _ in actual] == pytest.approx([cutoff for cutoff, _ in expected])
    for (_, our_labels), (_, their_labels) in zip(actual, expected, strict=True):
        assert {node: our_labels[node] for node in their_labels} == their_labels
    assert ours.ricci_community() == actual[-1]


@pytest.mark.parametrize("options", [{}, {"cutoff_step": 0.1, "drop_threshold": 0.2}])
@pytest.mark.parametrize("graph", [karate(), nx.ring_of_cliques(4, 5)])
def test_util_cuts_where_the_packages_does(graph, options):
    real_util = pytest.importorskip("GraphRicciCurvature.util")
    for name, function in inspect.getmembers(real_util, inspect.isfunction):
        ours, theirs = (
            inspect.signature(f).parameters for f in (getattr(grc.util, name), function)
        )
        assert [(p.name, p.default) for p in ours.values()] == [
            (p.name, p.default) for p in theirs.values()
        ]
    flowed = grc.OllivierRicci(graph).compute_ricci_flow(20)
    cutoffs = grc.util.get_rf_metric_cutoff(flowed, **options)
    assert cutoffs == pytest.approx(real_util.get_rf_metric_cutoff(flowed, **options))
    for cutoff in [*cutoffs, 0, 1, flowed[0][1]["weight"]]:
        ours, theirs = (util.cut_graph_by_cutoff(flowed, cutoff) for util in (grc.util, real_util))
        assert nx.utils.graphs_equal(ours, theirs)
    assert flowed.size() == graph.size()
    assert grc.util.get_rf_metric_cutoff(ricci_flow(nx.complete_graph(4))) == []


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("method", ["1d", "augmented", "balanced"])
def test_forman_curvature(real_forman, name, method):
    graph = GRAPHS[name].copy()
    if name == "weighted":
        nx.set_node_attributes(graph, {node: 1 + node / 10 for node in graph}, "weight")
    theirs = real_forman(graph, method=method)
    theirs.compute_ricci_curvature()
    assert_same(grc.FormanRicci(graph, method=method).compute_ricci_curvature(), theirs.G)
    curvatures = on_edges(forman_curvature(graph, method), "formanCurvature")
    assert curvatures == pytest.approx(on_edges(theirs.G, "formanCurvature"))


def test_the_examples_and_the_methods_that_are_exact():
    assert doctest.testmod(grc.classes, extraglobs={"nx": nx}) == (0, 4)
    assert doctest.testmod(grc.util, extraglobs={"nx": nx, "cg": cg}) == (0, 2)
    for method in ("OTD", "Sinkhorn", "OTDSinkhornMix"):
        curved = grc.OllivierRicci(karate(), method=method).compute_ricci_curvature()
        assert on_edges(curved) == on_edges(graph_curvature(karate()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: grc.OllivierRicci(graph, method="otd"), "choose from OTD"),
        (lambda graph: grc.FormanRicci(graph, method="2d"), "choose from augmented"),
        (lambda graph: grc.OllivierRicci(nx.MultiGraph(graph)), "parallel edges"),
        (
            lambda graph: grc.OllivierRicci(graph).compute_ricci_curvature_edges([(0, 9)]),
            "two nodes",
        ),
        (lambda graph: grc.OllivierRicci(graph).compute_ricci_curvature_edges([(0, 2)]), "No path"),
        (lambda graph: grc.OllivierRicci(graph).compute_ricci_flow(surgery=len), "and a number"),
        (lambda graph: grc.OllivierRicci(graph).ricci_community(), "no drop"),
        (lambda graph: grc.util.cut_graph_by_cutoff(graph, 1), "has no weight"),
        (lambda graph: grc.util.get_rf_metric_cutoff(graph), "has no weight"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        call(nx.Graph([(0, 1), (2, 3)]))
