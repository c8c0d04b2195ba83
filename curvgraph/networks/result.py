"""The result of `curvgraph graph`."""

from collections.abc import Mapping
from pathlib import Path

import networkx as nx
import pandas as pd

from curvgraph.networks import NETWORK
from curvgraph.networks.answer import NAME_LENGTH, answer, best_connected
from curvgraph.networks.columns import COMMUNITIES, EDGES, NODES
from curvgraph.networks.methods import methods
from curvgraph.networks.record import NetworkRecord
from curvgraph.reporting.page import Answer, Page, Plot
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

_ROWS_ON_PAGE = 20
_ROWS_PRINTED = 5
_MEMBERS_ON_PAGE = 40
_TERMS = {
    "Curvature": "An edge's Ollivier-Ricci curvature κ is positive if its ends' neighbours are "
    "closer together than the ends, as in a tight group, and negative on a bridge between groups.",
    "Community": "A group that stays together when the edges that Ricci flow stretches are cut.",
    "members": "The community's nodes, those with the most edges first. nodes.csv has them all.",
    "Modularity": "The share of edges inside communities, less what chance would give.",
}


class NetworkReport(Result[NetworkRecord]):
    """A graph's edges, nodes and communities."""

    _KIND = NETWORK
    _RECORD_CLASS = NetworkRecord

    edges: pd.DataFrame = table_property(EDGES)
    nodes: pd.DataFrame = table_property(NODES)

    @classmethod
    def _further_columns(cls, record: NetworkRecord, table: str) -> Mapping[str, str]:
        return record.columns[table]

    @property
    def _has_communities(self) -> bool:
        return "communities" in self._tables

    def _graph(self) -> nx.Graph:
        """Build the networkx graph, with the tables' columns as attributes."""
        graph = nx.DiGraph() if self.record.directed else nx.Graph()
        for row in self.nodes.to_dict("records"):
            node = row.pop("node")
            attributes = {column: cell for column, cell in row.items() if pd.notna(cell)}
            graph.add_nodes_from([(node, attributes)])
        for row in self.edges.to_dict("records"):
            graph.add_edge(row.pop("source"), row.pop("target"), **row)
        return graph

    def _methods(self) -> list[str]:
        return methods(self.record, len(self.nodes), len(self.edges))

    def _answer(self) -> Answer:
        return answer(self.record, self.edges, self.nodes)

    def _listings(self) -> list[Listing]:
        rows = self.edges.nsmallest(_ROWS_PRINTED, "curvature")
        rows = rows.assign(**{end: rows[end].str[:NAME_LENGTH] for end in ("source", "target")})
        keys, numbers = EDGES.select("source", "target"), EDGES.select("curvature", "forman")
        return [listing("The edges of lowest curvature", rows, keys, numbers)]

    def _largest_communities(self) -> pd.DataFrame:
        communities = self._frame("communities")[:_ROWS_ON_PAGE]
        texts = []
        for number in communities.community:
            members = self.nodes[self.nodes.community == number]
            names = best_connected(members, _MEMBERS_ON_PAGE)
            others = f" and {len(members) - len(names):,} more" if len(members) > len(names) else ""
            texts.append(", ".join(names) + others)
        return communities.assign(members=texts)

    def _page(self) -> Page:
        from curvgraph.networks import plots as draw

        record = self.record
        groups = "community" if self._has_communities else "component"
        lengths = f"from {record.weight}" if record.weight else "all 1"
        if record.reading["invert"]:
            lengths += ", inverted"
        if record.unit != 1:
            lengths += f", in units of {record.unit:.4g}"
        facts = {
            "File": record.file,
            "Lengths": lengths,
            "Walk": f"alpha {record.alpha:g}, base {record.base:.4g}, power {record.exp_power:g}",
            "Forman curvature": record.forman,
        }
        plots = {
            "graph": Plot(
                "The graph",
                "An edge is red if its curvature is negative, and blue if it is positive. Where "
                f"there is more than one {groups}, each has a disc, with its number in nodes.csv.",
                lambda: draw.graph(self.edges, self.nodes, groups),
                terms=("Community", "Modularity") if self._has_communities else (),
            ),
            "curvature": Plot(
                "The edges' curvatures",
                "Before any flow.",
                lambda: draw.histogram(self.edges, self.nodes),
            ),
        }
        lowest = self.edges.nsmallest(_ROWS_ON_PAGE, "curvature")
        tables = {
            "The edges of lowest curvature": lowest,
            "The nodes of lowest curvature": self.nodes.nsmallest(
                _ROWS_ON_PAGE, "curvature"
            ).filter([*NODES.names, "community"]),
        }
        if self._has_communities:
            facts["Flow"] = f"up to {record.iterations} steps of size {record.step:g}"
            tables["The largest communities"] = self._largest_communities()
        return Page(
            title=Path(record.file).name,
            answer=self._answer(),
            facts=facts,
            # The other columns need no explanation, or mean something else in each table.
            columns=[
                *EDGES.select("forman", "flowed_length", "flowed_curvature"),
                COMMUNITIES["n_edges"],
            ],
            terms=_TERMS,
            plots=plots,
            tables=tables,
        )
