"""Cheap bounds on W1, from one pass over the difference Δ of two measures.

The distances from any node h are a dual potential, so |Σ Δ(a) d(h, a)| is a lower bound. Sending
all mass by way of h is a transport plan, so Σ |Δ(a)| d(h, a) is an upper bound.
"""

import numpy as np

from curvgraph.geometry.solver.distances import nearest_lengths
from curvgraph.geometry.solver.edges import Adjacency
from curvgraph.geometry.solver.jit import kernel, routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    add_product,
    in_lanes,
    load,
    magnitude,
    smaller,
    splat,
    store,
    summed,
)
from curvgraph.geometry.solver.transport import Ends

# This stands for the distance to another component, where Δ is 0.
_UNREACHABLE = 1e300


@routine
def path_bounds(ends: Ends, edges: Adjacency, pairs: np.ndarray, hub: int) -> np.ndarray:
    """Return for each pair a lower bound, an upper bound, and the cost of the first hops.

    The bounds are the best of those through the pair's two ends and the `hub`. The first hops take
    each node's share of Δ as far as its nearest neighbour. All three are divided by the pair's
    distance.
    """
    bounds = np.empty((len(pairs), 3))
    _bound_paths(ends, pairs, hub, nearest_lengths(edges), bounds)
    return bounds


@step
def _bound_paths(
    ends: Ends, pairs: np.ndarray, hub: int, nearest: np.ndarray, bounds: np.ndarray
) -> None:
    for row in range(len(pairs)):
        source, target = ends.row[pairs[row, 0]], ends.row[pairs[row, 1]]
        hub_row = ends.row[hub] if ends.distances[source, hub] < np.inf else source
        supply, demand = ends.measures[source], ends.measures[target]
        lower, upper = 0.0, np.inf
        for centre in (source, target, hub_row):
            signed_sum, absolute_sum = _weighted_sums(supply, demand, ends.distances[centre])
            lower, upper = max(lower, abs(signed_sum)), min(upper, absolute_sum)
        distance = ends.distances[source, pairs[row, 1]]
        bounds[row, 0], bounds[row, 1] = lower / distance, upper / distance
        bounds[row, 2] = _weighted_sums(supply, demand, nearest)[1] / distance


@step
def _weighted_sums(
    supply: np.ndarray, demand: np.ndarray, distances: np.ndarray
) -> tuple[float, float]:
    """Return Σ Δ·distance and Σ |Δ|·distance."""
    signed_sum = absolute_sum = splat(0.0)
    for k in range(0, len(supply), WIDTH):
        net, capped = (
            load(supply, k) - load(demand, k),
            smaller(load(distances, k), splat(_UNREACHABLE)),
        )
        signed_sum, absolute_sum = (
            add_product(signed_sum, net, capped),
            add_product(absolute_sum, magnitude(net), capped),
        )
    return summed(signed_sum), summed(absolute_sum)


def euclidean_bounds(measures: np.ndarray, points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return for each pair a lower and an upper bound on W1 under Euclidean distances.

    The lower bound is the distance between the two measures' means. The upper bound is the cost of
    sending all mass by way of the centre.
    """
    padded_points = in_lanes(points)
    _fill_means(measures, padded_points, means := np.zeros_like(padded_points))
    [radii] = in_lanes(np.linalg.norm(padded_points - means.mean(0), axis=1)[None])
    _costs_through_centre(measures, pairs, radii, upper := np.empty(len(pairs)))
    lower = np.linalg.norm(means[pairs[:, 0]] - means[pairs[:, 1]], axis=1)
    return np.column_stack([lower, upper])


@kernel
def _costs_through_centre(
    measures: np.ndarray, pairs: np.ndarray, radii: np.ndarray, costs: np.ndarray
) -> None:
    for row in range(len(pairs)):
        costs[row] = _weighted_sums(measures[pairs[row, 0]], measures[pairs[row, 1]], radii)[1]


@kernel
def _fill_means(measures: np.ndarray, points: np.ndarray, means: np.ndarray) -> None:
    """Add `measures @ points` to `means`. BLAS would start threads beside the solver's."""
    for query in range(len(points)):
        mean = means[query]
        for key in range(len(points)):
            weight = measures[query, key]
            if weight:
                for k in range(0, len(mean), WIDTH):
                    store(mean, k, add_product(load(mean, k), splat(weight), load(points[key], k)))
