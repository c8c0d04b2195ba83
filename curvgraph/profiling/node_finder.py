"""Which tokens of each input become the nodes of a layer's graphs."""

from typing import Any

import numpy as np

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.visibility import Visibility
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import InputBatch
from curvgraph.models.tokens import TokenReader
from curvgraph.origins import UNKNOWN
from curvgraph.profiling.head_results import Nodes
from curvgraph.profiling.node_masks import NodeMask
from curvgraph.profiling.options import ProfileOptions


class NodeFinder:
    def __init__(self, options: ProfileOptions, reader: TokenReader) -> None:
        self._options = options
        self._reader = reader
        # For each stack, what its first graph looked like.
        self.layouts: dict[str, dict[str, Any]] = {}
        self._latest: tuple[InputBatch, Any, Visibility, list[NodeMask]] | None = None

    def masks(self, attention: AttentionMap, batch: InputBatch) -> list[NodeMask]:
        """A mask for each input of the batch. Most layers reuse those of the layer before."""
        layer_kind = attention.stack, attention._dtype
        visibility = attention._visibility
        if self._latest is not None:
            latest_batch, latest_kind, latest_visibility, latest_masks = self._latest
            if (
                latest_batch is batch
                and latest_kind == layer_kind
                and latest_visibility.equals(visibility)
            ):
                return latest_masks
        map_count = attention.shape[0]
        windows_per_input, remainder = divmod(map_count, len(batch.inputs))
        if remainder:
            raise CurvgraphError(
                f"{attention.module} has {map_count} maps for {len(batch.inputs)} inputs: "
                "profile this model with a batch size of 1."
            )
        masks = []
        for index in range(len(batch.inputs)):
            windows = slice(index * windows_per_input, (index + 1) * windows_per_input)
            nodes = self._nodes(attention, batch, index, windows)
            masks.append(NodeMask(visibility, windows, nodes, attention._dtype))
        self._latest = batch, layer_kind, visibility, masks
        return masks

    def _nodes(
        self, attention: AttentionMap, batch: InputBatch, index: int, windows: slice
    ) -> Nodes:
        """The nodes of the input at `index` in the batch, whose maps are the rows `windows`."""
        visibility = attention._visibility.of_rows(windows)
        is_real_by_window = visibility.token_mask.cpu().numpy()
        is_real = is_real_by_window.any(0)
        tokens = self._reader.read(batch.arguments, attention.stack, index, visibility.n)
        real_columns = np.flatnonzero(is_real & tokens.unpadded)
        looks_ahead = visibility.looks_ahead()
        is_special = None if tokens.special is None else tokens.special[real_columns]
        is_causal = len(real_columns) > 1 and not looks_ahead
        if is_special is not None and is_causal:
            is_special[0] = True  # A causal model makes a sink of its first position.
        layout = {
            "tokens": len(real_columns),
            "special": None if is_special is None else int(is_special.sum()),
            "grid": None if tokens.grid is None else list(tokens.grid),
            "windows": len(is_real_by_window),
        }
        self.layouts.setdefault(attention.stack, layout)

        positions = np.arange(len(real_columns))
        if self._options.spec.drop_special:
            if is_special is None:
                raise CurvgraphError(
                    "drop_special needs to know the special tokens of these inputs: pass the "
                    "tokenizer as processor, or batches with a special_tokens_mask."
                )
            positions = positions[~is_special]
        columns = real_columns[positions]
        shape = len(is_real_by_window), len(real_columns)
        is_masked = self._reader.has_windows and not visibility.allowed().all()
        grid, cells = self._reader.places(batch.arguments, tokens, shape, is_masked)

        encoded = batch.inputs[index].encoded
        has_decoder = "decoder_input_ids" in batch.arguments
        segments = encoded.segments_of(attention.stack, has_decoder, len(real_columns))
        with_choosers = is_causal and self._options.answer_queries == "choosing"
        return Nodes(
            columns=columns,
            positions=positions,
            labels=tokens.labels[columns],
            segments=segments.at(positions),
            ends=segments.ends(self._options.segment, with_choosers)[:, positions],
            answering=segments.queries("answer", with_choosers)[positions],
            is_real=is_real_by_window[:, columns],
            looks_ahead=looks_ahead,
            grid=grid,
            cells=None if cells is None else cells[:, positions],
            patch_places=_patch_places(grid or tokens.grid, cells, shape)[:, positions],
        )


def _patch_places(
    grid: tuple[int, int] | None, cells: np.ndarray | None, shape: tuple[int, int]
) -> np.ndarray:
    """Each real token's row and column. Without `cells`, each window is a tile with this grid."""
    _, n = shape
    if grid is None:
        return np.broadcast_to(UNKNOWN, (*shape, 2))
    rows, columns = grid
    if cells is None:
        cells = np.broadcast_to(np.arange(rows * columns - n, rows * columns), shape)
    return np.where(cells[..., None] < 0, UNKNOWN, np.stack(np.divmod(cells, columns), -1))
