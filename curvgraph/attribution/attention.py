"""Reading, in one forward pass, how each head's attention from an answer divides among spans."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.attribution.spans import Spans
from curvgraph.columns import Head, Layer
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.curvature import curvatures_of
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.geometry.tiled_graph import in_tiles
from curvgraph.inputs.loader import InputBatch
from curvgraph.profiling.mean_maps import mean_graphs
from curvgraph.profiling.node_finder import NodeFinder

# This share of the mean is added to a blank photo's attention, so that no ratio is mere noise.
_BLANK_FLOOR = 0.05
_TINY = 1e-30

HeadAddress = tuple[str | None, int, int]


class AnswerAttention:
    """Collects what is needed of one input's maps. Give `on_map` to `capture`."""

    def __init__(
        self,
        batch: InputBatch,
        spans: Spans,
        queries: np.ndarray,
        chosen: Collection[HeadAddress],
        reads_all_heads: bool,
        node_finder: NodeFinder | None = None,
    ) -> None:
        """With a `node_finder`, the chosen heads' curvature is taken too."""
        self._batch = batch
        self._spans = spans
        self._queries = queries
        self._chosen = {(layer, head) for _, layer, head in chosen}
        self._reads_all_heads = reads_all_heads
        self._node_finder = node_finder
        self.head_counts: dict[Layer, int] = {}
        self.by_query: dict[Head, np.ndarray] = {}  # (queries, spans) for each chosen head
        self.by_span: dict[Head, np.ndarray] = {}  # (spans,) for each head that is read
        self.curvatures: list[np.ndarray] = []  # (groups,) for each chosen head

    @torch.no_grad()
    def on_map(self, attention: AttentionMap) -> None:
        [sample] = self._batch.inputs
        _, head_count, n, _ = attention.shape
        if attention.stack == "vision" or n != len(sample.encoded.arguments["input_ids"]):
            return
        self.head_counts[attention.stack, attention.layer] = head_count
        chosen = [head for head in range(head_count) if (attention.layer, head) in self._chosen]
        heads = list(range(head_count)) if self._reads_all_heads else chosen
        if not heads:
            return
        totals = np.zeros((len(heads), len(self._spans.rows)))
        chosen_rows = []
        for queries in in_tiles(self._queries):
            rows = self._rows(attention, queries, heads)
            by_span = (rows.reshape(-1, rows.shape[-1]) @ self._spans.shares).reshape(
                len(heads), len(queries), -1
            )
            totals += by_span.sum(1)
            chosen_rows.append(by_span[np.isin(heads, chosen)])
        if not np.isfinite(totals).all():
            raise CurvgraphError(
                f"The attention of {attention.module} is NaN on input {sample.position}: run in "
                "float32 (--dtype), and check the checkpoint's weights."
            )
        for head, by_query in zip(chosen, np.concatenate(chosen_rows, 1), strict=True):
            self.by_query[attention.stack, attention.layer, head] = by_query
        for head, total in zip(heads, totals, strict=True):
            self.by_span[attention.stack, attention.layer, head] = total / len(self._queries)
        if self._node_finder is not None:
            self.curvatures += [self._curvature(attention, head) for head in chosen]

    def by_group(self) -> np.ndarray:
        """Return the attention (heads, groups) of the heads that were read."""
        return self._spans.by_group(np.array(list(self.by_span.values())))

    def make_relative(self, blank: "AnswerAttention") -> None:
        """Divide the attention to each patch by what it gets in a blank photo, and keep the sums.

        Some places, such as the last patches, draw most attention whatever the photo shows.
        """
        for head, baseline in blank.by_span.items():
            baseline = baseline + _BLANK_FLOOR * baseline.mean() + _TINY
            for by_head in (self.by_span, self.by_query):
                if head in by_head:
                    ratios = by_head[head] / baseline
                    total = by_head[head].sum(-1, keepdims=True)
                    by_head[head] = ratios * total / ratios.sum(-1, keepdims=True).clip(_TINY)

    def _rows(
        self, attention: AttentionMap, queries: np.ndarray, heads: Sequence[int]
    ) -> np.ndarray:
        """Return the attention (heads, queries, tokens of the prompt)."""
        prompt_length, _ = self._spans.shares.shape
        rows = attention.rows(queries, heads)[0, :, :, :prompt_length].cpu().double().numpy().copy()
        rows[..., 0] = 0  # A causal model makes a sink of its first token, whatever that says.
        return rows

    def _curvature(self, attention: AttentionMap, head: int) -> np.ndarray:
        """Return the curvature of each group's strongest edge from the answer, or else NaN."""
        assert self._node_finder is not None
        [mask] = self._node_finder.masks(attention, self._batch)
        [graph] = mean_graphs(attention, mask, [head], self._batch.inputs[0].position, DEFAULT_SPEC)
        prompt_length, _ = self._spans.shares.shape
        strongest_weight = np.zeros(prompt_length)
        strongest_query = np.zeros(prompt_length, int)
        for queries in in_tiles(self._queries):
            is_edge, weights = graph.edges_from(queries)
            weights = (weights * is_edge)[:, :prompt_length]
            is_stronger = weights.max(0) > strongest_weight
            strongest_weight[is_stronger] = weights.max(0)[is_stronger]
            strongest_query[is_stronger] = queries[weights.argmax(0)][is_stronger]
        strongest_weight[0] = 0
        groups = self._spans.tokens_by_group()
        keys = np.array([tokens[strongest_weight[tokens].argmax()] for tokens in groups])
        has_edge = strongest_weight[keys] > 0
        curvature = np.full(len(groups), np.nan)
        pairs = np.sort(np.column_stack([keys, strongest_query[keys]])[has_edge])
        curvature[has_edge] = curvatures_of(graph, pairs)
        return curvature
