"""Exact W1 distances between the measures of a graph's nodes."""

import warnings
from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree, put_in_order
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.network import Folded, Network, fold, new_folded
from curvgraph.geometry.solver.rough import Rough, approach, new_rough
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, magnitude, splat, store, summed
from curvgraph.geometry.solver.simplex import optimise

PIVOTS_PER_NODE = 200
ROUGH_PIVOTS_PER_NODE = 8
_NO_GAPS = np.empty((0, 0))
_NO_PLANS = _NO_GAPS, np.empty((0, 0), np.int64), _NO_GAPS


class Solutions(NamedTuple):
    """One row per pair. The last three have no rows when only costs are wanted."""

    cost: np.ndarray
    distance: np.ndarray
    potential: np.ndarray
    parent: np.ndarray
    flow: np.ndarray


class Ends(NamedTuple):
    """What a transport problem needs of the nodes at its ends. Rows are padded to whole vectors."""

    row: np.ndarray  # for each node of the graph, or -1
    measures: np.ndarray
    distances: np.ndarray  # to every node


class _Memory(NamedTuple):
    """The optimal tree of the latest pair with each target, and which pairs are alike."""

    gaps: np.ndarray  # it has no rows if nothing is to be remembered
    source: np.ndarray
    parent: np.ndarray
    rise: np.ndarray


def solve(
    network: Network,
    ends: Ends,
    pairs: np.ndarray,
    gaps: np.ndarray | None = None,
    plans: bool = False,
) -> Solutions:
    """Move the measure of each pair's first node to that of its second, which it must reach.

    A pair starts from the tree of the one before if both have the same first node. Given the `gaps`
    between measures, it may start from an earlier pair with the same second node. A cost is NaN if
    its solve did not finish.

    With `plans`, for which the network must be whole, a row of the result also holds the optimal
    potential of each node, and the optimal flow as a tree: the mass that each node sends to its
    parent, which is -1 for the root and for other components.
    """
    count = len(pairs)
    shape = (count, len(network.core))
    plan = (np.zeros(shape), np.full(shape, -1), np.zeros(shape)) if plans else _NO_PLANS
    solutions = Solutions(np.empty(count), np.empty(count), *plan)
    gaps = _NO_GAPS if gaps is None else gaps
    budgets = ROUGH_PIVOTS_PER_NODE * shape[1], PIVOTS_PER_NODE * shape[1]
    _solve(network, ends, np.ascontiguousarray(pairs), gaps, solutions, budgets)
    if plans and np.isnan(solutions.cost).any():
        raise unfinished()
    return solutions


@routine
def _solve(
    network: Network,
    ends: Ends,
    pairs: np.ndarray,
    gaps: np.ndarray,
    solutions: Solutions,
    budgets: tuple[int, int],
) -> None:
    n, places, count = len(network.core), np.full(len(ends.row), -1), 0
    folded = new_folded(network, min(pairs.size, len(ends.measures)))
    mass = aligned(ends.measures.shape[1])
    for node in pairs.flat:
        if places[node] < 0:
            fold(network, ends.measures[ends.row[node]], mass, folded, count)
            places[node], count = count, count + 1
    trees = (len(gaps), n)
    memory = _Memory(gaps, np.full(len(gaps), -1), np.empty(trees, INDEX), np.empty(trees))
    rough = new_rough(network.blocks, network.edges.length, n)
    _solve_pairs(
        network, ends, pairs, folded, places, memory, rough, new_tree(n), solutions, budgets
    )


@step
def _solve_pairs(
    network: Network,
    ends: Ends,
    pairs: np.ndarray,
    folded: Folded,
    places: np.ndarray,
    memory: _Memory,
    rough: Rough,
    tree: Tree,
    solutions: Solutions,
    budgets: tuple[int, int],
) -> None:
    """`places` has the row of each node's measure in `folded`. `budgets` limit the rough and
    the exact pivots.

    The source is the root. Potentials are then small, and so precise, where mass is large.
    """
    n, count, size, is_spanning = len(network.core), len(network.blocks.node), 0, False
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        distances, is_first = (
            ends.distances[ends.row[source]],
            not row or source != pairs[row - 1, 0],
        )
        if is_first:
            is_spanning = _plant_shortest_paths(network, distances, tree)
        is_recalled = not is_first and _recall(memory, tree, source, target, pairs[row - 1, 1])
        if is_first or is_recalled:
            size = _hang_from(tree, n, network.anchor[source])
        twigs = _set_supply(folded, tree, places[source], places[target])
        approach(network.blocks, rough, tree, n, size, budgets[0])
        cost = optimise(network.blocks, count, tree, n, size, distances[target], budgets[1])
        solutions.cost[row] = twigs + cost if is_spanning else np.nan
        solutions.distance[row] = distances[target]
        if len(memory.gaps) and is_spanning:
            memory.source[target] = source
            for node in range(n):
                memory.parent[target, node] = tree.parent[node]
                memory.rise[target, node] = tree.rise[node]
        for rank in range(size if len(solutions.flow) else 0):
            node = tree.order[rank]
            solutions.potential[row, node] = tree.potential[node]
            solutions.parent[row, node] = tree.parent[node]
            solutions.flow[row, node] = tree.flow[node]


@step
def _plant_shortest_paths(network: Network, distances: np.ndarray, tree: Tree) -> bool:
    """Returns whether the tree spans the source's component, as only rounding can prevent."""
    edges, reach, roots = network.edges, tree.potential, 0
    for node in range(len(network.core)):
        reach[node] = distances[network.core[node]]
    for node in range(np.uint64(len(network.core))):
        best, chosen = np.inf, np.uint64(0)
        for k in range(np.uint64(edges.start[node]), np.uint64(edges.stop[node])):
            through = reach[edges.other[k]] + edges.length[k]
            best, chosen = min(through, best), np.uint64(k) if through < best else chosen
        # Each hop must come strictly closer, or rounding could close a loop.
        if best < np.inf and reach[edges.other[chosen]] < reach[node]:
            tree.parent[node], tree.rise[node] = edges.other[chosen], edges.length[chosen]
        else:
            tree.parent[node], tree.rise[node] = node, 0.0
            roots += reach[node] < np.inf
    return roots == 1


@step
def _recall(memory: _Memory, tree: Tree, source: int, target: int, last_target: int) -> bool:
    """Warm-start from the target's last optimal tree, if that is the closer of two starts."""
    if not len(memory.gaps) or memory.source[target] < 0:
        return False
    if memory.gaps[source, memory.source[target]] >= memory.gaps[target, last_target]:
        return False
    for node in range(memory.parent.shape[1]):
        tree.parent[node], tree.rise[node] = memory.parent[target, node], memory.rise[target, node]
    return True


@step
def _hang_from(tree: Tree, n: int, root: int) -> int:
    """Re-root the tree: reverse the path to the old root, and order the nodes again."""
    below = node = INDEX(root)
    rise = 0.0
    while tree.parent[node] != node:
        above = tree.parent[node]
        tree.rise[node], rise = rise, tree.rise[node]
        tree.parent[node], below, node = below, node, above
    tree.parent[node], tree.rise[node] = below, rise
    return put_in_order(tree, n)


@step
def _set_supply(folded: Folded, tree: Tree, source: int, target: int) -> float:
    """Set each node's supply, and return the part of the cost that lies on folded trees."""
    masses, twigs, total = folded.masses, folded.twigs, splat(0.0)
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
