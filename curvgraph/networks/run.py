"""`curvgraph graph`: from a file to the tables of its edges, nodes and communities."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.networks import NETWORK
from curvgraph.networks.communities import communities, modularity
from curvgraph.networks.flow import run_flow
from curvgraph.networks.forman import forman
from curvgraph.networks.lengths import in_units, mean_length
from curvgraph.networks.network import Network
from curvgraph.networks.ollivier import CurvatureMethod
from curvgraph.networks.options import FileOptions, FlowOptions, Forman
from curvgraph.networks.reading.files import GraphFile, read_graph
from curvgraph.networks.record import NetworkRecord
from curvgraph.networks.result import NetworkReport
from curvgraph.notes import Note
from curvgraph.options.common import OutputOptions
from curvgraph.paths import shown_path
from curvgraph.runs.folder import open_run
from curvgraph.runs.records import library_versions, now
from curvgraph.runs.result import commit_result
from curvgraph.runs.tables import TEXT

# A neighbour whose score is lower by this gets under a hundredth of the other one's mass.
_STEEP_SCORE_GAP = 4.6


def analyse_file(
    path: Path,
    reading: FileOptions,
    method: CurvatureMethod,
    flow_options: FlowOptions,
    forman_method: Forman,
    output: OutputOptions,
) -> NetworkReport:
    """Read a graph, measure it, and write its tables and figures to the output folder.

    The folder is checked before the work begins, and changes only once all is done.
    """
    with open_run(NETWORK, output, can_resume=False) as run:
        file = read_graph(path, reading)
        unit = reading.unit or mean_length(file.network)
        network = in_units(file.network, unit)
        tables, record_fields = _measure_graph(file, network, method, flow_options, forman_method)
        record = NetworkRecord(
            created=now(),
            file=shown_path(path),
            reading=asdict(reading),
            weight=file.weight,
            unit=unit,
            directed=file.network.is_directed,
            **asdict(method.walk),
            **asdict(flow_options),
            forman=forman_method,
            **record_fields,
            columns={name: _column_types(table) for name, table in tables.items()},
            notes=[*file.notes, *_notes_on_lengths(network, method)],
            versions=library_versions("networkx"),
        )
        report = NetworkReport(record, tables)
        commit_result(report, run)
    return report


def _column_types(table: pd.DataFrame) -> dict[str, str]:
    return {name: "str" if dtype == TEXT else str(dtype) for name, dtype in table.dtypes.items()}


def _measure_graph(
    file: GraphFile,
    network: Network,
    method: CurvatureMethod,
    flow_options: FlowOptions,
    forman_method: Forman,
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return the tables, and the fields that they add to the record.

    `network` is the file's network, with its lengths divided by the unit.
    """
    curvature, flow = run_flow(network, method, flow_options)
    undirected, undirected_rows = _without_directions(network)
    forman_curvature = forman(undirected, forman_method)
    names = pd.array(network.nodes, TEXT)
    edges = {
        "source": names[network.edges[:, 0]],
        "target": names[network.edges[:, 1]],
        "length": file.network.lengths,
        "curvature": curvature,
        "forman": forman_curvature[undirected_rows],
    }
    nodes = {
        "node": names,
        "degree": network.degrees,
        "curvature": network.mean_at_nodes(curvature),
        "forman": undirected.mean_at_nodes(forman_curvature),
        "component": flow.parts.astype(np.int64),
    }
    flow_tables = {}
    record_fields = {}
    if flow_options.iterations:
        labels = communities(network, flow.lengths)
        nodes["community"] = labels
        edges |= {"flowed_length": flow.lengths, "flowed_curvature": flow.curvature}
        flow_tables["communities"] = _community_table(network, labels, curvature)
        record_fields["modularity"] = modularity(network, labels)
    for name in dict.fromkeys(key for attributes in file.attributes for key in attributes):
        column = str(name)
        while column in nodes or column == "community":
            column = f"data_{column}"
        nodes[column] = _attribute_column([attributes.get(name) for attributes in file.attributes])
    tables = {"edges": pd.DataFrame(edges), "nodes": pd.DataFrame(nodes), **flow_tables}
    return tables, record_fields


def _without_directions(network: Network) -> tuple[Network, np.ndarray]:
    """Return the undirected graph for Forman's curvature, and each edge's row in it.

    Of two opposite edges it keeps the one from the later node, as networkx does.
    """
    order = (-network.edges[:, 0]).argsort(kind="stable")
    pair_keys = np.sort(network.edges) @ [len(network.nodes), 1]  # the same in either direction
    distinct_keys, first_places = np.unique(pair_keys[order], return_index=True)
    kept_rows = order[first_places]
    undirected = Network(
        network.nodes, network.edges[kept_rows], network.lengths[kept_rows], is_directed=False
    )
    return undirected, distinct_keys.searchsorted(pair_keys)


def _community_table(network: Network, labels: np.ndarray, curvature: np.ndarray) -> pd.DataFrame:
    sizes = np.bincount(labels)
    end_labels = labels[network.edges]
    is_inside = end_labels[:, 0] == end_labels[:, 1]
    inside_counts = np.bincount(end_labels[is_inside, 0], minlength=len(sizes))
    curvature_sums = np.bincount(end_labels[is_inside, 0], curvature[is_inside], len(sizes))
    return pd.DataFrame(
        {
            "community": np.arange(len(sizes)),
            "n_nodes": sizes,
            "n_edges": inside_counts,
            "n_edges_to_others": np.bincount(end_labels[~is_inside].ravel(), minlength=len(sizes)),
            "curvature": curvature_sums / np.where(inside_counts, inside_counts, np.nan),
        }
    )


def _attribute_column(values: list[Any]) -> Any:
    """Return numbers if the values are all ints or all floats of 64 bits, and otherwise texts."""
    kinds = set(map(type, values))
    if kinds in ({int}, {float}):
        numbers = np.array(values)
        if numbers.dtype in (np.int64, np.float64):
            return numbers
    return pd.array(["" if value is None else str(value) for value in values], TEXT)


def _notes_on_lengths(network: Network, method: CurvatureMethod) -> list[Note]:
    """Return a note if the lengths differ so much that further neighbours get almost no mass."""
    lower, upper = np.quantile(network.lengths, [0.25, 0.75])
    near_score, far_score = method.scores(np.array([lower, upper]))
    if not near_score - far_score > _STEEP_SCORE_GAP:
        return []
    text = (
        f"Half the lengths lie from {lower:.3g} to {upper:.3g} units, so a node gives almost no "
        "mass to its further neighbours. A larger --unit evens that out, as does --exp-power 0."
    )
    return [Note("steep-lengths", text)]
