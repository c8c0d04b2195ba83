"""GraphML, GEXF, GML and Pajek files. networkx reads them, once they are adapted to its quirks."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.text_files import TextFile, open_unpacked
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import EdgeTable, as_columns, require_size
from curvgraph.notes import Note

# networkx reads 5e-05, as igraph writes it, as 5 and a key e.
_TEXT_OR_EXPONENT = re.compile(r'"[^"]*"|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def read_format(path: Path, format_name: str, options: FileOptions) -> EdgeTable:
    """Read a file in one of the formats of `READERS`."""
    problem = f"{path} is not valid {format_name}"
    with reraise_as_user_error(problem, "correct it, or save it again"):
        graph, notes = READERS[format_name](path, options)
    node_defaults = graph.graph.get("node_default", {})
    nodes = [node_defaults | attributes for attributes in graph.nodes.values()]
    names = list(map(str, graph))
    labels = [str(node.get("label", "")) for node in nodes]
    if format_name != "GraphML" and all(labels) and len(set(labels)) == len(labels):
        names = labels
        nodes = [{key: value for key, value in node.items() if key != "label"} for node in nodes]
    node_numbers = {node: k for k, node in enumerate(graph)}
    ends = np.array([node_numbers[end] for edge in graph.edges() for end in edge], np.int64)
    edge_defaults = graph.graph.get("edge_default", {})
    edges = [edge_defaults | attributes for *_, attributes in graph.edges(data=True)]
    if format_name in ("GEXF", "Pajek") and any("weight" in edge for edge in edges):
        edges = [{"weight": 1.0} | edge for edge in edges]  # These formats omit a weight of 1.
    values = {key: column for key, column in as_columns(edges).items() if key != "id"}
    is_directed = graph.is_directed() and options.directed is not False
    return EdgeTable(
        format_name,
        names,
        ends.reshape(-1, 2),
        is_directed,
        values,
        node_attributes=nodes,
        notes=notes,
    )


def _read_graphml(path: Path, _: FileOptions) -> tuple[nx.Graph, list[Note]]:
    with open_unpacked(path) as file:  # XML names its own encoding.
        root = ElementTree.parse(file).getroot()
    graphs = root.findall("{*}graph")
    if len(graphs) > 1:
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


def _read_gexf(path: Path, _: FileOptions) -> tuple[nx.Graph, list[Note]]:
    with open_unpacked(path) as file:
        graph = nx.read_gexf(file)
    for attributes in graph.nodes.values():
        attributes.pop("viz", None)  # It holds only colours and positions.
    return graph, []


def _read_gml(path: Path, options: FileOptions) -> tuple[nx.Graph, list[Note]]:
    file = TextFile.at(path, options.encoding)
    with file.open() as stream:
        text = _TEXT_OR_EXPONENT.sub(_with_decimal_point, stream.read())
    # networkx refuses a repeated edge unless the file says that it is a multigraph.
    text = re.sub(r"(?m)^[ \t]*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text.split("\n"), label=None), list(file.notes)


def _with_decimal_point(match: re.Match[str]) -> str:
    """Turn the 5 of 5e-05 into 5.0, and leave a quoted text as it is."""
    mantissa = match[1]
    return f"{mantissa}.0" if mantissa else match[0]


def _read_pajek(path: Path, options: FileOptions) -> tuple[nx.Graph, list[Note]]:
    """Read the sections of a Pajek file here, and leave only its edges to networkx.

    networkx knows one section of edges, needs every vertex listed, and merges equal labels.
    """
    file = TextFile.at(path, options.encoding)
    vertices: dict[str, str] = {}  # each vertex's label, by its number
    rows: dict[str, list[str]] = {"*edges": [], "*arcs": []}
    section = ""
    for number, text in file.lines():
        words = text.split()
        if not words or words[0].startswith("%"):
            continue
        if words[0].startswith("*"):
            section = words[0].lower()
            if section == "*vertices" and not vertices:
                vertex_count = int(words[1])
                require_size(path, vertex_count)
                vertices = {str(k): str(k) for k in range(1, vertex_count + 1)}
        elif section == "*vertices" and words[0] in vertices:
            vertices[words[0]] = _pajek_label(text) or words[0]
        elif section in rows and len(words) > 1 and all(end in vertices for end in words[:2]):
            rows[section].append(" ".join(words[:3]))
        elif section.removesuffix("list") in rows and all(end in vertices for end in words):
            source, *targets = words
            rows[section.removesuffix("list")] += [f"{source} {target}" for target in targets]
        else:
            raise ValueError(f"line {number} is no vertex, edge or arc of its network")
    edges, arcs = rows["*edges"], rows["*arcs"]
    if arcs:  # In a directed graph, each undirected edge becomes two arcs.
        reversed_edges = [re.sub(r"(\S+) (\S+)", r"\2 \1", edge, count=1) for edge in edges]
        edge_section = ["*arcs", *arcs, *edges, *reversed_edges]
    else:
        edge_section = ["*edges", *edges]
    # networkx would take seconds over the vertices of a large graph, so it gets only the edges.
    parsed = nx.parse_pajek(["*vertices 0", *edge_section])
    graph = type(parsed)()
    graph.add_nodes_from((vertex, {"label": label}) for vertex, label in vertices.items())
    graph.add_edges_from(parsed.edges(data=True))
    return graph, list(file.notes)


def _pajek_label(line: str) -> str | None:
    """Return the label that follows a vertex's number, with or without quotes."""
    match = re.match(r'\s*\d+\s*(?:"([^"]*)"|(\S*))', line)
    if match is None:
        return None
    quoted, unquoted = match.groups()
    return quoted or unquoted


READERS: dict[str, Callable[[Path, FileOptions], tuple[nx.Graph, list[Note]]]] = {
    "GraphML": _read_graphml,
    "GEXF": _read_gexf,
    "GML": _read_gml,
    "Pajek": _read_pajek,
}
