"""The rough simplex of `rough.py` for a full matrix of costs, where pricing needs no indices.

Costs have a row for each giver. In the tree the takers come first.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import INDEX, Tree, collect_subtrees, put_in_order
from curvgraph.geometry.solver.jit import step
from curvgraph.geometry.solver.rough import LONGEST, MARGIN, round_potentials
from curvgraph.geometry.solver.simd import (
    WIDTH,
    first_largest,
    larger,
    load,
    padded,
    splat,
    splat_like,
    store,
    truncated,
    where,
)
from curvgraph.geometry.solver.simplex import STEP, pivot, span_of

_PIVOTS_PER_NODE = 8


class Rounded(NamedTuple):
    limits: np.ndarray  # by group of takers, then by giver, less the giver's place among `STEP`
    potential: np.ndarray


@step
def lanes_of(first: int, takers: int) -> int:
    """The lanes of a vector that hold a taker, as bits."""
    return (1 << min(takers - first, WIDTH)) - 1


@step
def _best_of_strip(
    rounded: Rounded, first: int, start: int, givers: int, takers: int
) -> tuple[int, int]:
    """The largest gain from up to `STEP` givers to one group of takers, and its lane."""
    limits, potential = rounded.limits, rounded.potential
    best = other = splat_like(potential, -(2**31))
    place, own = first * givers + start * WIDTH, potential[takers + start :]
    count = min(givers - start, STEP)
    for k in range(0, count - 1, 2):  # Two at a time, so that neither waits for the other.
        best = larger(splat_like(own, own[INDEX(k)]) - load(limits, place + k * WIDTH), best)
        other = larger(
            splat_like(own, own[INDEX(k + 1)]) - load(limits, place + k * WIDTH + WIDTH), other
        )
    last = splat_like(own, own[INDEX(count - 1)]) - load(limits, place + (count - 1) * WIDTH)
    gains = larger(larger(best, other), last) - load(potential, first)
    gain, lane = first_largest(where(lanes_of(first, takers), gains, splat_like(own, 0)))
    return gain, lane


@step
def approach_matrix(
    costs: np.ndarray,
    longest: float,
    offset: float,
    rounded: Rounded,
    tree: Tree,
    givers: int,
    takers: int,
    size: int,
    budget: int,
) -> None:
    """Pivot while that gains more than rounding could. Every cost is taken with the `offset`."""
    n, width, potential = givers + takers, padded(takers), rounded.potential
    per_length, unit = LONGEST / STEP / (longest + offset), splat_like(potential, STEP)
    for giver in range(givers):
        margin = splat_like(potential, (MARGIN + 1) * STEP - giver % STEP)
        for first in range(0, width, WIDTH):
            steps = (load(costs, giver * width + first) + splat(offset)) * splat(per_length)
            steps = where(lanes_of(first, takers), steps, splat(0.0))
            store(rounded.limits, first * givers + giver * WIDTH, truncated(steps) * unit + margin)
    round_potentials(tree, n, size, potential, per_length)
    count, budget = givers * (width // WIDTH), min(budget, _PIVOTS_PER_NODE * n)
    span = min(3 * span_of(count), count)
    first = start = unprofitable = pivots = 0
    while unprofitable < count and pivots < budget:
        priced = best = high = low = 0
        while priced < span:
            gain, lane = _best_of_strip(rounded, first, start, givers, takers)
            is_best = gain > best
            high, low = start + gain % STEP if is_best else high, first + lane if is_best else low
            best, priced = max(best, gain), priced + min(givers - start, STEP)
            first = first + WIDTH if first + WIDTH < width else 0
            if not first:
                start = start + STEP if start + STEP < givers else 0
        unprofitable += priced
        if best < STEP:
            continue
        if not pivots:
            collect_subtrees(tree, n, size)
        length, pivots, unprofitable = costs[np.uint64(high * width + low)] + offset, pivots + 1, 0
        giver, taker = INDEX(takers + high), INDEX(low)
        excess = np.int32(potential[giver] - potential[taker]) / (per_length * STEP) - length
        if excess <= 0 or not pivot(tree, n, giver, taker, length, excess, potential, per_length):
            break
    if pivots:
        put_in_order(tree, n)
