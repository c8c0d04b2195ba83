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

HeadAddress = tuple[str | None, int, int]


class AnswerAttention:
    """Collects what is needed of one input's maps. Give `on_map` to `capture`."""

    def __init__(
        self,
        batch: InputBatch,
        spans: Spans,
        queries: np.ndarray,
        chosen: Collection[HeadAddress],
        node_finder: NodeFinder | None,
    ) -> None:
        """With a `node_finder`, all heads are read, and the chosen ones' curvature too."""
        self._batch = batch
        self._spans = spans
        self._queries = queries
        self._chosen = {(layer, head) for _, layer, head in chosen}
        self._node_finder = node_finder
        self.head_counts: dict[Layer, int] = {}
        self.by_query: dict[Head, np.ndarray] = {}  # (queries, spans) for each chosen head
        self.by_group: dict[Head, np.ndarray] = {}  # (groups,) for every head
        self.curvatures: list[np.ndarray] = []  # (groups,) for each chosen head

    @torch.no_grad()
    def on_map(self, attention: AttentionMap) -> None:
        [sample] = self._batch.inputs
        _, head_count, n, _ = attention.shape
        if attention.stack == "vision" or n != len(sample.encoded.arguments["input_ids"]):
            return
        self.head_counts[attention.stack, attention.layer] = head_count
        chosen = [head for head in range(head_count) if (attention.layer, head) in self._chosen]
        heads = chosen if self._node_finder is None else list(range(head_count))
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
        if self._node_finder is not None:
            by_group = self._spans.by_group(totals / len(self._queries))
            for head, scores in zip(heads, by_group, strict=True):
                self.by_group[attention.stack, attention.layer, head] = scores
            self.curvatures += [self._curvature(attention, head) for head in chosen]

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
