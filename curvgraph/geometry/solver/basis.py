"""The network simplex's basis: a spanning tree with its flows and potentials.

Each node also stands for the edge to its parent. A root is its own parent. In place of a list of
children, each node has its subtree as a set of bits, so a pivot follows few pointers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.solver.jit import helper, step
from curvgraph.geometry.solver.simd import (
    BYTES_AT_ONCE,
    WIDTH,
    aligned,
    load,
    padded,
    splat_like,
    store,
    where,
    xor_bytes,
)

# Unsigned indices spare numba its check for negative ones.
INDEX: Any = np.uint32


class Tree(NamedTuple):
    """Preallocated arrays for a tree. The functions below use its first n nodes.

    The tree is "in order" when `order` is up to date. Its `size` is the number of nodes in `order`.
    """

    parent: np.ndarray
    supply: np.ndarray
    flow: np.ndarray  # mass sent to the parent: the net supply of the node's subtree
    rise: np.ndarray  # the edge's length, with the sign of its flow
    potential: np.ndarray  # the parent's potential plus the rise
    residue: np.ndarray  # the rounding error of the potential
    subtrees: np.ndarray  # a row of bits for each node
    order: np.ndarray  # the nodes other than roots, children first
    waiting: np.ndarray  # how many of a node's children are not yet in the order
    cycle: np.ndarray  # the tree edges of a pivot; its size is a power of two


@helper
def new_tree(n: int) -> Tree:
    return Tree(
        parent=np.zeros(n + 1, INDEX),
        supply=aligned(padded(n)),
        flow=aligned(padded(n)),
        rise=aligned(padded(n)),
        potential=aligned(padded(n)),
        residue=aligned(padded(n)),
        subtrees=np.empty(n * padded(n, 8 * BYTES_AT_ONCE) // 8, np.uint8),
        order=np.zeros(n + 1, INDEX),
        waiting=np.zeros(n + 1, INDEX),
        cycle=np.zeros(2 << math.frexp(float(n))[1], INDEX),
    )


@step
def row_bytes(n: int) -> int:
    """Return how many bytes the bit set of one subtree takes, in a tree of n nodes."""
    return (n + 8 * BYTES_AT_ONCE - 1) // (8 * BYTES_AT_ONCE) * BYTES_AT_ONCE


@step
def put_in_order(tree: Tree, n: int) -> int:
    """Order the nodes with children before parents, and return how many are not roots."""
    parent, order, waiting = tree.parent, tree.order, tree.waiting
    for node in range(n):
        waiting[node] = 0
    for node in range(n):
        waiting[parent[node]] += 1  # A root counts as its own child, so it never enters the order.
    size = 0
    for node in range(n):
        order[INDEX(size)] = node
        size += waiting[node] == 0
    done = 0
    while done < size:
        above = parent[order[INDEX(done)]]
        waiting[above] -= 1
        order[INDEX(size)] = above
        size += waiting[above] == 0
        done += 1
    return size


@step
def route_supply(tree: Tree, n: int, size: int) -> None:
    """Compute the flows, which on a tree are fixed by the supplies."""
    for start in range(0, n, WIDTH):
        store(tree.flow, start, load(tree.supply, start))
    for rank in range(size):
        node = tree.order[rank]
        tree.flow[tree.parent[node]] += tree.flow[node]


@step
def sign_rises_by_flow(tree: Tree, n: int) -> None:
    """Give each edge's rise the sign of its flow."""
    for node in range(n):
        length = abs(tree.rise[node])
        tree.rise[node] = length if tree.flow[node] >= 0 else -length


@step
def compute_potentials(tree: Tree, n: int, size: int) -> None:
    """Compute each node's potential by summing the rises from the root down.

    The sums are compensated, so that a path out to a far node and back does not blur the potentials
    of the near ones.
    """
    for node in range(n):
        tree.potential[node] = tree.residue[node] = 0.0
    for rank in range(size):
        node = tree.order[INDEX(size - 1 - rank)]
        parent = tree.parent[node]
        base, rise = tree.potential[parent], tree.rise[node]
        total = base + rise
        added = total - base
        rounding_error = (base - (total - added)) + (rise - added) + tree.residue[parent]
        tree.potential[node] = total + rounding_error
        tree.residue[node] = rounding_error - ((total + rounding_error) - total)


@step
def collect_subtrees(tree: Tree, n: int, size: int) -> None:
    """Fill in the bit set of each node's subtree."""
    width = row_bytes(n)
    for byte in range(n * width):
        tree.subtrees[byte] = 0
    for node in range(n):
        tree.subtrees[np.uint64(node * width + (node >> 3))] = 1 << (node & 7)
    for rank in range(size):
        node = tree.order[rank]
        xor_subtrees(tree, n, tree.parent[node], tree.parent[node], node)


@step
def is_in_subtree(tree: Tree, n: int, node: int, top: int) -> bool:
    """Tell whether `node` is in the subtree of `top`."""
    return bool(tree.subtrees[np.uint64(top * row_bytes(n) + (node >> 3))] >> (node & 7) & 1)


@step
def xor_subtrees(tree: Tree, n: int, target: int, first: int, second: int) -> None:
    """Set the bit set of `target` to the symmetric difference of those of `first` and `second`."""
    width = row_bytes(n)
    # In most trees, this first call covers the whole row.
    xor_bytes(tree.subtrees, target * width, first * width, second * width)
    for k in range(BYTES_AT_ONCE, width, BYTES_AT_ONCE):
        xor_bytes(tree.subtrees, target * width + k, first * width + k, second * width + k)


@step
def shift_potentials(tree: Tree, n: int, top: int, potential: np.ndarray, amount: float) -> None:
    """Add `amount` to the potential of every node in the subtree of `top`."""
    row_start, change = top * row_bytes(n), splat_like(potential, amount)
    for group in range((n + WIDTH - 1) // WIDTH):
        old_potentials = load(potential, group * WIDTH)
        in_subtree = tree.subtrees[np.uint64(row_start + group)]
        store(potential, group * WIDTH, where(in_subtree, old_potentials + change, old_potentials))
