"""Why an edge has its curvature: the flows of mass that make up its transport cost."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.solver.flows import Flows, match_flows


class Transports(NamedTuple):
    """A row for each edge. Distances are in units of the edge's own, so 1 - κ is the whole cost."""

    curvature: np.ndarray
    moved: np.ndarray  # the share of the mass that the two measures do not have in common
    flows: Flows


def main_flows(graph: TokenGraph, pairs: np.ndarray, count: int) -> Transports:
    """The `count` costliest flows from each pair's first measure to its second.

    They belong to one optimal plan. There are often others, of the same cost.
    """
    shape, moved = (len(pairs), count), np.zeros(len(pairs))
    flows = Flows(np.zeros(shape, int), np.zeros(shape, int), np.zeros(shape), np.zeros(shape))
    if not len(pairs):
        return Transports(np.zeros(0), moved, flows)
    graph.prepare(pairs, plans=True)
    plans = graph.solve(pairs, plans=True)
    match_flows(plans.parent, plans.flow, plans.potential, flows, moved)
    flows = flows._replace(distance=flows.distance / plans.distance[:, None])
    return Transports(1 - plans.cost / plans.distance, moved, flows)
