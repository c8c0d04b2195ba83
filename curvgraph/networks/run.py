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
from curvgraph.networks.ollivier import Method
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
_STEEP = 4.6


def analyse_file(
    path: Path,
    reading: FileOptions,
    method: Method,
    schedule: FlowOptions,
    kind: Forman,
    output: OutputOptions,
) -> NetworkReport:
    """The folder is checked before the work begins, and changes only once all is done."""
    with open_run(NETWORK, output, can_resume=False) as run:
        file = read_graph(path, reading)
        unit = reading.unit or mean_length(file.network)
        network = in_units(file.network, unit)
        tables, facts = _measure(file, network, method, schedule, kind)
        record = NetworkRecord(
            created=now(),
            file=shown_path(path),
            reading=asdict(reading),
            weight=file.weight,
            unit=unit,
            directed=file.network.is_directed,
            **asdict(method.walk),
            **asdict(schedule),
            forman=kind,
            **facts,
            columns={name: _types(table) for name, table in tables.items()},
            notes=[*file.notes, *_notes_on_lengths(network, method)],
            versions=library_versions("networkx"),
        )
        commit_result(report := NetworkReport(record, tables), run)
    return report


def _types(table: pd.DataFrame) -> dict[str, str]:
    return {name: "str" if own == TEXT else str(own) for name, own in table.dtypes.items()}


def _measure(
    file: GraphFile, network: Network, method: Method, schedule: FlowOptions, kind: Forman
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """`network` is the file's, with its lengths in their unit."""
    curvature, flow = run_flow(network, method, schedule)
    plain, rows = _without_directions(network)
    formans, names = forman(plain, kind), pd.array(network.nodes, TEXT)
    edges = {
        "source": names[network.edges[:, 0]],
        "target": names[network.edges[:, 1]],
        "length": file.network.lengths,
        "curvature": curvature,
        "forman": formans[rows],
    }
    nodes = {
        "node": names,
        "degree": network.degrees,
        "curvature": network.mean_at_nodes(curvature),
        "forman": plain.mean_at_nodes(formans),
        "component": flow.parts.astype(np.int64),
    }
    more, facts = {}, {}
    if schedule.iterations:
        nodes["community"] = labels = communities(network, flow.lengths)
        edges |= {"flowed_length": flow.lengths, "flowed_curvature": flow.curvature}
        more["communities"] = _community_table(network, labels, curvature)
        facts["modularity"] = modularity(network, labels)
    for name in dict.fromkeys(key for own in file.attributes for key in own):
        column = str(name)
        while column in nodes or column == "community":
            column = f"data_{column}"
        nodes[column] = _attribute_column([own.get(name) for own in file.attributes])
    return {"edges": pd.DataFrame(edges), "nodes": pd.DataFrame(nodes), **more}, facts


def _without_directions(network: Network) -> tuple[Network, np.ndarray]:
    """The graph for Forman's curvature, and each edge's row in it.

    Of two opposite edges it keeps the one from the later node, as networkx does.
    """
    order = (-network.edges[:, 0]).argsort(kind="stable")
    keys = np.sort(network.edges) @ [len(network.nodes), 1]
    distinct, firsts = np.unique(keys[order], return_index=True)
    kept = order[firsts]
    plain = Network(network.nodes, network.edges[kept], network.lengths[kept], is_directed=False)
    return plain, distinct.searchsorted(keys)


def _community_table(network: Network, labels: np.ndarray, curvature: np.ndarray) -> pd.DataFrame:
    sizes, ends = np.bincount(labels), labels[network.edges]
    is_inside = ends[:, 0] == ends[:, 1]
    inside = np.bincount(ends[is_inside, 0], minlength=len(sizes))
    totals = np.bincount(ends[is_inside, 0], curvature[is_inside], len(sizes))
    return pd.DataFrame(
        {
            "community": np.arange(len(sizes)),
            "n_nodes": sizes,
            "n_edges": inside,
            "n_edges_to_others": np.bincount(ends[~is_inside].ravel(), minlength=len(sizes)),
            "curvature": totals / np.where(inside, inside, np.nan),
        }
    )


def _attribute_column(values: list[Any]) -> Any:
    """As numbers if all are of one kind and fit, and else as text."""
    kinds = set(map(type, values))
    if kinds in ({int}, {float}) and (numbers := np.array(values)).dtype in (np.int64, np.float64):
        return numbers
    return pd.array(["" if own is None else str(own) for own in values], TEXT)


def _notes_on_lengths(network: Network, method: Method) -> list[Note]:
    lower, upper = np.quantile(network.lengths, [0.25, 0.75])
    scores = method.scores(np.array([lower, upper]))
    if not scores[0] - scores[1] > _STEEP:
        return []
    text = (
        f"Half the lengths lie from {lower:.3g} to {upper:.3g} units, so a node gives almost no "
        "mass to its further neighbours. A larger --unit evens that out, as does --exp-power 0."
    )
    return [Note("steep-lengths", text)]
