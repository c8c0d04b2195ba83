"""`edges="auto"`: a few edges, spread over the range of curvatures by cheap bounds.

Many edges are drawn uniformly and sorted by the curvature that their bounds predict. One is taken
from each of a few equal strata. So every edge has the same chance, and the chosen ones are a fair
sample without weights. The bounds of all the drawn edges then correct that sample's mean.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.graph import TokenGraph, ValueGraph
from curvgraph.geometry.sampling import draw_pairs

# A map with no more edges than this has them all solved.
FEW_EDGES = 256
# By the kind of length. The bounds are looser where all lengths are alike.
STRATA = {"inverse": 16, "values": 16, "log": 32, "hop": 64}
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
        costs, centre = (1 - curvature) * self.shares, self.predictors.mean(0)
        centred = self.predictors - centre
        products = centred.T @ centred
        ridge = _RIDGE * (self.mix @ products @ self.mix) + 1e-18 * len(costs)
        errors = costs - costs.mean() - centred @ self.mix
        slopes = np.linalg.solve(products + ridge * np.eye(len(centre)), errors @ centred)
        return float(1 - costs.mean() - (self.mix + slopes) @ (self.expected - centre))


def stratify(graph: TokenGraph, candidates: np.ndarray, key: tuple[int, ...]) -> Strata | None:
    """Choose among the edges of a symmetric mask. None if there are so few that all are solved."""
    total, count = int(np.count_nonzero(candidates)) // 2, STRATA[graph.spec.length]
    if total <= FEW_EDGES:
        return None
    pairs, hashes = draw_pairs(candidates, min(total, _DRAWN) // count * count, key)
    ratios, shares, mix = graph.bounds(pairs), np.ones(len(pairs)), _PATH_MIX
    if isinstance(graph, ValueGraph):  # There an edge counts by its length, which is known too.
        ratios, lengths, mix = (
            np.column_stack([ratios, shares]),
            graph.distances[*pairs.T],
            _VALUE_MIX,
        )
        shares = lengths / lengths.mean()
    members = np.argsort(ratios @ mix).reshape(count, -1)
    # By priority, so that a rounding error changes the choice only if it moves the chosen edge.
    chosen = np.sort(members[np.arange(count), hashes[members].argmin(1)])
    predictors = ratios[chosen] * shares[chosen, None]
    return Strata(pairs[chosen], shares[chosen], predictors, shares @ ratios / len(pairs), mix)
