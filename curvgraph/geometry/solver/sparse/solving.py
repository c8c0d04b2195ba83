"""Solving one problem whose costs are known."""

from typing import Any

import numpy as np

from curvgraph.geometry.solver import transport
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
from curvgraph.geometry.solver.sparse.first_trees import plant_greedy_tree, restore_tree, save_tree
from curvgraph.geometry.solver.sparse.problems import TIE, Batch, Problem, Simplex
from curvgraph.geometry.solver.sparse.rough_matrix import pivot_matrix_roughly, taker_lanes

# A directed problem's offset blurs the result. If it is more than this many times the result, the
# solve is finished without it.
_MAX_OFFSET_RATIO = 1e3
_BLOCKS_WORTH_ROUNDING = 64


@kernel
def solve(batch: Batch, pair: int, problem: Problem, simplex: Simplex) -> bool:
    """Record the pair's distance and cost, and return whether the solve finished.

    If it did not, the recorded cost covers only the folded givers, and the caller must add the
    rest.
    """
    givers, takers, width = problem.sizes[0], problem.sizes[1], padded(problem.sizes[1])
    batch.distances[pair] = distance = problem.costs[0]
    if batch.is_average or takers == 1:
        batch.costs[pair] = _average_cost(problem, givers, takers, width)
        return True
    batch.costs[pair], givers = _fold_givers(batch.before.lengths, problem, givers, takers, width)
    problem.sizes[0], tree = givers, simplex.tree
    if givers == 1:
        batch.costs[pair] += _average_cost(problem, givers, takers, width)
        return True
    has_trees = len(batch.trees) > 0
    longest = _largest_cost(problem, givers, takers, width)
    # The simplex may send mass either way. With the longest cost added to all, no way back can pay.
    offset = longest if batch.is_directed else 0.0
    mass = _fill_simplex(problem, simplex, givers, takers, width, offset)
    if has_trees and batch.trees[batch.tree_starts[pair]]:
        restore_tree(batch, pair, problem, tree, givers, takers)
    else:
        plant_greedy_tree(problem, tree, givers, takers, width)
    budget = batch.pivots_per_node * (givers + takers)
    cost = _optimise_tree(problem, simplex, longest, offset, mass, distance, budget)
    if np.isnan(cost):
        return False
    batch.costs[pair] += cost
    if has_trees:
        save_tree(batch, pair, problem, tree, givers, takers)
    return True


def finish_with_pot(batch: Batch, pair: int, problem: Problem) -> None:
    """Add the cost of a problem that the simplex has given up on."""
    givers, takers = problem.sizes
    matrix = problem.costs[: givers * padded(takers)].reshape(givers, -1)[:, :takers]
    supply, demand = problem.supply[:givers], problem.demand[:takers]
    if (mass := supply.sum()) and demand.any():
        shares = supply / mass, demand / demand.sum()
        batch.costs[pair] += mass * transport.solve_with_pot(*shares, matrix)


@kernel
def solve_for_plan(problem: Problem, simplex: Simplex, budget: int, plan: np.ndarray) -> bool:
    """Write an optimal plan into a matrix of zeros, and return whether the solve finished."""
    (givers, takers), tree = plan.shape, simplex.tree
    longest = _largest_cost(problem, givers, takers, padded(takers))
    # A plan sends no mass back, so the offset is needed in an undirected graph too.
    mass = _fill_simplex(problem, simplex, givers, takers, padded(takers), longest)
    plant_greedy_tree(problem, tree, givers, takers, padded(takers))
    if np.isnan(_optimise_tree(problem, simplex, longest, longest, mass, problem.costs[0], budget)):
        return False
    for node in range(givers + takers):
        parent = np.int64(tree.parent[node])
        if node < takers:
            plan[parent - takers, node] = max(-tree.flow[node], 0.0)
        elif parent != node:
            plan[node - takers, parent] = max(tree.flow[node], 0.0)
    return True


@step
def _optimise_tree(
    problem: Problem,
    simplex: Simplex,
    longest: float,
    offset: float,
    mass: float,
    distance: float,
    budget: int,
) -> float:
    """Pivot from the first tree to an optimal one. Return its cost, or NaN if pivots run out."""
    givers, takers, tree = problem.sizes[0], problem.sizes[1], simplex.tree
    n, block_count = givers + takers, givers * (padded(takers) // WIDTH)
    _set_rises(problem, tree, givers, takers, offset)
    size = put_in_order(tree, n)
    if block_count > _BLOCKS_WORTH_ROUNDING and longest:
        pivot_matrix_roughly(
            problem.costs, longest, offset, simplex.rounded, tree, givers, takers, size, budget
        )
    cost = optimise(simplex.blocks, block_count, tree, n, size, distance, budget) - offset * mass
    if offset > _MAX_OFFSET_RATIO * max(cost, distance) and not np.isnan(cost):
        return _finish_without_offset(problem, tree, givers, takers, budget)
    return cost


@step
def _set_rises(problem: Problem, tree: Tree, givers: int, takers: int, offset: float) -> None:
    """Set the tree's rises, signed as if all mass went from givers to takers."""
    for node in range(givers + takers):
        parent: Any = np.int64(tree.parent[node])
        cost_index = (max(parent, node) - takers) * padded(takers) + min(parent, node)
        length = 0.0 if parent == node else problem.costs[np.uint64(cost_index)] + offset
        tree.rise[node] = -length if node < takers else length


@step
def _finish_without_offset(
    problem: Problem, tree: Tree, givers: int, takers: int, budget: int
) -> float:
    """Finish with the plain simplex, which never reverses an edge, and return the cost.

    That simplex is slow, but few pivots are left.
    """
    n, potential = givers + takers, tree.potential
    for _ in range(budget + 1):
        size = put_in_order(tree, n)
        route_supply(tree, n, size)
        _set_rises(problem, tree, givers, takers, 0.0)
        compute_potentials(tree, n, size)
        giver, taker = _most_profitable_edge(problem, potential, givers, takers)
        if giver == taker:
            cost = 0.0
            for node in range(n):
                cost += tree.flow[node] * tree.rise[node]
            return cost
        collect_subtrees(tree, n, size)
        # The offset is there because an edge of length 0 would not oppose the flow.
        _set_rises(problem, tree, givers, takers, 1.0)
        pivot(tree, n, INDEX(giver), INDEX(taker), 1.0, 0.0, potential, None)
    return np.nan


@step
def _most_profitable_edge(
    problem: Problem, potential: np.ndarray, givers: int, takers: int
) -> tuple[int, int]:
    """Return the best edge's ends as nodes of the tree. Both are 0 if no edge gains anything."""
    best_gain, high, low = 0.0, 0, 0
    for giver in range(givers):
        giver_potential = potential[takers + giver] - POTENTIAL_TOLERANCE * abs(
            potential[takers + giver]
        )
        for taker in range(takers):
            gain = (
                giver_potential
                - potential[taker]
                - SLACK * problem.costs[giver * padded(takers) + taker]
            )
            if gain > best_gain:
                best_gain, high, low = gain, takers + giver, taker
    return high, low


@step
def _average_cost(problem: Problem, givers: int, takers: int, width: int) -> float:
    """Return the cost of spreading each giver's mass over the takers in proportion to demand."""
    total = mass = 0.0
    for giver in range(givers):
        giver_cost = 0.0
        for taker in range(takers):
            giver_cost += problem.costs[np.uint64(giver * width + taker)] * problem.demand[taker]
        total, mass = total + giver_cost * problem.supply[giver], mass + problem.supply[giver]
    return total / mass if mass else 0.0


@step
def _fold_givers(
    lengths: np.ndarray, problem: Problem, givers: int, takers: int, width: int
) -> tuple[float, int]:
    """Merge into the source each giver whose shortest paths to all takers lead through it.

    Returns the cost of moving that mass, and how many givers are left.
    """
    cost, kept_count, costs = 0.0, 1, problem.costs
    for giver in range(1, givers):
        length, supply, shortcuts = lengths[problem.givers[giver]], problem.supply[giver], 0
        for first in range(0, width, WIDTH):
            giver_costs = load(costs, giver * width + first)
            via_source = (load(costs, first) + splat(length)) * splat(TIE)
            shortcuts |= below(giver_costs, via_source) & taker_lanes(first, takers)
            store(costs, kept_count * width + first, giver_costs)
        problem.givers[INDEX(kept_count)], problem.supply[INDEX(kept_count)] = (
            problem.givers[giver],
            supply,
        )
        folded_mass = supply * (shortcuts == 0)
        problem.supply[0] += folded_mass
        cost, kept_count = cost + folded_mass * length, kept_count + (shortcuts != 0)
    return cost, kept_count


@step
def _largest_cost(problem: Problem, givers: int, takers: int, width: int) -> float:
    maxima = splat(0.0)
    for giver in range(givers):
        for first in range(0, width, WIDTH):
            giver_costs = load(problem.costs, giver * width + first)
            maxima = larger(where(taker_lanes(first, takers), giver_costs, maxima), maxima)
    return float(largest(maxima))


@step
def _fill_simplex(
    problem: Problem, simplex: Simplex, givers: int, takers: int, width: int, offset: float
) -> float:
    """Hand the simplex its supplies and edges, and return the mass to move.

    Blocks go diagonally, so that each stretch of them holds many givers and many takers.
    """
    blocks, block_count, mass = simplex.blocks, givers * (width // WIDTH), 0.0
    for taker in range(takers):
        simplex.tree.supply[taker] = -problem.demand[taker]
    for giver in range(givers):
        simplex.tree.supply[np.uint64(takers + giver)] = problem.supply[giver]
        mass += problem.supply[giver]
        last = giver * width + width - WIDTH
        last_costs = load(problem.costs, last)
        store(
            problem.costs,
            last,
            where(taker_lanes(width - WIDTH, takers), last_costs, splat(np.inf)),
        )
    for start in range(0, block_count, givers):
        first = start // givers * WIDTH
        for giver in range(givers):
            block = np.uint64(start + giver)
            blocks.node[block], blocks.first[block] = takers + giver, first
            lengths = load(problem.costs, giver * width + first) + splat(offset)
            store(blocks.limits, (start + giver) * WIDTH, lengths * splat(SLACK))
            first = first + WIDTH if first + WIDTH < width else 0
    return mass
