"""Feedback that keeps a curvature penalty from growing an attention sink in any head.

A gradient without the part that builds a sink does not push the sink mass up, but neither does it
pull it back. Over hundreds of steps the sink mass then drifts, so its growth gets a penalty too.
Each head has its own limit. Under a limit on their mean, some heads grow sinks as others lose them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from curvgraph.attention.maps import AttentionMap
from curvgraph.models.runtime import at_least_float32
from curvgraph.regularizing.nodes import Nodes
from curvgraph.regularizing.options import FREE_SINK_GROWTH
from curvgraph.regularizing.targets import TargetScope

SinkSample = tuple[str, float]  # the name of a head, and the sink mass of one of its maps

_STEPS_AT_START = 10  # A head's sink mass at the start is the mean over so many steps.
_SINK_MASS_SMOOTHING = 0.2
_STRENGTH_SMOOTHING = 0.001
# A held-out profile corrects only this share of a difference, since the rest may be sampling noise.
_HELD_OUT_CORRECTION = 0.5
# The weight of a head's sink mass, relative to the penalty's strength, grows with its excess.
_WEIGHT_PER_EXCESS = 25.0
# Moving a share s of every row to a sink raises a curvature κ by about s (1 - κ). So a weight of
# 1 cancels that gain where κ is 0. The rest is needed where the task favours the sink too.
_LARGEST_WEIGHT = 3.0
_SMALLEST_ROW_TOTAL = 1e-6
_ENTRIES_AT_ONCE = 1 << 20


def sink_masses(maps: Tensor, is_node: np.ndarray, is_query: np.ndarray) -> Tensor:
    """Return the share of the queries' attention that goes to each map's most attended node."""
    maps = at_least_float32(maps)
    nodes, queries = (torch.as_tensor(mask).to(maps) for mask in (is_node, is_node & is_query))
    # Products with vectors renormalise the rows among the nodes without a copy of the maps.
    row_totals = (maps @ nodes[..., None])[..., 0]
    row_weights = queries / row_totals.clamp(min=_SMALLEST_ROW_TOTAL)
    received = (row_weights[:, None] @ maps)[:, 0] * nodes
    return received.amax(1) / queries.sum(1).clamp(min=1)


def head_name(stack: str, layer: int, head: int) -> str:
    """Name a head with a string, which JSON can hold as a key."""
    return f"{stack}.{layer}.{head}"


def as_samples(attention: AttentionMap, heads: Iterable[int], masses: Tensor) -> list[SinkSample]:
    """Pair sink masses with their heads. A map without queries has 0, and a diverged one NaN."""
    return [
        (head_name(attention.stack, attention.layer, head), sink_mass)
        for head, sink_mass in zip(heads, masses.tolist(), strict=True)
        if sink_mass > 0
    ]


@torch.no_grad()
def sample_every_map(attention: AttentionMap, heads: list[int], nodes: Nodes) -> list[SinkSample]:
    """Return the sink masses of all of these heads' maps, of which few are held at once."""
    batch, _, n, _ = attention.shape
    places = [(row, head) for row in range(batch) for head in heads]
    size = max(_ENTRIES_AT_ONCE // n**2, 1)
    samples = []
    for start in range(0, len(places), size):
        rows, their_heads = map(list, zip(*places[start : start + size], strict=True))
        is_node, is_query = nodes.of_maps(rows).masks(attention.token_mask[rows])
        masses = sink_masses(attention._single_maps(rows, their_heads), is_node, is_query)
        samples += as_samples(attention, their_heads, masses)
    return samples


class HeadSink(NamedTuple):
    """One head's sink mass at the start of training, and in its latest steps."""

    steps: int = 0  # in how many steps the head was measured
    at_start: float = 0.0
    recent: float = 0.0

    @property
    def growth(self) -> float:
        return self.recent - self.at_start

    @property
    def relative_weight(self) -> float:
        """The weight of this head's sink mass in the loss, relative to the penalty's strength."""
        excess = max(self.growth - FREE_SINK_GROWTH, 0.0)
        return min(_WEIGHT_PER_EXCESS * excess, _LARGEST_WEIGHT)

    def after_step(self, sink_mass: float) -> "HeadSink":
        steps = self.steps + 1
        if steps <= _STEPS_AT_START:
            at_start = self.at_start + (sink_mass - self.at_start) / steps
            return HeadSink(steps, at_start, at_start)
        recent = self.recent + _SINK_MASS_SMOOTHING * (sink_mass - self.recent)
        return HeadSink(steps, self.at_start, recent)

    def after_held_out(self, held_out_growth: float) -> "HeadSink":
        """Move the starting value so that the growth comes nearer to that on held-out inputs.

        Training passes can hide growth, because they have dropout and may have other lengths.
        """
        hidden_growth = held_out_growth - self.growth
        return self._replace(at_start=self.at_start - _HELD_OUT_CORRECTION * hidden_growth)


class SinkLimit:
    """Follows each head's sink mass, and sets the weight of a penalty on its growth.

    A `strength` is that of the curvature penalty in one scope. It is positive if growing a sink
    could reduce that penalty, and negative if the penalty lowers curvature.
    """

    def __init__(self, scopes: Iterable[TargetScope]) -> None:
        self._heads: dict[str, HeadSink] = {}
        self._mean_strengths = dict.fromkeys(scopes, 0.0)

    def is_at_start(self, attention: AttentionMap, heads: list[int]) -> bool:
        """Tell whether the starting sink mass of one of these heads is still being measured."""
        return any(self._head(attention, head).steps < _STEPS_AT_START for head in heads)

    def relative_weights(self, attention: AttentionMap, heads: list[int]) -> list[float]:
        return [self._head(attention, head).relative_weight for head in heads]

    def may_regain(self, attention: AttentionMap, heads: list[int]) -> np.ndarray:
        """Tell for each head whether the penalty may give it back sink mass that it has lost.

        Without that, a head could only lose sink mass, which costs the task more.
        """
        is_limited = any(
            mean_strength > 0 and scope.holds(attention.stack, attention.layer)
            for scope, mean_strength in self._mean_strengths.items()
        )
        growths = [self._head(attention, head).growth for head in heads]
        return np.array([is_limited and growth < 0 for growth in growths], dtype=bool)

    def applies(self, scope: TargetScope, strength: float) -> bool:
        """Tell whether grown sinks are penalised beside a penalty of this strength."""
        # While a controller holds curvature low, noise gives some of its steps the other sign.
        # A sink then comes from the task, so the mean strength must be positive too.
        return strength > 0 and self._mean_strengths[scope] > 0

    def observe(
        self, samples: Iterable[SinkSample], strengths: Mapping[TargetScope, float]
    ) -> None:
        """Take in the sink masses that a step measured, and the strengths of its penalty."""
        masses_by_head = defaultdict(list)
        for name, sink_mass in samples:
            masses_by_head[name].append(sink_mass)
        for name, masses in masses_by_head.items():
            self._heads[name] = self._heads.get(name, HeadSink()).after_step(fmean(masses))
        for scope, strength in strengths.items():
            mean_strength = self._mean_strengths[scope]
            self._mean_strengths[scope] += _STRENGTH_SMOOTHING * (strength - mean_strength)

    def observe_held_out(self, growths: Mapping[str, float]) -> None:
        """Take in how much each head's sink mass has grown on held-out inputs, by its name."""
        for name in growths.keys() & self._heads.keys():
            self._heads[name] = self._heads[name].after_held_out(growths[name])

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for `restore`."""
        heads = {name: head._asdict() for name, head in self._heads.items()}
        return {"heads": heads} | {
            scope.key("mean_strength"): mean for scope, mean in self._mean_strengths.items()
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._heads = {name: HeadSink(**head) for name, head in state.get("heads", {}).items()}
        self._mean_strengths = {
            scope: state.get(scope.key("mean_strength"), 0.0) for scope in self._mean_strengths
        }

    def _head(self, attention: AttentionMap, head: int) -> HeadSink:
        return self._heads.get(head_name(attention.stack, attention.layer, head), HeadSink())
