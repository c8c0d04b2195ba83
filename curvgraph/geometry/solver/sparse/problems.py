"""One edge's transport problem, from the source's neighbourhood to the target's.

Its costs are a matrix with a row for each giver and a column for each taker. The source is always
the first giver and the target the first taker, even if they have no mass. In the simplex's tree the
takers come first, so that a row of costs lines up with their potentials.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    new_tree,
)
from curvgraph.geometry.solver.jit import step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    padded,
)
from curvgraph.geometry.solver.simplex import Blocks
from curvgraph.geometry.solver.sparse.rough_matrix import Rounded


class Neighbourhoods(NamedTuple):
    """Node v's entries are those from `starts[v]` to `starts[v + 1]`. The first is v itself."""

    starts: np.ndarray
    nodes: np.ndarray
    lengths: np.ndarray
    masses: np.ndarray


class Batch(NamedTuple):
    """Pairs of nodes, sorted by source, with the arrays that receive their costs and distances."""

    before: Neighbourhoods  # a node's predecessors, who give when it is the source
    after: Neighbourhoods  # its successors, who take when it is the target
    sources: np.ndarray
    targets: np.ndarray
    direct: np.ndarray  # the length of some path from each source to its target
    costs: np.ndarray
    distances: np.ndarray
    # These hold the pairs' last optimal trees, or are empty. For each entry of a pair's two
    # neighbourhoods, a tree names the entry of its parent, counted from 1.
    tree_starts: np.ndarray
    trees: np.ndarray
    is_directed: bool
    is_average: bool  # whether all mass is spread evenly over the takers, not at the least cost
    pivots_per_node: int


class Problem(NamedTuple):
    """One thread's arrays for the problem that it is solving."""

    sizes: np.ndarray  # how many givers and takers there are
    givers: np.ndarray  # entries of `before`
    takers: np.ndarray  # entries of `after`
    supply: np.ndarray
    demand: np.ndarray
    costs: np.ndarray  # rows are padded to whole vectors
    node_demand: np.ndarray  # each node's demand, over the whole graph
    places: np.ndarray  # the tree's node for each entry of the two neighbourhoods


class Simplex(NamedTuple):
    """One thread's arrays for the simplex."""

    tree: Tree
    blocks: Blocks
    rounded: Rounded


def new_problem(givers: np.ndarray, takers: np.ndarray, n: int) -> tuple[Problem, Simplex]:
    """Allocate arrays for problems of so many givers and takers, in a graph of n nodes."""
    size, block_count = int((givers + takers).max()), int((givers * -(-takers // WIDTH)).max())
    problem = Problem(
        sizes=np.zeros(2, np.int64),
        givers=np.zeros(size, INDEX),
        takers=np.zeros(size, INDEX),
        supply=np.zeros(size),
        demand=np.zeros(size),
        costs=aligned(block_count * WIDTH, None),
        node_demand=np.zeros(n),
        places=np.zeros(size + 1, np.int64),
    )
    blocks = Blocks(
        np.zeros(block_count, INDEX),
        np.zeros(block_count, INDEX),
        aligned(block_count * WIDTH, None),
    )
    rounded_arrays = (
        aligned(length // 2, None).view(np.int32) for length in (block_count * WIDTH, padded(size))
    )
    return problem, Simplex(new_tree(size), blocks, Rounded(*rounded_arrays))


@step
def entries_of(neighbourhoods: Neighbourhoods, node: int) -> tuple[np.uint64, np.uint64]:
    """Return where the entries of a node's neighbourhood start and stop."""
    starts = neighbourhoods.starts
    return np.uint64(starts[node]), np.uint64(starts[np.uint64(node + 1)])


@step
def list_masses(batch: Batch, pair: int, problem: Problem) -> tuple[int, int]:
    """List the givers and the takers, and count them. Shared mass stays where it is."""
    before, after, node_demand = batch.before, batch.after, problem.node_demand
    first_taker, takers_end = entries_of(after, batch.targets[pair])
    first_giver, givers_end = entries_of(before, batch.sources[pair])
    for entry in range(first_taker, takers_end):
        node_demand[after.nodes[entry]] = after.masses[entry]
    givers = takers = 0
    for entry in range(first_giver, givers_end):
        node = before.nodes[entry]
        shared = 0.0 if batch.is_average else min(before.masses[entry], node_demand[node])
        node_demand[node] -= shared
        remaining = before.masses[entry] - shared
        problem.givers[INDEX(givers)], problem.supply[INDEX(givers)] = entry, remaining
        givers += (remaining > 0) | (givers == 0)
    for entry in range(first_taker, takers_end):
        node = after.nodes[entry]
        remaining, node_demand[node] = node_demand[node], 0.0
        problem.takers[INDEX(takers)], problem.demand[INDEX(takers)] = entry, remaining
        takers += (remaining > 0) | (takers == 0)
    problem.sizes[0], problem.sizes[1] = givers, takers
    return givers, takers
