"""Running batches through a model and measuring each layer as it comes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Protocol

import torch
from torch import nn

from curvgraph.attention.capture import LeftOut, capture
from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.selection import Selection
from curvgraph.attention.sites import Site, find_sites, head_count, layer_sites, stack_depth
from curvgraph.columns import Layer
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import Input, InputBatch
from curvgraph.measures.measure import Measure
from curvgraph.models.media import reads_media
from curvgraph.models.patches import PatchFinder
from curvgraph.models.placement import moves_weights
from curvgraph.models.preprocessing import seen_picture
from curvgraph.models.runner import Runner, StopForwardPass
from curvgraph.models.tokens import TokenReader
from curvgraph.notes import HALF_PRECISION, Note, warning
from curvgraph.parallel import thread_count, thread_pool
from curvgraph.profiling.examples import Example, ExampleChoice
from curvgraph.profiling.forecast import Forecast
from curvgraph.profiling.head_measurer import HeadMeasurer
from curvgraph.profiling.head_results import HeadResult
from curvgraph.profiling.layer_measurer import LayerMeasurer
from curvgraph.profiling.long_maps import most_tokens
from curvgraph.profiling.node_finder import NodeFinder
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.outcomes import Outcomes
from curvgraph.profiling.saved_tokens import TokenRows
from curvgraph.profiling.showing import heads_named_by


class Keeper(Protocol):
    """Where the measurements go."""

    def add(self, result: HeadResult, turn: int) -> None: ...

    def add_tokens(self, row: Sequence[Any]) -> None: ...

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
        self._options = options
        self._outcomes = outcomes
        self._example_choice = choice
        self._processor = processor
        self._runner = Runner(model, kind)
        self._reader = TokenReader(self._runner.model, None if kind == "image" else processor)
        self._selection = Selection.of(options.layers, options.heads)
        self._finder = NodeFinder(options, self._reader)
        self._head_measurer = HeadMeasurer(options, measures)
        self._batch = InputBatch([], {})
        self._patch_finder = None
        if options.save_tokens and hasattr(processor, "image_processor"):
            self._patch_finder = PatchFinder(self._runner.model.config, processor)
        self._token_rows = TokenRows([], self._patch_finder)
        self._examples: dict[int, Example] = {}  # of this batch, by the input's position
        self._head_counts: dict[tuple[str, int], int] = {}  # of this batch, by stack and layer
        sites = find_sites(self._runner.model)
        self._depths = {site.stack: stack_depth(self._runner.model, site) for site in sites}
        self._most_tokens = most_tokens(options, measures, self._runner.model)
        self._skipped_layers = _layers_to_skip(self._runner.model, sites, self._selection)
        self._kernels: dict[str, set[str]] = {}  # by stack
        self._autocast_dtype: torch.dtype | None = None
        self._layers_expected = len(self._selection.layers or sites)
        self._inputs_done = 0
        self._layers_done = 0.0
        self._progress_lock = threading.Lock()

    def run(
        self,
        batches: Iterable[InputBatch],
        keeper: Keeper,
        forecast: Forecast,
        show_progress: Callable[[float], object],
    ) -> None:
        """Measure all batches. `show_progress` gets the number of inputs that are done."""
        self._keeper = keeper
        self._forecast = forecast
        self._show_progress = show_progress
        with thread_pool(thread_count(self._options.threads)) as pool:
            self._layer_measurer = LayerMeasurer(
                self._options,
                self._head_measurer,
                self._finder,
                pool,
                self._on_result,
                lambda tokens: keeper.add_tokens(self._token_rows.row(tokens)),
                self._on_progress,
            )
            for batch in batches:
                self._run_batch(batch)

    def _run_batch(self, batch: InputBatch) -> None:
        self._reader.require_token_limit(batch.arguments, self._most_tokens)
        self._batch = batch._replace(arguments=self._runner.prepare(batch.arguments))
        self._head_counts = {}
        self._layers_done = 0.0
        self._examples = self._start_examples(batch)
        self._token_rows = TokenRows(batch.inputs, self._patch_finder)
        needs_values = self._head_measurer.needs_values
        # Capture only this pass, since the next batch may be generated with a key-value cache.
        with capture(self._runner.model, self._on_map, values=needs_values) as left_out:
            details = self._outcomes.run(self._runner, self._batch)
        self._layer_measurer.finish()
        self._check_selection()
        records = [example.record for example in self._examples.values()]
        self._keeper.finish_batch(batch.inputs, details, records, self._facts(left_out))
        self._layers_expected = max(round(self._layers_done), 1)
        self._inputs_done += len(batch.inputs)

    def _start_examples(self, batch: InputBatch) -> dict[int, Example]:
        pixels = batch.arguments.get("pixel_values")
        examples = {}
        for k, input_ in enumerate(batch.inputs):
            if self._example_choice.has(input_):
                picture = None if pixels is None else seen_picture(pixels[k], self._processor)
                examples[input_.position] = Example(input_, picture, self._reader.spell)
        return examples

    def _on_map(self, attention: AttentionMap) -> None:
        if (attention.stack, attention.layer) in self._head_counts:
            raise CurvgraphError(
                f"{attention.module} ran twice on one batch, so its maps cannot be told apart: "
                "use capture and ollivier_ricci on this model."
            )
        device = attention.token_mask.device.type
        if torch.is_autocast_enabled(device):
            self._autocast_dtype = torch.get_autocast_dtype(device)
        rows, heads_in_layer = attention.shape[:2]
        self._head_counts[attention.stack, attention.layer] = heads_in_layer
        heads = self._selection.heads_of(attention.stack, attention.layer, heads_in_layer)
        if heads and not self._forecast.has_estimated_size:
            mean_tokens = int(attention.token_mask.sum()) / rows
            maps_per_input = rows // len(self._batch.inputs) * len(heads) * self._layers_expected
            self._forecast.expect(mean_tokens, maps_per_input, len(heads))
        self._kernels.setdefault(attention.stack, set()).add(attention.kernel)
        self._layer_measurer.measure(attention, self._batch, self._example_choice)
        is_last_chosen = attention.layer == max(self._selection.layers or [-1])
        if is_last_chosen and self._skipped_layers and not self._outcomes.predicts:
            self._head_counts |= self._skipped_layers
            raise StopForwardPass

    def _on_result(self, result: HeadResult) -> None:
        if result.input in self._examples:
            self._examples[result.input].add(result)
        turn = list(self._head_counts).index((result.stack, result.layer)) + 1
        self._keeper.add(result, turn)

    def _on_progress(self, share_of_layer: float) -> None:
        with self._progress_lock:
            self._layers_done += share_of_layer
            share_of_batch = min(self._layers_done / self._layers_expected, 1.0)
            inputs_done = self._inputs_done + share_of_batch * len(self._batch.inputs)
            self._forecast.advance(inputs_done, self._head_measurer.seconds_on_examples)
            self._show_progress(inputs_done)

    def _check_selection(self) -> None:
        """Raise if the batch gave no map, or if the options name a layer or head that it lacks."""
        if not self._head_counts:
            raise CurvgraphError(
                f"{type(self._runner.model).__name__} computed no self-attention map: use a model "
                "with softmax attention."
            )
        self._selection.require_present(self._head_counts)
        # A wrong head in --extremes is refused now, and not after the run. A model that reads media
        # is exempt, since a batch without images lacks one of its stacks.
        if self._options.extremes and not reads_media(self._runner.model.config):
            heads_named_by(self._options, "extremes", self._head_counts)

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
        dtype = self._autocast_dtype or self._runner.model.dtype
        if dtype in (torch.float16, torch.bfloat16):
            text = "The model ran in half precision, where maps vary with the batch size."
            notes.append(warning(HALF_PRECISION, text))
        stacks = {}
        for stack, layout in self._finder.layouts.items():
            head_counts = {
                layer: count for (name, layer), count in self._head_counts.items() if name == stack
            }
            depth = max(self._depths.get(stack, 0), max(head_counts, default=-1) + 1)
            stacks[stack] = layout | {
                "heads": list(head_counts.values()),
                "layers": list(head_counts),
                "depth": depth,
                "kernel": "+".join(sorted(self._kernels[stack])),
            }
        return {
            "stacks": stacks,
            "left_out": {reason: sorted(paths) for reason, paths in asdict(left_out).items()},
            "notes": [asdict(note) for note in notes],
            "dtype": str(dtype).removeprefix("torch."),
        }


def _layers_to_skip(model: Any, sites: list[Site], selection: Selection) -> dict[Layer, int]:
    """Count the heads of each layer after the last chosen one, if the pass may end before those.

    It may in a single stack of like layers, whose weights need no tidying up after each.
    """
    is_plain_stack = len({(site.stack, type(site.module)) for site in sites}) == 1
    if selection.layers is None or not is_plain_stack or moves_weights(model):
        return {}
    try:
        return {
            (stack, layer): head_count(site)
            for (stack, layer), site in layer_sites(model, sites).items()
            if layer > max(selection.layers)
        }
    except CurvgraphError:
        return {}
