"""The tree that the simplex starts from: a greedy plan, or the last optimal one."""

import numpy as np

from curvgraph.geometry.solver.basis import INDEX, Tree
from curvgraph.geometry.solver.jit import step
from curvgraph.geometry.solver.simd import (
    TAGS,
    WIDTH,
    bits_of,
    first_tags,
    larger,
    largest,
    load,
    next_tags,
    splat,
    store,
    tagged,
    where,
)
from curvgraph.geometry.solver.sparse.problems import Batch, Problem, entries_of
from curvgraph.geometry.solver.sparse.rough_matrix import taker_lanes


@step
def _best_taker(costs: np.ndarray, row_start: int, prices: np.ndarray, width: int) -> int:
    """Return the taker whose price most exceeds this giver's cost of reaching it."""
    best, tags = splat(-1e300), first_tags(0)
    for first in range(0, width, WIDTH):
        gains = load(prices, first) - load(costs, row_start + first)
        best, tags = larger(tagged(gains, tags), best), next_tags(tags)
    return int(bits_of(largest(best)) & (TAGS - 1))


@step
def plant_greedy_tree(problem: Problem, tree: Tree, givers: int, takers: int, width: int) -> None:
    """Build a first tree, in which the givers take turns to serve a taker.

    Each giver serves the taker that it reaches most cheaply, compared with the mean over all
    givers. Whichever of the two is then done hangs from the other. The source comes last, and is
    the root.
    """
    # The tree does not use these arrays yet.
    remaining, prices, waiting = tree.flow, tree.potential, tree.order
    unfilled = takers
    for first in range(0, width, WIDTH):
        total = splat(0.0)
        for giver in range(givers):
            total = total + load(problem.costs, giver * width + first)
        means = total / splat(float(givers))
        store(prices, first, where(taker_lanes(first, takers), means, splat(-np.inf)))
    for taker in range(takers):
        remaining[taker], tree.parent[taker] = problem.demand[taker], takers
    tree.parent[takers] = takers
    for giver in range(1, givers):
        waiting[giver - 1], remaining[np.uint64(takers + giver)] = (
            takers + giver,
            problem.supply[giver],
        )
    waiting_count = givers - 1
    while waiting_count:
        turns, waiting_count = waiting_count, 0
        for turn in range(turns):
            node = waiting[turn]
            taker = INDEX(_best_taker(problem.costs, (node - takers) * width, prices, width))
            if remaining[node] <= remaining[taker] or unfilled == 1:
                tree.parent[node], remaining[taker] = taker, remaining[taker] - remaining[node]
            else:
                tree.parent[taker], remaining[node] = node, remaining[node] - remaining[taker]
                prices[taker], unfilled = -np.inf, unfilled - 1
                waiting[INDEX(waiting_count)], waiting_count = node, waiting_count + 1


@step
def _slot(batch: Batch, pair: int, problem: Problem, takers: int, node: int) -> int:
    """Return a tree node's index among both neighbourhoods' entries. The target's come first."""
    first, end = entries_of(batch.after, batch.targets[pair])
    if node < takers:
        return int(problem.takers[INDEX(node)] - problem.takers[0])
    return int(np.int64(end - first) + problem.givers[INDEX(node - takers)] - problem.givers[0])


@step
def save_tree(
    batch: Batch, pair: int, problem: Problem, tree: Tree, givers: int, takers: int
) -> None:
    """Save the pair's optimal tree in the batch, for the next solve to start from."""
    saved, slots = batch.trees[batch.tree_starts[pair] : batch.tree_starts[pair + 1]], tree.waiting
    for slot in range(len(saved)):
        saved[slot] = 0
    for node in range(givers + takers):
        slots[node] = _slot(batch, pair, problem, takers, node)
    for node in range(givers + takers):
        saved[slots[node]] = slots[tree.parent[node]] + 1


@step
def restore_tree(
    batch: Batch, pair: int, problem: Problem, tree: Tree, givers: int, takers: int
) -> None:
    """Start from the pair's last optimal tree.

    A node that is new, or has lost its parent, hangs near the root: a taker hangs from the source,
    and a giver from such a taker.
    """
    saved, slots = batch.trees[batch.tree_starts[pair] : batch.tree_starts[pair + 1]], tree.waiting
    places = problem.places
    for slot in range(len(saved) + 1):
        places[slot] = -1
    for node in range(givers + takers):
        slots[node] = _slot(batch, pair, problem, takers, node)
        places[slots[node] + 1] = node
    anchor = 0
    for taker in range(takers - 1, -1, -1):
        parent = places[saved[slots[taker]]]
        tree.parent[taker] = parent = takers if parent < 0 else parent
        anchor = taker if parent == takers else anchor
    tree.parent[anchor] = tree.parent[takers] = takers
    for node in range(takers + 1, takers + givers):
        parent = places[saved[slots[node]]]
        tree.parent[node] = anchor if parent < 0 else parent
