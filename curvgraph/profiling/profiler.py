"""Running batches through a model and measuring each layer as it comes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Protocol

import torch
from torch import nn

from curvgraph.attention.capture import LeftOut, capture
from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.sites import Selection, find_sites, stack_depth
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import Input, InputBatch
from curvgraph.measures.measure import Measure
from curvgraph.models.media import reads_media
from curvgraph.models.preprocessing import seen_picture
from curvgraph.models.runner import Runner
from curvgraph.models.tokens import TokenReader
from curvgraph.notes import HALF_PRECISION, Note, warning
from curvgraph.parallel import thread_count, thread_pool
from curvgraph.profiling.examples import Example, ExampleChoice
from curvgraph.profiling.forecast import Forecast
from curvgraph.profiling.head_measurer import HeadMeasurer
from curvgraph.profiling.head_results import HeadResult
from curvgraph.profiling.layer_measurer import LayerMeasurer
from curvgraph.profiling.node_finder import NodeFinder
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.outcomes import Outcomes
from curvgraph.profiling.showing import extreme_heads


class Keeper(Protocol):
    """Where the measurements go."""

    def add(self, result: HeadResult, turn: int) -> None: ...

    def finish_batch(
        self, inputs: Sequence[Input], details: Sequence[Any], examples: Sequence[Any], facts: Any
    ) -> None: ...


class Profiler:
    def __init__(
        self,
        model: nn.Module,
        kind: str,
        processor: Any,
        options: ProfileOptions,
        measures: Sequence[Measure],
        outcomes: Outcomes,
        choice: ExampleChoice,
    ) -> None:
        self._outcomes, self._choice = outcomes, choice
        self._processor, self._runner = processor, Runner(model, kind)
        self._reader = TokenReader(self._runner.model, None if kind == "image" else processor)
        self._options, self._selection = options, Selection.of(options.layers, options.heads)
        self._finder = NodeFinder(options, self._reader)
        self._heads = HeadMeasurer(options, measures)
        self._batch = InputBatch([], {})
        self._examples: dict[int, Example] = {}  # of this batch
        self._head_counts: dict[tuple[str, int], int] = {}  # of this batch's layers
        sites = find_sites(self._runner.model)
        self._depths = {site.stack: stack_depth(self._runner.model, site) for site in sites}
        self._autocast: torch.dtype | None = None
        self._layers_expected = len(self._selection.layers or sites)
        self._inputs_done = 0
        self._layers_done = 0.0
        self._progress_lock = threading.Lock()

    def run(
        self,
        batches: Iterable[InputBatch],
        journal: Keeper,
        forecast: Forecast,
        show_progress: Callable[[float], object],
    ) -> None:
        self._journal, self._forecast, self._show_progress = journal, forecast, show_progress
        threads, needs_values = thread_count(self._options.threads), self._heads.needs_values
        with thread_pool(threads) as pool:
            self._measurer = LayerMeasurer(
                self._options, self._heads, self._finder, pool, self._on_result, self._advance
            )
            for batch in batches:
                self._reader.require_token_limit(batch.arguments)
                self._batch = batch._replace(arguments=self._runner.prepare(batch.arguments))
                self._head_counts, self._layers_done = {}, 0.0
                self._examples = self._start_examples(batch)
                # Only around this pass: the next batch may be generated, with a key-value cache.
                with capture(self._runner.model, self._on_map, values=needs_values) as left_out:
                    details = self._outcomes.run(self._runner, self._batch)
                self._measurer.finish()
                self._check_selection()
                records = [example.record for example in self._examples.values()]
                journal.finish_batch(batch.inputs, details, records, self._facts(left_out))
                self._layers_expected = max(round(self._layers_done), 1)
                self._inputs_done += len(batch.inputs)

    def _start_examples(self, batch: InputBatch) -> dict[int, Example]:
        pixels = batch.arguments.get("pixel_values")
        return {
            own.position: Example(
                own,
                None if pixels is None else seen_picture(pixels[k], self._processor),
                self._reader.spell,
            )
            for k, own in enumerate(batch.inputs)
            if self._choice.has(own)
        }

    def _on_map(self, attention: AttentionMap) -> None:
        if (attention.stack, attention.layer) in self._head_counts:
            raise CurvgraphError(
                f"{attention.module} ran twice on one batch, so its maps cannot be told apart: "
                "use capture and ollivier_ricci on this model."
            )
        if torch.is_autocast_enabled(device := attention.probabilities.device.type):
            self._autocast = torch.get_autocast_dtype(device)
        rows, head_count = attention.probabilities.shape[:2]
        self._head_counts[attention.stack, attention.layer] = head_count
        heads = self._selection.heads_of(attention.layer, head_count)
        if heads and not self._forecast.has_estimated_size:
            maps = rows // len(self._batch.inputs) * len(heads) * self._layers_expected
            self._forecast.expect(int(attention.token_mask.sum()) / rows, maps)
        self._measurer.measure(attention, self._batch, self._choice)

    def _on_result(self, result: HeadResult) -> None:
        if result.input in self._examples:
            self._examples[result.input].add(result)
        self._journal.add(result, list(self._head_counts).index((result.stack, result.layer)) + 1)

    def _advance(self, share_of_layer: float) -> None:
        with self._progress_lock:
            self._layers_done += share_of_layer
            share = min(self._layers_done / self._layers_expected, 1.0)
            done = self._inputs_done + share * len(self._batch.inputs)
            self._forecast.advance(done, self._heads.seconds_on_examples)
            self._show_progress(done)

    def _check_selection(self) -> None:
        if not self._head_counts:
            raise CurvgraphError(
                f"{type(self._runner.model).__name__} computed no self-attention map: load it with "
                "attn_implementation='eager', or use a model with softmax attention."
            )
        self._selection.require_present(self._head_counts)
        # A wrong head is refused now, and not after the run. Without images, a batch lacks a stack.
        if self._options.extremes and not reads_media(self._runner.model.config):
            extreme_heads(self._options, self._head_counts)

    def _facts(self, left_out: LeftOut) -> dict[str, Any]:
        """What the record can learn only from a forward pass."""
        notes = sorted(self._runner.notes, key=str)
        if left_out.cross_attention:
            text = "Cross-attention is left out: it is not a graph on one set of tokens."
            notes.append(Note("cross-attention", text))
        if left_out.without_softmax:
            text = (
                "Attention modules that form no map are left out, such as "
                f"{min(left_out.without_softmax)}."
            )
            notes.append(warning("modules-without-maps", text))
        if (dtype := self._autocast or self._runner.model.dtype) in (torch.float16, torch.bfloat16):
            text = "The model ran in half precision, where maps vary with the batch size."
            notes.append(warning(HALF_PRECISION, text))
        stacks = {}
        for stack, layout in self._finder.layouts.items():
            heads = {layer: n for (name, layer), n in self._head_counts.items() if name == stack}
            depth = max(self._depths.get(stack, 0), max(heads, default=-1) + 1)
            stacks[stack] = layout | {
                "heads": list(heads.values()),
                "layers": list(heads),
                "depth": depth,
            }
        paths = {why: sorted(found) for why, found in asdict(left_out).items()}
        return {
            "stacks": stacks,
            "left_out": paths,
            "notes": [asdict(note) for note in notes],
            "dtype": str(dtype).removeprefix("torch."),
        }
