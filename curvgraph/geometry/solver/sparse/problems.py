"""One edge's transport problem, from the source's neighbourhood to the target's.

Its costs are a matrix with a row for each giver and a column for each taker. The source is always
the first giver and the target the first taker, even if they have no mass. In the simplex's tree the
takers come first, so that a row of costs lines up with their potentials.
"""

from collections.abc import Callable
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

# The simplex needs a bit for every two nodes of a problem, and 21 bytes for each cost.
MOST_NODES, MOST_COSTS = 1 << 15, 1 << 27
# A path that ties with another may come out shorter by a rounding error.
TIE = 1 - 1e-14

# A function that one thread calls to solve the pairs from a start to a stop.
Worker = Callable[[int, int], None]


class TooLargeError(Exception):
    """The problem of the pair with this index is past the limits."""

    def __init__(self, pair: int) -> None:
        super().__init__(pair)
        self.pair = pair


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
    # This is empty, unless each end's measure leaves out the other end. Then a pair's row has the
    # factors on the masses of the other neighbours of its source and its target, or 0 without any.
    factors: np.ndarray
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


def neighbourhood_sizes(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return how many givers and how many takers each pair has at most."""
    return np.diff(batch.before.starts)[batch.sources], np.diff(batch.after.starts)[batch.targets]


class Extent(NamedTuple):
    """The size of the largest problems of a batch, if all neighbours take part."""

    graph_nodes: int
    nodes: int
    costs: int  # with the rows padded to whole vectors

    @classmethod
    def of(cls, batch: Batch) -> "Extent":
        givers, takers = neighbourhood_sizes(batch)
        costs = givers * -(-takers // WIDTH) * WIDTH
        return cls(len(batch.before.starts) - 1, int((givers + takers).max()), int(costs.max()))

    @property
    def is_within_limits(self) -> bool:
        return self.nodes <= MOST_NODES and self.costs <= MOST_COSTS


def new_problem(extent: Extent, nodes: int, costs: int) -> tuple[Problem, Simplex]:
    """Allocate arrays that list any pair's neighbours, and solve a problem of the given size."""
    costs = padded(costs)
    problem = Problem(
        sizes=np.zeros(2, np.int64),
        givers=np.zeros(extent.nodes, INDEX),
        takers=np.zeros(extent.nodes, INDEX),
        supply=np.zeros(extent.nodes),
        demand=np.zeros(extent.nodes),
        costs=aligned(costs, None),
        node_demand=np.zeros(extent.graph_nodes),
        places=np.zeros(extent.nodes + 1, np.int64),
    )
    block_count = costs // WIDTH
    blocks = Blocks(
        np.zeros(block_count, INDEX), np.zeros(block_count, INDEX), aligned(costs, None)
    )
    rounded_arrays = (
        aligned(length // 2, None).view(np.int32) for length in (costs, padded(nodes))
    )
    # The length of `cycle` breaks ties. It is fixed, so that no result depends on what else its
    # thread has solved.
    tree = new_tree(nodes)._replace(cycle=np.zeros(4 * MOST_NODES, INDEX))
    return problem, Simplex(tree, blocks, Rounded(*rounded_arrays))


@step
def entries_of(neighbourhoods: Neighbourhoods, node: int) -> tuple[np.uint64, np.uint64]:
    """Return where the entries of a node's neighbourhood start and stop."""
    starts = neighbourhoods.starts
    return np.uint64(starts[node]), np.uint64(starts[np.uint64(node + 1)])


@step
def supply_at(batch: Batch, pair: int, entry: int) -> float:
    """Return the mass that the measure of the pair's source has at an entry of `before`."""
    if not len(batch.factors):
        return float(batch.before.masses[entry])
    source, target = batch.sources[pair], batch.targets[pair]
    return _mass_without(batch.before, entry, source, target, batch.factors[pair, 0])


@step
def demand_at(batch: Batch, pair: int, entry: int) -> float:
    """Return the mass that the measure of the pair's target has at an entry of `after`."""
    if not len(batch.factors):
        return float(batch.after.masses[entry])
    source, target = batch.sources[pair], batch.targets[pair]
    return _mass_without(batch.after, entry, target, source, batch.factors[pair, 1])


@step
def _mass_without(
    neighbourhoods: Neighbourhoods, entry: int, centre: int, left_out: int, factor: float
) -> float:
    node, mass = neighbourhoods.nodes[entry], float(neighbourhoods.masses[entry])
    if node == centre:
        return mass if factor else 1.0
    return 0.0 if node == left_out else mass * factor


@step
def list_masses(batch: Batch, pair: int, problem: Problem) -> tuple[int, int]:
    """List the givers and the takers, and count them. Shared mass stays where it is."""
    before, after, node_demand = batch.before, batch.after, problem.node_demand
    first_taker, takers_end = entries_of(after, batch.targets[pair])
    first_giver, givers_end = entries_of(before, batch.sources[pair])
    for entry in range(first_taker, takers_end):
        node_demand[after.nodes[entry]] = demand_at(batch, pair, entry)
    givers = takers = 0
    for entry in range(first_giver, givers_end):
        node, supply = before.nodes[entry], supply_at(batch, pair, entry)
        shared = 0.0 if batch.is_average else min(supply, node_demand[node])
        node_demand[node] -= shared
        remaining = supply - shared
        problem.givers[INDEX(givers)], problem.supply[INDEX(givers)] = entry, remaining
        givers += (remaining > 0) | (givers == 0)
    for entry in range(first_taker, takers_end):
        node = after.nodes[entry]
        remaining, node_demand[node] = node_demand[node], 0.0
        problem.takers[INDEX(takers)], problem.demand[INDEX(takers)] = entry, remaining
        takers += (remaining > 0) | (takers == 0)
    problem.sizes[0], problem.sizes[1] = givers, takers
    return givers, takers


@step
def copy_costs(distances: np.ndarray, columns: np.ndarray, problem: Problem, giver: int) -> None:
    """Fill a giver's row of costs from its `distances`, in which each taker has a column."""
    takers = problem.sizes[1]
    row_start = np.uint64(giver * padded(takers))
    for taker in range(np.uint64(takers)):
        problem.costs[row_start + taker] = distances[columns[taker]]
