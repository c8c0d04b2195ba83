"""One head's saved edges as a graph."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.profiling.record import ProfileRecord
from curvgraph.reporting.phrases import head_name
from curvgraph.runs.tables import AnyTable, pieces_of, rows_where


def head_graph(edges: AnyTable, place: Mapping[str, Any], record: ProfileRecord) -> nx.Graph:
    """The graph of the rows of `edges` at `place`, which names an input, a head and a window."""
    curvature = record.curvature
    graph = nx.DiGraph() if curvature.is_directed else nx.Graph()
    graph.graph.update(place, model=record.model.name, computed_edges=str(record.edges))
    for piece in pieces_of(edges):
        rows = rows_where(piece, place)
        if curvature.weighs_by_length:
            lengths = np.asarray(rows["length"])
        else:
            lengths = curvature.edge_lengths(np.asarray(rows.weight))
        for row, length in zip(rows.to_dict("records"), lengths.tolist(), strict=True):
            for end in ("source", "target"):
                graph.add_node(row[end], token=row[f"{end}_token"])
                segment = row[f"{end}_segment"]
                if isinstance(segment, str) and segment:
                    graph.nodes[row[end]]["segment"] = segment
            graph.add_edge(
                row["source"],
                row["target"],
                weight=row["weight"],
                length=length,
                curvature=row["curvature"],
                total_variation=row["total_variation"],
            )
    if not graph:
        raise CurvgraphError(
            f"The {head_name(place)} has no edges in window {place['window']} of input "
            f"{place['input']}: choose another."
        )
    return graph
