import subprocess
import sys
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

import curvgraph as cg
from curvgraph.networks import plots as draw
from curvgraph.networks.result import NetworkReport
from curvgraph_cli.main import main
from graphs import karate, on_edges, weighted


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return main(["graph", *command.split()])


@pytest.mark.parametrize("directed", [False, True])
def test_the_tables_hold_what_the_functions_give(directed):
    graph = weighted(nx.planted_partition_graph(3, 8, 0.7, 0.1, seed=0, directed=directed))
    graph.graph.clear()
    graph.add_node(24, block=9, degree="high")
    nx.write_graphml(graph, "g.graphml")
    assert (
        run("g.graphml --out run --figures none --alpha 0.3 --iterations 5 --forman 1d --no-invert")
        == 0
    )
    edges, nodes, communities = (
        pd.read_csv(f"run/{name}.csv") for name in ("edges", "nodes", "communities")
    )
    from_table = nx.from_pandas_edgelist(edges, edge_attr=True, create_using=type(graph))
    options = {"alpha": 0.3, "invert": False}
    flowed = cg.ricci_flow(graph, 5, **options)
    forman = cg.forman_curvature(graph, "1d", invert=False)
    columns = {
        "curvature": "original_RC",
        "flowed_length": "weight",
        "flowed_curvature": "ricciCurvature",
    }
    for column, name in columns.items():
        assert on_edges(from_table, column) == pytest.approx(on_edges(flowed, name))
    for u, v, curvature in from_table.edges(data="forman"):
        assert curvature == pytest.approx(forman[u][v]["formanCurvature"])
    means = nx.get_node_attributes(cg.graph_curvature(graph, **options), "ricciCurvature")
    assert nodes.curvature.dropna().to_dict() == pytest.approx(means)
    expected = cg.ricci_communities(graph, 5, **options)
    assert nodes.groupby("community").node.agg(set).tolist() == expected
    assert communities.n_edges.tolist() == [
        graph.subgraph(community).size() for community in expected
    ]
    assert communities.n_edges.sum() + communities.n_edges_to_others.sum() / 2 == graph.size()
    assert nodes.iloc[-1][["degree", "data_degree", "block"]].tolist() == [0, "high", 9]
    score = NetworkReport.load("run").run["modularity"]
    assert score == pytest.approx(nx.community.modularity(graph, expected, weight=None))


def test_names_stay_text(capsys):
    names = ["=1+1", "007", "$x^$", "<script>alert(1)</script>", "\x1b[2J", "NA", "漢字"]
    Path("g.tsv").write_text(
        "".join(f"{u}\t{v}\n" for u, v in nx.cycle_graph(names).edges), "utf-8"
    )
    assert run("g.tsv --out run --figures svg") == 0
    assert "\x1b" not in capsys.readouterr().out
    assert '"\'=1+1"' in Path("run/nodes.csv").read_text("utf-8")
    assert NetworkReport.load("run").nodes.node.sort_values().tolist() == sorted(names)
    assert ">$x^$<" in Path("run/figures/graph.svg").read_text("utf-8")
    assert "<script>alert" not in Path("run/report.html").read_text("utf-8")


def test_a_folder_is_replaced_only_when_asked_and_only_by_a_whole_run(capsys):
    nx.write_edgelist(karate(), "g.edges")
    Path("bad.edges").write_text("1 2 -1")
    assert run("g.edges --out run --figures none") == 0
    before = {path.name: path.read_bytes() for path in Path("run").iterdir()}
    assert run("g.edges --out run") == run("bad.edges --out run --overwrite") == 1
    assert run("g.edges --out . --overwrite") == run("missing.csv --out new") == 1
    assert run("g.edges --out run --overwrite --step 9") == 2
    assert "--step is 9" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in Path("run").iterdir()} == before
    assert run("g.edges --out run --overwrite --iterations 0 --figures none") == 0
    assert {path.name for path in Path().rglob("*.csv")} == {"edges.csv", "nodes.csv"}
    assert not Path("new").exists()


def test_a_large_graph_is_drawn_in_part_and_says_so(monkeypatch):
    nx.write_edgelist(karate(), "g.edges")
    assert run("g.edges --out run --figures none --iterations 0") == 0
    monkeypatch.setattr(draw, "_MOST_NODES", 2)
    report = NetworkReport.load("run")
    assert report.plot("graph").axes[0].get_title().startswith("0 of 78 edges")
    assert sum(bar.get_height() for bar in report.plot("curvature").axes[0].patches) == 78


def test_the_folder_is_drawn_again_and_exported():
    nx.write_edgelist(karate(), "g.edges")
    assert run("g.edges --out run --figures none") == main("plot run --figures svg".split()) == 0
    assert Path("run/figures/graph.svg").exists()
    assert main("export run --table nodes --out nodes.parquet".split()) == 0
    assert set(pd.read_parquet("nodes.parquet").node) == set(map(str, karate()))


def test_nothing_here_imports_torch():
    program = """
import sys, curvgraph as cg, curvgraph.grc, curvgraph.networks.plots
from curvgraph_cli.main import main
cg.graph_curvature, cg.forman_curvature, cg.ricci_flow, cg.ricci_communities
assert main("graph g.edges --figures none".split()) == 0
assert not {"torch", "transformers", "GraphRicciCurvature"} & set(sys.modules)
"""
    nx.write_edgelist(karate(), "g.edges")
    cg.graph_curvature(karate())  # The other process then finds the kernels compiled.
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert len(list(Path("reports").glob("g-*/communities.csv"))) == 1
