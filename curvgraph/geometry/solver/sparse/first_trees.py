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
from curvgraph.geometry.solver.sparse.rough_matrix import lanes_of


@step
def _best_taker(costs: np.ndarray, row: int, prices: np.ndarray, width: int) -> int:
    best, tags = splat(-1e300), first_tags(0)
    for first in range(0, width, WIDTH):
        gains = load(prices, first) - load(costs, row + first)
        best, tags = larger(tagged(gains, tags), best), next_tags(tags)
    return int(bits_of(largest(best)) & (TAGS - 1))


@step
def plant(problem: Problem, tree: Tree, givers: int, takers: int, width: int) -> None:
    """In turns, each giver serves the taker that it reaches most cheaply, beside the mean giver.

    Whichever of the two is then done hangs from the other. The source comes last, and is the root.
    """
    left, prices, waiting = tree.flow, tree.potential, tree.order  # It does not use these yet.
    unfilled = takers
    for first in range(0, width, WIDTH):
        total = splat(0.0)
        for giver in range(givers):
            total = total + load(problem.costs, giver * width + first)
        means = total / splat(float(givers))
        store(prices, first, where(lanes_of(first, takers), means, splat(-np.inf)))
    for taker in range(takers):
        left[taker], tree.parent[taker] = problem.demand[taker], takers
    tree.parent[takers] = takers
    for giver in range(1, givers):
        waiting[giver - 1], left[np.uint64(takers + giver)] = takers + giver, problem.supply[giver]
    count = givers - 1
    while count:
        turns, count = count, 0
        for turn in range(turns):
            node = waiting[turn]
            taker = INDEX(_best_taker(problem.costs, (node - takers) * width, prices, width))
            if left[node] <= left[taker] or unfilled == 1:
                tree.parent[node], left[taker] = taker, left[taker] - left[node]
            else:
                tree.parent[taker], left[node] = node, left[node] - left[taker]
                prices[taker], unfilled = -np.inf, unfilled - 1
                waiting[INDEX(count)], count = node, count + 1


@step
def _slot(batch: Batch, pair: int, problem: Problem, takers: int, node: int) -> int:
    """A node of the tree as an entry of the two neighbourhoods, the target's first."""
    first, end = entries_of(batch.after, batch.targets[pair])
    if node < takers:
        return int(problem.takers[INDEX(node)] - problem.takers[0])
    return int(np.int64(end - first) + problem.givers[INDEX(node - takers)] - problem.givers[0])


@step
def keep_tree(
    batch: Batch, pair: int, problem: Problem, tree: Tree, givers: int, takers: int
) -> None:
    kept, slots = batch.trees[batch.tree_starts[pair] : batch.tree_starts[pair + 1]], tree.waiting
    for slot in range(len(kept)):
        kept[slot] = 0
    for node in range(givers + takers):
        slots[node] = _slot(batch, pair, problem, takers, node)
    for node in range(givers + takers):
        kept[slots[node]] = slots[tree.parent[node]] + 1


@step
def replant(
    batch: Batch, pair: int, problem: Problem, tree: Tree, givers: int, takers: int
) -> None:
    """Start from the last optimal tree. A node that is new, or has lost its parent, hangs near the
    root: a taker from the source, and a giver from such a taker.
    """
    kept, slots = batch.trees[batch.tree_starts[pair] : batch.tree_starts[pair + 1]], tree.waiting
    places = problem.places
    for slot in range(len(kept) + 1):
        places[slot] = -1
    for node in range(givers + takers):
        slots[node] = _slot(batch, pair, problem, takers, node)
        places[slots[node] + 1] = node
    anchor = 0
    for taker in range(takers - 1, -1, -1):
        parent = places[kept[slots[taker]]]
        tree.parent[taker] = parent = takers if parent < 0 else parent
        anchor = taker if parent == takers else anchor
    tree.parent[anchor] = tree.parent[takers] = takers
    for node in range(takers + 1, takers + givers):
        parent = places[kept[slots[node]]]
        tree.parent[node] = anchor if parent < 0 else parent
