"""Which of an input's nodes see each other, cut into blocks of rows."""

from typing import NamedTuple

import numpy as np
import torch

from curvgraph.attention.visibility import Index, Visibility, as_index
from curvgraph.profiling.head_results import Nodes

# Rows are read in blocks of about this many entries, so that temporary tensors stay small.
ENTRIES_AT_ONCE = 1 << 18
# A block of a long map has more entries, since a product of few rows is slow. A causal map is cut
# into blocks of no more rows, since a block includes the hidden keys beside its diagonal.
ROWS_OF_A_LONG_MAP = 64


class Block(NamedTuple):
    """Some consecutive nodes as queries, and the range of nodes that they see."""

    rows: slice
    keys: slice
    queries_in_map: Index  # the same as positions in the padded map
    keys_in_map: Index
    partly_hidden: slice  # the range of the block's own columns in which any key is hidden
    is_hidden: torch.Tensor  # (windows, 1, rows, those columns)

    def hide(self, tile: torch.Tensor, number: float) -> None:
        """Write a number over the hidden entries of a tile (windows, heads, rows, keys)."""
        if self.is_hidden.shape[-1]:
            tile[..., self.partly_hidden].masked_fill_(self.is_hidden, number)


class UniformAttention(NamedTuple):
    """What follows from the mask alone, if each query attends evenly to the keys that it sees."""

    shares: torch.Tensor  # (windows, 1, n, 1): the share that each query gives to one key
    # The rest are the fields of `RowSums` that have the same names.
    keys: np.ndarray
    uniformly_received: np.ndarray
    viewers: np.ndarray


class NodeMask:
    """One input's nodes and the keys that each may see, on the device of one layer."""

    def __init__(
        self, visibility: Visibility, windows: slice, nodes: Nodes, dtype: torch.dtype
    ) -> None:
        """`windows` are the input's rows of the batch, whose `visibility` is given."""
        self.visibility = visibility.of_rows(windows)
        self.windows = windows
        self.nodes = nodes
        self.dtype = dtype
        self.device = visibility.token_mask.device
        self.has_padding = not nodes.is_real.all()
        # Whether the graph has every token that the model's own kernel attended to.
        self.has_all_keys = int(self.visibility.token_mask.sum()) == nodes.is_real.size

        # All masks go to the device in one copy.
        key_groups = nodes.segments["prompt"], nodes.segments["answer"], nodes.prompt_content
        self.has_segments = bool(np.any(key_groups))
        masks = np.array([nodes.ends[0], np.ones(len(nodes.columns)), *key_groups])
        on_device = torch.as_tensor(masks, dtype=dtype, device=self.device)
        self.queries = on_device[:2]  # (2, n): the segment's queries, and all of them
        # (4, n): all keys, and those of the prompt, of the answer and of the prompt's content
        self.keys = on_device[1:]
        self.blocks: list[Block] = []
        with torch.autocast(self.device.type, enabled=False):
            self.uniform = self._cut_into_blocks()
        # Each node has the range of keys of its block.
        block_sizes = [block.rows.stop - block.rows.start for block in self.blocks]
        self._first_keys = np.repeat([block.keys.start for block in self.blocks], block_sizes)
        self._key_stops = np.repeat([block.keys.stop for block in self.blocks], block_sizes)

    def in_map(self, nodes: slice | np.ndarray) -> Index:
        """Return these nodes' positions in the padded map."""
        return as_index(self.nodes.columns[nodes], self.device)

    def allowed(self) -> np.ndarray:
        """Return booleans (windows, n, n), true where a query may see a key."""
        tokens = self.in_map(slice(None))
        return self.visibility.allowed(tokens, tokens).cpu().numpy()

    def keys_seen_by(self, queries: np.ndarray, stop: int) -> slice:
        """Return a range that holds all keys before `stop` that these nodes see."""
        stop = int(min(self._key_stops[queries].max(initial=0), stop))
        return slice(int(self._first_keys[queries].min(initial=stop)), stop)

    def queries_that_see(self, keys: np.ndarray, stop: int) -> slice:
        """Return a range that holds all queries before `stop` that see any of these nodes."""
        may_see = self._first_keys[:stop] <= keys.max(initial=-1)
        return range_of(may_see & (self._key_stops[:stop] > keys.min(initial=len(self._key_stops))))

    def _cut_into_blocks(self) -> UniformAttention:
        window_count, n = self.nodes.is_real.shape
        size = max(ENTRIES_AT_ONCE // max(window_count * n, 1), 1)
        if n > 2 * ROWS_OF_A_LONG_MAP and (size < ROWS_OF_A_LONG_MAP or not self.nodes.looks_ahead):
            size = ROWS_OF_A_LONG_MAP
        key_counts = self.keys.new_zeros(window_count, n, 4)
        column_sums = self.keys.new_zeros(window_count, 2, n)
        for start in range(0, n, size):
            rows = slice(start, min(start + size, n))
            allowed = self.visibility.allowed(self.in_map(rows), self.in_map(slice(None)))
            block = self._block(rows, allowed)
            self.blocks.append(block)
            counted = allowed[..., block.keys].to(self.dtype)
            key_counts[:, rows] = counted @ self.keys[:, block.keys].T
            queries = self.queries[0, rows]
            shares = queries / key_counts[:, rows, 0].clamp(min=1)
            row_weights = torch.stack([shares, queries.expand_as(shares)], -2)
            column_sums[..., block.keys] += row_weights @ counted
        uniformly_received, viewers = column_sums.unbind(-2)
        return UniformAttention(
            shares=1 / key_counts[:, None, :, :1].clamp(min=1),
            keys=key_counts.cpu().numpy().astype(float),
            uniformly_received=uniformly_received.cpu().numpy().astype(float),
            viewers=viewers.cpu().numpy().astype(float),
        )

    def _block(self, rows: slice, allowed: torch.Tensor) -> Block:
        by_key = allowed.flatten(0, 1).to(torch.uint8)
        is_ever_seen, is_always_seen = torch.stack([by_key.amax(0), by_key.amin(0)]).cpu().numpy()
        is_ever_seen[rows] = True
        keys = range_of(is_ever_seen)
        partly_hidden = range_of(is_always_seen[keys] == 0)
        is_hidden = ~allowed[:, None, :, keys][..., partly_hidden]
        return Block(rows, keys, self.in_map(rows), self.in_map(keys), partly_hidden, is_hidden)


def range_of(mask: np.ndarray) -> slice:
    """Return the shortest range that holds all true entries."""
    places = np.flatnonzero(mask)
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0)
