"""Running batches through a model and measuring each layer as it comes."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from torch import nn

from curvgraph.errors import CurvgraphError
from curvgraph.models.attention_map import AttentionMap
from curvgraph.models.capturing import LeftOut, capture
from curvgraph.models.running import Runner
from curvgraph.models.stacks import find_sites
from curvgraph.models.state import evaluating, torch_threads
from curvgraph.models.tokens import TokenReader
from curvgraph.profiling.batches import Batch, Input
from curvgraph.profiling.measuring import Measurer
from curvgraph.profiling.results import Results
from curvgraph.profiling.settings import Settings


class Profiler:
    def __init__(self, model: nn.Module, kind: str, tokenizer: Any, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.runner = Runner(model, kind)
        self.measurer = Measurer(settings, TokenReader(self.runner.model, tokenizer))
        self.results = Results(settings.seed, settings.save_edges)
        self.inputs: list[Input] = []
        self.left_out = LeftOut()
        self._batch = Batch([], {})
        self._head_counts: dict[tuple[str, int], int] = {}  # of this batch's layers
        self._layers_expected = len(settings.selection.layers or find_sites(model))
        self._layers_done = 0.0
        self._progress_lock = threading.Lock()
        self._show_progress: Callable[[float], None] = lambda done: None

    def run(self, batches: Iterable[Batch], show_progress: Callable[[float], None]) -> None:
        self._show_progress = show_progress
        with (
            torch_threads(self.settings.threads),
            evaluating(self.model),
            capture(self.runner.model, self._on_map) as self.left_out,
        ):
            for batch in batches:
                self._batch = replace(batch, arguments=self.runner.prepare(batch.arguments))
                self._head_counts, self._layers_done = {}, 0.0
                self.runner.run(self._batch.arguments)
                self._check_selection()
                self._layers_expected = max(round(self._layers_done), 1)
                self.inputs += batch.inputs
                show_progress(len(self.inputs))

    def _on_map(self, attention: AttentionMap) -> None:
        if (attention.stack, attention.layer) in self._head_counts:
            raise CurvgraphError(
                f"{attention.module} ran twice on one batch, so its maps cannot be told apart: "
                "use capture and ollivier_ricci on this model."
            )
        self._head_counts[attention.stack, attention.layer] = attention.probabilities.shape[1]
        for result in self.measurer.measure(attention, self._batch, self._advance):
            self.results.add(result)

    def _advance(self, share_of_layer: float) -> None:
        with self._progress_lock:
            self._layers_done += share_of_layer
            share = min(self._layers_done / self._layers_expected, 1.0)
            self._show_progress(len(self.inputs) + share * len(self._batch.inputs))

    def _check_selection(self) -> None:
        if not self._head_counts:
            raise CurvgraphError(
                f"{type(self.runner.model).__name__} computed no self-attention map: load it with "
                "attn_implementation='eager', or use a model with softmax attention."
            )
        self.settings.selection.require_present(self._head_counts)
