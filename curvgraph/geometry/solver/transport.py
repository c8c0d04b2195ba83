"""Exact W1 distances between the measures of a graph's nodes."""

import warnings
from typing import NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree, put_in_order
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.network import Folded, Network, fold, new_folded
from curvgraph.geometry.solver.rough import Rough, new_rough, pivot_roughly
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, magnitude, splat, store, summed
from curvgraph.geometry.solver.simplex import optimise

PIVOTS_PER_NODE = 200
ROUGH_PIVOTS_PER_NODE = 8
_NO_GAPS = np.empty((0, 0))
_NO_PLANS = _NO_GAPS, np.empty((0, 0), np.int64), _NO_GAPS


class Solutions(NamedTuple):
    """The results, with a row for each pair. The last three are empty unless plans are wanted."""

    cost: np.ndarray
    distance: np.ndarray
    potential: np.ndarray
    parent: np.ndarray
    flow: np.ndarray


class Ends(NamedTuple):
    """What a transport problem needs of the nodes at its ends. Rows are padded to whole vectors."""

    row: np.ndarray  # each node's row in the two arrays below, or -1
    measures: np.ndarray
    distances: np.ndarray  # from the row's node to every node


def no_ends(n: int) -> Ends:
    return Ends(np.full(n, -1), np.empty((0, 0)), np.empty((0, 0)))


class _WarmStarts(NamedTuple):
    """For each target, the source and the optimal tree of the latest pair that had that target."""

    gaps: np.ndarray  # the distances between measures; without rows, no tree is remembered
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

    A pair starts from the tree of the pair before it if both have the same first node. Given the
    `gaps`, which are the distances between measures, it may instead start from an earlier pair with
    the same second node. A cost is NaN if its solve did not finish.

    `plans` needs a network in which nothing is folded. A row of the result then also holds the
    optimal potential of each node, and the optimal flow as a tree: the mass that each node sends to
    its parent. The parent is -1 for the root and for other components.
    """
    pair_count = len(pairs)
    shape = (pair_count, len(network.core))
    plan = (np.zeros(shape), np.full(shape, -1), np.zeros(shape)) if plans else _NO_PLANS
    solutions = Solutions(np.empty(pair_count), np.empty(pair_count), *plan)
    gaps = _NO_GAPS if gaps is None else gaps
    budgets = ROUGH_PIVOTS_PER_NODE * shape[1], PIVOTS_PER_NODE * shape[1]
    _allocate_and_solve(network, ends, np.ascontiguousarray(pairs), gaps, solutions, budgets)
    if plans and np.isnan(solutions.cost).any():
        raise unfinished()
    return solutions


@routine
def _allocate_and_solve(
    network: Network,
    ends: Ends,
    pairs: np.ndarray,
    gaps: np.ndarray,
    solutions: Solutions,
    budgets: tuple[int, int],
) -> None:
    """Fold the measures of the pairs' ends, allocate the solver's arrays, and solve the pairs."""
    n, folded_rows, folded_count = len(network.core), np.full(len(ends.row), -1), 0
    folded = new_folded(network, min(pairs.size, len(ends.measures)))
    scratch = aligned(ends.measures.shape[1])
    for node in pairs.flat:
        if folded_rows[node] < 0:
            fold(network, ends.measures[ends.row[node]], scratch, folded, folded_count)
            folded_rows[node], folded_count = folded_count, folded_count + 1
    trees_shape = (len(gaps), n)
    warm_starts = _WarmStarts(
        gaps, np.full(len(gaps), -1), np.empty(trees_shape, INDEX), np.empty(trees_shape)
    )
    rough = new_rough(network.blocks, network.edges.length, n)
    _solve_pairs(
        network,
        ends,
        pairs,
        folded,
        folded_rows,
        warm_starts,
        rough,
        new_tree(n),
        solutions,
        budgets,
    )


@step
def _solve_pairs(
    network: Network,
    ends: Ends,
    pairs: np.ndarray,
    folded: Folded,
    folded_rows: np.ndarray,
    warm_starts: _WarmStarts,
    rough: Rough,
    tree: Tree,
    solutions: Solutions,
    budgets: tuple[int, int],
) -> None:
    """Solve the pairs in turn, and fill in `solutions`.

    `folded_rows` has the row of each node's measure in `folded`. The two `budgets` limit the rough
    and the exact pivots. The source is the tree's root, so that potentials are small, and therefore
    precise, where the mass is large.
    """
    n, block_count, size, is_spanning = len(network.core), len(network.blocks.node), 0, False
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        distances, is_first = (
            ends.distances[ends.row[source]],
            not row or source != pairs[row - 1, 0],
        )
        if is_first:
            is_spanning = _plant_shortest_paths(network, distances, tree)
        is_warm_start = not is_first and _load_warm_start(
            warm_starts, tree, source, target, pairs[row - 1, 1]
        )
        if is_first or is_warm_start:
            size = _reroot(tree, n, network.anchor[source])
        twig_cost = _set_supply(folded, tree, folded_rows[source], folded_rows[target])
        pivot_roughly(network.blocks, rough, tree, n, size, budgets[0])
        cost = optimise(network.blocks, block_count, tree, n, size, distances[target], budgets[1])
        solutions.cost[row] = twig_cost + cost if is_spanning else np.nan
        solutions.distance[row] = distances[target]
        if len(warm_starts.gaps) and is_spanning:
            warm_starts.source[target] = source
            for node in range(n):
                warm_starts.parent[target, node] = tree.parent[node]
                warm_starts.rise[target, node] = tree.rise[node]
        for rank in range(size if len(solutions.flow) else 0):
            node = tree.order[rank]
            solutions.potential[row, node] = tree.potential[node]
            solutions.parent[row, node] = tree.parent[node]
            solutions.flow[row, node] = tree.flow[node]


@step
def _plant_shortest_paths(network: Network, distances: np.ndarray, tree: Tree) -> bool:
    """Make `tree` the source's shortest-path tree.

    Returns whether it spans the source's component, which only rounding can prevent.
    """
    edges, core_distances, roots = network.edges, tree.potential, 0
    for node in range(len(network.core)):
        core_distances[node] = distances[network.core[node]]
    for node in range(np.uint64(len(network.core))):
        shortest, best_edge = np.inf, np.uint64(0)
        for k in range(np.uint64(edges.start[node]), np.uint64(edges.stop[node])):
            through = core_distances[edges.other[k]] + edges.length[k]
            shortest, best_edge = (
                min(through, shortest),
                np.uint64(k) if through < shortest else best_edge,
            )
        # Each hop must come strictly closer, or rounding could close a loop.
        if shortest < np.inf and core_distances[edges.other[best_edge]] < core_distances[node]:
            tree.parent[node], tree.rise[node] = edges.other[best_edge], edges.length[best_edge]
        else:
            tree.parent[node], tree.rise[node] = node, 0.0
            roots += core_distances[node] < np.inf
    return roots == 1


@step
def _load_warm_start(
    warm_starts: _WarmStarts, tree: Tree, source: int, target: int, last_target: int
) -> bool:
    """Load the target's last optimal tree if its pair is more alike than the previous pair is.

    Returns whether the tree was loaded.
    """
    if not len(warm_starts.gaps) or warm_starts.source[target] < 0:
        return False
    if (
        warm_starts.gaps[source, warm_starts.source[target]]
        >= warm_starts.gaps[target, last_target]
    ):
        return False
    for node in range(warm_starts.parent.shape[1]):
        tree.parent[node], tree.rise[node] = (
            warm_starts.parent[target, node],
            warm_starts.rise[target, node],
        )
    return True


@step
def _reroot(tree: Tree, n: int, root: int) -> int:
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
    """Set each node's supply, and return the part of the cost that lies on the twigs."""
    masses, twigs, twig_cost = folded.masses, folded.twigs, splat(0.0)
    width = masses.shape[1]
    for k in range(0, width, WIDTH):
        store(tree.supply, k, load(masses, source * width + k) - load(masses, target * width + k))
    width = twigs.shape[1]
    for k in range(0, width, WIDTH):
        twig_cost = twig_cost + magnitude(
            load(twigs, source * width + k) - load(twigs, target * width + k)
        )
    return float(summed(twig_cost))


def solve_with_pot(supply: np.ndarray, demand: np.ndarray, costs: np.ndarray) -> float:
    """Solve one problem with the POT library, as a fallback for when the simplex gives up."""
    import ot  # POT is slow to import, and almost never needed.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cost, log = ot.emd2(supply, demand, np.ascontiguousarray(costs), numItermax=10**8, log=True)
    if log["warning"] is not None:
        raise unfinished()
    return float(cost)


def unfinished() -> CurvgraphError:
    """Return the error for a solve that did not converge."""
    return CurvgraphError(
        "A transport problem did not converge: raise min_weight, and please report it as a bug."
    )
