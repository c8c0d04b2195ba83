import sys

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import curvgraph as cg
import tiny
from curvgraph.geometry.solver import neighbourhoods, transport
from maps import random_map

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def package():
    return pytest.importorskip("GraphRicciCurvature.OllivierRicci").OllivierRicci


def curvatures(graph):
    return {frozenset(edge): value for *edge, value in graph.edges(data="ricciCurvature")}


def weighted(graph):
    rng = np.random.default_rng(0)
    nx.set_edge_attributes(graph, {edge: rng.uniform(0.1, 2) for edge in graph.edges}, "weight")
    return graph


def triangle(*lengths):
    edges = zip([(0, 1), (0, 2), (1, 2)], lengths, strict=True)
    return nx.Graph((u, v, {"weight": length}) for (u, v), length in edges)


def test_karate_club():
    graph = nx.karate_club_graph()
    assert cg.graph_curvature(graph, weight=None)[0][1]["ricciCurvature"] == pytest.approx(1 / 9)
    assert "ricciCurvature" not in graph[0][1]


@pytest.mark.parametrize(
    ("lengths", "expected"), [((10, 1, 1), [1 / 2] * 3), ((30, 40, 35), [1, 1 / 2, 3 / 7])]
)
def test_triangles(lengths, expected):
    assert list(curvatures(cg.graph_curvature(triangle(*lengths))).values()) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("alpha", [0, 0.5, 0.9])
@pytest.mark.parametrize(
    "graph",
    [
        nx.Graph(nx.karate_club_graph().edges),
        weighted(nx.complete_graph(30)),
        weighted(nx.gnm_random_graph(60, 70, seed=0)),
        nx.grid_2d_graph(5, 4),
        nx.Graph([("a", "b"), ("b", "b"), ("b", "c")]),
    ],
    ids=["karate", "dense", "disconnected", "grid", "self-loop"],
)
def test_parity_with_graph_ricci_curvature(package, graph, alpha):
    theirs = package(graph, alpha=alpha, method="OTD", proc=1).compute_ricci_curvature()
    ours = cg.graph_curvature(graph, alpha=alpha)
    assert curvatures(ours) == pytest.approx(curvatures(theirs), abs=1e-9)
    on_nodes = [nx.get_node_attributes(result, "ricciCurvature") for result in (ours, theirs)]
    assert on_nodes[0] == pytest.approx(on_nodes[1], abs=1e-9)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([(0, 1)]), "undirected"),
        (nx.MultiGraph([(0, 1)]), "undirected"),
        *((triangle(1, bad, 1), r"Edge \(0, 2\)") for bad in (0, -1, np.nan, None, "2")),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.graph_curvature(graph)


def test_a_graph_without_edges():
    assert list(cg.graph_curvature(nx.empty_graph(3)).nodes(data=True)) == [
        (k, {}) for k in range(3)
    ]


def test_attention_graph():
    attention, spec = random_map(5), cg.GraphSpec(drop_special=True)
    special = [True, False, False, False, False]
    graph = cg.attention_graph(attention, spec, tokens="abcde", special=special)
    assert dict(graph.nodes(data="token")) == {1: "b", 2: "c", 3: "d", 4: "e"}
    rows = attention / attention[:, 1:].sum(1, keepdims=True)
    weight = (rows[1, 3] + rows[3, 1]) / 2
    curvature = cg.ollivier_ricci(attention, spec, special=special)[1, 3]
    assert graph[1][3] == pytest.approx(
        {"weight": weight, "length": 1 / weight, "curvature": curvature}
    )
    with pytest.raises(cg.CurvgraphError, match="2 tokens for 5 rows"):
        cg.attention_graph(attention, tokens="ab")


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_grc_profile_is_the_package_on_raw_directed_attention(package, family):
    model, text = tiny.model(family, attention="eager"), tiny.TEXTS[:1]
    report = cg.profile(
        model, text, processor=tiny.tokenizer(), graph="grc", layers=1, heads=0, save_edges=True
    )
    attention = model(**tiny.batch(family, text), output_attentions=True).attentions[1][0, 0]
    graph = nx.from_numpy_array(attention.detach().numpy(), create_using=nx.DiGraph)
    expected = package(graph, method="OTD", proc=1).compute_ricci_curvature_edges()
    found = report.edges.set_index(["source", "target"]).curvature.to_dict()
    assert found == pytest.approx(expected, abs=1e-4, rel=1e-4)


def test_grc_without_the_package_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "GraphRicciCurvature.OllivierRicci", None)
    with pytest.raises(cg.CurvgraphError, match=r"pip install '\.\[grc\]'"):
        cg.profile("any/model", graph="grc")


def test_grc_refuses_options_that_it_would_ignore():
    with pytest.raises(cg.CurvgraphError, match="builds its own graph"):
        cg.profile("any/model", graph="grc", spec=cg.GraphSpec(length="log"))


@given(
    st.integers(2, 25),
    st.floats(0.05, 1),
    st.sampled_from([0, 1, 6]),
    st.sampled_from([0, 0.5, 1]),
    st.integers(0, 999),
)
def test_any_graph_against_pot(n, density, spread, alpha, seed):
    graph, rng = nx.gnp_random_graph(n, density, seed), np.random.default_rng(seed)
    nx.set_edge_attributes(
        graph, {e: 10 ** (-spread * rng.random()) for e in graph.edges}, "weight"
    )
    distances = nx.floyd_warshall_numpy(graph)
    masses = np.exp(-(nx.to_numpy_array(graph, nonedge=np.inf) ** 2))
    masses = alpha * np.eye(n) + (1 - alpha) * masses / masses.sum(1, keepdims=True).clip(1e-300)
    for u, v, found in cg.graph_curvature(graph, alpha=alpha).edges(data="ricciCurvature"):
        cost = transport.solve_with_pot(masses[u], masses[v], distances.clip(0, 100))
        assert found == pytest.approx(1 - cost / distances[u, v], abs=1e-7)


@pytest.mark.parametrize(
    ("module", "name"), [(neighbourhoods, "_DISTANCES_AT_ONCE"), (transport, "PIVOTS_PER_NODE")]
)
def test_little_memory_or_unfinished_solves_change_nothing(module, name, monkeypatch):
    graph = weighted(nx.barabasi_albert_graph(60, 3, seed=0))
    expected = curvatures(cg.graph_curvature(graph, threads=1))
    monkeypatch.setattr(module, name, 0)
    assert curvatures(cg.graph_curvature(graph, threads=3)) == pytest.approx(expected, abs=1e-12)
