"""The functions of GraphRicciCurvature's module `util`, for cutting a graph after a Ricci flow."""

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.grc.modularity_drops import checked_cutoff_options, cutoffs_at_drops
from curvgraph.networks.network import AttachedNetwork, require_simple
from curvgraph.options.declaring import checked

__all__ = ["cut_graph_by_cutoff", "get_rf_metric_cutoff", "set_verbose"]


def set_verbose(verbose: str = "ERROR") -> None:
    """Do nothing, since nothing is logged. It exists for the scripts that call it."""


def cut_graph_by_cutoff(G_origin: nx.Graph, cutoff: float, weight: str = "weight") -> nx.Graph:
    """Return a copy of a graph without the edges that are longer than `cutoff`.

    Args:
        G_origin: A graph with lengths, such as those that a Ricci flow leaves.
        cutoff: The longest length to keep.
        weight: The edge attribute that holds the lengths.

    Example:
        >>> flowed = cg.ricci_flow(nx.barbell_graph(5, 0))
        >>> nx.number_connected_components(cut_graph_by_cutoff(flowed, 2))
        2
    """
    _require_lengths(G_origin, weight)
    longest_kept = checked("cutoff", cutoff, float)
    graph = G_origin.copy()
    graph.remove_edges_from(
        (source, target)
        for source, target, length in G_origin.edges(data=weight)
        if length > longest_kept
    )
    return graph


def get_rf_metric_cutoff(
    G_origin: nx.Graph,
    weight: str = "weight",
    cutoff_step: float = 0.025,
    drop_threshold: float = 0.01,
) -> list[float]:
    """Return the cutoffs, from short to long, at which a flowed graph falls into communities.

    Args:
        G_origin: A graph with the lengths that a Ricci flow has left.
        weight: The edge attribute that holds the lengths.
        cutoff_step: The spacing of the cutoffs that are tried, from the longest edge down to 1.
        drop_threshold: A cutoff is kept if the one before it has less modularity by this share.
    """
    spacing, threshold = checked_cutoff_options(cutoff_step, drop_threshold)
    _require_lengths(G_origin, weight)
    network = AttachedNetwork(G_origin, weight).network
    return cutoffs_at_drops(network, np.ones(len(network.edges), bool), spacing, threshold)[::-1]


def _require_lengths(graph: nx.Graph, weight: str) -> None:
    require_simple(graph)
    for source, target, length in graph.edges(data=weight):
        if length is None:
            raise CurvgraphError(
                f"Edge {(source, target)!r} has no {weight}: give the graph that "
                "compute_ricci_flow returns, or name its lengths in weight."
            )
