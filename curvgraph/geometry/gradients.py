"""The gradient of curvature with respect to the attention and the values, for torch's autograd.

The gradient of W1 with respect to a measure is the optimal potential. With respect to an edge's
length, it is the mass that crosses the edge. The set of edges is held fixed. Where the optimum is
not unique, the result is a subgradient.

A variable named `by_x` holds the gradient with respect to x.
"""

from typing import Any

import numpy as np
import torch

from curvgraph.geometry.batches import Maps
from curvgraph.geometry.graph import LENGTHS, TokenGraph, ValueGraph, build_graph
from curvgraph.geometry.solver.jit import kernel, summing_step
from curvgraph.geometry.solver.transport import Solutions
from curvgraph.parallel import map_threads

NOT_HELD = -1  # the group of the queries whose sink mass a gradient may change
_PLANS_AT_ONCE = 1024
_LEAST_SINK_SLOPE = 1e-9  # Below this, every query gives the sink all of its attention, or none.


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attention: torch.Tensor,
        values: torch.Tensor | None,
        maps: Maps,
        places: np.ndarray,
        curvature: np.ndarray,
        held_groups: np.ndarray | None,
    ) -> torch.Tensor:
        ctx.save_for_backward(attention, values)
        ctx.problem = maps, places, held_groups
        dtype = torch.float32 if attention.device.type == "mps" else torch.float64
        return torch.from_numpy(curvature).to(dtype).to(attention.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # The plans are solved again here, because keeping them would take n³ numbers per map.
        attention, values = ctx.saved_tensors
        maps, places, held_groups = ctx.problem
        by_curvature = upstream.cpu().double().numpy()
        has_gradient = by_curvature != 0
        places, by_curvature = places[has_gradient], by_curvature[has_gradient]
        map_indices, token_pairs = places[:, 0], places[:, 1:]
        starts = np.searchsorted(map_indices, np.arange(len(maps.attention) + 1))
        is_float32 = maps.attention.dtype == np.float32
        by_attention = np.zeros(maps.attention.shape, np.float32 if is_float32 else float)
        largest = min(_largest_gradient(attention), float(np.finfo(by_attention.dtype).max))
        by_point = np.zeros(0 if maps.values is None else maps.values.shape)

        def differentiate(map_index: int) -> None:
            edge_rows = slice(starts[map_index], starts[map_index + 1])
            nodes, rows, points = maps.among_nodes(map_index)
            graph = build_graph(rows, maps.spec, points)
            pairs = nodes.searchsorted(token_pairs[edge_rows])
            by_rows, by_node_value = _map_gradients(graph, pairs, by_curvature[edge_rows])
            if held_groups is not None:
                _hold_sink(by_rows, rows, held_groups[map_index, nodes])
            _backward_through_normalising(
                by_rows,
                rows.astype(by_attention.dtype, copy=False),
                nodes,
                largest,
                by_attention[map_index],
            )
            if by_node_value is not None:
                by_point[map_index, nodes] = by_node_value

        map_threads(differentiate, np.unique(map_indices).tolist(), maps.threads)
        by_value = None
        if values is not None:
            limit = _largest_gradient(values)
            by_value = _as_tensor_like(by_point.clip(-limit, limit), values)
        return _as_tensor_like(by_attention, attention), by_value, None, None, None, None


def _largest_gradient(tensor: torch.Tensor) -> float:
    """A weight near 0 has a huge gradient, which must not overflow in half precision."""
    return torch.finfo(tensor.dtype).max / 4


def _as_tensor_like(gradient: np.ndarray, tensor: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(gradient).to(tensor.dtype).to(tensor.device).reshape(tensor.shape)


def attach_gradient(
    attention: Any,
    values: Any,
    maps: Maps,
    places: np.ndarray,
    curvature: np.ndarray,
    held_groups: np.ndarray | None = None,
) -> torch.Tensor:
    """Turn the result of `maps.curvatures` into a tensor that passes gradients back.

    The gradients go to `attention` and `values`, from which the maps were made. One of the two may
    be an array. `held_groups` (maps, n) numbers groups of queries: the gradient then leaves the
    sink mass of each group as it is, except that of the group `NOT_HELD`.
    """
    if values is not None:
        device = (attention if isinstance(attention, torch.Tensor) else values).device
        attention, values = _as_tensor(attention, device), _as_tensor(values, device)
        values = values.expand(*attention.shape[:-1], -1)
    with_gradient: torch.Tensor = _Curvature.apply(
        attention, values, maps, places, curvature, held_groups
    )
    return with_gradient


def _as_tensor(array: Any, device: torch.device) -> torch.Tensor:
    """Copy an array to the device. A tensor stays as it is, and where it is."""
    if isinstance(array, torch.Tensor):
        return array
    return torch.tensor(np.array(array, float)).to(device)


def _map_gradients(
    graph: TokenGraph, pairs: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Differentiate sum(upstream * curvature of pairs) by one normalised map and by its values."""
    spec = graph.spec
    ends, end_rows = np.unique(pairs, return_inverse=True)
    by_measure, by_length = _geometry_gradients(graph, pairs, end_rows.reshape(-1, 2), upstream)
    used_edges = np.flatnonzero(by_length != 0)
    first, second = np.divmod(used_edges, graph.n)
    by_length = by_length.ravel()[used_edges]

    by_rows = np.zeros((graph.n, graph.n))
    by_value = None
    if isinstance(graph, ValueGraph):
        by_value = np.zeros(graph.values.shape)
        distances = graph.distances[first, second]
        scale = by_length / np.where(distances > 0, distances, np.inf)
        pulls = scale[:, None] * np.subtract(graph.values[first], graph.values[second], dtype=float)
        np.add.at(by_value, first, pulls)
        np.add.at(by_value, second, -pulls)
    elif (power := LENGTHS[spec.length].derivative_power) is not None:
        # A weight is the mean of two entries of the map, so each gets half of its gradient.
        by_entry = -by_length / graph.weights(first, second) ** power / 2
        by_rows[first, second] = by_entry
        by_rows[second, first] += by_entry

    by_mass = _backward_through_measures(graph, ends, by_measure)
    if spec.measure == "symmetric":
        by_mass = by_mass / 2
        by_rows[:, ends] += by_mass.T
    by_rows[ends] += by_mass
    return by_rows, by_value


def _hold_sink(by_rows: np.ndarray, attention: np.ndarray, groups: np.ndarray) -> None:
    """Take from a gradient by the normalised rows the part that would change the sink mass.

    The sink is the token that a group of queries attends to most. Afterwards, adding one number to
    all their logits for that token has no gradient. Each of them alone may still move.
    """
    totals = attention.sum(1, dtype=float)
    scales = 1 / np.where(totals > 0, totals, np.inf)
    row_means = np.einsum("ij,ij->i", attention, by_rows) * scales
    for group in np.unique(groups[groups != NOT_HELD]):
        is_query = groups == group
        sink = np.argmax((scales * is_query).astype(attention.dtype) @ attention)
        shares = attention[:, sink] * scales * is_query
        sink_mass_slope = shares @ (1 - shares)
        if sink_mass_slope > _LEAST_SINK_SLOPE:
            by_rows[is_query, sink] -= shares @ (by_rows[:, sink] - row_means) / sink_mass_slope


@kernel
def _backward_through_normalising(
    by_rows: np.ndarray,
    attention: np.ndarray,
    nodes: np.ndarray,
    largest: float,
    by_map: np.ndarray,
) -> None:
    """Turn a gradient by the normalised rows into one by the `attention` among these nodes.

    It is written to the nodes' places in `by_map`, and no entry's size exceeds `largest`.
    """
    for row in range(len(nodes)):
        total, weighted_gradient = _row_sums(attention[row], by_rows[row])
        scale = 1 / total if total else 0.0  # An empty row is replaced by a constant.
        mean, by_entries = weighted_gradient * scale, by_map[nodes[row]]
        for column in range(np.uint64(len(nodes))):
            gradient = (by_rows[row, column] - mean) * scale
            by_entries[np.uint64(nodes[column])] = min(max(gradient, -largest), largest)


@summing_step
def _row_sums(attention: np.ndarray, by_row: np.ndarray) -> tuple[float, float]:
    total = weighted_gradient = 0.0
    for column in range(np.uint64(len(attention))):
        total += attention[column]
        weighted_gradient += attention[column] * by_row[column]
    return total, weighted_gradient


def _geometry_gradients(
    graph: TokenGraph, pairs: np.ndarray, rows: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients with respect to the measures and to the edges' lengths.

    `rows` gives each end of each pair its row in the first result.
    """
    graph.prepare(pairs, plans=True)
    by_measure = np.zeros((rows.max() + 1, graph.n))
    by_length = np.zeros((graph.n, graph.n))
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
    """Add to each edge the mass that crosses it in each plan, times that plan's `scale`."""
    plan, node = np.nonzero(plans.flow)
    crossing = np.abs(plans.flow[plan, node])
    np.add.at(by_length, (node, plans.parent[plan, node]), scale[plan] * crossing)


def _backward_through_measures(
    graph: TokenGraph, nodes: np.ndarray, upstream: np.ndarray
) -> np.ndarray:
    """Turn a gradient by these nodes' measures into one by their rows of A, or of W."""
    measures, totals = graph.measures(nodes)
    diagonal = np.arange(len(nodes)), nodes  # where each measure lies on its node itself
    laziness = graph.spec.laziness
    moved = measures[:, : graph.n]
    moved[diagonal] -= laziness
    centred = (1 - laziness) * upstream - (upstream * moved).sum(axis=1, keepdims=True)
    if len(graph.support):
        has_mass = graph.support[nodes]
        has_mass[diagonal] = True
        centred *= has_mass
    return np.asarray(centred / np.where(totals > 0, totals, np.inf)[:, None])
