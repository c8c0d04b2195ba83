"""The gradient of curvature with respect to attention, from optimal potentials and flows.

W1 changes with a measure by the potential, and with an edge's length by the mass that crosses
it. The set of edges is held fixed. Where the optimum is not unique this is a subgradient.
"""

import numpy as np

from curvgraph.geometry.graph import TokenGraph, build_graph, supported_mass
from curvgraph.geometry.maps import normalise_rows
from curvgraph.geometry.network import build_network
from curvgraph.geometry.spec import GraphSpec
from curvgraph.geometry.transport import Solutions, solve

_PLANS_AT_ONCE = 1024


def attention_gradient(
    attention: np.ndarray, spec: GraphSpec, pairs: np.ndarray, upstream: np.ndarray
) -> np.ndarray:
    """The gradient of sum(upstream * curvature of pairs) for one (n, n) map."""
    rows = normalise_rows(attention)
    graph = build_graph(rows, spec)
    by_measure, by_length = _geometry_gradients(graph, pairs, upstream)

    by_weight = np.zeros_like(rows)
    if spec.length != "hop":
        used = by_length != 0
        power = 2 if spec.length == "inverse" else 1
        by_weight[used] = -by_length[used] / graph.weights[used] ** power

    mass = supported_mass(rows, graph.weights, graph.is_edge, spec)
    by_mass = _through_normalising(mass, (1 - spec.laziness) * by_measure)
    by_mass = supported_mass(by_mass, by_mass, graph.is_edge, spec)
    if spec.measure == "symmetric":
        by_weight += by_mass
    by_rows = (by_weight + by_weight.T) / 2
    if spec.measure == "rows":
        by_rows += by_mass
    return _through_normalising(attention, by_rows)


def _geometry_gradients(
    graph: TokenGraph, pairs: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    network = build_network(graph, whole=True)
    # The plan between two point masses is the shortest path, which gives the distance's gradient.
    points = network._replace(masses=np.eye(*network.masses.shape))
    by_measure, by_length = np.zeros((2, *graph.lengths.shape))
    for start in range(0, len(pairs), _PLANS_AT_ONCE):
        part = slice(start, start + _PLANS_AT_ONCE)
        plans = solve(graph, network, pairs[part], plans=True)
        by_cost = -upstream[part] / plans.distance
        np.add.at(by_measure, pairs[part, 0], by_cost[:, None] * plans.potential)
        np.add.at(by_measure, pairs[part, 1], -by_cost[:, None] * plans.potential)
        _add_flows(by_length, plans, by_cost)
        paths = solve(graph, points, pairs[part], plans=True)
        _add_flows(by_length, paths, -by_cost * plans.cost / plans.distance)
    return by_measure, by_length


def _add_flows(by_length: np.ndarray, plans: Solutions, scale: np.ndarray) -> None:
    plan, node = np.nonzero(plans.flow)
    crossing = np.abs(plans.flow[plan, node])
    np.add.at(by_length, (node, plans.parent[plan, node]), scale[plan] * crossing)


def _through_normalising(mass: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    totals = mass.sum(axis=1, keepdims=True)
    totals[totals == 0] = np.inf  # An empty row is replaced by a constant.
    centred = upstream - (upstream * mass / totals).sum(axis=1, keepdims=True)
    return np.asarray(centred / totals)
