"""One head's map on a long input, which is rebuilt tile by tile on the model's device."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.rebuilt_maps import RebuiltMap, exponentiate
from curvgraph.attention.visibility import ALL, as_index, take
from curvgraph.geometry.spec import MAX_TILED_TOKENS, MAX_TOKENS
from curvgraph.measures.measure import Measure
from curvgraph.models.transformers_internals import implementation_of
from curvgraph.profiling.cpu_logits import CpuLogits
from curvgraph.profiling.cpu_softmax import exponentiate_rows
from curvgraph.profiling.node_maps import suits_cpu_kernels, sum_rows
from curvgraph.profiling.node_masks import Block, NodeMask, range_of
from curvgraph.profiling.options import ProfileOptions

# A map of more tokens than this is not held whole. Shorter ones are faster to solve in one piece.
LONG_MAP_TOKENS = 1024


def needs_whole_maps(options: ProfileOptions, measures: Iterable[Measure]) -> bool:
    """Whether the curvature, or a user's measure, works on a whole map at once."""
    return (
        options.graph == "grc"
        or options.edges in ("all", "geodesic")
        or any({"map", "mask"} & set(measure.needs) for measure in measures)
    )


def most_tokens(options: ProfileOptions, measures: Iterable[Measure], model: Any) -> int:
    """The longest input that a profile of this model can take."""
    forms_maps = implementation_of(model) in (None, "eager") or options.attention not in (
        None,
        "none",
    )
    return MAX_TOKENS if forms_maps or needs_whole_maps(options, measures) else MAX_TILED_TOKENS


def is_long(attention: AttentionMap, mask: NodeMask) -> bool:
    """Whether an input's maps in this layer can be read in tiles, and are long enough for that."""
    window_count, n = mask.nodes.is_real.shape
    return isinstance(attention, RebuiltMap) and window_count == 1 and n > LONG_MAP_TOKENS


def first_pass(attention: AttentionMap, mask: NodeMask, head: int, position: int) -> "HeadTiles":
    """Take the sums of one head's map on one input."""
    assert isinstance(attention, RebuiltMap)
    logits = attention._source
    are_products = logits.bias is None and logits.softcap is None
    kind = _CpuHeadTiles if are_products and suits_cpu_kernels(attention, mask) else HeadTiles
    return kind(attention, mask, head, position)


class HeadTiles:
    """The `LongMap` of one head on one input."""

    def __init__(self, attention: RebuiltMap, mask: NodeMask, head: int, position: int) -> None:
        self._logits = attention._source.of_head(mask.windows, head)
        self._mask = mask
        self.looks_ahead = mask.nodes.looks_ahead
        sum_dtype = torch.float32 if mask.device.type == "mps" else torch.float64
        totals = []

        def add_totals(_: Block, weights: torch.Tensor, block_totals: torch.Tensor) -> None:
            if block_totals.dtype != sum_dtype:
                block_totals = weights.sum(-1, keepdim=True, dtype=sum_dtype)
            totals.append(block_totals)

        cpu_logits = self._cpu_logits
        self.maps, received = sum_rows(attention, mask, [head], position, add_totals, cpu_logits)
        self.totals = torch.cat(totals, 2).flatten().cpu().double().numpy()
        self.received = received[0, 0]
        largest_logits = self.maps.sums.largest_logits[0, 0]
        self._largest_logits = torch.as_tensor(largest_logits, dtype=mask.dtype, device=mask.device)

    @cached_property
    def _cpu_logits(self) -> CpuLogits | None:
        return None

    def rows(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        seen = self._mask.keys_seen_by(nodes, stop)
        return _with_zeros(self._weights(nodes, seen), 1, seen, stop)

    def columns(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        seeing = self._mask.queries_that_see(nodes, stop)
        weights = self._weights(np.arange(seeing.start, seeing.stop), nodes)
        return _with_zeros(weights, 0, seeing, stop)

    def entries(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._weights(queries, keys).diagonal()

    @torch.no_grad()
    def _weights(self, queries: np.ndarray, keys: np.ndarray | slice) -> np.ndarray:
        """Compute the attention as the first pass did, up to each row's factor."""
        mask = self._mask
        with torch.autocast(mask.device.type, enabled=False):
            logits = self._logits.compute(ALL, ALL, mask.in_map(queries), mask.in_map(keys))[0, 0]
        self._hide(logits, queries, keys)
        logits -= take(self._largest_logits, 0, as_index(queries, mask.device))[:, None]
        return exponentiate(logits, out=logits).cpu().numpy()

    def _hide(self, logits: torch.Tensor, queries: np.ndarray, keys: np.ndarray | slice) -> None:
        mask = self._mask
        is_seen = mask.visibility.seen_keys(mask.in_map(queries), mask.in_map(keys))
        if is_seen is not None:
            logits.masked_fill_(~is_seen[0], -torch.inf)


class _CpuHeadTiles(HeadTiles):
    """Tiles from compiled loops, for float32 logits on the CPU with no bias or soft cap."""

    @cached_property
    def _cpu_logits(self) -> CpuLogits:
        logits, columns = self._logits, self._mask.nodes.columns
        queries, keys = (
            each.detach().numpy()[0, 0, columns] for each in (logits.queries, logits.keys)
        )
        return CpuLogits(queries * np.float32(logits.scale), keys)

    def _weights(self, queries: np.ndarray, keys: np.ndarray | slice) -> np.ndarray:
        logits = self._cpu_logits.compute(queries, keys)
        stops = np.full(len(queries), logits.shape[1])
        if not self._mask.visibility.is_only_causal:
            self._hide(torch.from_numpy(logits), queries, keys)
        elif isinstance(keys, slice):
            stops = (queries + 1 - keys.start).clip(0, stops)
        else:
            early_rows = range_of(queries < keys.max(initial=0))
            np.putmask(logits[early_rows], queries[early_rows, None] < keys, -np.inf)
        exponentiate_rows(logits, self._largest_logits.numpy()[queries], stops)
        return logits


def _with_zeros(weights: np.ndarray, axis: int, span: slice, stop: int) -> np.ndarray:
    """Widen weights that cover only a `span` of one axis, so that they cover all before `stop`."""
    if span.stop - span.start == stop:
        return weights
    shape = (len(weights), stop) if axis else (stop, weights.shape[1])
    widened = np.zeros(shape, weights.dtype)
    widened[(ALL, span) if axis else span] = weights
    return widened
