"""Measuring one layer's attention while the model waits."""

import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.concentration import entropy, sink_mass, variance
from curvgraph.geometry.curvature import EdgeCurvatures, many_curvatures
from curvgraph.geometry.graph import TokenGraph, build_graph
from curvgraph.geometry.grc import grc_curvature
from curvgraph.geometry.maps import normalise_rows, require_token_limit
from curvgraph.geometry.parallel import map_threads
from curvgraph.models.attention_map import AttentionMap
from curvgraph.models.tokens import TokenReader
from curvgraph.profiling.batches import Batch
from curvgraph.profiling.examples import token_view
from curvgraph.profiling.results import HeadResult, Nodes
from curvgraph.profiling.settings import Settings

# A task is enough heads of one input to outweigh its cost in Python.
_ENTRIES_PER_TASK = 1 << 15
# A round is as many tasks as may be in memory together.
_ENTRIES_PER_ROUND = 1 << 23


class _Task(NamedTuple):
    item: int  # in the batch
    rows: slice  # its windows in the layer's maps
    nodes: Nodes
    heads: list[int]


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
        examples: int,
        on_progress: Callable[[float], None],
    ) -> Iterator[HeadResult]:
        """So many of the batch's first inputs are `examples`, which get a curvature on each token.

        `on_progress` gets the share of this layer that was just finished.
        """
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
        per_task = min(max(_ENTRIES_PER_TASK // (windows * n * n), 1), len(heads))
        groups = [heads[start : start + per_task] for start in range(0, len(heads), per_task)]
        tasks = self._tasks(attention, batch, windows, groups)
        threads = self.settings.threads
        per_round = max(_ENTRIES_PER_ROUND // (per_task * windows * n * n), 1)

        def on_solved(maps: float) -> None:
            on_progress(maps / (rows * len(heads)))

        while round_ := list(islice(tasks, per_round)):
            # GraphRicciCurvature forks, and must be called from one thread.
            workers = 1 if self.settings.graph == "grc" else min(threads, len(round_))
            run = partial(self._run, attention, batch, examples, workers, on_solved)
            yield from chain.from_iterable(map_threads(run, round_, workers))

    def _tasks(
        self, attention: AttentionMap, batch: Batch, windows: int, groups: list[list[int]]
    ) -> Iterator[_Task]:
        for item in range(len(batch.inputs)):
            own = slice(item * windows, (item + 1) * windows)
            nodes = self._nodes(attention, batch, item, own)
            yield from (_Task(item, own, nodes, heads) for heads in groups)

    def _run(
        self,
        attention: AttentionMap,
        batch: Batch,
        examples: int,
        workers: int,
        on_solved: Callable[[float], None],
        task: _Task,
    ) -> list[HeadResult]:
        position, windows = batch.inputs[task.item].input, len(task.nodes.allowed)
        maps = _node_rows(attention, task.rows, task.heads, task.nodes, position)
        place = (
            self.settings.seed,
            position,
            zlib.crc32(attention.stack.encode()),
            attention.layer,
        )
        keys = [(*place, head, window) for head in task.heads for window in range(windows)]
        each_map = [window for head in maps for window in head]
        is_shared = task.item < examples and self.settings.graph == "attention"
        graphs = [build_graph(rows, self.settings.spec) for rows in each_map] if is_shared else []
        found = self._curvatures(
            each_map, graphs, keys, self.settings.threads // workers, on_solved
        )
        concentration, results = _concentration(maps, task.nodes.allowed), []
        for k, head in enumerate(task.heads):
            means = {name: float(values[k].mean()) for name, values in concentration.items()}
            edges = found[k * windows : (k + 1) * windows]
            result = HeadResult(
                position, attention.stack, attention.layer, head, task.nodes, edges, means
            )
            if task.item < examples:
                started = time.monotonic()
                result = replace(
                    result, on_tokens=token_view(result, graphs[k * windows : (k + 1) * windows])
                )
                self.seconds_on_examples += (time.monotonic() - started) / workers
            results.append(result)
        return results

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
        self,
        maps: list[np.ndarray],
        graphs: list[TokenGraph],
        keys: list[Any],
        threads: int,
        on_solved: Callable[[float], None],
    ) -> list[EdgeCurvatures]:
        spec, edges = self.settings.spec, self.settings.edges
        if self.settings.graph == "attention":
            return many_curvatures(maps, keys, spec, edges, threads, on_solved, graphs)
        found = []
        for rows, key in zip(maps, keys, strict=True):
            found.append(grc_curvature(rows, edges, key, threads))
            on_solved(1)
        return found


def _node_rows(
    attention: AttentionMap, own: slice, heads: list[int], nodes: Nodes, position: int
) -> np.ndarray:
    """Shape (heads, windows, nodes, nodes), in float64, with rows that sum to 1."""
    # In numpy, since torch would start threads of its own beside the solver's.
    rows = np.array([_on_cpu(attention.probabilities[own, head]) for head in heads], np.float64)
    if len(nodes.columns) < rows.shape[-1]:
        rows = rows.take(nodes.columns, -2).take(nodes.columns, -1)
    if not np.isfinite(rows).all():
        raise CurvgraphError(
            f"The attention of {attention.module} is NaN on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
    # Swin's mask leaves weights of 1e-44 where there should be none.
    return normalise_rows(rows * nodes.allowed)


def _on_cpu(maps: torch.Tensor) -> np.ndarray:
    return (maps.float() if maps.dtype == torch.bfloat16 else maps).detach().cpu().numpy()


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
