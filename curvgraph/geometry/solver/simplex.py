"""A network simplex for the W1 distance on a graph. docs/solver.md explains the method."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    collect_subtrees,
    compute_potentials,
    follow_flows,
    is_below,
    put_in_order,
    route_supply,
    shift_potentials,
    toggle,
)
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import (
    TAGS,
    WIDTH,
    bits_of,
    first_tags,
    larger,
    largest,
    load,
    magnitude,
    next_tags,
    splat,
    summed,
    tagged,
    where,
)

# Lengths span many orders of magnitude, so every tolerance is relative.
SLACK = 1 + 1e-11
POTENTIAL_TOLERANCE = 1e-14
GAP_TOLERANCE = 1e-10

# Rough potentials are multiples of this.
STEP = 128
_MOST_STEPS = 2.0**50

_NO_GAIN = 1e-300
_UNOPPOSED = 2**63 - 1


class Blocks(NamedTuple):
    """Edges in groups that are priced at once: from one node to `WIDTH` consecutive others."""

    node: np.ndarray
    first: np.ndarray  # of the others, a multiple of WIDTH
    limits: np.ndarray  # SLACK times each length, or infinite where there is no edge


@step
def span_of(blocks: int) -> int:
    """How many blocks to price before each pivot."""
    return int(2 * np.sqrt(blocks)) + 1


@step
def in_steps(length: float, per_length: float | None) -> float:
    """A length as exact potentials count it, or rough ones with so many steps `per_length`."""
    if per_length is None:
        return length
    return float(np.rint(min(max(length * per_length, -_MOST_STEPS), _MOST_STEPS)) * STEP)


@step
def _largest_gain(
    blocks: Blocks, potential: np.ndarray, start: int, stop: int, noise: float
) -> float:
    """The most that an edge's ends differ in potential beyond its length, tagged with the edge."""
    best, tags = splat(0.0), first_tags(0)
    for block in range(np.uint64(start), np.uint64(stop)):
        own, limits = potential[blocks.node[block]], load(blocks.limits, np.int64(block) * WIDTH)
        if noise:
            limits = limits + splat(noise * abs(own))
        gain = magnitude(load(potential, blocks.first[block]) - splat(own)) - limits
        best, tags = larger(tagged(gain, tags), best), next_tags(tags)
    return float(largest(best))


@step
def _most_profitable(blocks: Blocks, potential: np.ndarray, start: int, stop: int) -> int:
    """The best edge of some blocks, or -1. Searches again only if its gain is rounding noise."""
    gain = _largest_gain(blocks, potential, start, stop, 0.0)
    if gain > _NO_GAIN:
        node = blocks.node[np.uint64(start + (bits_of(gain) & (TAGS - 1)) // WIDTH)]
        if gain <= POTENTIAL_TOLERANCE * abs(potential[node]):
            gain = _largest_gain(blocks, potential, start, stop, POTENTIAL_TOLERANCE)
    return start * WIDTH + int(bits_of(gain) & (TAGS - 1)) if gain > _NO_GAIN else -1


@step
def _urgency(tree: Tree, node: int, rise: float, place: int) -> int:
    """Least for the opposed edge that empties first. The lowest bits hold its place.

    An edge is opposed if `rise` is positive, so one of no length never is. A comparison would
    become a branch that cannot be predicted.
    """
    key = bits_of(abs(tree.flow[node])) & -len(tree.cycle) | place
    return int(key | _UNOPPOSED & (bits_of(rise) | bits_of(rise) - 1) >> 63)


@step
def _walk_cycle(tree: Tree, n: int, high: int, low: int) -> tuple[int, int, int]:
    """List the tree's path from `low` up to the apex, and from `high` up to it.

    They run down and up from the middle of `cycle`. In that order Cunningham's rule against
    cycling breaks ties. Returns the bounds of the list, and the least urgency.
    """
    start = stop = len(tree.cycle) >> 1
    least, node = _UNOPPOSED, high
    while not is_below(tree, n, low, node):
        tree.cycle[INDEX(stop)] = node
        least = min(least, _urgency(tree, node, tree.rise[node], stop))
        node, stop = tree.parent[node], stop + 1
    apex, node = node, low
    while node != apex:
        start -= 1
        tree.cycle[INDEX(start)] = node
        least = min(least, _urgency(tree, node, -tree.rise[node], start))
        node = tree.parent[node]
    return start, stop, least


@step
def _next_to_empty(tree: Tree, start: int, stop: int) -> int:
    least, middle = _UNOPPOSED, len(tree.cycle) >> 1
    for place in range(start, stop):
        node = tree.cycle[INDEX(place)]
        rise = tree.rise[node] * np.copysign(1.0, place - middle)
        least = min(least, _urgency(tree, node, rise, place))
    return least


@step
def pivot(
    tree: Tree,
    n: int,
    high: int,
    low: int,
    length: float,
    gain: float,
    potential: np.ndarray,
    per_length: float | None,
) -> bool:
    """Send mass over the edge from `high` to `low` for as long as that lowers the cost.

    An edge that empties on the way is reversed, at twice its length in gain; the last one leaves.
    Returns false if nothing opposes the flow, which only drifted potentials can suggest.
    """
    start, stop, least = _walk_cycle(tree, n, high, low)
    while least != _UNOPPOSED:
        place = least & (len(tree.cycle) - 1)
        node = tree.cycle[INDEX(place)]
        if gain <= 2 * abs(tree.rise[node]):
            is_above_high = place >= len(tree.cycle) >> 1
            sign = 1 if is_above_high else -1
            shift_potentials(tree, n, node, potential, in_steps(-sign * gain, per_length))
            _exchange(tree, n, start, stop, place, low if is_above_high else high, sign * length)
            return True
        gain -= 2 * abs(tree.rise[node])
        shift_potentials(tree, n, node, potential, in_steps(-2 * tree.rise[node], per_length))
        tree.rise[node] = -tree.rise[node]
        least = _next_to_empty(tree, start, stop)
    return False


@step
def _exchange(
    tree: Tree, n: int, start: int, stop: int, place: int, new_parent: int, rise: float
) -> None:
    """Cut off the subtree at a place of the cycle, and hang it from the entering edge."""
    cycle, middle = tree.cycle, len(tree.cycle) >> 1
    top, is_above_high = cycle[INDEX(place)], place >= middle
    moved, step_down = tree.flow[top], -1 if is_above_high else 1
    entry = middle if is_above_high else middle - 1
    # From the subtree's old parent round the apex to its new one.
    beyond = stop - 1 - place if is_above_high else place - start
    for k in range(1, beyond + 1 + (middle - start if is_above_high else stop - middle)):
        other = place - step_down * k + (k > beyond) * step_down * (stop - start)
        node = cycle[INDEX(other)]
        tree.flow[node] += moved * np.copysign(1.0, k - beyond - 1)
        toggle(tree, n, node, node, top)
    # The path from the entering edge up to the cut turns round.
    for other in range(place, entry, step_down):
        node, child = cycle[INDEX(other)], cycle[INDEX(other + step_down)]
        tree.parent[node], tree.rise[node] = child, -tree.rise[child]
        tree.flow[node] = moved - tree.flow[child]
        toggle(tree, n, node, node, child)  # It loses its child's subtree,
        toggle(tree, n, child, child, node)  # and the child now has it all.
    node = cycle[INDEX(entry)]
    tree.parent[node], tree.rise[node], tree.flow[node] = new_parent, rise, moved


@step
def _improve(blocks: Blocks, count: int, tree: Tree, n: int, size: int, budget: int) -> int:
    """Pivot until no edge is profitable. Return the pivots left, negative if they ran out."""
    span = min(span_of(count), TAGS // WIDTH)
    start = unprofitable = 0
    has_subtrees = False
    while unprofitable < count and budget >= 0:
        stop = min(start + span, count)
        edge = _most_profitable(blocks, tree.potential, start, stop)
        unprofitable += stop - start
        start = stop if stop < count else 0
        if edge < 0:
            continue
        if not has_subtrees:
            collect_subtrees(tree, n, size)
            has_subtrees = True
        block = np.uint64(edge // WIDTH)
        one, other = blocks.node[block], INDEX(blocks.first[block] + edge % WIDTH)
        is_high = tree.potential[one] > tree.potential[other]
        high, low = (one, other) if is_high else (other, one)
        budget, unprofitable = budget - 1, 0
        length = blocks.limits[np.uint64(edge)] / SLACK
        gain = tree.potential[high] - tree.potential[low] - length
        if not pivot(tree, n, high, low, length, gain, tree.potential, None):
            break
    return budget


@step
def _cost_and_gap(tree: Tree, n: int) -> tuple[float, float]:
    """The gap to the potentials' bound comes from edges whose flow runs against their rise."""
    cost = gap = splat(0.0)
    for start in range(0, n, WIDTH):
        is_node = (1 << min(n - start, WIDTH)) - 1
        work = where(is_node, load(tree.flow, start) * load(tree.rise, start), splat(0.0))
        cost, gap = cost + magnitude(work), gap + (magnitude(work) - work)
    return summed(cost), summed(gap)


@kernel
def optimise(
    blocks: Blocks, count: int, tree: Tree, n: int, size: int, scale: float, budget: int
) -> float:
    """The least cost of moving the supply, or NaN if the pivots run out. The tree is in order.

    Pivots leave rounding in the flows and potentials, so a solve ends only on fresh ones: when no
    edge is profitable under them, and the duality gap is nothing beside `scale`.
    """
    route_supply(tree, n, size)
    follow_flows(tree, n)
    while True:
        cost, gap = _cost_and_gap(tree, n)
        if gap > GAP_TOLERANCE * scale:
            follow_flows(tree, n)
        compute_potentials(tree, n, size)
        before, budget = budget, _improve(blocks, count, tree, n, size, budget)
        if budget == before:
            return cost
        put_in_order(tree, n)
        if budget < 0:
            return np.nan
        route_supply(tree, n, size)
