"""An attention map's row and column sums, and the probability measure of each token."""

from typing import Any

import numpy as np

from curvgraph.geometry.solver.edges import Weights, weight_of
from curvgraph.geometry.solver.jit import kernel, routine, step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, padded, splat, store, summed


@routine
def sums_of(attention: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of the rows, and those of the columns once the rows sum to 1, in float64."""
    n = len(attention)
    row_sums, column_sums, row = np.empty(n), aligned(padded(n)), aligned(padded(n))
    for i in range(n):
        for j in range(np.uint64(n)):
            row[j] = attention[i, j]
        row_sums[i] = _sum_of_row(row)
        scale = splat(1 / row_sums[i] if row_sums[i] else 0.0)
        for k in range(0, len(row), WIDTH):
            store(column_sums, k, load(column_sums, k) + load(row, k) * scale)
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
            mass[j] = weights.sent[node, j] * scale
        for j in range(n if is_symmetric else np.uint64(0)):
            mass[j] = weight_of(weights, node, j)
        self_mass = mass[node]
        for j in range(np.uint64(len(support))):
            mass[j] *= support[node, j]
        mass[node] = self_mass
        totals[row] = _normalise(mass, node, laziness)


@kernel
def spread_rows(
    weights: Weights,
    is_symmetric: bool,
    laziness: float,
    nodes: np.ndarray,
    measures: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Do what `spread_mass` does, from weights that hold only the rows and columns of `nodes`.

    The rows may stop early, and the columns be empty, if the attention left out is 0.
    """
    for row in range(len(nodes)):
        node, mass, sent = np.uint64(nodes[row]), measures[row], weights.sent[row]
        scale, node_least = weights.scale[node], weights.least[node]
        for j in range(np.uint64(len(mass))):
            mass[j] = 0.0
        for j in range(np.uint64(len(weights.received))):
            mass[j] = weights.received[j, row] * weights.scale[j]
        self_mass = sent[node] * scale
        for j in range(np.uint64(len(sent))):
            share = sent[j] * scale
            weight = (share + mass[j]) / 2
            is_edge = (weight > weights.min_weight) & (weight >= min(node_least, weights.least[j]))
            mass[j] = (weight if is_symmetric else share) if is_edge else 0.0
        mass[node] = self_mass
        totals[row] = _normalise(mass, node, laziness)


@step
def _normalise(mass: np.ndarray, node: Any, laziness: float) -> float:
    """Turn a node's masses into its measure, and return their sum."""
    total = _sum_of_row(mass)
    factor = (1 - laziness) / total if total else 0.0
    for j in range(np.uint64(len(mass))):
        mass[j] *= factor
    mass[node] += laziness if total else 1.0
    return total
