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
    padded,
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


@routine
def landmark_bounds(
    measures: np.ndarray,
    rows: np.ndarray,
    pairs: np.ndarray,
    lengths: np.ndarray,
    from_landmarks: np.ndarray,
    nearest: np.ndarray,
) -> np.ndarray:
    """Return what `path_bounds` does, without any distances but those from a few landmarks.

    `rows` has each end's row in `measures`. A pair's distance is taken to be the least of its own
    length and the detours through the landmarks, so the results only approximate bounds on W1 / d.
    """
    bounds = np.empty((len(pairs), 3))
    for pair in range(len(pairs)):
        supply, demand = measures[rows[pair, 0]], measures[rows[pair, 1]]
        stop = len(supply)
        while stop and supply[stop - 1] == demand[stop - 1]:  # A causal row ends early.
            stop -= 1
        supply = supply[: padded(stop)]
        _, first_hops = _weighted_sums(supply, demand, nearest)
        lower, upper, distance = 0.0, np.inf, lengths[pair]
        for distances in from_landmarks:
            detour = distances[pairs[pair, 0]] + distances[pairs[pair, 1]]
            if detour < np.inf:
                signed_sum, absolute_sum = _weighted_sums(supply, demand, distances)
                lower, upper = max(lower, abs(signed_sum)), min(upper, absolute_sum)
                distance = min(distance, detour)
        if upper == np.inf:  # The pair's component has no landmark.
            lower = upper = first_hops
        bounds[pair, 0], bounds[pair, 1] = lower / distance, upper / distance
        bounds[pair, 2] = first_hops / distance
    return bounds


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


def means_of(measures: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the mean of the points under each measure."""
    padded_points = in_lanes(points)
    _fill_means(measures, padded_points, means := np.zeros((len(measures), padded_points.shape[1])))
    return means[:, : points.shape[1]]


def radii_of(points: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return each point's distance from the centre of the means, padded to whole vectors."""
    [radii] = in_lanes(np.linalg.norm(points - means.mean(0), axis=1)[None])
    return np.asarray(radii)


def euclidean_bounds(
    measures: np.ndarray, rows: np.ndarray, radii: np.ndarray, means: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Return for each pair a lower and an upper bound on W1 under Euclidean distances.

    `rows` has each end's row in `measures`, and `means` the mean of every node's measure. The lower
    bound is the distance between two means. The upper bound is the cost of sending all mass by way
    of the centre, from which the points are as far as their `radii`.
    """
    _costs_through_centre(measures, rows, radii, upper := np.empty(len(pairs)))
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
    for query in range(len(measures)):
        mean = means[query]
        for key in range(len(points)):
            weight = measures[query, key]
            if weight:
                for k in range(0, len(mean), WIDTH):
                    store(mean, k, add_product(load(mean, k), splat(weight), load(points[key], k)))
