"""The simplex with potentials rounded to 32-bit integers, which does nearly all the pivots.

Pricing eight edges then takes four instructions. Any tree is a feasible basis, so this need not be
right: it only has to leave the exact simplex little to do.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    collect_subtrees,
    follow_flows,
    put_in_order,
    route_supply,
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
from curvgraph.geometry.solver.simplex import SLACK, STEP, Blocks, in_steps, pivot, span_of

# A gain of fewer steps may be rounding, and is left to the exact simplex.
MARGIN = 4
# The longest edge that is priced. Potentials may wrap round, if their differences do not.
LONGEST = 2**27
# Longer edges than this many times the geometric mean would leave the others too few bits.
_LONG = 16
_NO_EDGE = 2**31 - 1


class Rough(NamedTuple):
    limits: np.ndarray  # less the block's place in its span, so the largest gain tells where it was
    potential: np.ndarray
    per_length: float  # steps
    span: int


@helper
def new_rough(blocks: Blocks, lengths: np.ndarray, n: int) -> Rough:
    logs = longest = 0.0
    for length in lengths:
        logs, longest = logs + np.log(length), max(longest, length)
    longest = min(longest, _LONG * np.exp(logs / max(len(lengths), 1)))
    limits = aligned(len(blocks.limits) // 2).view(np.int32)
    potential = aligned(padded(n) // 2).view(np.int32)
    span = min(span_of(len(blocks.node)) * 2, STEP)
    rough = Rough(limits, potential, LONGEST / STEP / longest, span)
    for edge, limit in enumerate(blocks.limits):
        steps = int(in_steps(limit, rough.per_length)) + MARGIN * STEP - edge // WIDTH % span
        limits[edge] = steps if limit <= 2 * longest else _NO_EDGE
    return rough


@step
def _largest_gain(blocks: Blocks, rough: Rough, start: int, stop: int) -> tuple[int, int]:
    """The largest gain of a span of blocks, and its lane."""
    potential = rough.potential
    best = splat_like(potential, 0)
    for block in range(np.uint64(start), np.uint64(stop)):
        own = splat_like(potential, potential[blocks.node[block]])
        rises = magnitude(load(potential, blocks.first[block]) - own)
        best = larger(rises - load(rough.limits, np.int64(block) * WIDTH), best)
    gain, lane = first_largest(best)
    return gain, lane


@step
def round_potentials(
    tree: Tree, n: int, size: int, potential: np.ndarray, per_length: float
) -> None:
    """Find the flows of a tree that is in order, and their rough potentials."""
    route_supply(tree, n, size)
    follow_flows(tree, n)
    for node in range(n):
        potential[node] = 0
    for rank in range(size):
        node = tree.order[INDEX(size - 1 - rank)]
        potential[node] = potential[tree.parent[node]] + int(in_steps(tree.rise[node], per_length))


@step
def approach(blocks: Blocks, rough: Rough, tree: Tree, n: int, size: int, budget: int) -> None:
    """Pivot while that gains more than rounding could. The tree is in order, before and after."""
    potential, count = rough.potential, len(blocks.node)
    round_potentials(tree, n, size, potential, rough.per_length)
    unit = 1 / (rough.per_length * STEP)
    start = unprofitable = pivots = 0
    while unprofitable < count and pivots < budget:
        first, stop = start, min(start + rough.span, count)
        gain, lane = _largest_gain(blocks, rough, first, stop)
        unprofitable, start = unprofitable + stop - first, stop if stop < count else 0
        if gain < STEP:
            continue
        if not pivots:
            collect_subtrees(tree, n, size)
        block = np.uint64(first + gain % STEP)
        one, other = blocks.node[block], INDEX(blocks.first[block] + lane)
        rise = np.int32(potential[one] - potential[other])
        high, low = (one, other) if rise > 0 else (other, one)
        length = blocks.limits[block * np.uint64(WIDTH) + np.uint64(lane)] * (1 / SLACK)
        pivots, unprofitable = pivots + 1, 0
        excess = abs(rise) * unit - length
        if not pivot(tree, n, high, low, length, excess, potential, rough.per_length):
            break
    if pivots:
        put_in_order(tree, n)
