"""The graph of a long attention map, which is read tile by tile and never held whole."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.solver.edges import (
    EdgeList,
    Weights,
    adjacency_of,
    new_detours,
    scan_tile,
)
from curvgraph.geometry.solver.measures import spread_rows
from curvgraph.geometry.solver.simd import padded
from curvgraph.geometry.spec import MAX_TOKENS, GraphSpec

TOKENS_IN_A_TILE = 64
# The measures and distances of the pairs that are solved at once have about this many entries.
_ENTRIES_TO_SOLVE = 1 << 21
_FEWEST_PAIRS_TO_SOLVE = 32
# A long map may keep as many edges as the longest whole map has pairs.
MAX_KEPT_EDGES = MAX_TOKENS**2 // 2


class LongMap(Protocol):
    """A map whose parts are computed on demand. Its rows need not sum to 1."""

    totals: np.ndarray  # the sum of each row, in float64
    received: np.ndarray  # the sum of each column, once the rows sum to 1
    looks_ahead: bool  # whether any token attends to a later one

    def rows(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        """Return the attention (nodes, stop) from these nodes to the first `stop` nodes."""

    def columns(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        """Return the attention (stop, nodes) to these nodes from the first `stop` nodes."""

    def entries(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return the attention from each of a few queries to its own key."""


class TiledGraph(TokenGraph):
    """A graph that holds only the edges without a detour, and so has no mask `is_edge`."""

    def __init__(
        self, attention: LongMap, spec: GraphSpec, on_tile: Callable[[Weights, np.ndarray], None]
    ) -> None:
        """Read the map once. `on_tile` gets each tile, and the mask of its tokens' edges."""
        self._map = attention
        no_attention = attention.rows(np.arange(0), 0)
        self._begin(no_attention, spec, attention.totals, attention.received)
        self.most_pairs_at_once = max(_ENTRIES_TO_SOLVE // (2 * self.n), _FEWEST_PAIRS_TO_SOLVE)
        self._scan(on_tile)

    def _scan(self, on_tile: Callable[[Weights, np.ndarray], None]) -> None:
        tiles = list(in_tiles(np.arange(self.n)))
        # The hub's edges must have the very lengths that the scan finds, or a rounding error would
        # make each a detour of itself. So they come from the same tile.
        detours = new_detours(
            self._tile_of(tiles[self.most_attended // TOKENS_IN_A_TILE]), self.most_attended
        )
        kept_by_tile = []
        kept_count = 0
        for nodes in tiles:
            tile = self._tile_of(nodes)
            is_edge, kept_edges = scan_tile(tile, detours)
            on_tile(tile, is_edge)
            kept_by_tile.append(kept_edges)
            kept_count += len(kept_edges.length)
            if kept_count > MAX_KEPT_EDGES:
                raise CurvgraphError(
                    f"A head attends so evenly that more than {MAX_KEPT_EDGES:,} of its edges have "
                    f"no shorter detour: give --max-length {MAX_TOKENS}, or keep each "
                    "token's strongest edges with --top-k 64."
                )
        kept_edges = EdgeList(*map(np.concatenate, zip(*kept_by_tile, strict=True)))
        del kept_by_tile
        self._edges = adjacency_of(self.n, kept_edges)

    def _tile_of(self, nodes: np.ndarray) -> Weights:
        first, stop = int(nodes[0]), int(nodes[-1]) + 1
        sent = self._map.rows(nodes, stop)
        if self._map.looks_ahead:
            received = self._map.columns(nodes, stop)
            return self.tile._replace(sent=sent, received=received, first=first)
        received = np.ascontiguousarray(sent[:, first:])
        return self.tile._replace(sent=sent, received=received, first=first, first_sender=first)

    def weights(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        earlier, later = np.minimum(first, second), np.maximum(first, second)
        both = self._shares(later, earlier)
        if self._map.looks_ahead:
            both += self._shares(earlier, later)
        return np.asarray(both / 2)

    def _shares(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return the normalised attention from each query to its key."""
        attention = np.empty(len(queries))
        for places in in_tiles(np.arange(len(queries))):
            attention[places] = self._map.entries(queries[places], keys[places])
        return np.asarray(attention * self.tile.scale[queries])

    def weights_from(self, nodes: np.ndarray) -> np.ndarray:
        half_scale = self.tile.scale / 2
        weights = np.empty((len(nodes), self.n))
        for rows in in_tiles(np.arange(len(nodes))):
            part = slice(rows[0], rows[-1] + 1)
            np.multiply(
                self.attention_from(nodes[part]), half_scale[nodes[part], None], weights[part]
            )
            weights[part] += self._map.columns(nodes[part], self.n).T * half_scale
        return weights

    def attention_from(self, nodes: np.ndarray) -> np.ndarray:
        stop = self.n if self._map.looks_ahead else nodes.max(initial=0) + 1
        return np.pad(self._map.rows(nodes, stop), ((0, 0), (0, self.n - stop)))

    def edges_from(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, least = self.weights_from(nodes), self.tile.least
        is_edge = weights > self.spec.min_weight
        if self.spec.top_k is not None:
            is_edge &= weights >= np.minimum(least[nodes, None], least)
        is_edge[np.arange(len(nodes)), nodes] = False
        return is_edge, weights

    def measures(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        measures, totals = np.empty((len(nodes), padded(self.n))), np.empty(len(nodes))
        is_symmetric = self.spec.measure == "symmetric"
        laziness, support = float(self.spec.laziness), self._support()
        for rows in in_tiles(np.arange(len(nodes))):
            part = slice(rows[0], rows[-1] + 1)
            if is_symmetric or self._map.looks_ahead:
                sent = self._map.rows(nodes[part], self.n)
                tile = support._replace(sent=sent, received=self._map.columns(nodes[part], self.n))
            else:  # All mass lies on earlier tokens, and they do not attend to this one.
                tile = support._replace(sent=self._map.rows(nodes[part], nodes[part].max() + 1))
            spread_rows(tile, is_symmetric, laziness, nodes[part], measures[part], totals[part])
        return measures, totals

    def _support(self) -> Weights:
        """Return weights without a tile, under which a token has mass on its neighbours alone."""
        return self.tile


def in_tiles(nodes: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(nodes), TOKENS_IN_A_TILE):
        yield nodes[start : start + TOKENS_IN_A_TILE]
