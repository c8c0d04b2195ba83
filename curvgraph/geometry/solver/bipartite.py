"""A transport problem between the nodes that give mass and those that take it."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree
from curvgraph.geometry.solver.jit import step
from curvgraph.geometry.solver.simd import WIDTH, aligned, load, store
from curvgraph.geometry.solver.simplex import SLACK, Blocks


class Workspace(NamedTuple):
    """One thread's arrays for a problem. Nodes that give mass come before those that take it."""

    tree: Tree
    blocks: Blocks
    limits: np.ndarray  # a copy of the blocks' limits, with one row for each giver
    net: np.ndarray  # each node's supply, over the whole graph
    # The graph's number for each node of the problem.
    nodes: np.ndarray


def new_workspace(size: int, block_count: int, graph_size: int) -> Workspace:
    """Allocate arrays for problems of up to `size` nodes and `block_count` blocks of edges."""
    edges = Blocks(
        np.zeros(block_count, INDEX), np.zeros(block_count, INDEX), aligned(block_count * WIDTH)
    )
    limits, nodes = aligned(block_count * WIDTH), np.zeros(size + 1, INDEX)
    return Workspace(new_tree(size), edges, limits, np.zeros(graph_size), nodes)


@step
def giver_row(workspace: Workspace, giver: int, givers: int, n: int) -> tuple[np.ndarray, int]:
    """Return a giver's row of limits, to be filled in, and the node that the row starts with."""
    first = givers // WIDTH * WIDTH
    width = (n - first + WIDTH - 1) // WIDTH * WIDTH
    row = workspace.limits[giver * width : (giver + 1) * width]
    for lane in range(WIDTH):  # Only the first and the last group can hold non-takers.
        row[lane] = row[width - 1 - lane] = np.inf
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
    limits: np.ndarray, row_start: int, is_full: np.ndarray, givers: int, n: int
) -> tuple[int, float]:
    """Return a giver's nearest taker that is not full, and the limit of the edge to it."""
    nearest, least_limit = givers, np.inf
    for taker in range(givers, n):
        limit = limits[np.uint64(row_start + taker)] + is_full[np.uint64(taker)]
        nearest, least_limit = taker if limit < least_limit else nearest, min(limit, least_limit)
    return nearest, least_limit


@step
def plant_greedily(workspace: Workspace, givers: int, n: int, block_count: int) -> None:
    """Build a first tree, in which each giver in turn fills its nearest takers.

    Whichever of the giver and the taker is then done hangs from the other. The largest giver comes
    last and is the root, since it has enough for all the takers that are left.
    """
    tree, limits, width = workspace.tree, workspace.limits, block_count // givers * WIDTH
    remaining, is_full = tree.flow, tree.potential  # The tree does not use these arrays yet.
    first = givers // WIDTH * WIDTH
    root, open_takers = 0, n - givers
    for node in range(n):
        remaining[node], is_full[node] = abs(tree.supply[node]), 0.0
        root = node if tree.supply[node] > tree.supply[root] else root
    for giver in range(givers):
        while giver != root:
            taker, limit = _nearest_taker(limits, giver * width - first, is_full, givers, n)
            length = limit / SLACK
            if remaining[giver] <= remaining[taker] or open_takers == 1:
                remaining[taker] -= remaining[giver]
                tree.parent[giver], tree.rise[giver] = taker, length
                break
            remaining[giver], is_full[taker] = remaining[giver] - remaining[taker], np.inf
            tree.parent[taker], tree.rise[taker], open_takers = giver, length, open_takers - 1
    tree.parent[root], tree.rise[root] = root, 0.0
    for taker in range(givers, n):
        if not is_full[taker]:
            tree.parent[taker], tree.rise[taker] = (
                root,
                limits[root * width + taker - first] / SLACK,
            )
