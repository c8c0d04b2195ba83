"""`edges="auto"`: a few edges, spread over the range of curvatures by cheap bounds.

Many edges are drawn uniformly and sorted by the curvature that their bounds predict. One is taken
from each of a few equal strata. So every edge has the same chance, and the chosen ones are a fair
sample without weights. The bounds of all the drawn edges then correct that sample's mean.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph, ValueGraph
from curvgraph.geometry.sampling import draw_pairs, salt_of
from curvgraph.geometry.solver.jit import routine, step

# A map with no more edges than this has them all solved.
FEW_EDGES = 256
# By the kind of length. The bounds are looser where all lengths are alike.
STRATA = {"inverse": 24, "values": 24, "log": 48, "hop": 64}
_DRAWN = 1024
# W1 is about this mix of the columns of `TokenGraph.bounds`, and of `ValueGraph.bounds`.
_PATH_MIX, _VALUE_MIX = np.array([0.25, 0.65, 0.1]), np.array([0.5, 0.5, 0.0])
# How firmly the regression holds to that mix, as a share of the prediction's variance.
_RIDGE = 0.1


class Strata(NamedTuple):
    """The chosen edges, and what predicts the transport cost per distance, W1 / d."""

    pairs: np.ndarray
    shares: np.ndarray  # what each counts for in the mean, beside 1 for the average edge
    predictors: np.ndarray  # a row for each, times its share
    expected: np.ndarray  # the mean of such rows over all drawn edges
    mix: np.ndarray

    def mean(self, curvature: np.ndarray) -> float:
        """The regression estimate of the map's mean curvature, from that of the chosen edges."""
        costs = (1 - curvature) * self.shares
        return 1 - _regress(costs, self.predictors, self.expected, self.mix)


def stratify(graph: TokenGraph, candidates: np.ndarray, key: tuple[int, ...]) -> Strata | None:
    """Choose among the edges of a symmetric mask. None if there are so few that all are solved."""
    total, count = int(np.count_nonzero(candidates)) // 2, STRATA[graph.spec.length]
    if total <= FEW_EDGES:
        return None
    drawn = min(total, _DRAWN) // count * count
    pairs, hashes = draw_pairs(candidates, False, total, drawn, salt_of(key))
    ratios, shares, mix = graph.bounds(pairs), np.ones(drawn), _PATH_MIX
    if isinstance(graph, ValueGraph):  # There an edge counts by its length, which is known too.
        ratios, mix = np.column_stack([ratios, shares]), _VALUE_MIX
        shares = (lengths := graph.distances[*pairs.T]) / lengths.mean()
    members = (ratios @ mix).argsort().reshape(count, -1)
    # By priority, so that a rounding error changes the choice only if it moves the chosen edge.
    chosen = members[np.arange(count), hashes[members].argmin(1)]
    chosen.sort()
    predictors = ratios[chosen] * shares[chosen, None]
    return Strata(pairs[chosen], shares[chosen], predictors, shares @ ratios / drawn, mix)


@routine
def _regress(
    costs: np.ndarray, predictors: np.ndarray, expected: np.ndarray, mix: np.ndarray
) -> float:
    """The cost at the `expected` predictors, by ridge regression with slopes held near `mix`."""
    count, size = predictors.shape
    centre, mean = np.zeros(size), 0.0
    for row in range(count):
        mean += costs[row] / count
        for a in range(size):
            centre[a] += predictors[row, a] / count
    # The normal equations for what is to be added to `mix`, with their right side as a last column.
    system, ridge = np.zeros((size, size + 1)), 1e-18
    for row in range(count):
        predicted = 0.0
        for a in range(size):
            predicted += (predictors[row, a] - centre[a]) * mix[a]
        ridge += _RIDGE * predicted**2
        for a in range(size):
            own = predictors[row, a] - centre[a]
            system[a, size] += own * (costs[row] - mean - predicted)
            for b in range(size):
                system[a, b] += own * (predictors[row, b] - centre[b])
    for a in range(size):
        system[a, a] += ridge
    _eliminate(system)
    for a in range(size):
        mean += (mix[a] + system[a, size] / system[a, a]) * (expected[a] - centre[a])
    return mean


@step
def _eliminate(system: np.ndarray) -> None:
    """Gauss and Jordan's method. A positive definite system needs no pivoting."""
    for a in range(len(system)):
        for b in range(len(system)):
            factor = 0.0 if a == b else system[b, a] / system[a, a]
            for column in range(system.shape[1]):
                system[b, column] -= factor * system[a, column]
