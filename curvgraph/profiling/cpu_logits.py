"""One head's logits on the CPU, from a compiled product of its queries and keys.

Each call of torch hands the GIL to another thread, which for small tiles costs as much as the work.
Here a logit is also the same to the last bit, whichever tile it lies in.
"""

from typing import Any

import numpy as np

from curvgraph.geometry.solver.euclidean import TWO_TILES, four_by_sixteen, in_tiles
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.simd import WIDTH, store

_QUERIES_AT_ONCE = 4
_KEYS_IN_CACHE = 64


class CpuLogits:
    """The products of float32 queries (n, d), which are scaled already, and keys (n, d)."""

    def __init__(self, queries: np.ndarray, keys: np.ndarray) -> None:
        self._queries = np.ascontiguousarray(queries)
        self._keys = keys
        self._key_tiles = _tiles_of(np.ascontiguousarray(keys))

    def compute(self, queries: np.ndarray, keys: np.ndarray | slice) -> np.ndarray:
        """Return the logits (queries, keys), before any key is hidden."""
        if isinstance(keys, slice):
            return _multiply(self._queries, queries, self._key_tiles, keys.start, keys.stop)
        return _multiply(self._queries, queries, _tiles_of(self._keys[keys]), 0, len(keys))


@routine
def _tiles_of(keys: np.ndarray) -> np.ndarray:
    return in_tiles(keys)


@routine
def _multiply(
    vectors: np.ndarray, queries: np.ndarray, key_tiles: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """Multiply these `queries` of the `vectors` by the keys from `start` to `stop`."""
    count = len(queries)
    logits, scratch = np.empty((count, stop - start), np.float32), np.empty(TWO_TILES, np.float32)
    for group in range(start - start % TWO_TILES, stop, _KEYS_IN_CACHE):
        for row in range(0, count, _QUERIES_AT_ONCE):
            last = count - 1  # The last query stands in for those that are missing.
            four_vectors = (
                vectors[queries[row]],
                vectors[queries[min(row + 1, last)]],
                vectors[queries[min(row + 2, last)]],
                vectors[queries[min(row + 3, last)]],
            )
            for first in range(group, min(group + _KEYS_IN_CACHE, stop), TWO_TILES):
                low, high = four_by_sixteen(
                    four_vectors, key_tiles, first, as_squared_distances=False
                )
                for k in range(_QUERIES_AT_ONCE):
                    _put(logits[min(row + k, last)], first - start, low[k], high[k], scratch)
    return logits


@step
def _put(row: np.ndarray, offset: int, low: Any, high: Any, scratch: np.ndarray) -> None:
    """Write two vectors into a row, as far as they lie within it."""
    if 0 <= offset <= len(row) - TWO_TILES:
        store(row, offset, low)
        store(row, offset + WIDTH, high)
        return
    store(scratch, 0, low)
    store(scratch, WIDTH, high)
    for place in range(max(offset, 0), min(offset + TWO_TILES, len(row))):
        row[place] = scratch[place - offset]
