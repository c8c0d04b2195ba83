"""Why an edge has its curvature: the flows of mass that make up its transport cost."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.solver.flows import Flows, match_flows


class Transports(NamedTuple):
    """The transports of some edges, with a row for each edge.

    Distances are in units of the distance between the edge's ends, so the whole cost is 1 - κ.
    """

    curvature: np.ndarray
    moved: np.ndarray  # the share of the mass that the two measures do not have in common
    flows: Flows


def blank_transports(edge_count: int, flow_count: int) -> Transports:
    """Return transports that are all zeros, to be filled in."""
    shape = edge_count, flow_count
    flows = Flows(np.zeros(shape, int), np.zeros(shape, int), np.zeros(shape), np.zeros(shape))
    return Transports(np.zeros(edge_count), np.zeros(edge_count), flows)


def main_flows(graph: TokenGraph, pairs: np.ndarray, count: int) -> Transports:
    """Find the `count` costliest flows from each pair's first measure to its second.

    The flows belong to one optimal plan. There are often other plans of the same cost.
    """
    blank = blank_transports(len(pairs), count)
    if not len(pairs):
        return blank
    _, moved, flows = blank
    graph.prepare(pairs, plans=True)
    plans = graph.solve(pairs, plans=True)
    match_flows(plans.parent, plans.flow, plans.potential, flows, moved)
    flows = flows._replace(distance=flows.distance / plans.distance[:, None])
    return Transports(1 - plans.cost / plans.distance, moved, flows)
