"""Exact W1 distances between measures on points, without a table of the points' distances.

The simplex runs on a shortlist of a few edges for each point. A pass over all pairs of a giver and
a taker, whose distances are computed and forgotten, then makes the next shortlist. The solve ends
when such a pass finds no edge that lowers the cost.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.basis import INDEX, Tree, new_tree, put_in_order
from curvgraph.geometry.solver.dense import solve_dense
from curvgraph.geometry.solver.euclidean import (
    TWO_TILES,
    CentredPoints,
    between_by_products,
    centred,
    distances_between,
)
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    add_product,
    aligned,
    below,
    largest,
    load,
    root,
    splat,
    store,
    where,
)
from curvgraph.geometry.solver.simplex import (
    GAP_TOLERANCE,
    SLACK,
    Blocks,
    keep_optimising,
    optimise,
)
from curvgraph.geometry.solver.transport import Solutions

# Each point puts this many blocks of edges on the shortlist.
_BLOCKS_PER_POINT = 8
# The first tree is optimal for this many of the heaviest givers, and as many takers.
_HEAVIEST = 192


class _Shortlist(NamedTuple):
    """Each point's most profitable partners, the best first.

    A giver lists groups of eight takers, by the first of them. A taker lists givers.
    """

    partners: np.ndarray  # (n, _BLOCKS_PER_POINT)
    gains: np.ndarray
    least_gains: np.ndarray  # the last column of `gains`, padded to whole tiles


def solve_streamed(
    measures: np.ndarray, points: np.ndarray, rows: np.ndarray, distances: np.ndarray, plans: bool
) -> Solutions:
    """Move one measure on `points` to another, for each pair of `rows` of `measures`.

    `distances` are those between the pairs' ends. See `transport.solve` for the result. A point
    that neither gives nor takes has the potential 0.
    """
    shape = (len(rows) if plans else 0, len(points))
    solutions = Solutions(
        np.zeros(len(rows)), distances, np.zeros(shape), np.full(shape, -1), np.zeros(shape)
    )
    for row, (source, target) in enumerate(rows):
        supply = (measures[source] - measures[target])[: len(points)]
        givers, takers = np.flatnonzero(supply > 0), np.flatnonzero(supply < 0)
        if not len(givers) or not len(takers):
            continue
        nodes = np.concatenate([takers, givers])
        budget = transport.PIVOTS_PER_NODE * len(nodes)
        tree = _first_tree(points[nodes], supply[nodes])
        cost = _solve(centred(points[nodes]), len(nodes), len(takers), tree, distances[row], budget)
        if np.isnan(cost):
            raise transport.unfinished()
        solutions.cost[row] = cost
        if plans:
            parents = nodes[tree.parent[: len(nodes)]]
            has_parent = parents != nodes
            solutions.potential[row, nodes] = tree.potential[: len(nodes)]
            solutions.parent[row, nodes] = np.where(has_parent, parents, -1)
            solutions.flow[row, nodes] = tree.flow[: len(nodes)] * has_parent
    return solutions


def _first_tree(points: np.ndarray, supply: np.ndarray) -> Tree:
    """Solve the heaviest points alone, and hang each other point from its cheapest partner."""
    n, order = len(points), np.argsort(supply)
    takers, givers = order[:_HEAVIEST], order[::-1][:_HEAVIEST]
    takers, givers = takers[supply[takers] < 0], givers[supply[givers] > 0]
    heavy = np.concatenate([givers, takers])
    distances = distances_between(points[heavy], points[heavy])
    # The dense solver takes two nodes' measures, and its tolerance from their distance.
    furthest = 1 + distances[0, 1:].argmax()
    measures = np.zeros_like(distances)
    measures[0, : len(givers)] = supply[givers] / supply[givers].sum()
    measures[furthest, len(givers) :] = supply[takers] / supply[takers].sum()
    plan = solve_dense(measures, distances, np.array([[0, furthest]]), plans=True)
    potentials = np.empty(n)
    potentials[heavy] = plan.potential[0]
    parents = np.empty(n, int)
    for sign, partners in ((1, takers), (-1, givers)):
        nodes = np.flatnonzero(sign * supply > 0)
        prices = distances_between(points[nodes], points[partners]) + sign * potentials[partners]
        parents[nodes] = partners[prices.argmin(1)]
    parents[heavy] = np.where(plan.parent[0] < 0, heavy, heavy[plan.parent[0]])
    tree = new_tree(n)
    tree.parent[:n], tree.supply[:n] = parents, supply
    tree.rise[:n] = np.linalg.norm(points - points[parents], axis=1)
    return tree


@routine
def _solve(
    points: CentredPoints, n: int, taker_count: int, tree: Tree, scale: float, budget: int
) -> float:
    """Solve one problem, in which the takers come first. The cost is NaN if it did not finish."""
    block_count, shape = n * _BLOCKS_PER_POINT, (n, _BLOCKS_PER_POINT)
    blocks = Blocks(
        np.zeros(block_count, INDEX), np.zeros(block_count, INDEX), aligned(block_count * WIDTH)
    )
    shortlist = _Shortlist(np.zeros(shape, np.int64), np.empty(shape), np.zeros(n + TWO_TILES))
    scratch = np.empty((WIDTH, TWO_TILES))
    taker_potentials = np.full(n + TWO_TILES, np.inf)  # No edge to the others gains anything.
    size = put_in_order(tree, n)
    cost = optimise(blocks, 0, tree, n, size, scale, budget)
    while budget >= 0:
        for taker in range(taker_count):
            taker_potentials[taker] = tree.potential[taker]
        _make_shortlist(
            points, tree.potential[:n], taker_potentials, taker_count, shortlist, scratch
        )
        # If each giver's potential is lowered by its best gain, the potentials give a lower bound.
        gap = 0.0
        for giver in range(taker_count, n):
            gap += tree.supply[giver] * max(shortlist.gains[giver, 0], 0.0)
        if gap <= GAP_TOLERANCE * scale:
            break
        _fill_blocks(points.tiles, taker_count, shortlist, blocks)
        cost, budget_left = keep_optimising(blocks, block_count, tree, n, size, scale, budget)
        if budget_left == budget:  # The gains were rounding errors.
            break
        budget = budget_left
    return cost


@step
def _make_shortlist(
    points: CentredPoints,
    potentials: np.ndarray,
    taker_potentials: np.ndarray,
    taker_count: int,
    shortlist: _Shortlist,
    scratch: np.ndarray,
) -> None:
    """Price every edge from a giver to a taker. `scratch` has room for one tile's distances."""
    n, least_gains = len(potentials), shortlist.least_gains
    for node in range(n):
        least_gains[node] = -np.inf
        for rank in range(_BLOCKS_PER_POINT):
            shortlist.gains[node, rank] = -np.inf
    for strip in range(taker_count - taker_count % WIDTH, n, WIDTH):
        for first_taker in range(0, taker_count, TWO_TILES):
            between_by_products(points, strip, first_taker, scratch)
            for giver in range(max(strip, taker_count), min(strip + WIDTH, n)):
                row = scratch[giver - strip]
                for group in range(first_taker, first_taker + TWO_TILES, WIDTH):
                    offset = group - first_taker
                    drops = splat(potentials[giver]) - load(taker_potentials, group)
                    gains = drops - load(row, offset) * splat(SLACK)
                    if below(splat(least_gains[giver]), gains):
                        _enter(shortlist, giver, group, largest(gains))
                    better_lanes = below(load(least_gains, group), gains)
                    if better_lanes:
                        store(row, offset, gains)
                        for lane in range(WIDTH):
                            if better_lanes >> lane & 1:
                                _enter(shortlist, group + lane, giver, row[offset + lane])


@step
def _enter(shortlist: _Shortlist, node: int, partner: int, gain: float) -> None:
    """Put a partner in its place on a node's list, whose last entry drops out."""
    partners, gains, rank = shortlist.partners[node], shortlist.gains[node], _BLOCKS_PER_POINT - 1
    while rank and gains[rank - 1] < gain:
        partners[rank], gains[rank], rank = partners[rank - 1], gains[rank - 1], rank - 1
    partners[rank], gains[rank] = partner, gain
    shortlist.least_gains[node] = gains[_BLOCKS_PER_POINT - 1]


@step
def _fill_blocks(
    tiles: np.ndarray,
    taker_count: int,
    shortlist: _Shortlist,
    blocks: Blocks,
) -> None:
    """Make a block of each entry of the shortlist: a giver's edges to a group of eight takers."""
    n = len(shortlist.gains)
    for node in range(n):
        for rank in range(_BLOCKS_PER_POINT):
            block, partner = rank * n + node, shortlist.partners[node, rank]
            if shortlist.gains[node, rank] == -np.inf:
                store(blocks.limits, block * WIDTH, splat(np.inf))
                continue
            giver, group = (partner, node - node % WIDTH) if node < taker_count else (node, partner)
            tile, giver_tile, squares = tiles[group // WIDTH], tiles[giver // WIDTH], splat(0.0)
            for k in range(len(tile)):
                differences = load(tile, k * WIDTH) - splat(giver_tile[k, giver % WIDTH])
                squares = add_product(squares, differences, differences)
            taker_lanes = (1 << min(taker_count - group, WIDTH)) - 1
            limits = where(taker_lanes, root(squares) * splat(SLACK), splat(np.inf))
            blocks.node[block], blocks.first[block] = giver, group
            store(blocks.limits, block * WIDTH, limits)
