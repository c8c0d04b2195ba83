import csv
import gzip
import io

import networkx as nx
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import curvgraph as cg
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.files import read_graph

PATH = {("1", "2"): 1.0, ("2", "3"): 1.0}
WEIGHTED = {("1", "2"): 0.5, ("2", "3"): 2.0}
NAMED = {("Zoé", "New York"): 1.0, ("New York", "#ai"): 1.0}


def edges_of(file):
    """Each edge's length, by the names of its two ends."""
    network = file.network
    ends = (tuple(network.nodes[end] for end in edge) for edge in network.edges)
    return dict(zip(ends, network.lengths.tolist(), strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, name="graph.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / name, FileOptions(**{"invert": False} | options))

    return read


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n", PATH),
        ("% sym unweighted\n1  2 \r\n\r\n2\t3", PATH),
        ("\ufeffSource,Target\n1,2\nSource,Target\n2,3\n", PATH),
        ("a,b\n1,2\n2,3\n", PATH),
        ("1,2.0\n2,3.0\n", PATH),
        ("1.000e+00 2.000e+00\n2.000e+00 3.000e+00\n", PATH),
        ("1 2 {}\n2 3 {}\n", PATH),
        ("1 2 {'kind': 'a, b', 'weight': 0.5}\n2 3 {'weight': np.float64(2.0)}\n", WEIGHTED),
        ("from,to\n1,2,{'weight': 0.5}\n2,3,{'weight': 2}\n", WEIGHTED),
        ("1,2,0.5,\n2,3,2,\n", WEIGHTED),
        ("1 2 0,5\n2 3 2\n", WEIGHTED),
        ("sep=;\nMy graph, 2024;;\n;;\nWeight;To;From\n0,5;2;1\n2;3;2\n", WEIGHTED),
        (",source,target,weight,length\n0,1,2,7,.5\n1,2,3,7,2e0\n", WEIGHTED),
        ("Zoé, New York\nNew York, #ai\n", NAMED),
        ('Zoé "New York"\n"New York" #ai\n', NAMED),
        ("Zoé\tNew York\nNew York\t#ai\n".encode("utf-16"), NAMED),
        ("#a #b\n#b #c\n", {("#a", "#b"): 1, ("#b", "#c"): 1}),
        ("é,a\ne\u0301,b\n", {("é", "a"): 1, ("é", "b"): 1}),
        ("1.5 1.50\n007 7\n", {("1.5", "1.50"): 1, ("007", "7"): 1}),
    ],
)
def test_edge_lists_as_they_come(read, content, expected):
    assert edges_of(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1 2 9 0.5\n2 3 9 2\n", {"weight": "4"}, WEIGHTED),
        ("1 2 -1\n2 3 x\n", {"weight": "none"}, PATH),
        ("1 2 {'km': 0.5}\n2 3 {'km': 2}\n", {"weight": "km"}, WEIGHTED),
        ("km,b,a\n0.5,2,1\n2,3,2\n", {"columns": "a, b", "weight": "km"}, WEIGHTED),
        ("a b\nc d\n", {"header": "yes"}, {("c", "d"): 1}),
        ("from to\nto x\n", {"header": "no"}, {("from", "to"): 1, ("to", "x"): 1}),
        ("1 2 1\n2 3 3\n", {"invert": True}, {("1", "2"): 2, ("2", "3"): 2 / 3}),
        ("1 2 1\n2 1 3\n", {"directed": True}, {("1", "2"): 1, ("2", "1"): 3}),
        ("é a\n".encode("cp850"), {"encoding": "cp850"}, {("é", "a"): 1}),
    ],
)
def test_options(read, content, options, expected):
    assert edges_of(read(content, **options)) == expected


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("1 2\n2 2\n", "1 self-loop"),
        ("1 2\n2 1\n1 2\n", "2 repeats of an edge. --directed"),
        ("from,to,km\n1,2,3\n", "--weight takes them from one of 'km'"),
        ("1 2 {'km': 3}\n", "--weight"),
        ("left,right\n1,2\n", "columns 'left', 'right'"),
        ("Title\n1 2\n", "as a title: line 1"),
        ("a b\nb A\n", "'a' and 'A' are read as two nodes"),
        ("1 2\n2 3\n3 #DIV/0!\n", "'#DIV/0!' is read as the name"),
        ("a b\nb NaN\n", "'NaN' is read as the name"),
    ],
)
def test_whatever_is_guessed_or_left_out_gets_a_note(read, content, note):
    assert any(note in actual.text for actual in read(content).notes)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "has no edges"),
        ("source,target\n", {}, "has no edges"),
        ("1 1\n", {}, "has no edges"),
        ("1,2\n3,\n", {}, "Line 2 .* lacks a node"),
        ("a b\nb c\nNew York c\n", {}, "Line 3 .* has 3 fields"),
        ("New York c\na b\nb c\n", {}, "Line 1 .* has 3 fields"),
        ("1 2 1\n2 3\n3 4 1\n", {}, "line 2 .* has no weight"),
        ("1 2 1\n2 3 -1\n", {}, "line 2 .* the weight '-1'"),
        ("1;2;1,250\n", {}, "may be 1250 or 1.25"),
        ("1 2 1\n2 1 3\n", {}, "line 2 .* and before that 1: pass --directed"),
        ("1 2 1\n1 2 3\n", {}, "merge the two"),
        ("0,1,1,0\n1,0,0,1\n", {}, "4 columns and no header"),
        ("1 2\n", {"invert": True}, "needs weights"),
        ("1 2 {}\n", {"weight": "km"}, "no edge .* has it"),
        ("from,to\n1,2\n", {"weight": "km"}, "no edge .* has it"),
        ("1 2\n", {"columns": "1"}, "name two columns"),
        ('{"nodes": [], "links": []}', {}, "does not read"),
        ("digraph G {\na -> b\n}", {}, "does not read"),
        ("<graphml", {"name": "graph.graphml"}, "not valid GraphML"),
        ("graph [ node [", {"name": "graph.gml"}, "not valid GML"),
        ("graph [ ]", {"name": "graph.gml", "directed": True}, "leave out --directed"),
        ("graph [ ]", {"name": "graph.gml", "weight": "km"}, "no edge .* has it"),
    ],
)
def test_what_cannot_be_read(read, content, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        read(content, **options)


NAMES = st.text("ab1é漢#%,;|\t \"'{}=\\", min_size=1, max_size=5).filter(
    lambda name: name == name.strip()
)


@settings(max_examples=100)
@given(
    st.dictionaries(st.tuples(NAMES, NAMES), st.floats(1e-9, 1e9), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_of_edges_comes_back(tmp_path_factory, edges, delimiter, quoting, encoding):
    edges = {(u, v): length for (u, v), length in edges.items() if u != v} | {("x", "y"): 1.0}
    path = tmp_path_factory.getbasetemp() / "edges.csv"
    with path.open("w", encoding=encoding) as file:
        rows = [
            ("source", "target", "weight"),
            *((*ends, length) for ends, length in edges.items()),
        ]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    options = FileOptions(directed=True, invert=False, comments=False)
    assert edges_of(read_graph(path, options)) == edges


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
@pytest.mark.parametrize("format", ["gml", "graphml"])
def test_what_networkx_writes(read, kind, format):
    graph = kind([("Zoé & <b>", "b", {"weight": 0.5}), ("b", "c", {"weight": 2.0})] * 2)
    graph.add_node("alone", team=3)
    written = io.BytesIO()
    getattr(nx, f"write_{format}")(graph, written)
    graph_file = read(gzip.compress(written.getvalue()), f"graph.{format.upper()}.gz")
    assert edges_of(graph_file) == {("Zoé & <b>", "b"): 0.5, ("b", "c"): 2.0}
    assert graph_file.network.is_directed == graph.is_directed()
    assert (graph_file.network.nodes[-1], graph_file.attributes[-1]) == ("alone", {"team": 3})


def test_gml_with_repeated_labels_and_edges(read):
    nodes = "".join(f'node [ id {k} label "é" ]\n' for k in (1, 2, 3))
    edges = "".join(f"edge [ source {u} target {v} value 4 ]\n" for u, v in ("12", "23", "32"))
    graph_file = read(f'Creator "me"\ngraph\n[\n{nodes}{edges}]', "graph.gml")
    assert (edges_of(graph_file), graph_file.attributes[0]) == (PATH, {"label": "é"})
    assert "'value'" in graph_file.notes[0].text


def test_a_default_weight_of_graphml(read):
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
    <key id="w" for="edge" attr.name="Weight" attr.type="double"><default>2</default></key>
    <graph edgedefault="undirected"><node id="1"/><node id="2"/><node id="3"/>
    <edge source="1" target="2"><data key="w">0.5</data></edge><edge source="2" target="3"/>
    </graph></graphml>"""
    assert edges_of(read(content, "graph.graphml")) == WEIGHTED


def test_a_workbook(read):
    book = openpyxl.Workbook()
    for row in (["Flights"], [], ["From", "To", "Distance"], [1, 2, 0.5], [2, 3, 2]):
        book.active.append(row)
    written = io.BytesIO()
    book.save(written)
    assert edges_of(read(written.getvalue(), "graph.xlsx")) == WEIGHTED
