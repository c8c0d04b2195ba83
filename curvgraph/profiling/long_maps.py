"""One head's map on a long input, which is rebuilt tile by tile on the model's device."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.rebuilt_maps import RebuiltMap, exponentiate
from curvgraph.attention.visibility import ALL, as_index, take
from curvgraph.geometry.spec import MAX_TILED_TOKENS, MAX_TOKENS
from curvgraph.measures.measure import Measure
from curvgraph.models.transformers_internals import implementation_of
from curvgraph.profiling.node_maps import sum_rows
from curvgraph.profiling.node_masks import Block, NodeMask, range_of
from curvgraph.profiling.options import ProfileOptions

# A map of more tokens than this is not held whole. Shorter ones are faster to solve in one piece.
LONG_MAP_TOKENS = 1024


def needs_whole_maps(options: ProfileOptions, measures: Iterable[Measure]) -> bool:
    """Whether the curvature, or a user's measure, works on a whole map at once."""
    return (
        options.spec.is_in_value_space
        or options.graph == "grc"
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


class HeadTiles:
    """The `LongMap` of one head on one input. Making it is the first pass, which takes the sums."""

    def __init__(self, attention: AttentionMap, mask: NodeMask, head: int, position: int) -> None:
        assert isinstance(attention, RebuiltMap)
        self._logits = attention._source.of_head(mask.windows, head)
        self._mask = mask
        self.looks_ahead = mask.nodes.looks_ahead
        sum_dtype = torch.float32 if mask.device.type == "mps" else torch.float64
        totals = []

        def add_totals(_: Block, weights: torch.Tensor) -> None:
            totals.append(weights[0, 0].sum(-1, dtype=sum_dtype))

        self.maps, received = sum_rows(attention, mask, [head], position, add_totals)
        self.totals = torch.cat(totals).cpu().double().numpy()
        self.received = received[0, 0]
        largest_logits = self.maps.sums.largest_logits[0, 0]
        self._largest_logits = torch.as_tensor(largest_logits, dtype=mask.dtype, device=mask.device)

    def rows(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return self._weights(nodes, np.arange(stop))

    def columns(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return self._weights(np.arange(stop), nodes)

    @torch.no_grad()
    def _weights(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Compute the attention as the first pass did, up to each row's factor."""
        mask = self._mask
        queries_in_map = mask.in_map(queries)
        with torch.autocast(mask.device.type, enabled=False):
            logits = self._logits.compute(ALL, ALL, queries_in_map, mask.in_map(keys))[0, 0]
        logits -= take(self._largest_logits, 0, as_index(queries, mask.device))[:, None]
        rows, columns = ALL, ALL
        if mask.visibility.is_only_causal and logits.numel():
            # Only a corner can be hidden: the queries before the last key, and the keys after the
            # first query.
            rows = range_of(queries < keys.max())
            columns = range_of(keys > queries.min())
        is_seen = mask.visibility.seen_keys(mask.in_map(queries[rows]), mask.in_map(keys[columns]))
        if is_seen is not None:
            logits[rows, columns].masked_fill_(~is_seen[0], -torch.inf)
        return exponentiate(logits, out=logits).cpu().numpy()
