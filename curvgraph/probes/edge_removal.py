"""Removing attention edges in the order of their curvature."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from curvgraph.attention.variants.base import AttentionCall
from curvgraph.attention.variants.context import editing_maps
from curvgraph.geometry.curvature import strongest_curvatures
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.spec import DEFAULT_SPEC, require_token_limit
from curvgraph.options.declaring import option
from curvgraph.parallel import map_threads
from curvgraph.probes.base import ATTENTION, CLASSIFIER, Batch, Measurement, Probe

ORDERS = ("random", "least-curved", "most-curved")
_NEVER = 255


class EdgeDropout(Probe):
    """Accuracy when each head loses edges: at random, or the least or the most curved first.

    The candidates are each token's `edges_per_token` strongest edges, or all edges for 0. Up to a
    `share` of them is removed, in `steps` equal parts.
    """

    name = "edge-dropout"
    needs = (CLASSIFIER, ATTENTION)
    share: float = option(0.6, low=0, high=1)
    steps: int = option(3, low=1, high=100)
    edges_per_token: int = option(8, low=0)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        # One input at a time: a plan takes three bytes for every entry of every map.
        found = [list(self._measure_one(batch.only(k))) for k in range(len(batch.positions))]
        for alike in zip(*found, strict=True):
            yield alike[0]._replace(values=[float(one.values[0]) for one in alike])

    def _measure_one(self, batch: Batch) -> Iterator[Measurement]:
        model, plans = batch.predictor.model, {}
        [generator] = batch.generators(self.name)

        def plan(call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
            has_decoder, n = model.config.is_encoder_decoder, weights.shape[-1]
            segments = batch.encoded[0].segments_of(call.stack, has_decoder, n)
            ends = segments.ends(batch.segment, with_choosers=False)  # A classifier writes nothing.
            plans[call.stack, call.layer] = self.plan(weights * call.allowed, generator, ends)
            return weights

        def drop(order: int, step: int, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
            is_dropped = (plans[call.stack, call.layer][order] <= step).to(weights.device)
            lost.append(((weights * is_dropped).sum() / weights.sum()).item())
            return without(weights, is_dropped)

        _ = batch.clean  # It must be known before any edge is gone.
        with editing_maps(model, plan):
            batch.predictor.logits(batch.arguments)
        for order, name in enumerate(ORDERS):
            for step in range(self.steps):
                lost: list[float] = []
                level = round(self.share * (step + 1) / self.steps, 12)
                with editing_maps(model, partial(drop, order, step)):
                    scores = list(batch.scored(batch.arguments, name, level))
                yield from scores
                yield Measurement("attention_removed", [np.mean(lost)], name, level)

    def plan(
        self, weights: torch.Tensor, generator: np.random.Generator, ends: np.ndarray | None = None
    ) -> torch.Tensor:
        """For each order and each entry of maps (..., n, n), the step at which it is removed.

        `ends` are masks (2, n) of the tokens whose edges may go, and of their other ends.
        """
        require_token_limit(n := weights.shape[-1])
        sources, targets = np.ones((2, n), bool) if ends is None else ends
        maps = weights.cpu().double().numpy().reshape(-1, n, n)
        found = map_threads(
            lambda rows: strongest_curvatures(
                build_graph(rows, DEFAULT_SPEC), self.edges_per_token or n, sources, targets
            ),
            list(maps),
            torch.get_num_threads(),
        )
        steps = np.full((len(ORDERS), *maps.shape), _NEVER, np.uint8)
        for k, (edges, _) in enumerate(found):
            count = len(edges.pairs)
            sizes = [
                math.floor(count * self.share * (s + 1) / self.steps + 0.5)
                for s in range(self.steps)
            ]
            goes_at = np.searchsorted(sizes, np.arange(count), side="right")
            shuffled = generator.permutation(count)  # It also breaks ties.
            rising = shuffled[np.argsort(edges.curvature[shuffled].round(9), kind="stable")]
            for order, ranking in enumerate((shuffled, rising, rising[::-1])):
                first, second = edges.pairs[ranking].T
                steps[order, k, first, second] = steps[order, k, second, first] = goes_at
        return torch.from_numpy(steps.reshape(len(ORDERS), *weights.shape))


def without(weights: torch.Tensor, is_dropped: torch.Tensor) -> torch.Tensor:
    """Remove entries and renormalise the rows. A token that loses everything attends to itself."""
    kept = weights.masked_fill(is_dropped, 0)
    kept = kept + torch.diag_embed(kept.sum(-1) == 0)
    return kept / kept.sum(-1, keepdim=True) * weights.sum(-1, keepdim=True)
