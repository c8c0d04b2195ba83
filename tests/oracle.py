"""The definition of docs/curvature.md, written out slowly on networkx with other solvers."""

import math
from fractions import Fraction
from itertools import combinations

import networkx as nx
import numpy as np
import ot

from curvgraph import GraphSpec

DEFAULT = GraphSpec()


def graph_and_measures(attention, spec):
    rows = np.array([row / row.sum() for row in np.asarray(attention, np.float64)])
    weights = (rows + rows.T) / 2
    n = len(rows)

    def among_heaviest(i, j):
        heavier = sum(weights[i, k] > weights[i, j] * (1 + 1e-12) for k in range(n) if k != i)
        return spec.top_k is None or heavier < spec.top_k

    graph = nx.empty_graph(n)
    for i, j in combinations(range(n), 2):
        w = weights[i, j]
        if w > spec.min_weight and (among_heaviest(i, j) or among_heaviest(j, i)):
            length = {"inverse": 1 / w, "log": 1 - math.log(w), "hop": 1.0}[spec.length]
            graph.add_edge(i, j, weight=length)

    measures = np.zeros((n, n))
    for i in graph:
        reach = [i, *graph[i]]
        measures[i, reach] = (rows if spec.measure == "rows" else weights)[i, reach]
        if not measures[i].any():
            measures[i, i] = 1
        measures[i] *= (1 - spec.laziness) / measures[i].sum()
        measures[i, i] += spec.laziness
    return graph, measures


def pot_curvature(attention, spec=DEFAULT, pairs=None):
    """Return the matrix of curvatures, with the transport solved by POT."""
    graph, measures = graph_and_measures(attention, spec)
    distances = nx.floyd_warshall_numpy(graph)
    costs = np.where(np.isinf(distances), 0, distances)  # No mass lies in another component.
    curvature = np.full(distances.shape, np.nan)
    for i, j in graph.edges if pairs is None else pairs:
        cost = ot.emd2(measures[i], measures[j], costs)
        curvature[i, j] = curvature[j, i] = 1 - cost / distances[i, j]
    return curvature


def integer_curvature(attention, spec=DEFAULT):
    """Solve in unbounded integers, because POT is off by 1e-7 where lengths reach 1e9."""
    graph, measures = graph_and_measures(attention, spec)
    unit = 2**120
    flows = graph.to_directed()
    for _, _, edge in flows.edges(data=True):
        edge["cost"] = int(Fraction(edge["weight"]) * unit)
    mass = [[int(Fraction(share) * unit) for share in row] for row in measures]
    curvature = np.full(measures.shape, np.nan)
    for i, j in graph.edges:
        demand = [at_j - at_i for at_i, at_j in zip(mass[i], mass[j], strict=True)]
        demand[i] -= sum(demand)
        nx.set_node_attributes(flows, dict(enumerate(demand)), "demand")
        cost = nx.network_simplex(flows, weight="cost")[0] / unit**2
        curvature[i, j] = curvature[j, i] = 1 - cost / nx.dijkstra_path_length(graph, i, j)
    return curvature
