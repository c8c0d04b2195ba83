import threading

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import curvgraph as cg
from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.sparse import choosing, shortcuts
from curvgraph.networks import ollivier
from graphs import (
    COST_SOURCES,
    curvature_by_definition,
    forman_curvature,
    graph_curvature,
    graphs,
    karate,
    on_edges,
    ricci_communities,
    ricci_flow,
    take_costs_from,
    weighted,
)
from maps import mean_forman

FUNCTIONS = [graph_curvature, forman_curvature, ricci_flow, ricci_communities]


def triangle(*lengths):
    """A triangle with these edge lengths. A length of `...` leaves its edge without one."""
    edges = zip([(0, 1), (0, 2), (1, 2)], lengths, strict=True)
    return nx.Graph((u, v, {} if length is ... else {"weight": length}) for (u, v), length in edges)


def test_karate_club():
    graph = nx.karate_club_graph()
    assert graph_curvature(graph, weight=None)[0][1]["ricciCurvature"] == pytest.approx(1 / 9)
    assert "ricciCurvature" not in graph[0][1]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [((10, 1, 1), [1 / 2] * 3), ((30, 40, 35), [1, 1 / 2, 3 / 7]), ((1e-9,) * 3, [3 / 4] * 3)],
)
def test_triangles(lengths, expected):
    curvatures = on_edges(graph_curvature(triangle(*lengths)))
    assert list(curvatures.values()) == pytest.approx(expected)


def test_mass_moves_from_predecessors_to_successors():
    curved = graph_curvature(nx.path_graph(4, nx.DiGraph))
    assert on_edges(curved) == pytest.approx({(0, 1): -0.5, (1, 2): -1, (2, 3): -0.5})


@settings(max_examples=60)
@given(graphs(20), st.sampled_from([0, 0.5, 1]))
def test_every_source_of_costs_agrees_with_pot(graph, alpha):
    expected = pytest.approx(curvature_by_definition(graph, alpha), abs=1e-7, rel=1e-9)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(transport, "solve_with_pot")  # Importing POT imports torch.
        for source in COST_SOURCES:
            take_costs_from(patch, source)
            assert on_edges(graph_curvature(graph, alpha=alpha)) == expected, source


@pytest.mark.parametrize("seed", range(3))
def test_a_far_node_without_much_mass_does_not_blur_a_directed_graph_of_tiny_edges(seed):
    graph = weighted(nx.gnp_random_graph(14, 0.7, seed, directed=True), 1e-11, 1e-10)
    expected = curvature_by_definition(graph)
    graph.add_edges_from([(14, node) for node in graph], weight=7.0)  # exp(-49) of the mass
    actual = on_edges(graph_curvature(graph, edges=expected))
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_problems_that_are_first_solved_roughly(directed):
    graph = weighted(nx.gnp_random_graph(110, 0.7, seed=0, directed=directed))
    chosen = list(graph.edges)[::150]
    curvatures = on_edges(graph_curvature(graph, edges=chosen))
    assert curvatures == pytest.approx(curvature_by_definition(graph, edges=chosen), abs=1e-10)


def assert_like_a_table(graph, monkeypatch):
    curvatures = on_edges(graph_curvature(graph))
    take_costs_from(monkeypatch, "table")
    from_table = on_edges(graph_curvature(graph))
    assert max(abs(value - curvatures[edge]) for edge, value in from_table.items()) < 1e-12


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("lengths", [(1, 1), (0.5, 1.5)])
def test_a_large_graph_with_hubs_is_searched_with_balls(directed, lengths, monkeypatch):
    graph = nx.barabasi_albert_graph(4000, 2, seed=0)
    monkeypatch.setattr(choosing, "Table", None)
    monkeypatch.setattr(choosing.LocalTables, "worker", None)
    assert_like_a_table(weighted(nx.DiGraph(graph) if directed else graph, *lengths), monkeypatch)


def test_a_large_mesh_gets_local_tables(monkeypatch):
    monkeypatch.setattr(choosing, "Table", None)
    monkeypatch.setattr(choosing, "Shortcuts", None)
    assert_like_a_table(weighted(nx.random_geometric_graph(3000, 0.04, seed=0), 0.5), monkeypatch)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("source", COST_SOURCES)
def test_threads_small_arrays_and_unfinished_solves_change_nothing(source, directed, monkeypatch):
    graph = weighted(nx.gnp_random_graph(60, 0.1, seed=0, directed=directed))
    take_costs_from(monkeypatch, source)
    expected = on_edges(graph_curvature(graph, threads=1))
    assert on_edges(graph_curvature(graph, threads=3)) == expected
    monkeypatch.setattr(shortcuts, "_FIRST_CAPACITY", (1, 1, 1, 1))
    assert on_edges(graph_curvature(graph, threads=3)) == expected
    monkeypatch.setattr(transport, "PIVOTS_PER_NODE", 0)
    assert on_edges(graph_curvature(graph, threads=3)) == pytest.approx(expected, abs=1e-12)


def test_chosen_edges_get_what_they_get_among_all_and_older_values_go():
    whole = graph_curvature(karate(), alpha=0)
    partly_curved = graph_curvature(whole, edges=iter([(11, 0), (0, 1), (0, 1)]))
    expected = graph_curvature(karate())
    assert on_edges(partly_curved) == {
        frozenset(edge): on_edges(expected)[frozenset(edge)] for edge in [(0, 11), (0, 1)]
    }
    assert nx.get_node_attributes(partly_curved, "ricciCurvature") == {
        11: partly_curved[0][11]["ricciCurvature"]
    }
    assert on_edges(graph_curvature(whole, edges=[])) == {}
    assert not graph_curvature(nx.DiGraph([(0, 1)]), edges=[]).nodes[1]


@pytest.mark.parametrize("edges", [[(0, 9)], [(0, 0)], [(0, "x")], (0, 1), [(0,)], [([], 1)]])
def test_a_chosen_edge_must_be_one(edges):
    with pytest.raises(cg.CurvgraphError, match="is not an edge"):
        graph_curvature(karate(), edges=edges)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_any_nodes_loops_and_other_components_change_nothing(function):
    names = [(1, 2), "a", frozenset([3]), 2.5, int, *range(-29, 0)]
    graph = nx.relabel_nodes(karate(), dict(zip(karate(), names, strict=True)))
    alone = function(graph)
    graph.add_edges_from([("a", "a"), ("x", "y"), ("p", "q"), ("q", "r"), ("z", "z")])
    extended = function(graph)
    if function is ricci_communities:
        assert sorted(map(len, extended)) == sorted([*map(len, alone), 1, 2, 3])
        assert all(community in extended for community in alone)
        return
    assert set(extended) == set(graph)
    assert not nx.number_of_selfloops(extended)
    for u, v, attributes in alone.edges(data=True):
        assert extended[u][v] == pytest.approx(attributes, abs=1e-7)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("n", [0, 3])
def test_a_graph_without_edges(function, n):
    assert len(function(nx.empty_graph(n))) == n


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([(0, 1)], "give a networkx Graph"),
        (nx.MultiGraph([(0, 1)]), r"networkx\.Graph\(graph\)"),
        (nx.MultiDiGraph([(0, 1)]), r"networkx\.DiGraph\(graph\)"),
        (triangle(1, ..., 1), r"Edge \(0, 2\) has no weight"),
        *((triangle(1, bad, 1), r"Edge \(0, 2\) has weight") for bad in (0, -1, np.nan, None, "2")),
    ],
)
def test_bad_graphs(function, graph, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        function(graph)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [((1e-13, 1, 1), "too far apart"), ((1e-200, 1, 1e200), "too far"), ((1e200,) * 3, "overflow")],
)
def test_lengths_that_floats_cannot_resolve(lengths, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        graph_curvature(triangle(*lengths))


def test_only_long_work_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    threads_before = set(threading.enumerate())
    ricci_flow(karate(), 2)
    monkeypatch.setattr(ollivier, "_LONG_WORK", 0)
    ricci_flow(karate(), 2, progress=False)
    assert not capsys.readouterr().err
    ricci_flow(karate(), 2)
    assert "/234 edges" in capsys.readouterr().err
    assert set(threading.enumerate()) <= threads_before


@given(graphs(15, spreads=[0], directed=[False]))
def test_forman_curvature_counts_neighbours_and_triangles(graph):
    plain, augmented = (forman_curvature(graph, method) for method in ("1d", "augmented"))
    for u, v, curvature in plain.edges(data="formanCurvature"):
        assert curvature == 4 - graph.degree(u) - graph.degree(v)
        triangles = len(set(graph[u]) & set(graph[v]))
        assert augmented[u][v]["formanCurvature"] == curvature + 3 * triangles


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (nx.cycle_graph(3), 3 / 2),
        (nx.cycle_graph(4), 1),
        (nx.cycle_graph(5), 0),
        (nx.complete_graph(6), 6 / 5),
        (nx.grid_2d_graph(6, 6, periodic=True), 0),
    ],
)
def test_known_balanced_forman_curvatures(graph, expected):
    curvatures = on_edges(forman_curvature(graph, "balanced"), "formanCurvature")
    assert curvatures == pytest.approx(dict.fromkeys(curvatures, expected))


def test_the_measure_of_a_map_is_the_forman_curvature_of_its_graph():
    attention = np.random.default_rng(0).random((9, 9)) ** 4
    graph = forman_curvature(cg.attention_graph(attention), "1d", weight="length")
    curvatures, weights = (
        list(on_edges(graph, name).values()) for name in ("formanCurvature", "weight")
    )
    expected = np.average(curvatures, weights=weights)
    assert mean_forman(attention.astype("f4"), np.ones((2, 9))) == pytest.approx(expected)
