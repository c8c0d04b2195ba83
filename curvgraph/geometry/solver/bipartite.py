"""A transport problem between the nodes that give mass and those that take it."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree
from curvgraph.geometry.solver.jit import step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, store
from curvgraph.geometry.solver.simplex import SLACK, Blocks


class Workspace(NamedTuple):
    """One thread's arrays for a problem: the nodes that give mass, then those that take it."""

    tree: Tree
    blocks: Blocks
    limits: np.ndarray  # those of the blocks again, in one row for each giver
    net: np.ndarray  # each node's supply, over the whole graph
    nodes: np.ndarray


def new_workspace(size: int, blocks: int, graph_size: int) -> Workspace:
    """Room for problems of up to `size` nodes, and so many blocks of edges."""
    edges = Blocks(np.zeros(blocks, INDEX), np.zeros(blocks, INDEX), aligned(blocks * WIDTH))
    limits, nodes = aligned(blocks * WIDTH), np.zeros(size + 1, INDEX)
    return Workspace(new_tree(size), edges, limits, np.zeros(graph_size), nodes)


@step
def row_of(room: Workspace, giver: int, givers: int, n: int) -> tuple[np.ndarray, int]:
    """A giver's row of limits, to be filled in, and the node at its first place."""
    first = givers // WIDTH * WIDTH
    width = (n - first + WIDTH - 1) // WIDTH * WIDTH
    row = room.limits[giver * width : (giver + 1) * width]
    for place in range(WIDTH):  # Only the first and the last group can hold other nodes.
        row[place] = row[width - 1 - place] = np.inf
    return row, first


@step
def add_blocks(blocks: Blocks, row: np.ndarray, giver: int, givers: int) -> int:
    """Join a giver to every taker, and return the number of blocks of all givers.

    Blocks go diagonally, so that each stretch of them holds many givers and many takers.
    """
    first, groups = givers // WIDTH * WIDTH, len(row) // WIDTH
    group = giver % groups
    for block in range(giver, givers * groups, givers):
        blocks.node[block], blocks.first[block] = giver, first + group * WIDTH
        store(blocks.limits, block * WIDTH, load(row, group * WIDTH))
        group = group + 1 if group + 1 < groups else 0
    return givers * groups


@step
def _nearest_taker(
    limits: np.ndarray, row: int, is_full: np.ndarray, givers: int, n: int
) -> tuple[int, float]:
    nearest, least = givers, np.inf
    for taker in range(givers, n):
        limit = limits[np.uint64(row + taker)] + is_full[np.uint64(taker)]
        nearest, least = taker if limit < least else nearest, min(limit, least)
    return nearest, least


@step
def plant_greedily(room: Workspace, givers: int, n: int, count: int) -> None:
    """Each giver fills its nearest takers. Whichever of the two is then done hangs from the other.

    The largest giver comes last and is the root: it has enough for all that are left.
    """
    tree, limits, width = room.tree, room.limits, count // givers * WIDTH
    left, is_full = tree.flow, tree.potential  # The tree does not use these arrays yet.
    first = givers // WIDTH * WIDTH
    root, open_takers = 0, n - givers
    for node in range(n):
        left[node], is_full[node] = abs(tree.supply[node]), 0.0
        root = node if tree.supply[node] > tree.supply[root] else root
    for giver in range(givers):
        while giver != root:
            taker, limit = _nearest_taker(limits, giver * width - first, is_full, givers, n)
            length = limit / SLACK
            if left[giver] <= left[taker] or open_takers == 1:
                left[taker] -= left[giver]
                tree.parent[giver], tree.rise[giver] = taker, length
                break
            left[giver], is_full[taker] = left[giver] - left[taker], np.inf
            tree.parent[taker], tree.rise[taker], open_takers = giver, length, open_takers - 1
    tree.parent[root], tree.rise[root] = root, 0.0
    for taker in range(givers, n):
        if not is_full[taker]:
            tree.parent[taker], tree.rise[taker] = (
                root,
                limits[root * width + taker - first] / SLACK,
            )
