"""The result of `curvgraph graph`."""

from collections.abc import Mapping
from pathlib import Path

import networkx as nx
import pandas as pd

from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import counted
from curvgraph.reporting.terminal import Listing, Summary
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import NETWORK, Record
from curvgraph.storage.schema import NEGATIVE

_ROWS_ON_PAGE, _ROWS_PRINTED = 20, 5
_TERMS = {
    "Curvature": "An edge's Ollivier-Ricci curvature κ is positive if its ends' neighbours are "
    "closer together than the ends, as in a tight group, and negative on a bridge between groups.",
    "Community": "A group that stays together when the edges that Ricci flow stretches are cut.",
    "Modularity": "The share of edges inside communities, less what chance would give.",
    "forman": "A simpler curvature, which falls with the degrees of the edge's ends.",
    "flowed_length": "The length after Ricci flow, which stretches edges of negative curvature.",
    "flowed_curvature": "The curvature under those lengths.",
    "n_edges": "The edges inside the community. The last column is their mean curvature.",
}


class NetworkReport(Result):
    """A graph's edges, nodes and communities."""

    _KIND = NETWORK
    _COLUMNS = dict.fromkeys(("edges", "nodes", "communities"), ())
    _PLOTS = ("graph", "curvature")

    edges: pd.DataFrame = table_property("edges", "One row per edge.")
    nodes: pd.DataFrame = table_property("nodes", "One row per node.")

    @classmethod
    def _own_columns(cls, run: Record, name: str) -> Mapping[str, str]:
        return dict(run["columns"][name])

    @property
    def _has_communities(self) -> bool:
        return "communities" in self._tables

    def _graph(self) -> nx.Graph:
        """The graph, with the tables' columns as attributes."""
        graph = nx.DiGraph() if self.run["directed"] else nx.Graph()
        for row in self.nodes.to_dict("records"):
            graph.add_nodes_from([(row.pop("node"), {k: v for k, v in row.items() if pd.notna(v)})])
        for row in self.edges.to_dict("records"):
            graph.add_edge(row.pop("source"), row.pop("target"), **row)
        return graph

    def _answer(self) -> list[str]:
        run, curvature = self.run, self.edges.curvature
        edges = counted(len(curvature), "directed edge" if run["directed"] else "edge")
        pieces = self.nodes.component.nunique()
        found = [
            f"{Path(run['file']).name} has {counted(len(self.nodes), 'node')} and {edges}"
            f"{f' in {pieces:,} components' * (pieces > 1)}. Their mean curvature is "
            f"{curvature.mean():.3f}, and {(curvature < NEGATIVE).mean():.0%} are negative."
        ]
        if self._has_communities:
            sizes = self._frame("communities").n_nodes
            groups, alone = int((sizes > 1).sum()), int((sizes == 1).sum())
            left = f" and leaves {counted(alone, 'node')} alone" * bool(alone)
            found.append(
                f"Ricci flow finds {groups:,} {'community' if groups == 1 else 'communities'}"
                f"{left}, with a modularity of {run['modularity']:z.3f}."
            )
        return found

    def _summary(self) -> Summary:
        rows = self.edges.nsmallest(_ROWS_PRINTED, "curvature")
        # A name must not send the terminal a command.
        ends = [[end, *(repr(own)[1:-1][:40] for own in rows[end])] for end in ("source", "target")]
        numbers = [[name, *map("{:z.3f}".format, rows[name])] for name in ("curvature", "forman")]
        tables = [Listing("The edges of lowest curvature", ends, numbers)]
        return Summary("\n".join(self._answer()), tables, self.run["notes"])

    def _page(self) -> Page:
        from curvgraph.reporting.plots import network as draw

        run, groups = self.run, "community" if self._has_communities else "component"
        lengths = f"from {run['weight']}" if run["weight"] else "all 1"
        if run["reading"]["invert"]:
            lengths += ", inverted"
        if run.get("unit", 1) != 1:
            lengths += f", in units of {run['unit']:.4g}"
        facts = {
            "File": run["file"],
            "Lengths": lengths,
            "Walk": "alpha {alpha:g}, base {base:.4g}, power {exp_power:g}".format_map(run),
            "Forman curvature": run["forman"],
        }
        plots = {
            "graph": Plot(
                "The graph",
                "An edge is red if its curvature is negative, and blue if it is positive. Where "
                f"there is more than one {groups}, each has a disc, with its number in nodes.csv.",
                lambda: draw.graph(self.edges, self.nodes, groups),
                ("Community", "Modularity") * self._has_communities,
            ),
            "curvature": Plot(
                "The edges' curvatures",
                "Before any flow.",
                lambda: draw.histogram(self.edges, self.nodes),
            ),
        }
        lowest = self.edges.nsmallest(_ROWS_ON_PAGE, "curvature")
        tables = {"The edges of lowest curvature": lowest}
        if self._has_communities:
            facts["Flow"] = "up to {iterations} steps of size {step:g}".format_map(run)
            tables["The largest communities"] = self._frame("communities")[:_ROWS_ON_PAGE]
        return Page(
            Path(run["file"]).name,
            facts,
            run["notes"],
            plots,
            tables,
            answer=self._answer(),
            terms=_TERMS,
        )
