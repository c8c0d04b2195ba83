"""GraphML, GEXF, GML and Pajek. networkx reads them, once they are put as it expects them."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.text_files import TextFile, unpacked
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import EdgeTable, as_columns, require_size
from curvgraph.notes import Note

# networkx reads 5e-05, as igraph writes it, as 5 and a key e.
_TEXT_OR_EXPONENT = re.compile(r'"[^"]*"|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def read_format(path: Path, name: str, options: FileOptions) -> EdgeTable:
    with reraise_as_user_error(f"{path} is not valid {name}", "correct it, or save it again"):
        graph, notes = READERS[name](path, options)
    nodes = [graph.graph.get("node_default", {}) | given for given in graph.nodes.values()]
    names, labels = list(map(str, graph)), [str(node.get("label", "")) for node in nodes]
    if name != "GraphML" and all(labels) and len(set(labels)) == len(labels):
        names = labels
        nodes = [{key: value for key, value in node.items() if key != "label"} for node in nodes]
    numbers = {node: k for k, node in enumerate(graph)}
    ends = np.array([numbers[end] for edge in graph.edges() for end in edge], np.int64)
    edges = [graph.graph.get("edge_default", {}) | given for *_, given in graph.edges(data=True)]
    if name in ("GEXF", "Pajek") and any("weight" in edge for edge in edges):
        edges = [{"weight": 1.0} | edge for edge in edges]  # These formats leave that one out.
    values = {key: column for key, column in as_columns(edges).items() if key != "id"}
    is_directed = graph.is_directed() and options.directed is not False
    return EdgeTable(name, names, ends.reshape(-1, 2), is_directed, values, (), nodes, notes)


def _graphml(path: Path, _: FileOptions) -> tuple[nx.Graph, list[Note]]:
    with unpacked(path) as file:  # XML names its own encoding.
        root = ElementTree.parse(file).getroot()
    if len(graphs := root.findall("{*}graph")) > 1:
        raise CurvgraphError(f"{path} holds {len(graphs)} graphs: save each in a file of its own.")
    nested = root.findall("{*}graph//{*}graph")
    for inner in nested:  # networkx would leave out their edges.
        graphs[0].extend([*inner.findall("{*}node"), *inner.findall("{*}edge")])
        inner.clear()
    for element in root.iter():
        element.attrib.pop("yfiles.foldertype", None)
        if not element.tag.startswith("{"):
            element.tag = f"{{http://graphml.graphdrawing.org/xmlns}}{element.tag}"
    graph = nx.read_graphml(io.BytesIO(ElementTree.tostring(root)), force_multigraph=True)
    note = Note("nested-graphs", "The nodes and edges of nested graphs join the outer one.")
    return graph, [note] if nested else []


def _gexf(path: Path, _: FileOptions) -> tuple[nx.Graph, list[Note]]:
    with unpacked(path) as file:
        graph = nx.read_gexf(file)
    for attributes in graph.nodes.values():
        attributes.pop("viz", None)  # Colours and positions.
    return graph, []


def _gml(path: Path, options: FileOptions) -> tuple[nx.Graph, list[Note]]:
    file = TextFile.at(path, options.encoding)
    with file.open() as stream:
        text = _TEXT_OR_EXPONENT.sub(lambda m: f"{m[1]}.0" if m[1] else m[0], stream.read())
    # networkx refuses a repeated edge unless the file says that it is a multigraph.
    text = re.sub(r"(?m)^[ \t]*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text.split("\n"), label=None), list(file.notes)


def _pajek(path: Path, options: FileOptions) -> tuple[nx.Graph, list[Note]]:
    """networkx knows one section of edges, needs every vertex listed, and merges equal labels."""
    file = TextFile.at(path, options.encoding)
    vertices: dict[str, str] = {}  # their labels, by number
    rows: dict[str, list[str]] = {"*edges": [], "*arcs": []}
    section = ""
    for number, text in file.lines():
        if not (words := text.split()) or words[0].startswith("%"):
            continue
        if words[0].startswith("*"):
            if (section := words[0].lower()) == "*vertices" and not vertices:
                require_size(path, int(words[1]))
                vertices = {str(k): str(k) for k in range(1, int(words[1]) + 1)}
        elif section == "*vertices" and words[0] in vertices:
            label = re.match(r'\s*\d+\s*(?:"([^"]*)"|(\S*))', text)
            vertices[words[0]] = (label and (label[1] or label[2])) or words[0]
        elif section in rows and len(words) > 1 and all(end in vertices for end in words[:2]):
            rows[section].append(" ".join(words[:3]))
        elif section.removesuffix("list") in rows and all(end in vertices for end in words):
            rows[section.removesuffix("list")] += [f"{words[0]} {end}" for end in words[1:]]
        else:
            raise ValueError(f"line {number} is no vertex, edge or arc of its network")
    edges, arcs = rows["*edges"], rows["*arcs"]
    both_ways = [*edges, *(re.sub(r"(\S+) (\S+)", r"\2 \1", edge, count=1) for edge in edges)]
    # networkx would take seconds over the vertices of a large graph, so it gets only the edges.
    parsed = nx.parse_pajek(
        ["*vertices 0", *(["*arcs", *arcs, *both_ways] if arcs else ["*edges", *edges])]
    )
    graph = type(parsed)()
    graph.add_nodes_from((vertex, {"label": label}) for vertex, label in vertices.items())
    graph.add_edges_from(parsed.edges(data=True))
    return graph, list(file.notes)


READERS: dict[str, Callable[[Path, FileOptions], tuple[nx.Graph, list[Note]]]] = {
    "GraphML": _graphml,
    "GEXF": _gexf,
    "GML": _gml,
    "Pajek": _pajek,
}
