"""Measuring one layer's attention while the model waits."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.concentration import entropy, sink_mass, variance
from curvgraph.geometry.curvature import EdgeCurvatures, many_curvatures
from curvgraph.geometry.grc import grc_curvature
from curvgraph.geometry.maps import normalise_rows, require_token_limit
from curvgraph.models.attention_map import AttentionMap
from curvgraph.models.tokens import TokenReader
from curvgraph.profiling.batches import Batch
from curvgraph.profiling.examples import Example
from curvgraph.profiling.results import HeadResult, Nodes
from curvgraph.profiling.settings import Settings

# Long inputs are taken a few heads at a time, to bound the float64 copies.
_ENTRIES_AT_ONCE = 1 << 23


class Measurer:
    def __init__(self, settings: Settings, reader: TokenReader) -> None:
        self.settings, self.reader = settings, reader
        # For each stack, what its first graph looked like.
        self.layouts: dict[str, dict[str, Any]] = {}
        self.seconds_on_examples = 0.0

    def measure(
        self,
        attention: AttentionMap,
        batch: Batch,
        examples: Sequence[Example],
        on_progress: Callable[[float], None],
    ) -> Iterator[HeadResult]:
        """`on_progress` gets the share of this layer that was just finished."""
        rows, head_count, n, _ = attention.probabilities.shape
        require_token_limit(n)
        windows, remainder = divmod(rows, len(batch.inputs))
        if remainder:
            raise CurvgraphError(
                f"{attention.module} has {rows} maps for {len(batch.inputs)} inputs: "
                "profile this model with a batch size of 1."
            )
        heads = self.settings.selection.heads_of(attention.layer, head_count)
        if not heads:
            return

        def on_solved(maps: float) -> None:
            on_progress(maps / (rows * len(heads)))

        step = max(_ENTRIES_AT_ONCE // (windows * n * n), 1)
        for item, entry in enumerate(batch.inputs):
            own = slice(item * windows, (item + 1) * windows)
            nodes = self._nodes(attention, batch, item, own)
            for start in range(0, len(heads), step):
                chosen = heads[start : start + step]
                maps = _node_rows(attention, own, chosen, nodes, entry.input)
                keys = [
                    (
                        self.settings.seed,
                        entry.input,
                        zlib.crc32(attention.stack.encode()),
                        attention.layer,
                        head,
                        window,
                    )
                    for head in chosen
                    for window in range(windows)
                ]
                each_map = [window for head in maps for window in head]
                found = self._curvatures(each_map, keys, on_solved)
                concentration = _concentration(maps, nodes.allowed)
                results = [
                    HeadResult(
                        entry.input,
                        attention.stack,
                        attention.layer,
                        head,
                        nodes,
                        found[k * windows : (k + 1) * windows],
                        {name: float(values[k].mean()) for name, values in concentration.items()},
                    )
                    for k, head in enumerate(chosen)
                ]
                if item < len(examples):
                    started = time.monotonic()
                    examples[item].add(results, each_map)
                    self.seconds_on_examples += time.monotonic() - started
                yield from results

    def _nodes(self, attention: AttentionMap, batch: Batch, item: int, own: slice) -> Nodes:
        is_real = attention.token_mask[own].any(0).cpu().numpy()
        tokens = self.reader.read(batch.arguments, attention.stack, item, len(is_real))
        real = np.flatnonzero(is_real & tokens.unpadded)
        allowed = attention.allowed[own].cpu().numpy()[:, real][:, :, real]
        special = None if tokens.special is None else tokens.special[real]
        if special is not None and len(real) > 1 and not np.triu(allowed, 1).any():
            special[0] = True  # A causal model makes a sink of its first position.
        self.layouts.setdefault(
            attention.stack,
            {
                "tokens": len(real),
                "special": None if special is None else int(special.sum()),
                "grid": tokens.grid and list(tokens.grid),
                "windows": len(allowed),
            },
        )
        kept = np.arange(len(real))
        if self.settings.spec.drop_special:
            if special is None:
                raise CurvgraphError(
                    "drop_special needs to know the special tokens of these inputs: pass the "
                    "tokenizer as processor, or batches with a special_tokens_mask."
                )
            kept = kept[~special]
        columns = real[kept]
        grid, cells = self.reader.places(batch.arguments, tokens, allowed)
        return Nodes(
            columns,
            kept,
            tokens.labels[columns],
            allowed[:, kept][:, :, kept],
            grid,
            None if cells is None else cells[:, kept],
        )

    def _curvatures(
        self, maps: list[np.ndarray], keys: list[Any], on_solved: Callable[[float], None]
    ) -> list[EdgeCurvatures]:
        spec, edges, threads = self.settings.spec, self.settings.edges, self.settings.threads
        if self.settings.graph == "attention":
            return many_curvatures(maps, keys, spec, edges, threads, on_solved)
        found = []
        for rows, key in zip(maps, keys, strict=True):
            found.append(grc_curvature(rows, edges, key, threads))
            on_solved(1)
        return found


def _node_rows(
    attention: AttentionMap, own: slice, heads: list[int], nodes: Nodes, position: int
) -> np.ndarray:
    """Shape (heads, windows, nodes, nodes), in float64, with rows that sum to 1."""
    maps = attention.probabilities[own, heads].transpose(0, 1)
    if len(nodes.columns) < maps.shape[-1]:
        columns = torch.as_tensor(nodes.columns, device=maps.device)
        maps = maps[:, :, columns][..., columns]
    rows = maps.cpu().double().numpy()
    if not np.isfinite(rows).all():
        raise CurvgraphError(
            f"The attention of {attention.module} is NaN on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
    # Swin's mask leaves weights of 1e-44 where there should be none.
    return normalise_rows(rows * nodes.allowed)


def _concentration(maps: np.ndarray, allowed: np.ndarray) -> dict[str, np.ndarray]:
    if not maps.size:
        return {}
    allowed = allowed.astype(maps.dtype)
    return {
        "entropy": entropy(maps),
        "variance_total": variance(maps, allowed, "total"),
        "variance_queries": variance(maps, allowed, "queries"),
        "sink_mass": sink_mass(maps),
    }
