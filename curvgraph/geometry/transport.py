"""Exact W1 distances between the measures of a dense graph's nodes."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.basis import INDEX, Tree, new_tree, put_in_order
from curvgraph.geometry.jit import kernel, step
from curvgraph.geometry.lanes import WIDTH, load, padded, splat, summed
from curvgraph.geometry.network import Network
from curvgraph.geometry.simplex import optimise

PIVOTS_PER_NODE = 200
_PAIRS_PER_TASK = 1024


class Solutions(NamedTuple):
    """One row per pair. The last three have no rows when only costs are wanted."""

    cost: np.ndarray
    distance: np.ndarray
    potential: np.ndarray
    parent: np.ndarray
    flow: np.ndarray


def solve(network: Network, measures: np.ndarray, pairs: np.ndarray, plans: bool = False) -> Solutions:
    """Move the measure of each pair's first node to that of its second, which it must reach.

    Neighbouring pairs with the same first node are warm-started. With `plans`, a row of the
    result also holds the optimal potential of each node, and the optimal flow as a tree: the mass
    that each node sends to its parent, which is -1 for the root and for other components.
    """
    n, count = len(measures), len(pairs)
    shape = (count if plans else 0, n)
    distance = network.distances[pairs[:, 0], pairs[:, 1]]
    solutions = Solutions(np.empty(count), distance, np.zeros(shape), np.full(shape, -1), np.zeros(shape))
    measures, pairs = np.ascontiguousarray(measures), np.ascontiguousarray(pairs, INDEX)
    _solve_pairs(network, measures, pairs, new_tree(n), solutions, PIVOTS_PER_NODE * n)
    for row in np.flatnonzero(np.isnan(solutions.cost)):
        if plans:
            raise _unfinished()
        supply, demand = measures[pairs[row]]
        costs = network.distances[np.ix_(supply > 0, demand > 0)]
        solutions.cost[row] = solve_with_pot(supply[supply > 0], demand[demand > 0], costs)
    return solutions


@step
def _plant_shortest_paths(network: Network, tree: Tree, root: int) -> bool:
    """A first basis. Returns whether it spans the root's component, as only rounding can prevent."""
    strays = 0
    for node in range(len(network.hops)):
        parent = network.hops[node, root]
        tree.parent[node] = parent
        tree.rise[node] = network.lengths[node, parent] if parent != node else 0.0
        strays += (parent == node) & (network.distances[root, node] < np.inf)
    return strays == 1


@kernel
def _solve_pairs(
    network: Network,
    measures: np.ndarray,
    pairs: np.ndarray,
    tree: Tree,
    solutions: Solutions,
    budget: int,
) -> None:
    """The source is the root. Potentials are then small, and so precise, where the mass is large."""
    n, size, is_spanning = len(measures), 0, False
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        if row == 0 or source != pairs[row - 1, 0]:
            is_spanning = _plant_shortest_paths(network, tree, source)
            size = put_in_order(tree, n)
        for node in range(n):
            tree.supply[node] = measures[source, node] - measures[target, node]
        count, scale = len(network.blocks.node), solutions.distance[row]
        cost = optimise(network.blocks, count, tree, n, size, scale, budget)
        solutions.cost[row] = cost if is_spanning else np.nan
        for rank in range(size if len(solutions.flow) else 0):
            node = tree.order[rank]
            solutions.potential[row, node] = tree.potential[node]
            solutions.parent[row, node] = tree.parent[node]
            solutions.flow[row, node] = tree.flow[node]


def similar_order(measures: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Rank the nodes along a greedy tour of their measures, so that warm starts are close."""
    nearest = lengths.min(axis=1)
    points = np.zeros((len(measures), padded(len(measures))))
    points[:, : len(measures)] = np.sqrt(measures * np.where(nearest < np.inf, nearest, 0.0))
    rank = np.zeros(len(measures), np.int64)
    _tour(points, rank)
    return rank


@kernel
def _tour(points: np.ndarray, rank: np.ndarray) -> None:
    """It uses no BLAS, whose threads would change the rounding, and with it the tour."""
    n, node = len(points), 0
    for place in range(1, n):
        best, least = 0, np.inf
        for other in range(1, n):
            if not rank[other]:
                gap = _squared_gap(points, node, other)
                if gap < least or not best:
                    best, least = other, gap
        node, rank[best] = best, place


@step
def _squared_gap(points: np.ndarray, first: int, second: int) -> float:
    width, total = points.shape[1], splat(0.0)
    for start in range(0, width, WIDTH):
        gap = load(points, first * width + start) - load(points, second * width + start)
        total = total + gap * gap
    return float(summed(total))


def split_between_sources(sources: np.ndarray) -> list[slice]:
    """No warm start crosses these cuts, so the number of threads cannot change a single bit."""
    if len(sources) <= _PAIRS_PER_TASK:
        return [slice(None)]
    changes = np.flatnonzero(sources[1:] != sources[:-1]) + 1
    cuts = changes[np.diff(changes // _PAIRS_PER_TASK, prepend=0) > 0]
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sources)])]


def solve_with_pot(supply: np.ndarray, demand: np.ndarray, costs: np.ndarray) -> float:
    import ot  # Slow to import, and almost never needed.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cost, log = ot.emd2(supply, demand, np.ascontiguousarray(costs), numItermax=10**8, log=True)
    if log["warning"] is not None:
        raise _unfinished()
    return float(cost)


def _unfinished() -> CurvgraphError:
    return CurvgraphError(
        "A transport problem did not converge: raise min_weight, and please report the map as a bug."
    )
