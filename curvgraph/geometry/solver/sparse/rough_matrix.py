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
from curvgraph.geometry.solver.simplex import STEP, blocks_per_pivot, pivot

_PIVOTS_PER_NODE = 8


class Rounded(NamedTuple):
    """A problem's limits and potentials, as 32-bit integers."""

    # The limits are laid out by group of takers, and then by giver. Each is lowered by its giver's
    # number modulo `STEP`, so that the largest gain also tells which giver it came from.
    limits: np.ndarray
    potential: np.ndarray


@step
def taker_lanes(first: int, takers: int) -> int:
    """Return, as bits, the lanes that hold a taker in the vector that starts at taker `first`."""
    return (1 << min(takers - first, WIDTH)) - 1


@step
def _best_of_strip(
    rounded: Rounded, first: int, start: int, givers: int, takers: int
) -> tuple[int, int]:
    """Return the largest gain from up to `STEP` givers to one group of takers, and its lane."""
    limits, potential = rounded.limits, rounded.potential
    even_best = odd_best = splat_like(potential, -(2**31))
    offset, of_givers = first * givers + start * WIDTH, potential[takers + start :]
    giver_count = min(givers - start, STEP)
    # Two maxima are kept, so that neither waits for the other.
    for k in range(0, giver_count - 1, 2):
        even_best = larger(
            splat_like(of_givers, of_givers[INDEX(k)]) - load(limits, offset + k * WIDTH), even_best
        )
        odd_best = larger(
            splat_like(of_givers, of_givers[INDEX(k + 1)])
            - load(limits, offset + k * WIDTH + WIDTH),
            odd_best,
        )
    last = splat_like(of_givers, of_givers[INDEX(giver_count - 1)]) - load(
        limits, offset + (giver_count - 1) * WIDTH
    )
    gains = larger(larger(even_best, odd_best), last) - load(potential, first)
    gain, lane = first_largest(where(taker_lanes(first, takers), gains, splat_like(of_givers, 0)))
    return gain, lane


@step
def pivot_matrix_roughly(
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
    """Pivot while the gain is more than rounding could explain. `offset` is added to all costs."""
    n, width, potential = givers + takers, padded(takers), rounded.potential
    steps_per_length, unit = LONGEST / STEP / (longest + offset), splat_like(potential, STEP)
    for giver in range(givers):
        margin = splat_like(potential, (MARGIN + 1) * STEP - giver % STEP)
        for first in range(0, width, WIDTH):
            steps = (load(costs, giver * width + first) + splat(offset)) * splat(steps_per_length)
            steps = where(taker_lanes(first, takers), steps, splat(0.0))
            store(rounded.limits, first * givers + giver * WIDTH, truncated(steps) * unit + margin)
    round_potentials(tree, n, size, potential, steps_per_length)
    block_count, budget = givers * (width // WIDTH), min(budget, _PIVOTS_PER_NODE * n)
    span = min(3 * blocks_per_pivot(block_count), block_count)
    first = start = unprofitable_blocks = pivots = 0
    while unprofitable_blocks < block_count and pivots < budget:
        priced = best_gain = best_giver = best_taker = 0
        while priced < span:
            gain, lane = _best_of_strip(rounded, first, start, givers, takers)
            is_best = gain > best_gain
            best_giver, best_taker = (
                start + gain % STEP if is_best else best_giver,
                first + lane if is_best else best_taker,
            )
            best_gain, priced = max(best_gain, gain), priced + min(givers - start, STEP)
            first = first + WIDTH if first + WIDTH < width else 0
            if not first:
                start = start + STEP if start + STEP < givers else 0
        unprofitable_blocks += priced
        if best_gain < STEP:
            continue
        if not pivots:
            collect_subtrees(tree, n, size)
        length, pivots, unprofitable_blocks = (
            costs[np.uint64(best_giver * width + best_taker)] + offset,
            pivots + 1,
            0,
        )
        giver, taker = INDEX(takers + best_giver), INDEX(best_taker)
        excess = np.int32(potential[giver] - potential[taker]) / (steps_per_length * STEP) - length
        if excess <= 0 or not pivot(
            tree, n, giver, taker, length, excess, potential, steps_per_length
        ):
            break
    if pivots:
        put_in_order(tree, n)
