import sys

import networkx as nx
import pytest

import curvgraph as cg
import tiny
from maps import random_map

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def package():
    return pytest.importorskip("GraphRicciCurvature.OllivierRicci").OllivierRicci


def test_attention_graph():
    attention = random_map(5)
    spec = cg.GraphSpec(drop_special=True)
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
    model = tiny.model(family, attention="eager")
    text = tiny.TEXTS[:1]
    report = cg.profile(
        model, text, processor=tiny.tokenizer(), graph="grc", layers=1, heads=0, save_edges=True
    )
    attention = model(**tiny.batch(family, text), output_attentions=True).attentions[1][0, 0]
    graph = nx.from_numpy_array(attention.detach().numpy(), create_using=nx.DiGraph)
    expected = package(graph, method="OTD", proc=1).compute_ricci_curvature_edges()
    actual = report.edges.set_index(["source", "target"]).curvature.to_dict()
    assert actual == pytest.approx(expected, abs=1e-4, rel=1e-4)


def test_grc_without_the_package_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "GraphRicciCurvature.OllivierRicci", None)
    with pytest.raises(cg.CurvgraphError, match=r"pip install '\.\[grc\]'"):
        cg.profile("any/model", graph="grc")


def test_grc_refuses_options_that_it_would_ignore():
    with pytest.raises(cg.CurvgraphError, match="builds its own graph"):
        cg.profile("any/model", graph="grc", spec=cg.GraphSpec(length="log"))
