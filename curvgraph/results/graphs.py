"""One head's saved edges as a graph."""

import re
from collections.abc import Mapping
from typing import Any, BinaryIO

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.graph import length_of
from curvgraph.reporting.phrases import head_name
from curvgraph.storage.records import Record
from curvgraph.storage.tables import AnyTable, pieces_of, rows_at

# XML cannot hold most of these, and its readers change the rest.
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def edge_lengths(weights: np.ndarray, run: Record) -> np.ndarray:
    """The lengths of edges with these weights, in any graph but that of value space."""
    return weights if run["graph"] == "grc" else length_of(weights, run["spec"]["length"])


def head_graph(edges: AnyTable, place: Mapping[str, Any], run: Record) -> nx.Graph:
    is_grc = run["graph"] == "grc"
    graph = nx.DiGraph() if is_grc else nx.Graph()
    graph.graph.update(place, model=run["model"]["name"], computed_edges=str(run["edges"]))
    for piece in pieces_of(edges):
        rows = rows_at(piece, place)
        lengths = np.asarray(rows["length"])
        if np.isnan(lengths).any():  # The first release did not store them.
            lengths = edge_lengths(np.asarray(rows.weight), run)
        for row, length in zip(rows.to_dict("records"), lengths.tolist(), strict=True):
            for end in ("source", "target"):
                graph.add_node(row[end], token=row[f"{end}_token"])
                if isinstance(segment := row[f"{end}_segment"], str) and segment:
                    graph.nodes[row[end]]["segment"] = segment
            values = {"weight": row["weight"], "length": length, "curvature": row["curvature"]}
            graph.add_edge(row["source"], row["target"], **values)
    if not graph:
        raise CurvgraphError(
            f"The {head_name(place)} has no edges in window {place['window']} of input "
            f"{place['input']}: choose another."
        )
    return graph


def write_graphml(graph: nx.Graph, file: BinaryIO) -> None:
    def escaped(text: str) -> str:
        return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)

    graph = nx.relabel_nodes(
        graph, {node: escaped(node) for node in graph if isinstance(node, str)}
    )
    for attributes in (graph.graph, *graph.nodes.values()):
        for name, value in attributes.items():
            if isinstance(value, str):
                attributes[name] = escaped(value)
    nx.write_graphml_xml(graph, file, named_key_ids=True)
