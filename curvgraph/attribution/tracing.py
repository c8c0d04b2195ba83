"""The work on one input: its answer's attention to each span and, if asked, each span's removal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.attention.capture import capture
from curvgraph.attention.selection import find_heads
from curvgraph.attribution.attention import AnswerAttention, HeadAddress
from curvgraph.attribution.baselines import matching_words, nearness_to_centre
from curvgraph.attribution.columns import (
    ALL_HEADS,
    BEST,
    CENTRE,
    CHOSEN_HEADS,
    HIGHEST_CURVATURE,
    LOWEST_CURVATURE,
    MATCHING_WORDS,
    RANDOM,
)
from curvgraph.attribution.context import ContextSetup
from curvgraph.attribution.encoder import SpanEncoder
from curvgraph.attribution.painting import with_blank_photos, without_region
from curvgraph.attribution.removal import Remover
from curvgraph.attribution.spans import Spans
from curvgraph.columns import Head
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import Input, InputBatch
from curvgraph.models.runner import Runner
from curvgraph.models.tokens import TokenReader
from curvgraph.profiling.node_finder import NodeFinder
from curvgraph.profiling.options import ProfileOptions


@dataclass(frozen=True)
class Trace:
    """What was measured of one input."""

    spans: Spans
    heads: list[Head]  # the chosen ones
    by_query: np.ndarray  # (chosen heads, queries, spans)
    attention: AnswerAttention
    drops: np.ndarray | None  # for each group, if they were removed

    @property
    def scores(self) -> np.ndarray:
        return np.asarray(self.by_query.mean((0, 1)))

    def outcomes(self, answer: str, has_patches: bool) -> dict[str, tuple[float, float]]:
        """For each way of scoring, its first group's drop, and whether that is the best group."""
        spans, drops = self.spans, self.drops
        assert drops is not None
        curvature = pd.DataFrame(self.attention.curvatures).mean().to_numpy()
        scores = {
            BEST: drops,
            CHOSEN_HEADS: spans.by_group(self.scores),
            ALL_HEADS: self.attention.by_group().mean(0),
            HIGHEST_CURVATURE: np.nan_to_num(curvature, nan=-np.inf),
            LOWEST_CURVATURE: np.nan_to_num(-curvature, nan=-np.inf),
            RANDOM: np.zeros(len(drops)),
        }
        if has_patches:
            scores[CENTRE] = nearness_to_centre(spans)
        else:
            scores[MATCHING_WORDS] = matching_words(spans, answer)
        outcomes = {}
        for name, by_group in scores.items():
            firsts = drops[np.isclose(by_group, by_group.max(), rtol=1e-9, atol=0)]
            outcomes[name] = float(firsts.mean()), float(np.mean(firsts == drops.max()))
        return outcomes


class Tracer:
    def __init__(self, setup: ContextSetup, model: Any, encoder: SpanEncoder) -> None:
        self._runner = Runner(model, "text")
        self._encoder = encoder
        self._with_choosers = setup.options.answer_queries == "choosing"
        self._has_patches = setup.context == "image"
        reader = TokenReader(self._runner.model, setup.processor)
        self._node_finder = NodeFinder(ProfileOptions(model), reader)

    def trace(
        self,
        sample: Input,
        chosen: Sequence[HeadAddress],
        removes: bool,
        on_pass: Callable[[], object],
    ) -> Trace | None:
        """Measure an input in one pass, and one more for each group if it `removes` them.

        An input whose answer is empty gives None.
        """
        encoded = sample.encoded
        _, is_answer = encoded.answer_tokens()
        if not is_answer.any() or encoded.answer == "":
            return None
        spans = self._encoder.spans(sample.content, encoded)
        queries = np.flatnonzero(is_answer)
        if self._with_choosers:
            queries -= 1
        batch = self._batch_of(sample)
        node_finder = self._node_finder if removes else None
        attention = AnswerAttention(batch, spans, queries, chosen, removes, node_finder)
        drops = None
        if removes:
            drops = self._drops(sample, spans, attention, on_pass)
        else:
            self._read(batch, attention)
        if self._has_patches:
            blank_photos = with_blank_photos(sample, self._encoder.text_encoder.template)
            blank_batch = self._batch_of(sample._replace(encoded=blank_photos))
            blank = AnswerAttention(blank_batch, spans, queries, chosen, removes)
            self._read(blank_batch, blank)
            attention.make_relative(blank)
        if not attention.head_counts:
            raise CurvgraphError(
                f"{type(self._runner.model).__name__} computed no self-attention map: use a model "
                "with softmax attention."
            )
        heads = list(dict.fromkeys(find_heads(chosen, attention.head_counts)))
        by_query = np.array([attention.by_query[head] for head in heads])
        return Trace(spans, heads, by_query, attention, drops)

    def _batch_of(self, sample: Input) -> InputBatch:
        arguments = self._encoder.collate([sample.encoded.arguments])
        return InputBatch([sample], self._runner.prepare(arguments))

    def _read(self, batch: InputBatch, attention: AnswerAttention) -> None:
        with capture(self._runner.model, attention.on_map):
            self._runner.run(batch.arguments)

    def _drops(
        self, sample: Input, spans: Spans, attention: AnswerAttention, on_pass: Callable[[], object]
    ) -> np.ndarray:
        """Remove each group in turn. The pass over the whole input also gives the `attention`."""
        watching = capture(self._runner.model, attention.on_map)
        remover = Remover(self._runner, sample.encoded, watching)
        drops = np.zeros(spans.group_count)
        if self._has_patches:
            template = self._encoder.text_encoder.template
            for region in range(spans.group_count):
                drops[region] = remover.drop_with(without_region(sample, spans, region, template))
                on_pass()
        else:
            for span, drop in remover.drops_without(spans.tokens_by_group()):
                drops[span] = drop
                on_pass()
        return drops
