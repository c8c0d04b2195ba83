"""The gradient of curvature by the attention and the values, and its autograd function.

W1 changes with a measure by the optimal potential, and with an edge's length by the mass that
crosses it. The set of edges is held fixed. Where the optimum is not unique this is a subgradient.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from curvgraph.geometry.graph import LENGTHS, build_graph, normalise_rows, supported_mass
from curvgraph.geometry.solver.dense import solve_dense
from curvgraph.geometry.solver.network import MetricGraph, TokenGraph, build_network
from curvgraph.geometry.solver.transport import Solutions, solve
from curvgraph.geometry.spec import GraphSpec
from curvgraph.parallel import map_threads

_PLANS_AT_ONCE = 1024


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attention: torch.Tensor,
        values: torch.Tensor | None,
        curvature: np.ndarray,
        is_node: np.ndarray,
        spec: GraphSpec,
        threads: int,
    ) -> torch.Tensor:
        ctx.save_for_backward(attention, values)
        ctx.problem = (~np.isnan(curvature), is_node, spec, threads)
        dtype = torch.float32 if attention.device.type == "mps" else torch.float64
        return torch.from_numpy(curvature).to(dtype).to(attention.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Plans are solved again here: keeping them would take n³ numbers a map.
        attention, values = ctx.saved_tensors
        computed, is_node, spec, threads = ctx.problem
        maps = attention.detach().cpu().double().numpy()
        by_curvature = np.where(computed, upstream.cpu().double().numpy(), 0.0)
        points = (
            np.empty((*maps.shape[:-1], 0))
            if values is None
            else values.detach().cpu().double().numpy()
        )
        gradient, by_point = np.zeros_like(maps), np.zeros(points.shape)

        def differentiate(index: tuple[int, ...]) -> None:
            nodes = np.ix_(is_node[index], is_node[index])
            by_edge = by_curvature[index][nodes]
            by_edge = np.triu(by_edge + by_edge.T)
            pairs = np.argwhere(by_edge)
            if len(pairs):
                own = points[index][is_node[index]]
                gradient[index][nodes], by_point[index][is_node[index]] = map_gradients(
                    maps[index][nodes], own, spec, pairs, by_edge[*pairs.T]
                )

        map_threads(differentiate, list(np.ndindex(maps.shape[:-2])), threads)
        by_value = None if values is None else _like(by_point, values)
        return _like(gradient, attention), by_value, None, None, None, None


def _like(gradient: np.ndarray, tensor: torch.Tensor) -> torch.Tensor:
    # A weight near 0 has a huge gradient, which must not overflow in half precision.
    largest = torch.finfo(tensor.dtype).max / 4
    return torch.from_numpy(gradient.clip(-largest, largest)).to(tensor.dtype).to(tensor.device)


def attach_gradient(
    attention: Any,
    curvature: np.ndarray,
    is_node: np.ndarray,
    spec: GraphSpec,
    threads: int,
    values: Any = None,
) -> torch.Tensor:
    """The curvature as a tensor. Of the attention and the values, one may be an array."""
    if values is not None:
        device = (attention if isinstance(attention, torch.Tensor) else values).device
        attention, values = (
            own if isinstance(own, torch.Tensor) else torch.tensor(np.array(own, float)).to(device)
            for own in (attention, values)
        )
        values = values.expand(*attention.shape[:-1], -1)
    result: torch.Tensor = _Curvature.apply(attention, values, curvature, is_node, spec, threads)
    return result


def map_gradients(
    attention: np.ndarray,
    values: np.ndarray,
    spec: GraphSpec,
    pairs: np.ndarray,
    upstream: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of sum(upstream * curvature of pairs) for one (n, n) map and its values."""
    rows = normalise_rows(attention)
    graph = build_graph(rows, spec, values)
    by_measure, by_length = _geometry_gradients(graph, pairs, upstream)

    by_weight, by_value, used = np.zeros_like(rows), np.zeros_like(values), by_length != 0
    if spec.length == "values":
        first, second = np.nonzero(used & (graph.distances > 0))
        directions = (values[first] - values[second]) / graph.distances[first, second, None]
        np.add.at(by_value, first, by_length[first, second, None] * directions)
        np.add.at(by_value, second, -by_length[first, second, None] * directions)
    elif (power := LENGTHS[spec.length][1]) is not None:
        by_weight[used] = -by_length[used] / graph.weights[used] ** power

    mass = supported_mass(rows, graph.weights, graph.is_edge, spec)
    by_mass = _through_normalising(mass, (1 - spec.laziness) * by_measure)
    by_mass = supported_mass(by_mass, by_mass, graph.is_edge, spec)
    if spec.measure == "symmetric":
        by_weight += by_mass
    by_rows = (by_weight + by_weight.T) / 2
    if spec.measure == "rows":
        by_rows += by_mass
    return _through_normalising(attention, by_rows), by_value


def _geometry_gradients(
    graph: TokenGraph, pairs: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The plan between two point masses is the shortest path, which gives the distance's gradient.
    if isinstance(graph, MetricGraph):
        transport = partial(solve_dense, graph.measures, graph.distances)
        paths_of = partial(solve_dense, np.eye(len(graph.measures)), graph.distances)
    else:
        network = build_network(graph, whole=True)
        transport = partial(solve, graph, network)
        paths_of = partial(solve, graph, network._replace(masses=np.eye(*network.masses.shape)))
    by_measure, by_length = np.zeros((2, *graph.lengths.shape))
    for start in range(0, len(pairs), _PLANS_AT_ONCE):
        part = slice(start, start + _PLANS_AT_ONCE)
        plans = transport(pairs[part], plans=True)
        by_cost = -upstream[part] / plans.distance
        np.add.at(by_measure, pairs[part, 0], by_cost[:, None] * plans.potential)
        np.add.at(by_measure, pairs[part, 1], -by_cost[:, None] * plans.potential)
        _add_flows(by_length, plans, by_cost)
        paths = paths_of(pairs[part], plans=True)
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
