"""The simplex with potentials rounded to 32-bit integers, which does nearly all the pivots.

Pricing eight edges then takes four instructions. Any tree is a feasible basis, so the rough simplex
need not reach the optimum: it only has to leave the exact simplex little to do.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    collect_subtrees,
    put_in_order,
    route_supply,
    sign_rises_by_flow,
)
from curvgraph.geometry.solver.jit import helper, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    first_largest,
    larger,
    load,
    magnitude,
    padded,
    splat_like,
)
from curvgraph.geometry.solver.simplex import SLACK, STEP, Blocks, blocks_per_pivot, in_steps, pivot

# A gain of fewer steps than this may be rounding, and is left to the exact simplex.
MARGIN = 4
# This is the rounded length of the longest edge that is priced. Potentials may wrap round, as long
# as their differences do not.
LONGEST = 2**27
# Edges of more than this many times the geometric mean length would leave the others too few bits.
_MAX_RATIO_TO_MEAN = 16
_NO_EDGE = 2**31 - 1


class Rough(NamedTuple):
    """The blocks' limits and the nodes' potentials, as 32-bit integers."""

    # Each limit is lowered by its block's position in the span, so that the largest gain also tells
    # which block it came from.
    limits: np.ndarray
    potential: np.ndarray
    steps_per_length: float  # how many steps a length of 1 has
    # This many blocks are priced before each pivot.
    span: int


@helper
def new_rough(blocks: Blocks, lengths: np.ndarray, n: int) -> Rough:
    log_sum = longest = 0.0
    for length in lengths:
        log_sum, longest = log_sum + np.log(length), max(longest, length)
    longest = min(longest, _MAX_RATIO_TO_MEAN * np.exp(log_sum / max(len(lengths), 1)))
    limits = aligned(len(blocks.limits) // 2).view(np.int32)
    potential = aligned(padded(n) // 2).view(np.int32)
    span = min(blocks_per_pivot(len(blocks.node)) * 2, STEP)
    rough = Rough(limits, potential, LONGEST / STEP / longest, span)
    for edge, limit in enumerate(blocks.limits):
        steps = int(in_steps(limit, rough.steps_per_length)) + MARGIN * STEP - edge // WIDTH % span
        limits[edge] = steps if limit <= 2 * longest else _NO_EDGE
    return rough


@step
def _largest_gain(blocks: Blocks, rough: Rough, start: int, stop: int) -> tuple[int, int]:
    """Return the largest gain in a span of blocks, and its lane."""
    potential = rough.potential
    best = splat_like(potential, 0)
    for block in range(np.uint64(start), np.uint64(stop)):
        node_potential = splat_like(potential, potential[blocks.node[block]])
        rises = magnitude(load(potential, blocks.first[block]) - node_potential)
        best = larger(rises - load(rough.limits, np.int64(block) * WIDTH), best)
    gain, lane = first_largest(best)
    return gain, lane


@step
def round_potentials(
    tree: Tree, n: int, size: int, potential: np.ndarray, steps_per_length: float
) -> None:
    """Compute the flows of a tree that is in order, and the rough potentials that they give."""
    route_supply(tree, n, size)
    sign_rises_by_flow(tree, n)
    for node in range(n):
        potential[node] = 0
    for rank in range(size):
        node = tree.order[INDEX(size - 1 - rank)]
        potential[node] = potential[tree.parent[node]] + int(
            in_steps(tree.rise[node], steps_per_length)
        )


@step
def pivot_roughly(blocks: Blocks, rough: Rough, tree: Tree, n: int, size: int, budget: int) -> None:
    """Pivot while the gain is more than rounding could explain. The tree is and stays in order."""
    potential, block_count = rough.potential, len(blocks.node)
    round_potentials(tree, n, size, potential, rough.steps_per_length)
    unit = 1 / (rough.steps_per_length * STEP)
    start = unprofitable_blocks = pivots = 0
    while unprofitable_blocks < block_count and pivots < budget:
        first, stop = start, min(start + rough.span, block_count)
        gain, lane = _largest_gain(blocks, rough, first, stop)
        unprofitable_blocks, start = (
            unprofitable_blocks + stop - first,
            stop if stop < block_count else 0,
        )
        if gain < STEP:
            continue
        if not pivots:
            collect_subtrees(tree, n, size)
        block = np.uint64(first + gain % STEP)
        block_node, lane_node = blocks.node[block], INDEX(blocks.first[block] + lane)
        rise = np.int32(potential[block_node] - potential[lane_node])
        high, low = (block_node, lane_node) if rise > 0 else (lane_node, block_node)
        length = blocks.limits[block * np.uint64(WIDTH) + np.uint64(lane)] * (1 / SLACK)
        pivots, unprofitable_blocks = pivots + 1, 0
        excess = abs(rise) * unit - length
        if not pivot(tree, n, high, low, length, excess, potential, rough.steps_per_length):
            break
    if pivots:
        put_in_order(tree, n)
