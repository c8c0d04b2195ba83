"""Finding a long map's heaviest edges while its tiles pass by, for an overview of the input."""

import numpy as np

from curvgraph.geometry.curvature import distinct_pairs
from curvgraph.geometry.solver.edges import Weights

# An edge is heavy if one of its tokens gives the other at least this share of its attention.
_LEAST_ATTENTION = 0.05
# An edge is long if its tokens are further apart than this.
_LONG_RANGE = 32
# A second sink would otherwise take the place of all other edges.
_MOST_EDGES_OF_A_TOKEN = 8


class HeavyEdges:
    def __init__(self) -> None:
        self._pairs: list[np.ndarray] = []
        self._attention: list[np.ndarray] = []

    def add(self, tile: Weights, is_edge: np.ndarray) -> None:
        """Take a tile, and the mask of its tokens' edges to earlier tokens."""
        self._add_block(tile, is_edge, tile.sent, tile.first, 0)
        if tile.received is not tile.sent:
            self._add_block(tile, is_edge, tile.received, tile.first_sender, tile.first)

    def _add_block(
        self,
        tile: Weights,
        is_edge: np.ndarray,
        block: np.ndarray,
        first_query: int,
        first_key: int,
    ) -> None:
        scale = tile.scale[first_query : first_query + len(block)]
        with np.errstate(divide="ignore"):
            thresholds = (_LEAST_ATTENTION / scale).astype(block.dtype)
        rows, columns = np.divmod(np.flatnonzero(block >= thresholds[:, None]), block.shape[1] or 1)
        pairs = np.sort(np.column_stack([rows + first_query, columns + first_key]))
        is_kept = is_edge[pairs[:, 1] - tile.first, pairs[:, 0]]
        self._pairs.append(pairs[is_kept])
        self._attention.append((block[rows, columns] * scale[rows])[is_kept])

    def heaviest(self, count: int, sink: int, n: int) -> np.ndarray:
        """Return up to `count` pairs that avoid the sink. Half of them are kept for long edges."""
        pairs, attention = np.concatenate(self._pairs), np.concatenate(self._attention)
        pairs, rows = distinct_pairs(pairs, n)
        largest_attention = np.zeros(len(pairs))
        np.maximum.at(largest_attention, rows, attention)
        pairs = pairs[np.argsort(-largest_attention, kind="stable")]
        pairs = pairs[(pairs != sink).all(1)]
        by_token = np.argsort(pairs[:, 0], kind="stable")
        tokens = pairs[by_token, 0]
        ranks = np.arange(len(tokens)) - tokens.searchsorted(tokens)
        pairs = pairs[np.sort(by_token[ranks < _MOST_EDGES_OF_A_TOKEN])]
        is_long = pairs[:, 1] - pairs[:, 0] > _LONG_RANGE
        return np.concatenate([pairs[is_long][: count // 2], pairs[~is_long][: count // 2]])
