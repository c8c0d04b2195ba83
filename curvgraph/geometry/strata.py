"""`edges="auto"`: a few edges, spread over the range of curvatures by cheap bounds.

Many edges are drawn uniformly and sorted by the curvature that their bounds predict. One is taken
from each of a few equal strata. So every edge has the same chance, and the chosen ones are a fair
sample without weights. The bounds of all the drawn edges then correct that sample's mean.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.sampling import Candidates
from curvgraph.geometry.solver.jit import brief_routine, step

# A map with no more edges than this has them all solved.
FEW_EDGES = 256
# The number of strata for each kind of length. The bounds are looser where all lengths are alike.
STRATA = {"inverse": 24, "values": 24, "log": 48, "hop": 64}
# At most this many edges are drawn and given bounds.
MOST_DRAWN = 1024
# W1 is close to these weighted sums of the columns of `TokenGraph.bounds` and `ValueGraph.bounds`.
_PATH_MIX = np.array([0.25, 0.65, 0.1])
_VALUE_MIX = np.array([0.5, 0.5, 0.0])
_EQUAL_SHARES = np.ones(MOST_DRAWN)  # Making it for each map would hand the GIL over.
# The ridge holds the regression's slopes near that mix. It is a share of the prediction's variance.
_RIDGE = 0.1


class Strata(NamedTuple):
    """The chosen edges, and what predicts the transport cost per distance, W1 / d."""

    pairs: np.ndarray
    shares: np.ndarray  # each edge's weight in the mean, where the average edge has 1
    predictors: np.ndarray  # a row of bounds for each edge, times the edge's share
    expected: np.ndarray  # the mean of such rows over all drawn edges
    mix: np.ndarray  # the slopes that the regression starts from

    def mean(self, curvature: np.ndarray) -> float:
        """Estimate the map's mean curvature by regression, from that of the chosen edges."""
        costs = (1 - curvature) * self.shares
        return 1 - _regress(costs, self.predictors, self.expected, self.mix)


def stratify(graph: TokenGraph, candidates: Candidates) -> Strata | None:
    """Choose among the candidates. Return None if they are few enough to solve."""
    total = candidates.total
    strata_count = STRATA[graph.spec.length]
    if total <= FEW_EDGES:
        return None
    drawn_count = min(total, MOST_DRAWN) // strata_count * strata_count
    pairs, hashes = candidates.draw(drawn_count)
    bounds = graph.bounds(pairs)
    shares = _EQUAL_SHARES[:drawn_count]
    mix = _PATH_MIX
    if graph.spec.is_in_value_space:
        # In value space an edge counts by its length. That is known, so it is a predictor too.
        bounds = np.column_stack([bounds, np.ones(drawn_count)])
        lengths = graph.lengths(pairs)
        shares = lengths / lengths.mean()
        mix = _VALUE_MIX
    order = _predicted_costs(bounds, mix).argsort()
    chosen = _one_of_each(order.reshape(strata_count, -1), hashes)
    predictors = bounds[chosen] * shares[chosen, None]
    return Strata(pairs[chosen], shares[chosen], predictors, _mean_row(bounds, shares), mix)


@brief_routine
def _predicted_costs(bounds: np.ndarray, mix: np.ndarray) -> np.ndarray:
    costs = np.zeros(len(bounds))
    for edge in range(len(bounds)):
        for column in range(len(mix)):
            costs[edge] += bounds[edge, column] * mix[column]
    return costs


@brief_routine
def _one_of_each(strata: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return each stratum's edge of lowest priority, in the order of the edges.

    A rounding error then changes the choice only if it moves the chosen edge.
    """
    is_chosen = np.zeros(len(hashes), np.bool_)
    for members in strata:
        lowest = members[0]
        for edge in members:
            if hashes[edge] < hashes[lowest]:
                lowest = edge
        is_chosen[lowest] = True
    return np.flatnonzero(is_chosen)


@brief_routine
def _mean_row(bounds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    mean = np.zeros(bounds.shape[1])
    for edge in range(len(bounds)):
        for column in range(len(mean)):
            mean[column] += bounds[edge, column] * shares[edge] / len(bounds)
    return mean


@brief_routine
def _regress(
    costs: np.ndarray, predictors: np.ndarray, expected: np.ndarray, mix: np.ndarray
) -> float:
    """Predict the cost at the `expected` predictors, by ridge regression with slopes near `mix`."""
    count, size = predictors.shape
    centre, mean = np.zeros(size), 0.0
    for row in range(count):
        mean += costs[row] / count
        for a in range(size):
            centre[a] += predictors[row, a] / count
    # `system` holds the normal equations for a correction to `mix`. Its last column is their right
    # side.
    system, ridge = np.zeros((size, size + 1)), 1e-18
    for row in range(count):
        predicted = 0.0
        for a in range(size):
            predicted += (predictors[row, a] - centre[a]) * mix[a]
        ridge += _RIDGE * predicted**2
        for a in range(size):
            deviation = predictors[row, a] - centre[a]
            system[a, size] += deviation * (costs[row] - mean - predicted)
            for b in range(size):
                system[a, b] += deviation * (predictors[row, b] - centre[b])
    for a in range(size):
        system[a, a] += ridge
    _eliminate(system)
    for a in range(size):
        mean += (mix[a] + system[a, size] / system[a, a]) * (expected[a] - centre[a])
    return mean


@step
def _eliminate(system: np.ndarray) -> None:
    """Apply Gauss-Jordan elimination in place. A positive definite system needs no pivoting."""
    for a in range(len(system)):
        for b in range(len(system)):
            factor = 0.0 if a == b else system[b, a] / system[a, a]
            for column in range(system.shape[1]):
                system[b, column] -= factor * system[a, column]
