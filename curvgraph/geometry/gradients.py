"""The gradient of curvature with respect to attention, and its autograd function for torch.

W1 changes with a measure by the optimal potential, and with an edge's length by the mass that
crosses it. The set of edges is held fixed. Where the optimum is not unique this is a subgradient.
"""

from typing import Any

import numpy as np
import torch

from curvgraph.geometry.graph import LENGTHS, build_graph, normalise_rows, supported_mass
from curvgraph.geometry.solver.network import TokenGraph, build_network
from curvgraph.geometry.solver.transport import Solutions, solve
from curvgraph.geometry.spec import GraphSpec
from curvgraph.parallel import map_threads

_PLANS_AT_ONCE = 1024


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attention: torch.Tensor,
        curvature: np.ndarray,
        is_node: np.ndarray,
        spec: GraphSpec,
        threads: int,
    ) -> torch.Tensor:
        ctx.save_for_backward(attention)
        ctx.problem = (~np.isnan(curvature), is_node, spec, threads)
        dtype = torch.float32 if attention.device.type == "mps" else torch.float64
        return torch.from_numpy(curvature).to(dtype).to(attention.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None, None, None]:
        # Plans are solved again here: keeping them would take n³ numbers a map.
        (attention,) = ctx.saved_tensors
        computed, is_node, spec, threads = ctx.problem
        maps = attention.detach().cpu().double().numpy()
        by_curvature = np.where(computed, upstream.cpu().double().numpy(), 0.0)
        gradient = np.zeros_like(maps)

        def differentiate(index: tuple[int, ...]) -> None:
            nodes = np.ix_(is_node[index], is_node[index])
            by_edge = by_curvature[index][nodes]
            by_edge = np.triu(by_edge + by_edge.T)
            pairs = np.argwhere(by_edge)
            if len(pairs):
                gradient[index][nodes] = attention_gradient(
                    maps[index][nodes], spec, pairs, by_edge[pairs[:, 0], pairs[:, 1]]
                )

        map_threads(differentiate, list(np.ndindex(maps.shape[:-2])), threads)
        # A weight near 0 has a huge gradient, which must not overflow in half precision.
        largest = torch.finfo(attention.dtype).max / 4
        result = torch.from_numpy(gradient.clip(-largest, largest)).to(attention.dtype)
        return result.to(attention.device), None, None, None, None


def attach_gradient(
    attention: torch.Tensor,
    curvature: np.ndarray,
    is_node: np.ndarray,
    spec: GraphSpec,
    threads: int,
) -> torch.Tensor:
    result: torch.Tensor = _Curvature.apply(attention, curvature, is_node, spec, threads)
    return result


def attention_gradient(
    attention: np.ndarray, spec: GraphSpec, pairs: np.ndarray, upstream: np.ndarray
) -> np.ndarray:
    """The gradient of sum(upstream * curvature of pairs) for one (n, n) map."""
    rows = normalise_rows(attention)
    graph = build_graph(rows, spec)
    by_measure, by_length = _geometry_gradients(graph, pairs, upstream)

    by_weight = np.zeros_like(rows)
    if (power := LENGTHS[spec.length][1]) is not None:
        used = by_length != 0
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
