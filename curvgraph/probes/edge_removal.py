"""Removing attention edges in the order of their curvature."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from curvgraph.attention.variants.base import AttentionCall
from curvgraph.attention.variants.context import editing_maps
from curvgraph.columns import Layer
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.neighbourhoods import strongest_curvatures
from curvgraph.geometry.spec import DEFAULT_SPEC, require_token_limit
from curvgraph.options.declaring import option
from curvgraph.parallel import map_threads
from curvgraph.probes.base import ATTENTION, CLASSIFIER, Batch, Measurement, Probe

ORDERS = ("random", "least-curved", "most-curved")
_NEVER = 255  # In a plan, this step marks an entry that is never removed.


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
        # The inputs go one at a time, since a plan takes three bytes for every entry of every map.
        by_input = [list(self._measure_one(batch.only(k))) for k in range(len(batch.positions))]
        for measurements in zip(*by_input, strict=True):
            values = [float(measurement.values[0]) for measurement in measurements]
            yield measurements[0]._replace(values=values)

    def _measure_one(self, batch: Batch) -> Iterator[Measurement]:
        model = batch.predictor.model
        plans: dict[Layer, torch.Tensor] = {}
        [generator] = batch.generators(self.name)

        def plan(call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
            has_decoder = model.config.is_encoder_decoder
            n = weights.shape[-1]
            segments = batch.encoded[0].segments_of(call.stack, has_decoder, n)
            ends = segments.ends(batch.segment, with_choosers=False)  # A classifier writes nothing.
            plans[call.stack, call.layer] = self.plan(weights * call.allowed, generator, ends)
            return weights

        def drop(order: int, step: int, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
            is_dropped = (plans[call.stack, call.layer][order] <= step).to(weights.device)
            shares_lost.append(((weights * is_dropped).sum() / weights.sum()).item())
            return without(weights, is_dropped)

        _ = batch.clean  # The clean scores must be cached before any edge is removed.
        with editing_maps(model, plan):
            batch.predictor.logits(batch.arguments)
        for order, name in enumerate(ORDERS):
            for step in range(self.steps):
                shares_lost: list[float] = []
                level = round(self.share * (step + 1) / self.steps, 12)
                with editing_maps(model, partial(drop, order, step)):
                    scores = list(batch.scored(batch.arguments, name, level))
                yield from scores
                yield Measurement("attention_removed", [np.mean(shares_lost)], name, level)

    def plan(
        self, weights: torch.Tensor, generator: np.random.Generator, ends: np.ndarray | None = None
    ) -> torch.Tensor:
        """Return the step at which each entry of the maps (..., n, n) is removed, in each order.

        `ends` are masks (2, n) of the tokens whose edges may go, and of their other ends.
        """
        n = weights.shape[-1]
        require_token_limit(n)
        sources, targets = np.ones((2, n), bool) if ends is None else ends
        maps = weights.cpu().double().numpy().reshape(-1, n, n)
        solved_maps = map_threads(
            lambda rows: strongest_curvatures(
                build_graph(rows, DEFAULT_SPEC), self.edges_per_token or n, sources, targets
            ),
            list(maps),
            torch.get_num_threads(),
        )
        steps = np.full((len(ORDERS), *maps.shape), _NEVER, np.uint8)
        for k, (edges, _) in enumerate(solved_maps):
            count = len(edges.pairs)
            removed_by_step = [
                math.floor(count * self.share * (step + 1) / self.steps + 0.5)
                for step in range(self.steps)
            ]
            step_by_rank = np.searchsorted(removed_by_step, np.arange(count), side="right")
            shuffled = generator.permutation(count)  # This order also breaks ties in curvature.
            rising = shuffled[np.argsort(edges.curvature[shuffled].round(9), kind="stable")]
            for order, ranking in enumerate((shuffled, rising, rising[::-1])):
                first, second = edges.pairs[ranking].T
                steps[order, k, first, second] = steps[order, k, second, first] = step_by_rank
        return torch.from_numpy(steps.reshape(len(ORDERS), *weights.shape))


def without(weights: torch.Tensor, is_dropped: torch.Tensor) -> torch.Tensor:
    """Remove entries and renormalise the rows. A token that loses everything attends to itself."""
    kept = weights.masked_fill(is_dropped, 0)
    kept = kept + torch.diag_embed(kept.sum(-1) == 0)
    return kept / kept.sum(-1, keepdim=True) * weights.sum(-1, keepdim=True)
