"""Exact W1 distances between the measures of a dense graph's nodes."""

import warnings
from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree, put_in_order
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.network import Network, TokenGraph
from curvgraph.geometry.solver.simd import WIDTH, load, magnitude, splat, store, summed
from curvgraph.geometry.solver.simplex import optimise

PIVOTS_PER_NODE = 200


class Solutions(NamedTuple):
    """One row per pair. The last three have no rows when only costs are wanted."""

    cost: np.ndarray
    distance: np.ndarray
    potential: np.ndarray
    parent: np.ndarray
    flow: np.ndarray


class _Memory(NamedTuple):
    """The optimal tree of the latest pair with each target, and which pairs are alike."""

    gaps: np.ndarray  # it has no rows if nothing is to be remembered
    source: np.ndarray
    parent: np.ndarray


def solve(
    graph: TokenGraph,
    network: Network,
    pairs: np.ndarray,
    gaps: np.ndarray | None = None,
    plans: bool = False,
) -> Solutions:
    """Move the measure of each pair's first node to that of its second, which it must reach.

    A pair starts from the tree of the one before if both have the same first node. Given the `gaps`
    between measures, it may start from an earlier pair with the same second node.

    With `plans`, for which the network must be whole, a row of the result also holds the optimal
    potential of each node, and the optimal flow as a tree: the mass that each node sends to its
    parent, which is -1 for the root and for other components.
    """
    n, count = len(network.hops), len(pairs)
    shape = (count if plans else 0, n)
    distance = graph.distances[pairs[:, 0], pairs[:, 1]]
    solutions = Solutions(
        np.empty(count), distance, np.zeros(shape), np.full(shape, -1), np.zeros(shape)
    )
    gaps = np.empty((0, 0)) if gaps is None else gaps
    memory = _Memory(gaps, np.full(len(gaps), -1), np.empty((len(gaps), n), INDEX))
    ends = np.ascontiguousarray(pairs, INDEX)
    _solve_pairs(network, ends, memory, new_tree(n), solutions, PIVOTS_PER_NODE * n)
    for row in np.flatnonzero(np.isnan(solutions.cost)):
        if plans:
            raise unfinished()
        supply, demand = graph.measures[pairs[row]]
        costs = graph.distances[np.ix_(supply > 0, demand > 0)]
        solutions.cost[row] = solve_with_pot(supply[supply > 0], demand[demand > 0], costs)
    return solutions


@kernel
def _solve_pairs(
    network: Network,
    pairs: np.ndarray,
    memory: _Memory,
    tree: Tree,
    solutions: Solutions,
    budget: int,
) -> None:
    """The source is the root. Potentials are then small, and so precise, where mass is large."""
    n, count, size, is_spanning = len(network.hops), len(network.blocks.node), 0, False
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        root, is_first = network.anchor[source], row == 0 or source != pairs[row - 1, 0]
        if is_first:
            is_spanning = _plant_shortest_paths(network, tree, root)
        is_recalled = not is_first and _recall(
            network, memory, tree, source, target, pairs[row - 1, 1]
        )
        if is_first or is_recalled:
            size = _hang_from(network, tree, root)
        twigs = _set_supply(network, tree, source, target)
        cost = optimise(network.blocks, count, tree, n, size, solutions.distance[row], budget)
        solutions.cost[row] = twigs + cost if is_spanning else np.nan
        if len(memory.gaps) and is_spanning:
            memory.source[target] = source
            for node in range(n):
                memory.parent[target, node] = tree.parent[node]
        for rank in range(size if len(solutions.flow) else 0):
            node = tree.order[rank]
            solutions.potential[row, node] = tree.potential[node]
            solutions.parent[row, node] = tree.parent[node]
            solutions.flow[row, node] = tree.flow[node]


@step
def _plant_shortest_paths(network: Network, tree: Tree, root: int) -> bool:
    """Returns whether the tree spans the root's component, as only rounding can prevent."""
    strays = 0
    for node in range(len(network.hops)):
        tree.parent[node] = network.hops[node, root]
        strays += (tree.parent[node] == node) & (network.distances[root, node] < np.inf)
    return strays == 1


@step
def _recall(
    network: Network, memory: _Memory, tree: Tree, source: int, target: int, last_target: int
) -> bool:
    """Warm-start from the target's last optimal tree, if that is the closer of two starts."""
    if not len(memory.gaps) or memory.source[target] < 0:
        return False
    if memory.gaps[source, memory.source[target]] >= memory.gaps[target, last_target]:
        return False
    for node in range(len(network.hops)):
        tree.parent[node] = memory.parent[target, node]
    return True


@step
def _hang_from(network: Network, tree: Tree, root: int) -> int:
    """Re-root the tree: reverse the path to the old root, and order the nodes again."""
    below = node = INDEX(root)
    while tree.parent[node] != node:
        above = tree.parent[node]
        tree.parent[node], below, node = below, node, above
    tree.parent[node] = below
    for other in range(len(network.hops)):
        parent = tree.parent[other]
        tree.rise[other] = network.lengths[other, parent] if parent != other else 0.0
    return put_in_order(tree, len(network.hops))


@step
def _set_supply(network: Network, tree: Tree, source: int, target: int) -> float:
    """Set each node's supply, and return the part of the cost that lies on folded trees."""
    masses, twigs, total = network.masses, network.twigs, splat(0.0)
    width = masses.shape[1]
    for k in range(0, width, WIDTH):
        store(tree.supply, k, load(masses, source * width + k) - load(masses, target * width + k))
    width = twigs.shape[1]
    for k in range(0, width, WIDTH):
        total = total + magnitude(load(twigs, source * width + k) - load(twigs, target * width + k))
    return float(summed(total))


def solve_with_pot(supply: np.ndarray, demand: np.ndarray, costs: np.ndarray) -> float:
    import ot  # Slow to import, and almost never needed.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cost, log = ot.emd2(supply, demand, np.ascontiguousarray(costs), numItermax=10**8, log=True)
    if log["warning"] is not None:
        raise unfinished()
    return float(cost)


def unfinished() -> CurvgraphError:
    return CurvgraphError(
        "A transport problem did not converge: raise min_weight, and please report it as a bug."
    )
