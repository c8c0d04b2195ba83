"""The public functions on networkx graphs."""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.networks.communities import communities
from curvgraph.networks.flow import CURVATURE, FLOWED_LENGTHS, cut_longest, flow_graph, run_flow
from curvgraph.networks.forman import set_forman, undirected
from curvgraph.networks.lengths import as_lengths, in_units
from curvgraph.networks.network import AttachedNetwork, without_loops
from curvgraph.networks.ollivier import CurvatureMethod, ollivier_curvature
from curvgraph.networks.options import FlowOptions, Forman, Walk, Weights
from curvgraph.options.declaring import checked


def graph_curvature(
    graph: nx.Graph,
    *,
    alpha: float = 0.5,
    weight: str | None = "weight",
    invert: bool | None = None,
    unit: float | None = None,
    base: float = math.e,
    exp_power: float = 2,
    edges: Iterable[tuple[Hashable, Hashable]] | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> nx.Graph:
    """Compute the Ollivier-Ricci curvature of any graph, with GraphRicciCurvature's conventions.

    On a directed edge, mass moves from the source's predecessors to the target's successors.

    Args:
        graph: A networkx `Graph` or `DiGraph`, which is not changed. Self-loops are left out.
        weight: The edge attribute that holds the weights. With None, or if no edge has it, all
            lengths are 1.
        invert: True reads the weights as strengths, where larger is closer, and False as lengths.
            It must be given if they differ, unless they are named `length`, `distance` or `cost`.
        unit: The length that counts as 1. By default the mean, so that units do not matter.
        alpha: The share of its mass that a node keeps.
        base: The rest goes to its neighbours, in proportion to base ** -(length ** exp_power).
        exp_power: With 0, all neighbours get equal shares.
        threads: How many cores to use. By default, all.
        progress: Show a progress bar on standard error, if the work is long.
        edges: Compute these edges alone, as pairs of nodes. By default, all.

    Returns:
        A copy with `ricciCurvature` on those edges. A node whose edges all have it gets their mean;
        in a directed graph, the sum over its outgoing edges divided by its degree.

    Example:
        >>> graph = cg.graph_curvature(nx.karate_club_graph(), weight=None)
        >>> round(graph[0][1]["ricciCurvature"], 3)
        0.111
    """
    method = CurvatureMethod(Walk(alpha=alpha, base=base, exp_power=exp_power), threads, progress)
    attached = _attach_with_lengths(without_loops(graph), weight, invert, unit)
    network = attached.network
    if edges is None:
        curvature = ollivier_curvature(network, method)
    else:
        rows = _edge_rows(attached, edges)
        curvature = np.full(len(network.edges), np.nan)
        curvature[rows] = ollivier_curvature(network, method, network.edges[rows])
    attached.set_curvature(CURVATURE, curvature)
    return attached.graph


def _attach_with_lengths(
    graph: nx.Graph, weight: str | None, invert: bool | None, unit: float | None
) -> AttachedNetwork:
    """Attach a network whose lengths are read from the graph's weights and divided by the unit."""
    options = Weights(invert=invert, unit=unit)
    attached = AttachedNetwork(graph, weight)
    # The weights that a Ricci flow has left are known to be lengths.
    has_flowed = options.invert is None and graph.graph.get(FLOWED_LENGTHS) == weight
    choices = (
        "pass invert=True for strengths, invert=False for lengths, or weight=None to ignore them"
    )
    network = as_lengths(
        attached.network,
        repr(weight),
        invert=False if has_flowed else options.invert,
        choices=choices,
    )
    attached.network = in_units(network, options.unit)
    return attached


def _edge_rows(attached: AttachedNetwork, edges: Iterable[Any]) -> np.ndarray:
    """Return the rows of these edges in the network, sorted and without repeats."""
    # An undirected edge has one dictionary of attributes, whichever end is named first.
    row_of = {id(attributes): row for row, attributes in enumerate(attached.edge_attributes)}
    rows = []
    for edge in edges:
        try:
            rows.append(row_of[id(attached.graph.adj[edge[0]][edge[1]])])
        except (LookupError, TypeError):
            raise CurvgraphError(
                f"{edge!r} is not an edge between two nodes of the graph: give edges as a list of "
                "pairs."
            ) from None
    return np.array(sorted(set(rows)), int)


def forman_curvature(
    graph: nx.Graph,
    method: Forman = "augmented",
    *,
    weight: str | None = "weight",
    invert: bool | None = None,
    unit: float | None = None,
) -> nx.Graph:
    """Compute the Forman-Ricci curvature of any graph, which needs no transport.

    Args:
        graph: A networkx `Graph` or `DiGraph`, which is not changed. Directions and self-loops are
            left out.
        method: `"1d"` is 4 minus the degrees of an edge's ends, if there are no weights.
            `"augmented"` adds 3 for each triangle on the edge. `"balanced"` is that of Topping et
            al. (2022), which also counts squares and takes no weights.
        weight: The attribute that holds the weights of the edges, and of the nodes if they have it.
        invert: As in `graph_curvature`.
        unit: As in `graph_curvature`.

    Returns:
        An undirected copy with `formanCurvature` on its edges. Each node gets the mean over its
        edges, or 0 if it has none.

    Example:
        >>> cg.forman_curvature(nx.karate_club_graph(), weight=None)[0][2]["formanCurvature"]
        -7.0
    """
    method = checked("method", method, Forman)
    weight = None if method == "balanced" else weight
    attached = _attach_with_lengths(undirected(graph), weight, invert, unit)
    set_forman(attached, weight, method)
    return attached.graph


def ricci_flow(
    graph: nx.Graph,
    iterations: int = 20,
    step: float = 1.0,
    *,
    delta: float = 1e-4,
    surgery: float | Callable[[nx.Graph], nx.Graph] = 0.0,
    surgery_every: int = 5,
    alpha: float = 0.5,
    weight: str | None = "weight",
    invert: bool | None = None,
    unit: float | None = None,
    base: float = math.e,
    exp_power: float = 2,
    threads: int | None = None,
    progress: bool = True,
) -> nx.Graph:
    """Let edges of positive curvature shrink, and those of negative curvature grow.

    Args:
        graph: A networkx `Graph` or `DiGraph`, which is not changed. Self-loops are left out.
        iterations: The most steps to take.
        step: A step multiplies each length by 1 - step × κ, and then scales the lengths of each
            component to a mean of 1.
        delta: A component stops early once its curvatures are this close together.
        surgery: The share of the edges to remove from time to time, the longest first. Or a
            function that takes the graph as it then is, and returns the one to go on with.
        surgery_every: How many steps come before each surgery. None follows the last step.
        alpha: As in `graph_curvature`.
        weight: As in `graph_curvature`.
        invert: As in `graph_curvature`.
        unit: As in `graph_curvature`.
        base: As in `graph_curvature`.
        exp_power: As in `graph_curvature`.
        threads: How many cores to use. By default, all.
        progress: Show a progress bar on standard error, if the work is long.

    Returns:
        A copy with the new lengths in `weight` and their curvature in `ricciCurvature`. The
        curvature at the start is in `original_RC`.

    Example:
        >>> flowed = cg.ricci_flow(nx.barbell_graph(5, 0), iterations=5)
        >>> max(flowed.edges, key=lambda edge: flowed.edges[edge]["weight"])
        (4, 5)
    """
    method = CurvatureMethod(Walk(alpha=alpha, base=base, exp_power=exp_power), threads, progress)
    flow_options = FlowOptions(iterations=iterations, step=step, delta=delta)
    length_attribute = weight or "weight"
    interval = checked("surgery_every", surgery_every, int, 1)
    surgery_steps = range(interval, flow_options.iterations, interval) if surgery else range(0)
    if not callable(surgery):
        share = checked("surgery", surgery or 0, float, 0, 1)
        surgery = partial(cut_longest, weight=length_attribute, share=share)
    attached = _attach_with_lengths(without_loops(graph), weight, invert, unit)
    return flow_graph(attached, length_attribute, method, flow_options, surgery, surgery_steps)


def ricci_communities(
    graph: nx.Graph,
    iterations: int = 20,
    step: float = 1.0,
    *,
    alpha: float = 0.5,
    weight: str | None = "weight",
    invert: bool | None = None,
    unit: float | None = None,
    base: float = math.e,
    exp_power: float = 2,
    threads: int | None = None,
    progress: bool = True,
) -> list[set[Hashable]]:
    """Find communities by cutting the edges that a Ricci flow stretches.

    The longest edges are cut first, and in each piece the cutting stops where modularity is best.
    Nothing is random.

    Args:
        graph: A networkx `Graph` or `DiGraph`, which is not changed. Self-loops are left out.
        iterations: The steps of flow. With 0, a graph from `ricci_flow` is cut as it is.
        step: The size of a step, as in `ricci_flow`.
        alpha: As in `graph_curvature`.
        weight: As in `graph_curvature`.
        invert: As in `graph_curvature`.
        unit: As in `graph_curvature`.
        base: As in `graph_curvature`.
        exp_power: As in `graph_curvature`.
        threads: How many cores to use. By default, all.
        progress: Show a progress bar on standard error, if the work is long.

    Returns:
        A set of nodes for each community, the largest first. Every node is in one.

    Example:
        >>> cg.ricci_communities(nx.barbell_graph(4, 0))
        [{0, 1, 2, 3}, {4, 5, 6, 7}]
    """
    method = CurvatureMethod(Walk(alpha=alpha, base=base, exp_power=exp_power), threads, progress)
    flow_options = FlowOptions(iterations=iterations, step=step)
    network = _attach_with_lengths(graph, weight, invert, unit).network
    lengths = network.lengths
    if flow_options.iterations:
        _, flow = run_flow(network, method, flow_options)
        lengths = flow.lengths
    labels = communities(network, lengths).tolist()
    members: list[set[Hashable]] = [set() for _ in set(labels)]
    for node, label in zip(network.nodes, labels, strict=True):
        members[label].add(node)
    return members
