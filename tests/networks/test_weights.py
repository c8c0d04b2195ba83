"""A strength is never taken for a length unasked, and the unit of the lengths does not matter."""

import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import curvgraph as cg
from curvgraph.grc import OllivierRicci
from curvgraph_cli.main import main

KARATE = nx.karate_club_graph()
FUNCTIONS = [cg.graph_curvature, cg.forman_curvature, cg.ricci_flow, cg.ricci_communities]


def karate(name, length_of):
    """The karate club, with `length_of(weight)` in each edge's attribute `name`."""
    graph = nx.Graph()
    graph.add_nodes_from(KARATE)
    graph.add_edges_from(
        (u, v, {name: length_of(weight)}) for u, v, weight in KARATE.edges(data="weight")
    )
    return graph


def curvatures(graph):
    names = ("ricciCurvature", "formanCurvature")
    return [data[name] for *_, data in graph.edges(data=True) for name in names if name in data]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_weights_that_could_mean_either_are_refused(function):
    with pytest.raises(
        cg.CurvgraphError, match=r"from 1 to 7.*invert=True.*invert=False.*weight=None"
    ):
        function(KARATE)
    for choice in ({"invert": True}, {"invert": False}, {"weight": None}):
        assert len(function(KARATE, **choice))


@pytest.mark.parametrize("name", ["length", "distance_km", "travelCost", "Dist"])
def test_strengths_are_the_inverse_of_lengths_that_say_so_by_name(name):
    expected = cg.graph_curvature(karate(name, lambda weight: 1 / weight), weight=name)
    assert_allclose(
        curvatures(cg.graph_curvature(KARATE, invert=True)), curvatures(expected), atol=1e-12
    )


@given(st.sampled_from([1e-160, 1e-3, 1609.0, 1e160]), st.sampled_from(FUNCTIONS[:2]))
def test_the_unit_does_not_matter(unit, function):
    curved_graphs = (
        function(karate("length", factor.__mul__), weight="length") for factor in (1.0, unit)
    )
    assert_allclose(*map(curvatures, curved_graphs), atol=1e-9)


def test_equal_weights_are_no_weights():
    curved_graphs = (cg.graph_curvature(karate(name, lambda _: 7)) for name in ("weight", "other"))
    assert_allclose(*map(curvatures, curved_graphs), atol=1e-12)


def test_a_unit_of_1_gives_the_conventions_of_graphriccicurvature():
    graph = karate("weight", lambda weight: weight / 4)
    expected = curvatures(OllivierRicci(graph).compute_ricci_curvature())
    assert_allclose(
        curvatures(cg.graph_curvature(graph, invert=False, unit=1)), expected, atol=1e-12
    )


def test_a_flowed_graph_says_that_it_holds_lengths():
    flowed = cg.ricci_flow(KARATE, 5, invert=True)
    assert_allclose(curvatures(cg.graph_curvature(flowed)), curvatures(flowed), atol=1e-9)
    assert cg.ricci_communities(flowed, 0) == cg.ricci_communities(KARATE, 5, invert=True)


def test_the_command_asks_what_a_third_column_is_and_each_answer_works(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "times.txt").write_text("1 2 1082040961\n2 3 1082155839\n3 1 1082414391\n")
    command = "graph times.txt --figures none --out run --overwrite".split()
    assert main(command) == 1
    assert (
        "--invert for strengths, --no-invert for lengths, or --weight none"
        in capsys.readouterr().err
    )
    assert not (tmp_path / "run").exists()
    answers = ("--invert", "--no-invert", "--weight none")
    assert [main(command + flags.split()) for flags in answers] == [0] * 3


def test_a_length_in_a_dictionary_of_attributes_says_so_itself(tmp_path):
    path = tmp_path / "karate.edgelist"
    nx.write_edgelist(karate("length", float), path)
    assert main(["graph", str(path), "--figures", "none", "--out", str(tmp_path / "run")]) == 0
    assert pd.read_csv(tmp_path / "run/edges.csv").length.max() == 7


def test_the_command_gives_one_result_for_metres_and_kilometres(tmp_path):
    tables = []
    for unit in (1, 1000):
        edges = nx.to_pandas_edgelist(karate("distance", unit.__mul__))
        path = tmp_path / f"{unit}.csv"
        edges.to_csv(path, index=False)
        assert (
            main(["graph", str(path), "--figures", "none", "--out", str(tmp_path / str(unit))]) == 0
        )
        tables.append(pd.read_csv(tmp_path / str(unit) / "edges.csv"))
    in_kilometres, in_metres = tables
    assert_allclose(in_kilometres.length * 1000, in_metres.length)
    assert_allclose(*(table[["curvature", "forman"]] for table in tables), atol=1e-9)
