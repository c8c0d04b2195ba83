"""The gradient of curvature by the attention and the values, and its autograd function.

W1 changes with a measure by the optimal potential, and with an edge's length by the mass that
crosses it. The set of edges is held fixed. Where the optimum is not unique this is a subgradient.
"""

from typing import Any

import numpy as np
import torch

from curvgraph.geometry.batches import Maps
from curvgraph.geometry.graph import LENGTHS, TokenGraph, ValueGraph, build_graph
from curvgraph.geometry.solver.transport import Solutions
from curvgraph.parallel import map_threads

_PLANS_AT_ONCE = 1024


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attention: torch.Tensor,
        values: torch.Tensor | None,
        maps: Maps,
        places: np.ndarray,
        curvature: np.ndarray,
    ) -> torch.Tensor:
        ctx.save_for_backward(attention, values)
        ctx.problem = maps, places
        dtype = torch.float32 if attention.device.type == "mps" else torch.float64
        return torch.from_numpy(curvature).to(dtype).to(attention.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Plans are solved again here: keeping them would take n³ numbers a map.
        attention, values = ctx.saved_tensors
        maps, places = ctx.problem
        by_curvature = upstream.cpu().double().numpy()
        places, by_curvature = places[by_curvature != 0], by_curvature[by_curvature != 0]
        starts = np.searchsorted(places[:, 0], np.arange(len(maps.attention) + 1))
        gradient = np.zeros(maps.attention.shape)
        by_point = np.zeros(0 if maps.values is None else maps.values.shape)

        def differentiate(item: int) -> None:
            own = slice(starts[item], starts[item + 1])
            nodes, rows, points = maps.among_nodes(item)
            graph, pairs = build_graph(rows, maps.spec, points), nodes.searchsorted(places[own, 1:])
            by_rows, by_value = map_gradients(graph, rows, pairs, by_curvature[own])
            is_whole = len(nodes) == len(gradient[item])
            gradient[item][slice(None) if is_whole else np.ix_(nodes, nodes)] = by_rows
            if by_value is not None:
                by_point[item, nodes] = by_value

        map_threads(differentiate, np.unique(places[:, 0]).tolist(), maps.threads)
        by_value = None if values is None else _like(by_point, values)
        return _like(gradient, attention), by_value, None, None, None


def _like(gradient: np.ndarray, tensor: torch.Tensor) -> torch.Tensor:
    # A weight near 0 has a huge gradient, which must not overflow in half precision.
    largest = torch.finfo(tensor.dtype).max / 4
    clipped = torch.from_numpy(gradient).clamp_(-largest, largest)
    return clipped.to(tensor.dtype).to(tensor.device).reshape(tensor.shape)


def attach_gradient(
    attention: Any, values: Any, maps: Maps, places: np.ndarray, curvature: np.ndarray
) -> torch.Tensor:
    """What `maps.curvatures` gave, as a tensor with a gradient by what the maps were made from.

    Of the attention and the values, one may be an array.
    """
    if values is not None:
        device = (attention if isinstance(attention, torch.Tensor) else values).device
        attention, values = (
            own if isinstance(own, torch.Tensor) else torch.tensor(np.array(own, float)).to(device)
            for own in (attention, values)
        )
        values = values.expand(*attention.shape[:-1], -1)
    result: torch.Tensor = _Curvature.apply(attention, values, maps, places, curvature)
    return result


def map_gradients(
    graph: TokenGraph, attention: np.ndarray, pairs: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The gradients of sum(upstream * curvature of pairs) for one (n, n) map and its values."""
    spec, (ends, rows) = graph.spec, np.unique(pairs, return_inverse=True)
    by_measure, by_length = _geometry_gradients(graph, pairs, rows.reshape(-1, 2), upstream)
    used = np.flatnonzero(by_length != 0)
    (first, second), by_length = np.divmod(used, graph.n), by_length.ravel()[used]

    by_rows, by_value = np.zeros((graph.n, graph.n)), None
    if isinstance(graph, ValueGraph):
        distances, by_value = graph.distances[first, second], np.zeros(graph.values.shape)
        pulls = by_length / np.where(distances > 0, distances, np.inf)
        pulls = pulls[:, None] * np.subtract(graph.values[first], graph.values[second], dtype=float)
        np.add.at(by_value, first, pulls)
        np.add.at(by_value, second, -pulls)
    elif (power := LENGTHS[spec.length][1]) is not None:
        by_rows[first, second] = half = -by_length / graph.weights(first, second) ** power / 2
        by_rows[second, first] += half

    by_mass = _through_measures(graph, ends, by_measure)
    if spec.measure == "symmetric":
        by_rows[:, ends] += (by_mass := by_mass / 2).T
    by_rows[ends] += by_mass

    totals = attention.sum(axis=1, dtype=float)
    totals[totals == 0] = np.inf  # An empty row is replaced by a constant.
    by_rows -= (np.einsum("ij,ij->i", by_rows, attention) / totals)[:, None]
    return by_rows / totals[:, None], by_value


def _geometry_gradients(
    graph: TokenGraph, pairs: np.ndarray, rows: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients by the measures, which are in the pairs' `rows`, and by the edges' lengths."""
    graph.prepare(pairs, plans=True)
    by_measure, by_length = np.zeros((rows.max() + 1, graph.n)), np.zeros((graph.n, graph.n))
    for start in range(0, len(pairs), _PLANS_AT_ONCE):
        part = slice(start, start + _PLANS_AT_ONCE)
        plans = graph.solve(pairs[part], plans=True)
        by_cost = -upstream[part] / plans.distance
        np.add.at(by_measure, rows[part, 0], by_cost[:, None] * plans.potential)
        np.add.at(by_measure, rows[part, 1], -by_cost[:, None] * plans.potential)
        _add_flows(by_length, plans, by_cost)
        by_distance = -by_cost * plans.cost / plans.distance
        _add_flows(by_length, graph.shortest_paths(pairs[part]), by_distance)
    return by_measure, by_length


def _add_flows(by_length: np.ndarray, plans: Solutions, scale: np.ndarray) -> None:
    plan, node = np.nonzero(plans.flow)
    crossing = np.abs(plans.flow[plan, node])
    np.add.at(by_length, (node, plans.parent[plan, node]), scale[plan] * crossing)


def _through_measures(graph: TokenGraph, nodes: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    """From a gradient by these nodes' measures to one by their rows of A, or of W."""
    (measures, totals), own = graph.measures(nodes), (np.arange(len(nodes)), nodes)
    laziness, moved = graph.spec.laziness, measures[:, : graph.n]
    moved[own] -= laziness
    centred = (1 - laziness) * upstream - (upstream * moved).sum(axis=1, keepdims=True)
    if len(graph.support):
        (has_mass := graph.support[nodes])[own] = True
        centred *= has_mass
    return np.asarray(centred / np.where(totals > 0, totals, np.inf)[:, None])
