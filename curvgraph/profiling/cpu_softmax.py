"""The softmax of float32 logits on the CPU, with a profile's sums taken in the same pass.

torch would go over a tile a dozen times for these. The loops here are written so that the compiler
turns them into vector instructions.
"""

import numpy as np

from curvgraph.geometry.solver.jit import fused_step, kernel, routine, step, summing_step
from curvgraph.geometry.solver.simd import WIDTH, larger, largest, load, splat

_HIDDEN = np.finfo(np.float32).min  # the logit of a key that its query may not see

_ZERO = np.float32(0)
# Below this, a weight would be a denormal number, which is slow. It counts as 0.
_LOWEST_LOG = np.float32(np.log(np.finfo(np.float32).tiny) + 1)
_LOG2_OF_E = np.float32(1 / np.log(2))
# ln 2 in two parts. The first has so few bits that its products are exact.
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(np.log(2) - 355 / 512)
# The Taylor series of exp, from 1/7! down to 1/0!. It is exact in float32 for |x| ≤ ln(2) / 2.
_SERIES = tuple(np.float32(1 / np.arange(1, k + 1).prod()) for k in range(7, -1, -1))


@step
def _not_below_lowest(log: np.float32) -> np.float32:
    return log if log > _LOWEST_LOG else _LOWEST_LOG


@fused_step
def _exp(log: np.float32) -> np.float32:
    """Compute exp of a number that is not positive, as 2ᵏ times the series of what is left."""
    exponent = np.rint(_not_below_lowest(log) * _LOG2_OF_E)
    remainder = log - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = _SERIES[0]
    for coefficient in _SERIES[1:]:
        series = series * remainder + coefficient
    power_of_two = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return _ZERO if log < _LOWEST_LOG else series * power_of_two


@kernel
def exponentiate_rows(logits: np.ndarray, largest_logits: np.ndarray, stops: np.ndarray) -> None:
    """Replace logits (rows, keys) by the weights that `sum_softmax` gives them.

    The keys from a row's stop on are hidden.
    """
    for query in range(len(logits)):
        row, largest_logit = logits[query], largest_logits[query]
        for key in range(np.uint64(stops[query])):
            row[key] = _exp(row[key] - largest_logit)
        for key in range(np.uint64(stops[query]), np.uint64(len(row))):
            row[key] = 0


@routine
def sum_softmax(
    logits: np.ndarray,
    first_query: int,
    first_key: int,
    is_hidden: np.ndarray,
    first_hidden: int,
    uniform_shares: np.ndarray,
    queries: np.ndarray,
    key_groups: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Replace a block of logits (windows, heads, rows, keys) by its weights, and sum them.

    `is_hidden` (windows, 1, rows, columns) covers the block's columns from `first_hidden` on.
    `queries` (2, n) and `key_groups` (3 or 0, n) are masks, and `sums` is (windows, heads, 9, n),
    in the order of `node_maps.sum_rows`. The result is the sum of each row's weights, in float64.
    """
    window_count, head_count, row_count, key_count = logits.shape
    keys = slice(first_key, first_key + key_count)
    totals = np.empty((window_count, head_count, row_count))
    weights, received = np.empty(key_count, np.float32), np.empty((2, key_count), np.float32)
    for window in range(window_count):
        for head in range(head_count):
            head_sums = sums[window, head]
            received.fill(0)
            for row in range(row_count):
                query, row_logits = first_query + row, logits[window, head, row]
                _hide(row_logits[first_hidden:], is_hidden[window, 0, row])
                largest_logit = _largest_of(row_logits)
                total, weighted_logs = _weigh(row_logits, largest_logit, weights)
                if total == 0:  # A query that attends to nothing attends to itself.
                    weights[query - first_key], total = 1, 1.0
                scale = np.float32(1 / total)
                shares = queries[0, query] * scale, queries[1, query] * scale
                uniform_weight = np.float32(total * uniform_shares[window, query])
                squares = _hand_out(row_logits, weights, uniform_weight, shares, received)
                totals[window, head, row] = total
                head_sums[0, query] = weights[query - first_key] / total
                head_sums[1, query] = weighted_logs / total - np.log(total)
                head_sums[2, query] = squares / total**2
                for group in range(len(key_groups)):
                    head_sums[3 + group, query] = _dot(weights, key_groups[group][keys]) / total
                head_sums[6, query] = largest_logit
            for query_set in range(2):
                _add_to(head_sums[7 + query_set][keys], received[query_set])
    return totals


@step
def _hide(logits: np.ndarray, is_hidden: np.ndarray) -> None:
    for key in range(np.uint64(len(is_hidden))):
        logits[key] = _HIDDEN if is_hidden[key] else logits[key]


@step
def _largest_of(logits: np.ndarray) -> np.float32:
    in_vectors, lanes = len(logits) - len(logits) % WIDTH, splat(_HIDDEN)
    for key in range(0, in_vectors, WIDTH):
        lanes = larger(load(logits, key), lanes)
    largest_logit: np.float32 = largest(lanes)
    for key in range(in_vectors, len(logits)):
        largest_logit = max(largest_logit, logits[key])
    return largest_logit


@summing_step
def _weigh(
    logits: np.ndarray, largest_logit: np.float32, weights: np.ndarray
) -> tuple[float, float]:
    """Fill in one row's weights. Return their sum, and that of each times its logarithm."""
    total, weighted_logs = np.float64(0), _ZERO
    for key in range(np.uint64(len(logits))):
        log = logits[key] - largest_logit
        weights[key] = weight = _ZERO if logits[key] <= _HIDDEN else _exp(log)
        total += weight
        weighted_logs += weight * _not_below_lowest(log)
    return float(total), float(weighted_logs)


@summing_step
def _hand_out(
    logits: np.ndarray,
    weights: np.ndarray,
    uniform_weight: np.float32,
    shares: tuple[np.float32, np.float32],
    received: np.ndarray,
) -> float:
    """Write a row's weights over its logits, and add each of its `shares` to a row of `received`.

    Return the sum of the weights' squared deviations from the uniform one.
    """
    squares, from_segment, from_all = _ZERO, received[0], received[1]
    for key in range(np.uint64(len(logits))):
        weight = weights[key]
        deviation = _ZERO if logits[key] <= _HIDDEN else weight - uniform_weight
        squares += deviation * deviation
        from_segment[key] += weight * shares[0]
        from_all[key] += weight * shares[1]
        logits[key] = weight
    return float(squares)


@summing_step
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = _ZERO
    for k in range(np.uint64(len(first))):
        total += first[k] * second[k]
    return float(total)


@step
def _add_to(sums: np.ndarray, terms: np.ndarray) -> None:
    for k in range(np.uint64(len(sums))):
        sums[k] += terms[k]
