"""The answer of `curvgraph graph`: how curved the graph is, its bridges, and its communities."""

from pathlib import Path

import pandas as pd

from curvgraph.columns import NEGATIVE
from curvgraph.networks.record import NetworkRecord
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed
from curvgraph.runs.cautions import compose

NAME_LENGTH = 40
_MEMBERS_IN_ANSWER = 3


def answer(record: NetworkRecord, edges: pd.DataFrame, nodes: pd.DataFrame) -> Answer:
    edge_count = counted(len(edges), "directed edge" if record.directed else "edge")
    component_count = nodes.component.nunique()
    in_components = f" in {component_count:,} components" if component_count > 1 else ""
    findings = [
        f"the graph {Path(record.file).name} has {counted(len(nodes), 'node')} and {edge_count}"
        f"{in_components}, whose mean curvature is {edges.curvature.mean():z.3f}, and "
        f"{(edges.curvature < NEGATIVE).mean():.0%} of them are negative",
        _describe_lowest_edge(edges, record.directed),
    ]
    if "community" in nodes:
        findings.append(_describe_communities(record, nodes))
    return compose(findings, [], record.notes)


def best_connected(nodes: pd.DataFrame, count: int) -> list[str]:
    """Return the names of up to `count` nodes, those of the highest degree first."""
    return list(nodes.nlargest(count, "degree").node.str[:NAME_LENGTH])


def _describe_lowest_edge(edges: pd.DataFrame, is_directed: bool) -> str:
    lowest = edges.loc[edges.curvature.idxmin()]
    tie_count = int((edges.curvature.round(3) == round(lowest.curvature, 3)).sum()) - 1
    if tie_count and tie_count == len(edges) - 1:
        return "all edges have the same curvature"
    ties = f", and {counted(tie_count, 'other edge')} as well" if tie_count else ""
    source, target = lowest.source[:NAME_LENGTH], lowest.target[:NAME_LENGTH]
    ends = f"from {source} to {target}" if is_directed else f"between {source} and {target}"
    return f"the edge {ends} has the lowest curvature, {lowest.curvature:z.3f}{ties}"


def _describe_communities(record: NetworkRecord, nodes: pd.DataFrame) -> str:
    sizes = nodes.community.value_counts()
    community_count, lone_count = int((sizes > 1).sum()), int((sizes == 1).sum())
    noun = "community" if community_count == 1 else "communities"
    lone_nodes = f" and leaves {counted(lone_count, 'node')} alone" if lone_count else ""
    finding = (
        f"Ricci flow finds {community_count:,} {noun}{lone_nodes}, with a modularity of "
        f"{record.modularity:z.3f}"
    )
    if community_count < 2:
        return finding
    largest = nodes[nodes.community == 0]
    members = listed(best_connected(largest, _MEMBERS_IN_ANSWER))
    return f"{finding}; the largest has {len(largest):,} nodes, among them {members}"
