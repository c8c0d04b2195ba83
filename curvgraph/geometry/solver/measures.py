"""An attention map's row and column sums, and the probability measure of each token."""

import numpy as np

from curvgraph.geometry.solver.edges import Weights, weight_of
from curvgraph.geometry.solver.jit import kernel, routine, step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, padded, splat, store, summed


@routine
def sums_of(attention: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of the rows and the sums of the columns, in float64."""
    n = len(attention)
    row_sums, column_sums, row = np.empty(n), aligned(padded(n)), aligned(padded(n))
    for i in range(n):
        for j in range(np.uint64(n)):
            row[j] = attention[i, j]
        for k in range(0, len(row), WIDTH):
            store(column_sums, k, load(column_sums, k) + load(row, k))
        row_sums[i] = _sum_of_row(row)
    return row_sums, column_sums[:n]


@step
def _sum_of_row(row: np.ndarray) -> float:
    total = splat(0.0)
    for k in range(0, len(row), WIDTH):
        total = total + load(row, k)
    return float(summed(total))


@kernel
def spread_mass(
    weights: Weights,
    support: np.ndarray,
    is_symmetric: bool,
    laziness: float,
    nodes: np.ndarray,
    measures: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill in each node's measure, and in `totals` its mass before it was renormalised.

    The mass lies on the node itself and its neighbours in `support`, or on all nodes if `support`
    is empty. Each measure is padded to whole vectors.
    """
    n = np.uint64(len(weights.scale))
    for row in range(len(nodes)):
        node, mass = np.uint64(nodes[row]), measures[row]
        store(mass, len(mass) - WIDTH, splat(0.0))
        scale = weights.scale[node]
        for j in range(n):
            mass[j] = weights.attention[node, j] * scale
        for j in range(n if is_symmetric else np.uint64(0)):
            mass[j] = weight_of(weights, node, j)
        self_mass = mass[node]
        for j in range(np.uint64(len(support))):
            mass[j] *= support[node, j]
        mass[node] = self_mass
        totals[row] = total = _sum_of_row(mass)
        for j in range(n if total else np.uint64(0)):
            mass[j] = mass[j] / total * (1 - laziness)
        mass[node] += laziness if total else 1.0
