"""The public function on graphs that are held as arrays."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError, CurvgraphWarning
from curvgraph.networks.arrays.forms import is_stack, read_graph, stacked_like
from curvgraph.networks.arrays.joining import JoinedGraphs
from curvgraph.networks.arrays.plans import transport_plans
from curvgraph.networks.lengths import as_lengths, has_unequal_lengths, in_units
from curvgraph.networks.network import Network
from curvgraph.networks.ollivier import CurvatureMethod, ollivier_curvature
from curvgraph.networks.options import Walk, Weights
from curvgraph.options.declaring import checked


def edge_curvature(
    graph: Any,
    weights: Any = None,
    invert: bool | None = None,
    directed: bool = False,
    plans: Any = False,
    *,
    alpha: float = 0.5,
    measure: Any = None,
    leave_out_ends: bool = False,
    batch: Any = None,
    unit: float | None = None,
    base: float = math.e,
    exp_power: float = 2,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """Compute the Ollivier-Ricci curvature of graphs that are held as arrays or tensors.

    The values are those of `graph_curvature`.

    Args:
        graph: An edge index, which is a (2, E) array or tensor of integers; a square matrix of
            weights, either dense or of `scipy.sparse`; or a stack or a list of those.
        weights: For an edge index, one weight for each edge. By default all lengths are 1.
        invert: True reads the weights as strengths, where larger is closer, and False as lengths.
            It must be given if they differ.
        directed: Whether an edge leads from its first node to its second. If not, it may be listed
            in one direction or in both.
        plans: The edges whose transport plans to return, as a list of (source, target), or for a
            stack of (graph, source, target). True asks for all.
        alpha: The share of its mass that a node keeps.
        measure: Your own weights for how a node shares out the rest among its neighbours. Give a
            matrix with a row for each node, or with an edge index one number for each edge.
        leave_out_ends: Give no mass to the edge's other end, and more to the other neighbours.
        batch: The number of each node's graph, if several graphs share one edge index or matrix.
            Each graph then has its own mean length as its unit, as in a stack.
        unit: The length that counts as 1. By default, each graph's mean length.
        base: Without a `measure`, shares are in proportion to base ** -(length ** exp_power).
        exp_power: With 0, all neighbours get equal shares.
        threads: How many cores to use. By default, all.
        progress: Show a progress bar on standard error, if the work is long.

    Returns:
        The curvatures in float64, in the form and the order of `graph`: one for each column of an
        edge index, or a matrix with the same entries. A self-loop has NaN, and so has an entry that
        is no edge. With `plans`, a pair of that and a `TransportPlan` for each edge, in a dict.

    Example:
        >>> cg.edge_curvature(np.array([[0, 1, 2, 2], [1, 2, 0, 3]])).round(3)
        array([0.75 , 0.417, 0.417, 0.333])
    """
    options = Weights(invert=invert, unit=unit)
    method = CurvatureMethod(
        Walk(alpha=alpha, base=base, exp_power=exp_power),
        threads,
        progress,
        leaves_out_ends=checked("leave_out_ends", leave_out_ends, bool),
    )
    members = list(graph) if is_stack(graph) else [graph]
    if not members:
        raise CurvgraphError("The stack is empty: give at least one graph.")

    def one_for_each_graph(argument: Any, name: str) -> list[Any]:
        if argument is None or not is_stack(graph):
            return [argument] * len(members)
        if not np.iterable(argument) or len(argument := list(argument)) != len(members):
            raise CurvgraphError(
                f"The stack has {len(members):,} graphs: give {name} as a list of as many."
            )
        return list(argument)

    listings = list(map(read_graph, members, one_for_each_graph(weights, "weights")))
    graphs = JoinedGraphs(listings, is_stack(graph), checked("directed", directed, bool))
    network = _with_lengths(graphs, options, batch)
    if measure is not None:
        neighbour_weights = graphs.neighbour_weights(one_for_each_graph(measure, "measure"))
        method = replace(method, neighbour_weights=neighbour_weights)
    wants_plans = plans is not False and plans is not None
    chosen_plans = transport_plans(graphs, network, method, plans) if wants_plans else None
    curvatures = graphs.in_given_forms(ollivier_curvature(network, method))
    curvature = stacked_like(graph, curvatures) if graphs.is_stack else curvatures[0]
    return (curvature, chosen_plans) if wants_plans else curvature


def _with_lengths(graphs: JoinedGraphs, options: Weights, batch: Any) -> Network:
    """Return the network with its weights read as lengths, and divided by their unit."""
    if options.invert is False and len(graphs.zero_entries):
        raise CurvgraphError(
            f"The length of {graphs.describe_entry(graphs.zero_entries[0])} is 0: if its ends are "
            "copies of one point, remove one of them; if it is no edge, remove the entry, as "
            "eliminate_zeros() does in a sparse matrix."
        )
    network = graphs.network
    if batch is not None:
        network = replace(network, graph_of_edge=graphs.graph_of_each_edge(batch))
    choices = "pass invert=True for strengths, or invert=False for lengths"
    network = as_lengths(network, "the graph", options.invert, choices)
    uses_mean = options.unit is None or options.invert
    if uses_mean and network.graph_of_edge is None and _looks_like_a_batch(network):
        warnings.warn(
            "The graph looks like a batch, but all its components share one mean length, so each "
            "one's curvature depends on the others. Pass batch, with the number of each node's "
            "graph; or with zeros, if it is one graph.",
            CurvgraphWarning,
            stacklevel=3,
        )
    return in_units(network, options.unit)


def _looks_like_a_batch(network: Network) -> bool:
    """Whether the lengths differ, and the nodes fall into ranges that no edge joins."""
    if not has_unequal_lengths(network):
        return False
    lower_ends, upper_ends = network.edges.min(1), network.edges.max(1)
    order = lower_ends.argsort(kind="stable")
    return bool((lower_ends[order][1:] > np.maximum.accumulate(upper_ends[order])[:-1]).any())
