"""One edge's transport problem, from the source's neighbourhood to the target's.

Its costs are a matrix with a row for each giver and a column for each taker. The source is always
the first giver and the target the first taker, if need be without mass. In the simplex's tree the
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
    """Pairs of nodes, sorted by source, and what is found for them."""

    before: Neighbourhoods  # a node's predecessors, who give when it is the source
    after: Neighbourhoods  # its successors, who take when it is the target
    sources: np.ndarray
    targets: np.ndarray
    direct: np.ndarray  # the length of some path from each source to its target
    costs: np.ndarray
    distances: np.ndarray
    # The pairs' last optimal trees, or nothing: each entry's parent as an entry, counted from 1.
    tree_starts: np.ndarray
    trees: np.ndarray
    is_directed: bool
    is_average: bool  # all mass is spread evenly over the takers, and not at the least cost
    pivots_per_node: int


class Problem(NamedTuple):
    """One thread's arrays."""

    sizes: np.ndarray  # how many givers and takers there are
    givers: np.ndarray  # entries of `before`
    takers: np.ndarray  # entries of `after`
    supply: np.ndarray
    demand: np.ndarray
    costs: np.ndarray  # rows are padded to whole vectors
    wanted: np.ndarray  # each node's demand, over the whole graph
    places: np.ndarray  # in the tree, of each entry of the two neighbourhoods


class Simplex(NamedTuple):
    tree: Tree
    blocks: Blocks
    rounded: Rounded


def new_problem(givers: np.ndarray, takers: np.ndarray, n: int) -> tuple[Problem, Simplex]:
    """Room for the problems of these sizes, in a graph of n nodes."""
    size, count = int((givers + takers).max()), int((givers * -(-takers // WIDTH)).max())
    problem = Problem(
        sizes=np.zeros(2, np.int64),
        givers=np.zeros(size, INDEX),
        takers=np.zeros(size, INDEX),
        supply=np.zeros(size),
        demand=np.zeros(size),
        costs=aligned(count * WIDTH, None),
        wanted=np.zeros(n),
        places=np.zeros(size + 1, np.int64),
    )
    blocks = Blocks(np.zeros(count, INDEX), np.zeros(count, INDEX), aligned(count * WIDTH, None))
    rough = (aligned(own // 2, None).view(np.int32) for own in (count * WIDTH, padded(size)))
    return problem, Simplex(new_tree(size), blocks, Rounded(*rough))


@step
def entries_of(neighbourhoods: Neighbourhoods, node: int) -> tuple[np.uint64, np.uint64]:
    starts = neighbourhoods.starts
    return np.uint64(starts[node]), np.uint64(starts[np.uint64(node + 1)])


@step
def list_masses(batch: Batch, pair: int, problem: Problem) -> tuple[int, int]:
    """List the givers and the takers, and count them. Shared mass stays where it is."""
    before, after, wanted = batch.before, batch.after, problem.wanted
    first_taker, takers_end = entries_of(after, batch.targets[pair])
    first_giver, givers_end = entries_of(before, batch.sources[pair])
    for entry in range(first_taker, takers_end):
        wanted[after.nodes[entry]] = after.masses[entry]
    givers = takers = 0
    for entry in range(first_giver, givers_end):
        node = before.nodes[entry]
        shared = 0.0 if batch.is_average else min(before.masses[entry], wanted[node])
        wanted[node] -= shared
        left = before.masses[entry] - shared
        problem.givers[INDEX(givers)], problem.supply[INDEX(givers)] = entry, left
        givers += (left > 0) | (givers == 0)
    for entry in range(first_taker, takers_end):
        node = after.nodes[entry]
        left, wanted[node] = wanted[node], 0.0
        problem.takers[INDEX(takers)], problem.demand[INDEX(takers)] = entry, left
        takers += (left > 0) | (takers == 0)
    problem.sizes[0], problem.sizes[1] = givers, takers
    return givers, takers
