"""Writing a graph as GraphML, whatever characters its names contain."""

import re
from typing import BinaryIO

import networkx as nx

# XML cannot hold most of these characters, and its readers change the rest.
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def write_graphml(graph: nx.Graph, file: BinaryIO) -> None:
    def escaped(text: str) -> str:
        """Write what XML cannot hold as Python's escapes, without the quotes that `ascii` adds."""
        return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)

    graph = nx.relabel_nodes(
        graph, {node: escaped(node) for node in graph if isinstance(node, str)}
    )
    for attributes in (graph.graph, *graph.nodes.values()):
        for name, value in attributes.items():
            if isinstance(value, str):
                attributes[name] = escaped(value)
    nx.write_graphml_xml(graph, file, named_key_ids=True)
