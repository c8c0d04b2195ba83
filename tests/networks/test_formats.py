"""Graph files in each format are read correctly, or the reader stops and offers a flag."""

import gzip
import io
import pickle
import shlex
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite

import curvgraph as cg
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.files import read_graph
from remedies import offered_options

FILES = Path(__file__).with_name("files")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **options):
    return read_graph(Path(path), FileOptions(**{"invert": False} | options))


def edges(path, **options):
    """Each edge's length, by a name such as `a>b` or `a-b`."""
    network = read(path, **options).network
    pairs = ([network.nodes[end] for end in edge] for edge in network.edges)
    names = (">".join(pair) if network.is_directed else "-".join(sorted(pair)) for pair in pairs)
    return dict(zip(names, network.lengths.tolist(), strict=True))


def written(content, name="graph.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("adjacency-matrix.csv", "elm-oak ash-oak ash-elm ash-yew fir-yew"),
        ("adjacency-bare.csv", "0-1 0-2 1-2 2-3 3-4"),
        ("percent-comment.edgelist", "1-2 1-3 2-3 3-4"),
        ("commented-edge.txt", "a-b b-c a-c"),
        ("count-line.txt", "1-2 2-3 1-3 0-3 0-1"),
        ("id-first.csv", "x-y y-z x-z"),
        ("gephi-directed.csv", "oak>elm elm>ash ash>oak"),
        ("nested.graphml", "a-b b-x x-y y-z"),
        ("papers.cites", "1-2 2-3 1-3"),
        ("square.mtx", "1-2 1-3 2-3 3-4"),
        ("trees.net", "elm-oak ash-elm"),
        ("trees.gexf", "elm-oak ash-elm"),
    ],
)
@pytest.mark.parametrize("copy", ["{}", "{}.gz", "out.graph"])
def test_the_sample_files_under_any_name(name, expected, copy):
    content = (FILES / name).read_bytes()
    path = written(gzip.compress(content) if "gz" in copy else content, copy.format(name))
    assert edges(path) == dict.fromkeys(expected.split(), 1)


def test_stray_quotes_lose_no_edge():
    assert len(edges(FILES / "stray-quotes.csv")) == 5


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",0,1\n0,a,b\n1,b,c\n", {"a-b": 1, "b-c": 1}),
        ("Unnamed: 0,u,v\n0,a,b\n1,b,c\n", {"a-b": 1, "b-c": 1}),
        ("\n" * 60 + "a b\n", {"a-b": 1}),
        ("0,1\n1,2\n", {"0-1": 1, "1-2": 1}),
        ("head\trelation\ttail\na\tlikes\tb\n", {"a-b": 1}),
        ("user,film,stars\nann,up,5\nbob,up,3\n", {"ann-up": 1, "bob-up": 1}),
        ("1 2 1\n2 3 3\n3 1 2\n", {"1-2": 1, "2-3": 3, "1-3": 2}),
        (
            "%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n",
            {"1-2": 1, "2-3": 1},
        ),
        ("% asym posweighted\n% 2 3 3\n1 2 4\n2 3 5\n", {"1>2": 4, "2>3": 5}),
        ("% bip unweighted\n1 1\n2 1\n", {"left 1-right 1": 1, "left 2-right 1": 1}),
        ("# Directed graph: a.txt\n# FromNodeId\tToNodeId\n1\t2\n", {"1>2": 1}),
        ("# Directed graph: a.txt\n1\t2\n2\t1\n", {"1-2": 1}),
        ("#source,target\na,b\n", {"a-b": 1}),
        ("a b {'x': {'weight': 9}, 'weight': 2}\nb c {'weight': 5e-05}\n", {"a-b": 2, "b-c": 5e-5}),
        ("a b {'x': {'weight': 9}}\n", {"a-b": 1}),
        ("a;b;1.200\nb;c;0,5\n", {"a-b": 1200, "b-c": 0.5}),
        ('"a" "b" "c"\n"a" 0 1 0\n"b" 1 0 2\n"c" 0 2 0\n', {"a-b": 1, "b-c": 2}),
        (";a;b;c\nc;;0,5;\na;;1;\nb;1;;0,5\n", {"a-b": 1, "b-c": 0.5}),
        ("a,b,c\n1,.5,0\n.5,1,.25\n0,.25,1\n", {"a-b": 0.5, "b-c": 0.25}),
        ("0 1 0\n0 0 2\n0 0 0\n", {"0-1": 1, "1-2": 2}),
        (
            "graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 length 5e-05 ] ]",
            {"1-2": 5e-5},
        ),
        ("*Vertices 3\n*Arcs\n*Edges\n1 2 4\n2 3\n", {"1-2": 4, "2-3": 1}),
        (
            '% trees\n*Vertices 3\n1 "a b"\n*Arcs\n1 2\n*Edges\n2 3\n',
            {"a b>2": 1, "2>3": 1, "3>2": 1},
        ),
        ('*Vertices 3\n1 "a"\n2 "a"\n*Edgeslist\n1 2 3\n', {"1-2": 1, "1-3": 1}),
    ],
)
def test_a_file_that_can_mean_one_thing_needs_no_flag(content, expected):
    assert edges(written(content)) == expected


@pytest.mark.parametrize(
    ("content", "cause", "counts"),
    [
        ((FILES / "header-0-1.csv").read_text(), "Line 1", [3, 4]),
        ((FILES / "plain-header.csv").read_text(), "'person', 'friend'", [3, 4]),
        ("4 3\n1 2\n2 3\n1 4\n", "may count 4 nodes and 3 edges", [3, 4]),
        ("source,target\n#ai,bob\nann,bob\n", "line 2 may mark a comment", [1, 2]),
        ("#ai,bob\nann,bob\nann,cy\n", "line 1 may mark a comment", [2, 3]),
        ("Source,Target,Type\na,b,Directed\nb,a,Undirected\n", "both directed and", [2, 1]),
    ],
)
def test_a_file_that_can_mean_two_things_offers_a_flag_for_each(content, cause, counts):
    read_it = partial(edges, written(content))
    assert [len(read_it(**flag)) for flag in offered_options(read_it, cause)] == counts


def test_dots_may_part_thousands():
    read_it = partial(edges, FILES / "dots-for-thousands.csv")
    flags = offered_options(read_it, "1.2 or 1200")
    assert [read_it(**flag)["a-b"] for flag in flags] == [1.2, 1200]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,likes,b\nb,likes,c\n", {"columns": "1,3", "weight": "none"}, "a-b b-c"),
        ("source,length\na,2\n", {"columns": "1,2"}, "2-a"),
        ("7,x,y\n8,y,z\n", {"columns": "2,3", "weight": "none"}, "x-y y-z"),
        ("year,a,b\n2001,1,2\n2002,2,3\n", {"columns": "a,b"}, "1-2 2-3"),
        (",a,b,c\nx,0,1,1\ny,1,0,1\n", {"columns": "a,b"}, "0-1"),
    ],
)
def test_unclear_columns_are_asked_for(content, options, expected):
    with pytest.raises(cg.CurvgraphError, match="--columns two of"):
        read(written(content))
    assert list(edges("graph.txt", **options)) == expected.split()


def test_every_line_that_is_no_edge_is_named():
    [note] = read(FILES / "commented-edge.txt").notes
    assert note.text == "Left out as comments: line 3."
    assert "counts of nodes and edges: line 1" in read(FILES / "count-line.txt").notes[0].text


def saved(save, *arguments, **arrays):
    """The bytes that the function `save` writes to a file."""
    file = io.BytesIO()
    save(file, *arguments, **arrays)
    return file.getvalue()


MATRIX_WRITERS = {
    "a.npy": partial(saved, np.save),
    "a.npz": partial(saved, np.savez_compressed),
    "sparse.npz": lambda matrix: saved(sparse.save_npz, sparse.csr_matrix(matrix)),
    "a.mtx": lambda matrix: saved(mmwrite, sparse.coo_matrix(matrix)),
    "dense.mtx": partial(saved, mmwrite),
    "a.txt": partial(saved, np.savetxt),
    "a.csv": lambda matrix: pd.DataFrame(matrix).to_csv(),
    "no-index.csv": lambda matrix: pd.DataFrame(matrix).to_csv(index=False),
    "no-header.csv": lambda matrix: pd.DataFrame(matrix).to_csv(header=False, sep=";", decimal=","),
}


@pytest.mark.parametrize("name", MATRIX_WRITERS)
@given(st.integers(3, 9), st.integers(0, 999), st.booleans())
def test_a_matrix_comes_back(name, size, seed, is_symmetric):
    matrix = np.random.default_rng(seed).choice([0, 0, 0.5, 2], (size, size)) * (1 - np.eye(size))
    matrix = np.maximum(matrix, matrix.T) if is_symmetric else matrix
    assume(np.triu(matrix).any() and np.tril(matrix).any())
    network = read(written(MATRIX_WRITERS[name](matrix), name)).network
    read_back = network.matrix(network.lengths).toarray()
    assert network.is_directed == (matrix != matrix.T).any()
    assert np.array_equal(read_back if network.is_directed else read_back + read_back.T, matrix)


def test_arrays_of_edges():
    pairs = np.array([[5, 6], [6, 7], [7, 8]])
    with_weights = np.column_stack([pairs, [1.0] * 3])[:2]
    for array in (pairs, pairs.T, with_weights):
        assert (
            edges(written(saved(np.save, array), "a.npy")).items()
            <= dict.fromkeys(["5-6", "6-7", "7-8"], 1).items()
        )
    written(saved(np.savez, edges=pairs, features=np.ones(4)), "a.npz")
    with pytest.raises(cg.CurvgraphError, match="--sheet one of 'edges', 'features'"):
        read("a.npz")
    assert len(edges("a.npz", sheet="edges")) == 3


class Trap:
    """Unpickling this object creates the file `unpickled`."""

    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", lambda: saved(np.save, np.array([Trap()]))),
        ("a.npz", lambda: saved(np.savez, np.array([Trap()]))),
        ("b.npy", lambda: pickle.dumps(Trap())),
        ("a.gpickle", lambda: pickle.dumps(Trap())),
    ],
)
def test_nothing_is_unpickled(name, content):
    with pytest.raises(cg.CurvgraphError, match=r"save (it|an array)"):
        read(written(content(), name))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("writer", [nx.write_gexf, nx.write_pajek])
@pytest.mark.parametrize(("kind", "mark"), [(nx.Graph, "-"), (nx.DiGraph, ">")])
def test_what_networkx_writes(writer, kind, mark):
    writer(kind([("New York", "b", {"weight": 0.5}), ("b", "c", {"weight": 2.0})]), "graph")
    assert edges("graph") == {f"New York{mark}b": 0.5, f"b{mark}c": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.graphml", (FILES / "two.graphml").read_text(), "holds 2 graphs"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n", "square"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 3\n", "not a valid"),
        ("a.mtx", f"%%MatrixMarket matrix coordinate real general\n{10**9} {10**9} 1\n", "limit"),
        ("a.net", f"*Vertices {10**9}\n", "limit"),
        ("a.txt", 'a "\nb a\ntarge"t', "no edges"),
        ("a.net", "*Vertices 2\n*Edges\n1 3\n", "line 3"),
        ("a.npy", saved(np.save, np.ones((2, 3, 3))), r"shape \(2, 3, 3\)"),
        ("a.csv", ",a,b,c\na,0,1,1\nb,1,0,1\nd,1,1,0\n", "one name"),
    ],
)
def test_what_cannot_be_read(name, content, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        read(written(content, name))


def test_formans_curvature_of_huge_lengths_is_finite_or_refused():
    graph = nx.Graph([(0, 1, {"weight": 1e160}), (1, 2, {"weight": 1}), (2, 0, {"weight": 1})])
    curved = cg.forman_curvature(graph, invert=False)
    assert np.isfinite([curvature for *_, curvature in curved.edges(data="formanCurvature")]).all()
    with pytest.raises(cg.CurvgraphError, match="larger unit"):
        cg.forman_curvature(graph, invert=False, unit=1)


@pytest.mark.parametrize(
    ("content", "given", "advice", "mended", "options"),
    [
        ("1 2 1\n2 3 -1\n", {}, "--weight none", None, {"weight": "none"}),
        ("1 2 1\n2 1 3\n", {}, "pass --directed", None, {"directed": True}),
        ("1 2 1 9\n2 3 3 9\n", {}, "--weight the number", None, {"weight": "3"}),
        ("1 2 {'km': 2}\n", {"weight": "miles"}, "one of 'km'", None, {"weight": "km"}),
        ("1 2 2\n2 3 4\n", {"invert": None}, "column 3.*--invert", None, {"invert": True}),
        ("0 1 0\n1 0 2\n0 2 0\n", {"invert": None}, "matrix.*--invert", None, {"invert": True}),
        ("1\t2\n2\t3\n3\t4\tx\n", {}, "by their numbers", None, {"columns": "1,2"}),
        ("a b\nb c\nNew York c\n", {}, "double quotes", 'a b\nb c\n"New York" c\n', {}),
        ("1,2\n3,\n", {}, "remove the line", "1,2\n", {}),
        ("1 2 {'weight': }\n", {}, "line 1 .* correct", "1 2 {'weight': 2}\n", {}),
        ("*Vertices 2\n*Edges\n1 2\n", {"header": True}, "leave them out", None, {}),
    ],
)
def test_the_advice_of_an_error_works(content, given, advice, mended, options):
    with pytest.raises(cg.CurvgraphError, match=advice):
        read(written(content), **given)
    assert edges(written(mended or content), **options)


def test_the_vertices_that_pajek_only_counts_are_not_parsed_one_by_one(tmp_path, monkeypatch):
    parsed = []
    split = shlex.split

    def record_and_split(line):
        parsed.append(line)
        return split(line)

    monkeypatch.setattr(shlex, "split", record_and_split)
    (tmp_path / "a.net").write_text("*Vertices 5000\n*Edges\n1 2\n")
    assert len(read(tmp_path / "a.net").network.nodes) == 5000
    assert len(parsed) < 5
