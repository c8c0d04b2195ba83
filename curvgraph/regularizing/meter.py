"""Measuring attention variance and curvature during a model's forward pass."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import nn

from curvgraph.attention.capture import Capture
from curvgraph.attention.maps import AttentionMap, unseen_values
from curvgraph.attention.sites import Selection, find_sites
from curvgraph.columns import Layer
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.batches import Maps
from curvgraph.geometry.gradients import attach_gradient
from curvgraph.geometry.sampling import draw, priorities
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.measures.built_in import attention_variance
from curvgraph.models.placement import running_device
from curvgraph.models.runtime import (
    evaluating,
    in_backward_pass,
    is_checkpointing,
    precise,
    setting,
)
from curvgraph.regularizing.passes import CURVATURES, InputMaps, Passes
from curvgraph.regularizing.targets import TargetScope

WITHOUT_DROPOUT = "curvature-without-dropout"
VARIANCE_TO_LOWER = "variance-to-lower"


@dataclass
class Tally:
    """A sum over inputs and heads. A map without edges adds to `maps` but not to `measured`."""

    total: Any = 0.0
    maps: float = 0.0
    measured: float = 0.0

    def add(self, values: torch.Tensor, weight: float, maps: float, device: torch.device) -> None:
        """Each value stands for `weight` maps, and all together were drawn from `maps`."""
        self.total = self.total + (weight * values.sum()).to(device)
        self.maps += maps
        self.measured += weight * values.numel()


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which maps and edges a step's curvature is taken on."""

    selection: Selection
    depth: int  # how many layers are measured
    spec: GraphSpec
    edges: EdgeChoice
    head_share: float
    input_share: float
    seed: int
    threads: int


class Meter:
    """Measures a model's attention in each forward pass, and holds the latest measurements."""

    def __init__(
        self,
        model: nn.Module,
        penalised: str | None,
        sampling: Sampling,
        axes: dict[str, str],
        scopes: Sequence[TargetScope],
    ) -> None:
        self.passes, self.sampling = Passes(model), sampling
        self.penalised = penalised  # the quantity that carries gradients
        self.axes = axes  # of the variances, by the name of their tally
        self.scopes = scopes  # the layers with targets of their own, which are also tallied apart
        self.step = 0
        self.is_attached = False
        self.tallies: dict[str, Tally] = {}
        self.head_counts: dict[Layer, int] = {}

    @contextmanager
    def attached(self) -> Iterator[None]:
        if self.is_attached:
            raise CurvgraphError("This regularizer is already in use: enter it once.")
        model = self.passes.model
        capture = Capture(
            self._on_map, self.sampling.spec.is_in_value_space, self.passes.is_measured
        )
        with capture.attached(model, find_sites(model)), self.passes.attached():
            self.is_attached = True
            try:
                yield
            finally:
                self.is_attached = False
                self.clear()

    def clear(self) -> None:
        self.tallies, self.head_counts = {}, {}

    def repeat_without_dropout(self) -> None:
        """Measure the latest pass's curvature again in eval mode, on the same edges."""
        passes = self.passes
        if passes.arguments is None or not passes.model.training:
            return
        args, kwargs = passes.arguments
        with (
            setting(self, "tallies", {}),
            setting(self, "head_counts", {}),
            setting(passes, "wanted", {"curvature"}),
            setting(passes, "needs_gradient", False),
            evaluating(passes.model),
            torch.no_grad(),
        ):
            passes.model(*args, **kwargs)
            repeated = self.tallies
        for name, tally in repeated.items():
            self.tallies[name.replace("curvature", WITHOUT_DROPOUT, 1)] = tally

    def _on_map(self, attention: AttentionMap) -> None:
        repeated, attention = in_backward_pass(), attention.unpacked()
        if not repeated:
            if (attention.stack, attention.layer) in self.head_counts:
                self.clear()
            self.head_counts[attention.stack, attention.layer] = attention.probabilities.shape[1]
        heads = self.sampling.selection.heads_of(attention.layer, attention.probabilities.shape[1])
        ends = self.passes.segment.of(attention) if self.passes.segment and heads else None
        if not heads or (ends is not None and not ends[:, 0].any()):
            return
        lacks_gradient = (
            self.penalised and self.passes.needs_gradient and not torch.is_grad_enabled()
        )
        if lacks_gradient and is_checkpointing(self.passes.model):
            raise CurvgraphError(
                "Reentrant gradient checkpointing gives the penalty no gradient: "
                "enable it with use_reentrant=False."
            )
        with torch.autocast(attention.probabilities.device.type, enabled=False):
            # Checkpointing replays this, and expects the same tensors to be saved again.
            variances = {}
            if "variance" in self.passes.wanted and (not repeated or self.penalised == "variance"):
                variances = self._variances(attention, heads, ends)
            if repeated:
                return
            inputs = self.passes.inputs_of(attention)
            # The rest is kept out of checkpointing, so that no drawn map is solved twice.
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
                for name, values in variances.items():
                    self._add_variance(name, values, inputs)
                if self.passes.wanted & CURVATURES:
                    self._add_curvature(attention, heads, inputs, ends)

    def _add(self, quantity: str, values: torch.Tensor, weight: float, maps: float) -> None:
        # Layers may lie on several devices. The first is where a model returns its loss.
        tally = self.tallies.setdefault(quantity, Tally())
        tally.add(values, weight, maps, running_device(self.passes.model))

    def _add_variance(self, name: str, values: torch.Tensor, inputs: list[InputMaps]) -> None:
        """Every input counts once, however many windows or images it has."""
        windows = np.array([len(rows) for _, rows in inputs for _ in rows])
        for count in (counts := np.unique(windows).tolist()):
            own = values if len(counts) == 1 else values[np.flatnonzero(windows == count).tolist()]
            self._add(name, own, 1 / count, own.numel() / count)

    def _variances(
        self, attention: AttentionMap, heads: list[int], ends: np.ndarray | None
    ) -> dict[str, torch.Tensor]:
        rows = _maps(attention, with_gradient=self.penalised == "variance")
        if len(heads) < rows.shape[1]:
            rows = rows[:, heads]
        rows = precise(rows)
        allowed = attention.allowed
        if ends is not None:
            allowed = allowed & torch.as_tensor(ends[:, 0, :, None], device=allowed.device)
        mask = allowed[:, None].to(rows.dtype)
        return {name: attention_variance(rows, mask, axis) for name, axis in self.axes.items()}

    def _drawn_inputs(self, identities: list[int], head_count: int) -> tuple[list[int], float]:
        """The places of the inputs that this layer measures, and how many each stands for."""
        # Where the share is less than one head, an input's layers take turns.
        period = min(max(int(1 / (self.sampling.head_share * head_count)), 1), self.sampling.depth)
        turn = sum(
            bool(self.sampling.selection.heads_of(layer, n))
            for (_, layer), n in self.head_counts.items()
        )
        share = Fraction(self.sampling.input_share).limit_denominator(1000)
        cycle = period * share.denominator
        slots = priorities(np.array(identities), (self.sampling.seed, self.step)) % cycle
        due = (turn + period * np.arange(share.numerator)) % cycle
        return np.flatnonzero(np.isin(slots, due)).tolist(), cycle / len(due)

    def _add_curvature(
        self,
        attention: AttentionMap,
        heads: list[int],
        inputs: list[InputMaps],
        ends: np.ndarray | None,
    ) -> None:
        count = math.ceil(self.sampling.head_share * len(heads))
        drawn, stands_for = self._drawn_inputs([identity for identity, _ in inputs], len(heads))
        rows, chosen, keys = [], [], []
        stack = zlib.crc32(attention.stack.encode())
        for item in drawn:
            identity, windows = inputs[item]
            key = (self.sampling.seed, self.step, identity, stack, attention.layer)
            for number in draw(np.arange(len(windows) * len(heads)), count, key).tolist():
                rows.append(windows[number // len(heads)])
                chosen.append(heads[number % len(heads)])
                keys.append((*key, number))
        maps = _maps(attention, with_gradient=self.penalised in CURVATURES)
        ends = None if ends is None else ends[rows]
        values = None
        if self.sampling.spec.is_in_value_space:
            if attention.values is None:
                raise unseen_values(attention)
            values = attention.values[rows, chosen]
            values = values if self.penalised in CURVATURES else values.detach()
        is_real = attention.token_mask[rows]
        places, curvature = self._curvature(maps[rows, chosen], values, is_real, keys, ends)

        item, first, second = torch.as_tensor(places.T, device=curvature.device)
        sizes = torch.bincount(item, minlength=len(rows))
        most = int(sizes.max()) if len(rows) else 0
        # Each edge's place among those of its map, by which they are listed.
        rank = torch.arange(len(item), device=item.device) - (sizes.cumsum(0) - sizes)[item]

        def by_map(of_edges: torch.Tensor) -> torch.Tensor:
            # Unlike index_add, this sum has a fixed order on any device.
            return of_edges.new_zeros(len(rows), most).index_put((item, rank), of_edges).sum(1)

        shares = torch.ones_like(curvature)
        if values is not None:  # In value space an edge counts by its length.
            points = precise(values)
            shares = (points[item, first] - points[item, second]).norm(dim=-1).to(curvature.dtype)
        shares = shares / by_map(shares)[item].clamp(min=1e-30)
        means = by_map(curvature * shares)
        weight, population = stands_for * len(heads) / count, len(inputs) * len(heads)
        for part in (TargetScope(), *self.scopes):
            if part.holds(attention.stack, attention.layer):
                self._add(part.key("curvature"), means[sizes > 0], weight, population)
        if "curvature-variance" in self.passes.wanted:
            squares = by_map((curvature - means[item]).square() * shares)
            spread = squares * sizes / (sizes - 1).clamp(min=1)
            self._add("curvature-variance", spread[sizes > 1], weight, population)

    def _curvature(
        self,
        maps: torch.Tensor,
        values: torch.Tensor | None,
        is_real: torch.Tensor,
        keys: list[Any],
        ends: np.ndarray | None,
    ) -> tuple[np.ndarray, torch.Tensor]:
        """The drawn edges as rows of (map, token, token), and their curvatures."""
        arrays = precise(maps.detach()).cpu().numpy()
        points = None if values is None else values.detach().cpu().double().numpy()
        # A diverged model's maps are left to its loss, which is then not finite either.
        is_node = is_real.cpu().numpy() & np.isfinite(arrays).all(-1)
        is_node &= True if points is None else np.isfinite(points).all(-1)
        drawn = Maps(arrays, is_node, points, self.sampling.spec, self.sampling.threads)
        places, curvature = drawn.curvatures(keys, self.sampling.edges, ends)
        return places, attach_gradient(maps, values, drawn, places, curvature)


def _maps(attention: AttentionMap, with_gradient: bool) -> torch.Tensor:
    return attention.probabilities if with_gradient else attention.probabilities.detach()
