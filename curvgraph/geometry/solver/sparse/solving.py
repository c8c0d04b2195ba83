"""Solving one problem whose costs are known."""

from typing import Any

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    collect_subtrees,
    compute_potentials,
    put_in_order,
    route_supply,
)
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    below,
    larger,
    largest,
    load,
    padded,
    splat,
    store,
    where,
)
from curvgraph.geometry.solver.simplex import POTENTIAL_TOLERANCE, SLACK, optimise, pivot
from curvgraph.geometry.solver.sparse.first_trees import keep_tree, plant, replant
from curvgraph.geometry.solver.sparse.problems import Batch, Problem, Simplex
from curvgraph.geometry.solver.sparse.rough_matrix import approach_matrix, lanes_of

# A path that ties with the one through the source may come out shorter by a rounding error.
_TIE = 1 - 1e-14
# A directed problem's offset blurs the result. Beyond so many times that, it is taken off again.
_LARGEST_OFFSET = 1e3
_BLOCKS_WORTH_ROUNDING = 64


@kernel
def solve(batch: Batch, pair: int, problem: Problem, simplex: Simplex) -> bool:
    """Record the pair's distance and its cost. If it fails, the problem's own cost is left out."""
    givers, takers, width = problem.sizes[0], problem.sizes[1], padded(problem.sizes[1])
    batch.distances[pair] = distance = problem.costs[0]
    if batch.is_average or takers == 1:
        batch.costs[pair] = _average_cost(problem, givers, takers, width)
        return True
    batch.costs[pair], givers = _fold(batch.before.lengths, problem, givers, takers, width)
    problem.sizes[0], tree, n = givers, simplex.tree, givers + takers
    if givers == 1:
        batch.costs[pair] += _average_cost(problem, givers, takers, width)
        return True
    # The simplex may send mass either way. With this on every cost, no way back can pay.
    longest = _largest_cost(problem, givers, takers, width)
    offset = longest if batch.is_directed else 0.0
    count, mass = _connect(problem, simplex, givers, takers, width, offset)
    has_trees = len(batch.trees) > 0
    if has_trees and batch.trees[batch.tree_starts[pair]]:
        replant(batch, pair, problem, tree, givers, takers)
    else:
        plant(problem, tree, givers, takers, width)
    _set_rises(problem, tree, givers, takers, offset)
    size, budget = put_in_order(tree, n), batch.pivots_per_node * n
    if count > _BLOCKS_WORTH_ROUNDING and longest:
        approach_matrix(
            problem.costs, longest, offset, simplex.rounded, tree, givers, takers, size, budget
        )
    cost = optimise(simplex.blocks, count, tree, n, size, distance, budget) - offset * mass
    if offset > _LARGEST_OFFSET * max(cost, distance) and not np.isnan(cost):
        cost = _finish_without_offset(problem, tree, givers, takers, budget)
    if np.isnan(cost):
        return False
    batch.costs[pair] += cost
    if has_trees:
        keep_tree(batch, pair, problem, tree, givers, takers)
    return True


@step
def _set_rises(problem: Problem, tree: Tree, givers: int, takers: int, offset: float) -> None:
    """With the signs that they have if all mass goes from givers to takers."""
    for node in range(givers + takers):
        parent: Any = np.int64(tree.parent[node])
        place = (max(parent, node) - takers) * padded(takers) + min(parent, node)
        length = 0.0 if parent == node else problem.costs[np.uint64(place)] + offset
        tree.rise[node] = -length if node < takers else length


@step
def _finish_without_offset(
    problem: Problem, tree: Tree, givers: int, takers: int, budget: int
) -> float:
    """The plain simplex, which never reverses an edge. It is slow, but few pivots are left."""
    n, potential = givers + takers, tree.potential
    for _ in range(budget + 1):
        size = put_in_order(tree, n)
        route_supply(tree, n, size)
        _set_rises(problem, tree, givers, takers, 0.0)
        compute_potentials(tree, n, size)
        giver, taker = _most_profitable(problem, potential, givers, takers)
        if giver == taker:
            cost = 0.0
            for node in range(n):
                cost += tree.flow[node] * tree.rise[node]
            return cost
        collect_subtrees(tree, n, size)
        _set_rises(problem, tree, givers, takers, 1.0)  # An edge of no length would not resist.
        pivot(tree, n, INDEX(giver), INDEX(taker), 1.0, 0.0, potential, None)
    return np.nan


@step
def _most_profitable(
    problem: Problem, potential: np.ndarray, givers: int, takers: int
) -> tuple[int, int]:
    """The ends of an edge, as nodes of the tree. Both are 0 if no edge gains anything."""
    best, high, low = 0.0, 0, 0
    for giver in range(givers):
        own = potential[takers + giver] - POTENTIAL_TOLERANCE * abs(potential[takers + giver])
        for taker in range(takers):
            gain = own - potential[taker] - SLACK * problem.costs[giver * padded(takers) + taker]
            if gain > best:
                best, high, low = gain, takers + giver, taker
    return high, low


@step
def _average_cost(problem: Problem, givers: int, takers: int, width: int) -> float:
    total = mass = 0.0
    for giver in range(givers):
        own = 0.0
        for taker in range(takers):
            own += problem.costs[np.uint64(giver * width + taker)] * problem.demand[taker]
        total, mass = total + own * problem.supply[giver], mass + problem.supply[giver]
    return total / mass if mass else 0.0


@step
def _fold(
    lengths: np.ndarray, problem: Problem, givers: int, takers: int, width: int
) -> tuple[float, int]:
    """A giver whose every way leads through the source hands it its mass at once.

    Returns the cost of that, and how many givers are left. Most of a hub's neighbours go so.
    """
    cost, kept, costs = 0.0, 1, problem.costs
    for giver in range(1, givers):
        length, supply, shortcuts = lengths[problem.givers[giver]], problem.supply[giver], 0
        for first in range(0, width, WIDTH):
            own = load(costs, giver * width + first)
            through = (load(costs, first) + splat(length)) * splat(_TIE)
            shortcuts |= below(own, through) & lanes_of(first, takers)
            store(costs, kept * width + first, own)
        problem.givers[INDEX(kept)], problem.supply[INDEX(kept)] = problem.givers[giver], supply
        folded = supply * (shortcuts == 0)
        problem.supply[0] += folded
        cost, kept = cost + folded * length, kept + (shortcuts != 0)
    return cost, kept


@step
def _largest_cost(problem: Problem, givers: int, takers: int, width: int) -> float:
    most = splat(0.0)
    for giver in range(givers):
        for first in range(0, width, WIDTH):
            own = load(problem.costs, giver * width + first)
            most = larger(where(lanes_of(first, takers), own, most), most)
    return float(largest(most))


@step
def _connect(
    problem: Problem, simplex: Simplex, givers: int, takers: int, width: int, offset: float
) -> tuple[int, float]:
    """Hand the simplex its supplies and edges. Returns the number of blocks, and the mass to move.

    Blocks go diagonally, so that each stretch of them holds many givers and many takers.
    """
    blocks, count, mass = simplex.blocks, givers * (width // WIDTH), 0.0
    for taker in range(takers):
        simplex.tree.supply[taker] = -problem.demand[taker]
    for giver in range(givers):
        simplex.tree.supply[np.uint64(takers + giver)] = problem.supply[giver]
        mass += problem.supply[giver]
        last = giver * width + width - WIDTH
        own = load(problem.costs, last)
        store(problem.costs, last, where(lanes_of(width - WIDTH, takers), own, splat(np.inf)))
    for start in range(0, count, givers):
        first = start // givers * WIDTH
        for giver in range(givers):
            block = np.uint64(start + giver)
            blocks.node[block], blocks.first[block] = takers + giver, first
            lengths = load(problem.costs, giver * width + first) + splat(offset)
            store(blocks.limits, (start + giver) * WIDTH, lengths * splat(SLACK))
            first = first + WIDTH if first + WIDTH < width else 0
    return count, mass
