"""The work on one input: its answer's attention to each span and, if asked, each span's removal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.attention.capture import capture
from curvgraph.attention.head_outputs import find_heads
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
            ALL_HEADS: np.mean(list(self.attention.by_group.values()), axis=0),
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
        self._remover = Remover(self._runner, removes_patches=setup.context == "image")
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
        batch = InputBatch(
            [sample], self._runner.prepare(self._encoder.collate([encoded.arguments]))
        )
        node_finder = self._node_finder if removes else None
        attention = AnswerAttention(batch, spans, queries, chosen, node_finder)
        watching = capture(self._runner.model, attention.on_map)
        drops = None
        if removes:
            drops = self._remover.drops(encoded, spans.tokens_by_group(), watching, on_pass)
        else:
            with watching:
                self._runner.run(batch.arguments)
        if not attention.head_counts:
            raise CurvgraphError(
                f"{type(self._runner.model).__name__} computed no self-attention map: use a model "
                "with softmax attention."
            )
        heads = list(dict.fromkeys(find_heads(chosen, attention.head_counts)))
        by_query = np.array([attention.by_query[head] for head in heads])
        return Trace(spans, heads, by_query, attention, drops)
