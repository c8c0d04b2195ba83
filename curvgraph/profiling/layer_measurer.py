"""Measuring the selected heads of one layer, on a pool of threads, during the forward pass."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch

from curvgraph.config import ProfileOptions
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.curvature import EdgeCurvatures, many_curvatures
from curvgraph.geometry.graph import build_graph, normalise_rows
from curvgraph.geometry.grc import grc_curvature
from curvgraph.geometry.solver.network import TokenGraph
from curvgraph.geometry.spec import require_token_limit
from curvgraph.inputs.loader import InputBatch
from curvgraph.measures import Measure
from curvgraph.models.capture import AttentionMap, unseen_values
from curvgraph.models.layers import Selection
from curvgraph.models.tokens import TokenReader
from curvgraph.parallel import map_threads, thread_count
from curvgraph.profiling.examples import token_view
from curvgraph.profiling.journal import HeadResult, Nodes

# A task takes enough heads of one input to outweigh its overhead in Python.
_ENTRIES_PER_TASK = 1 << 15
# Tasks run in rounds of this size, which bounds the memory.
_ENTRIES_PER_ROUND = 1 << 23


class _Task(NamedTuple):
    item: int  # in the batch
    rows: slice  # its windows in the layer's maps
    nodes: Nodes
    heads: list[int]


class LayerMeasurer:
    def __init__(
        self, options: ProfileOptions, measures: Sequence[Measure], reader: TokenReader
    ) -> None:
        self.options, self.measures, self.reader = options, measures, reader
        self.selection = Selection.of(options.layers, options.heads)
        self.threads = thread_count(options.threads)
        # For each stack, what its first graph looked like.
        self.layouts: dict[str, dict[str, Any]] = {}
        self.seconds_on_examples = 0.0

    def measure(
        self,
        attention: AttentionMap,
        batch: InputBatch,
        examples: int,
        on_progress: Callable[[float], None],
    ) -> Iterator[HeadResult]:
        """Measure every selected head. The first `examples` inputs also get per-token curvature.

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
        heads = self.selection.heads_of(attention.layer, head_count)
        if not heads:
            return
        per_task = min(max(_ENTRIES_PER_TASK // (windows * n * n), 1), len(heads))
        groups = [heads[start : start + per_task] for start in range(0, len(heads), per_task)]
        tasks = self._tasks(attention, batch, windows, groups)
        per_round = max(_ENTRIES_PER_ROUND // (per_task * windows * n * n), 1)

        def on_solved(maps: float) -> None:
            on_progress(maps / (rows * len(heads)))

        while round_ := list(islice(tasks, per_round)):
            # GraphRicciCurvature forks, and must be called from one thread.
            workers = 1 if self.options.graph == "grc" else min(self.threads, len(round_))
            run = partial(self._run, attention, batch, examples, workers, on_solved)
            yield from chain.from_iterable(map_threads(run, round_, workers))

    def _tasks(
        self, attention: AttentionMap, batch: InputBatch, windows: int, groups: list[list[int]]
    ) -> Iterator[_Task]:
        for item in range(len(batch.inputs)):
            own = slice(item * windows, (item + 1) * windows)
            nodes = self._nodes(attention, batch, item, own)
            if not self.options.segment or nodes.ends.any(1).all():
                yield from (_Task(item, own, nodes, heads) for heads in groups)

    def _run(
        self,
        attention: AttentionMap,
        batch: InputBatch,
        examples: int,
        workers: int,
        on_solved: Callable[[float], None],
        task: _Task,
    ) -> list[HeadResult]:
        position, windows = batch.inputs[task.item].position, len(task.nodes.allowed)
        maps = _node_rows(attention, task.rows, task.heads, task.nodes, position)
        place = self.options.seed, position, zlib.crc32(attention.stack.encode()), attention.layer
        keys = [(*place, head, window) for head in task.heads for window in range(windows)]
        each_map = [window for head in maps for window in head]
        values = _node_values(attention, task, position)
        points = [] if values is None else [window for head in values for window in head]
        spec, graphs = self.options.spec, []
        if spec.length == "values" and values is None:
            raise unseen_values(attention)
        if task.item < examples and self.options.graph == "attention":
            graphs = [build_graph(rows, spec, own) for rows, own in zip_longest(each_map, points)]
        threads, ends = self.threads // workers, task.nodes.ends
        found = self._curvatures(each_map, graphs, points, ends, keys, threads, on_solved)
        edges = [found[k : k + windows] for k in range(0, len(found), windows)]
        measured, results = self._measures(task, maps, values, edges), []
        for k, head in enumerate(task.heads):
            own = {name: float(numbers[k]) for name, numbers in measured.items()}
            result = HeadResult(
                position, attention.stack, attention.layer, head, task.nodes, edges[k], own
            )
            if task.item < examples:
                started = time.monotonic()
                view = token_view(result, graphs[k * windows : (k + 1) * windows])
                result = replace(result, on_tokens=view)
                self.seconds_on_examples += (time.monotonic() - started) / workers
            results.append(result)
        return results

    def _measures(
        self, task: _Task, maps: np.ndarray, values: np.ndarray | None, edges: list[Any]
    ) -> dict[str, np.ndarray]:
        """Each registered measure's value for each head. A map without nodes has none."""
        # A user's measure must not change what the others, and the report, go on to read.
        for array in (maps, values, *chain.from_iterable(chain.from_iterable(edges))):
            if array is not None:
                array.flags.writeable = False
        mask = np.broadcast_to(task.nodes.allowed, maps.shape)
        given = {"map": maps, "mask": mask, "edges": edges, "values": values}
        given["queries"] = np.broadcast_to(task.nodes.ends[0], maps.shape[:-1])
        given["ends"] = task.nodes.ends
        given["segments"] = [[task.nodes.segments] * maps.shape[1]] * len(maps)
        return {measure.name: measure.of_heads(given) for measure in self.measures if maps.size}

    def _nodes(self, attention: AttentionMap, batch: InputBatch, item: int, own: slice) -> Nodes:
        is_real = attention.token_mask[own].any(0).cpu().numpy()
        tokens = self.reader.read(batch.arguments, attention.stack, item, len(is_real))
        real = np.flatnonzero(is_real & tokens.unpadded)
        allowed = attention.allowed[own].cpu().numpy()[:, real][:, :, real]
        special = None if tokens.special is None else tokens.special[real]
        if special is not None and len(real) > 1 and not np.triu(allowed, 1).any():
            special[0] = True  # A causal model makes a sink of its first position.
        layout = {
            "tokens": len(real),
            "special": None if special is None else int(special.sum()),
            "grid": tokens.grid and list(tokens.grid),
            "windows": len(allowed),
        }
        self.layouts.setdefault(attention.stack, layout)
        kept = np.arange(len(real))
        if self.options.spec.drop_special:
            if special is None:
                raise CurvgraphError(
                    "drop_special needs to know the special tokens of these inputs: pass the "
                    "tokenizer as processor, or batches with a special_tokens_mask."
                )
            kept = kept[~special]
        columns = real[kept]
        grid, cells = self.reader.places(batch.arguments, tokens, allowed)
        allowed, cells = allowed[:, kept][:, :, kept], None if cells is None else cells[:, kept]
        encoded, has_decoder = batch.inputs[item].encoded, "decoder_input_ids" in batch.arguments
        segments = encoded.segments_of(attention.stack, has_decoder, len(real)).at(kept)
        ends = segments.ends(self.options.segment)
        return Nodes(columns, kept, tokens.labels[columns], segments, ends, allowed, grid, cells)

    def _curvatures(
        self,
        maps: list[np.ndarray],
        graphs: list[TokenGraph],
        values: list[np.ndarray],
        ends: np.ndarray,
        keys: list[Any],
        threads: int,
        on_solved: Callable[[float], None],
    ) -> list[EdgeCurvatures]:
        spec, edges = self.options.spec, self.options.edges
        if self.options.graph == "attention":
            return many_curvatures(
                maps, keys, spec, edges, threads, on_solved, graphs, [ends] * len(maps), values
            )
        found = []
        for rows, key in zip(maps, keys, strict=True):
            found.append(grc_curvature(rows, edges, key, threads, ends))
            on_solved(1)
        return found


def _node_rows(
    attention: AttentionMap, own: slice, heads: list[int], nodes: Nodes, position: int
) -> np.ndarray:
    """The maps on the nodes alone, as float64 (heads, windows, nodes, nodes), renormalised."""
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


def _node_values(attention: AttentionMap, task: _Task, position: int) -> np.ndarray | None:
    """The values of the nodes alone, as float64 (heads, windows, nodes, d)."""
    if attention.values is None:
        return None
    own = np.array([_on_cpu(attention.values[task.rows, head]) for head in task.heads], np.float64)
    if not np.isfinite(own := own.take(task.nodes.columns, -2)).all():
        raise CurvgraphError(
            f"The values of {attention.module} are not finite on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
    return own


def _on_cpu(maps: torch.Tensor) -> np.ndarray:
    return (maps.float() if maps.dtype == torch.bfloat16 else maps).detach().cpu().numpy()
