"""A network simplex for the W1 distance on a graph. docs/solver.md explains the method."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.basis import (
    INDEX,
    Tree,
    collect_subtrees,
    compute_potentials,
    is_in_subtree,
    put_in_order,
    route_supply,
    shift_potentials,
    sign_rises_by_flow,
    xor_subtrees,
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

# Rough potentials, which are the integer ones of rough.py, are multiples of this.
STEP = 128
_MOST_STEPS = 2.0**50

_NO_GAIN = 1e-300
_UNOPPOSED = 2**63 - 1


class Blocks(NamedTuple):
    """Edges in groups that are priced at once. A block joins a node to `WIDTH` consecutive ones."""

    node: np.ndarray
    first: np.ndarray  # the first of the consecutive nodes, a multiple of WIDTH
    limits: np.ndarray  # SLACK times each length, or infinite where there is no edge


@step
def blocks_per_pivot(block_count: int) -> int:
    """Return how many blocks to price before each pivot."""
    return int(2 * np.sqrt(block_count)) + 1


@step
def in_steps(length: float, steps_per_length: float | None) -> float:
    """Round a length to the units of rough potentials, or keep it if those are not in use."""
    if steps_per_length is None:
        return length
    return float(np.rint(min(max(length * steps_per_length, -_MOST_STEPS), _MOST_STEPS)) * STEP)


@step
def _largest_gain(
    blocks: Blocks, potential: np.ndarray, start: int, stop: int, noise: float
) -> float:
    """Return the largest gain among the blocks from `start` to `stop`, tagged with its edge.

    An edge's gain is the difference in potential between its ends, minus its length.
    """
    best, tags = splat(0.0), first_tags(0)
    for block in range(np.uint64(start), np.uint64(stop)):
        node_potential, limits = (
            potential[blocks.node[block]],
            load(blocks.limits, np.int64(block) * WIDTH),
        )
        if noise:
            limits = limits + splat(noise * abs(node_potential))
        gain = magnitude(load(potential, blocks.first[block]) - splat(node_potential)) - limits
        best, tags = larger(tagged(gain, tags), best), next_tags(tags)
    return float(largest(best))


@step
def _most_profitable_edge(blocks: Blocks, potential: np.ndarray, start: int, stop: int) -> int:
    """Return the edge of the largest gain among these blocks, or -1 if none gains anything.

    The blocks are searched a second time only if the first gain is rounding noise.
    """
    gain = _largest_gain(blocks, potential, start, stop, 0.0)
    if gain > _NO_GAIN:
        node = blocks.node[np.uint64(start + (bits_of(gain) & (TAGS - 1)) // WIDTH)]
        if gain <= POTENTIAL_TOLERANCE * abs(potential[node]):
            gain = _largest_gain(blocks, potential, start, stop, POTENTIAL_TOLERANCE)
    return start * WIDTH + int(bits_of(gain) & (TAGS - 1)) if gain > _NO_GAIN else -1


@step
def _leaving_key(tree: Tree, node: int, rise: float, position: int) -> int:
    """Return a key that is least for the opposed edge that empties first, which may then leave.

    The key's lowest bits hold the edge's position in the cycle. An edge is opposed to the new flow
    if `rise` is positive, so an edge of length 0 never is. Bit operations test this, since a
    comparison would become a branch that cannot be predicted.
    """
    key = bits_of(abs(tree.flow[node])) & -len(tree.cycle) | position
    return int(key | _UNOPPOSED & (bits_of(rise) | bits_of(rise) - 1) >> 63)


@step
def _walk_cycle(tree: Tree, n: int, high: int, low: int) -> tuple[int, int, int]:
    """List the tree's paths from `low` and from `high` up to the apex, where the two meet.

    The path from `low` runs down from the middle of `tree.cycle`, and the path from `high` runs up
    from there. That is the order in which Cunningham's rule against cycling breaks ties. Returns
    the bounds of the list, and the least `_leaving_key`.
    """
    start = stop = len(tree.cycle) >> 1
    least_key, node = _UNOPPOSED, high
    while not is_in_subtree(tree, n, low, node):
        tree.cycle[INDEX(stop)] = node
        least_key = min(least_key, _leaving_key(tree, node, tree.rise[node], stop))
        node, stop = tree.parent[node], stop + 1
    apex, node = node, low
    while node != apex:
        start -= 1
        tree.cycle[INDEX(start)] = node
        least_key = min(least_key, _leaving_key(tree, node, -tree.rise[node], start))
        node = tree.parent[node]
    return start, stop, least_key


@step
def _next_to_empty(tree: Tree, start: int, stop: int) -> int:
    """Return the least `_leaving_key` among the edges of the cycle."""
    least_key, middle = _UNOPPOSED, len(tree.cycle) >> 1
    for position in range(start, stop):
        node = tree.cycle[INDEX(position)]
        rise = tree.rise[node] * np.copysign(1.0, position - middle)
        least_key = min(least_key, _leaving_key(tree, node, rise, position))
    return least_key


@step
def pivot(
    tree: Tree,
    n: int,
    high: int,
    low: int,
    length: float,
    gain: float,
    potential: np.ndarray,
    steps_per_length: float | None,
) -> bool:
    """Send mass over the edge from `high` to `low` for as long as that lowers the cost.

    An edge that empties on the way is reversed, which lowers the gain by twice its length. The last
    such edge leaves the tree. Returns False if no edge opposes the flow, which can only happen when
    the potentials have drifted.
    """
    start, stop, least_key = _walk_cycle(tree, n, high, low)
    while least_key != _UNOPPOSED:
        position = least_key & (len(tree.cycle) - 1)
        node = tree.cycle[INDEX(position)]
        if gain <= 2 * abs(tree.rise[node]):
            is_above_high = position >= len(tree.cycle) >> 1
            sign = 1 if is_above_high else -1
            shift_potentials(tree, n, node, potential, in_steps(-sign * gain, steps_per_length))
            _exchange_edges(
                tree, n, start, stop, position, low if is_above_high else high, sign * length
            )
            return True
        gain -= 2 * abs(tree.rise[node])
        shift_potentials(tree, n, node, potential, in_steps(-2 * tree.rise[node], steps_per_length))
        tree.rise[node] = -tree.rise[node]
        least_key = _next_to_empty(tree, start, stop)
    return False


@step
def _exchange_edges(
    tree: Tree, n: int, start: int, stop: int, cut: int, new_parent: int, rise: float
) -> None:
    """Cut off the subtree at position `cut` of the cycle, and hang it from the entering edge."""
    cycle, middle = tree.cycle, len(tree.cycle) >> 1
    top, is_above_high = cycle[INDEX(cut)], cut >= middle
    moved_mass, step_down = tree.flow[top], -1 if is_above_high else 1
    entry = middle if is_above_high else middle - 1
    # Update the nodes from the subtree's old parent, round the apex, to its new parent.
    edges_above_cut = stop - 1 - cut if is_above_high else cut - start
    for k in range(1, edges_above_cut + 1 + (middle - start if is_above_high else stop - middle)):
        position = cut - step_down * k + (k > edges_above_cut) * step_down * (stop - start)
        node = cycle[INDEX(position)]
        tree.flow[node] += moved_mass * np.copysign(1.0, k - edges_above_cut - 1)
        xor_subtrees(tree, n, node, node, top)
    # Reverse the path from the entering edge up to the cut.
    for position in range(cut, entry, step_down):
        node, child = cycle[INDEX(position)], cycle[INDEX(position + step_down)]
        tree.parent[node], tree.rise[node] = child, -tree.rise[child]
        tree.flow[node] = moved_mass - tree.flow[child]
        xor_subtrees(tree, n, node, node, child)  # The node loses its child's subtree,
        xor_subtrees(tree, n, child, child, node)  # and the child now holds both.
    node = cycle[INDEX(entry)]
    tree.parent[node], tree.rise[node], tree.flow[node] = new_parent, rise, moved_mass


@step
def _pivot_until_optimal(
    blocks: Blocks, block_count: int, tree: Tree, n: int, size: int, budget: int
) -> int:
    """Pivot until no edge is profitable. Return the budget left, negative if it ran out."""
    span = min(blocks_per_pivot(block_count), TAGS // WIDTH)
    start = unprofitable_blocks = 0
    has_subtrees = False
    while unprofitable_blocks < block_count and budget >= 0:
        stop = min(start + span, block_count)
        edge = _most_profitable_edge(blocks, tree.potential, start, stop)
        unprofitable_blocks += stop - start
        start = stop if stop < block_count else 0
        if edge < 0:
            continue
        if not has_subtrees:
            collect_subtrees(tree, n, size)
            has_subtrees = True
        block = np.uint64(edge // WIDTH)
        block_node, lane_node = blocks.node[block], INDEX(blocks.first[block] + edge % WIDTH)
        is_high = tree.potential[block_node] > tree.potential[lane_node]
        high, low = (block_node, lane_node) if is_high else (lane_node, block_node)
        budget, unprofitable_blocks = budget - 1, 0
        length = blocks.limits[np.uint64(edge)] / SLACK
        gain = tree.potential[high] - tree.potential[low] - length
        if not pivot(tree, n, high, low, length, gain, tree.potential, None):
            break
    return budget


@step
def _cost_and_gap(tree: Tree, n: int) -> tuple[float, float]:
    """Return the flow's cost, and the duality gap between it and the potentials' lower bound.

    The gap comes from the edges whose flow runs against their rise.
    """
    cost = gap = splat(0.0)
    for start in range(0, n, WIDTH):
        is_node = (1 << min(n - start, WIDTH)) - 1
        signed_costs = where(is_node, load(tree.flow, start) * load(tree.rise, start), splat(0.0))
        cost, gap = cost + magnitude(signed_costs), gap + (magnitude(signed_costs) - signed_costs)
    return summed(cost), summed(gap)


@kernel
def optimise(
    blocks: Blocks, block_count: int, tree: Tree, n: int, size: int, scale: float, budget: int
) -> float:
    """Return the least cost of moving the supply, or NaN if the `budget` of pivots runs out.

    The tree must be in order.
    """
    route_supply(tree, n, size)
    sign_rises_by_flow(tree, n)
    cost, _ = keep_optimising(blocks, block_count, tree, n, size, scale, budget)
    return cost


@step
def keep_optimising(
    blocks: Blocks, block_count: int, tree: Tree, n: int, size: int, scale: float, budget: int
) -> tuple[float, int]:
    """Go on from a tree with its flows. Return the cost as `optimise` does, and the budget left.

    Pivots leave rounding errors in the flows and potentials, so a solve ends only on freshly
    computed ones: when no edge is profitable under them, and the duality gap is negligible beside
    `scale`.
    """
    while True:
        cost, gap = _cost_and_gap(tree, n)
        if gap > GAP_TOLERANCE * scale:
            sign_rises_by_flow(tree, n)
        compute_potentials(tree, n, size)
        budget_before, budget = (
            budget,
            _pivot_until_optimal(blocks, block_count, tree, n, size, budget),
        )
        if budget == budget_before:
            return cost, budget
        put_in_order(tree, n)
        if budget < 0:
            return np.nan, budget
        route_supply(tree, n, size)
