"""Measuring attention variance and curvature during a model's forward pass."""

import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch

from curvgraph.attention.capture import Capture
from curvgraph.attention.maps import AttentionMap, missing_values_error
from curvgraph.attention.rebuilt_maps import RebuiltMap
from curvgraph.attention.selection import Selection
from curvgraph.attention.sites import find_sites
from curvgraph.columns import Layer
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.batches import Maps
from curvgraph.geometry.gradients import NOT_HELD, attach_gradient
from curvgraph.geometry.sampling import draw, priorities
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.models.placement import running_device
from curvgraph.models.runtime import (
    at_least_float32,
    evaluating,
    in_backward_pass,
    is_checkpointing,
    temporary_attribute,
)
from curvgraph.regularizing.drawn_edges import DrawnEdges, floor_for
from curvgraph.regularizing.nodes import Nodes
from curvgraph.regularizing.passes import CURVATURES, InputMaps, Passes
from curvgraph.regularizing.sinks import (
    SinkLimit,
    SinkSample,
    as_samples,
    sample_every_map,
    sink_masses,
)
from curvgraph.regularizing.targets import TargetScope
from curvgraph.regularizing.variances import variance_sums

WITHOUT_DROPOUT = "curvature-without-dropout"
VARIANCE_TO_LOWER = "variance-to-lower"
CURVATURE_TO_RAISE = "curvature-to-raise"  # Its gradient builds no sink.
CURVATURE_TO_LOWER = "curvature-to-lower"  # Its edges have a floor, so that none becomes extreme.
CURVATURE_VARIANCE_TO_RAISE = "curvature-variance-to-raise"  # Its edges have that floor too.
GROWN_SINK_MASS = "grown-sink-mass"  # Each head is weighted by its excess over the limit.
# These tallies serve the penalty and its feedback, and are not logged.
_UNLOGGED = (
    WITHOUT_DROPOUT,
    VARIANCE_TO_LOWER,
    CURVATURE_TO_RAISE,
    CURVATURE_TO_LOWER,
    CURVATURE_VARIANCE_TO_RAISE,
    GROWN_SINK_MASS,
)
_DEFAULT_HEAD_SHARE = 0.25
# Heads differ widely, so with fewer maps of each input a controller would chase sampling noise.
_FEWEST_MAPS_FOR_STEERING = 4


def logged(measured: Mapping[str, float]) -> dict[str, float]:
    """Return those of a step's measurements that the user is shown."""
    return {name: mean for name, mean in measured.items() if not name.startswith(_UNLOGGED)}


@dataclass
class Tally:
    """A sum over inputs and heads. A map without edges adds to `maps` but not to `measured`."""

    total: Any = 0.0
    maps: float = 0.0
    measured: float = 0.0

    def add(self, values: torch.Tensor, weight: float, maps: float, device: torch.device) -> None:
        """Add values that each stand for `weight` maps, and were drawn from `maps` maps in all."""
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
    head_share: float | None  # None leaves it to the meter
    input_share: float
    seed: int
    threads: int
    allow_shortcuts: bool


class Meter:
    """Measures a model's attention in each forward pass, and holds the latest measurements."""

    def __init__(
        self,
        passes: Passes,
        penalised: str | None,
        sampling: Sampling,
        axes: dict[str, str],
        targets: Mapping[TargetScope, float],
    ) -> None:
        self.passes = passes
        self.sampling = sampling
        self.penalised = penalised  # the quantity that carries gradients
        self.axes = axes  # the axis of each variance, by the name of its tally
        # Layers with targets of their own are also tallied apart.
        self.scopes = [scope for scope in targets if scope != TargetScope()]
        lowest_target = min(targets.values(), default=None)
        self._floor = -math.inf if sampling.allow_shortcuts else floor_for(lowest_target)
        self._fewest_maps_per_input = _FEWEST_MAPS_FOR_STEERING if targets else 0
        self.step = 0
        self.is_attached = False
        self.tallies: dict[str, Tally] = {}
        self.head_counts: dict[Layer, int] = {}
        self.sink_samples: list[SinkSample] = []
        self.sink_limit = SinkLimit(targets or [TargetScope()])

    @property
    def limits_sinks(self) -> bool:
        return self.penalised in CURVATURES and not self.sampling.allow_shortcuts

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
        self.tallies = {}
        self.head_counts = {}
        self.sink_samples = []

    def repeat_without_dropout(self) -> None:
        """Measure the latest pass's curvature again in eval mode, on the same edges."""
        passes = self.passes
        if passes.arguments is None or not passes.model.training:
            return
        args, kwargs = passes.arguments
        with (
            temporary_attribute(self, "tallies", {}),
            temporary_attribute(self, "head_counts", {}),
            temporary_attribute(self, "penalised", None),
            temporary_attribute(passes, "wanted", {"curvature"}),
            temporary_attribute(passes, "needs_gradient", False),
            evaluating(passes.model),
            torch.no_grad(),
        ):
            passes.model(*args, **kwargs)
            repeated_tallies = self.tallies
        for name, tally in repeated_tallies.items():
            self.tallies[name.replace("curvature", WITHOUT_DROPOUT, 1)] = tally

    def _on_map(self, attention: AttentionMap) -> None:
        """Add one layer's maps to the tallies."""
        is_replay = in_backward_pass()  # Gradient checkpointing runs the layer a second time.
        attention = attention.unpacked()
        head_count = attention.shape[1]
        if not is_replay:
            if (attention.stack, attention.layer) in self.head_counts:  # A new pass has begun.
                self.clear()
            self.head_counts[attention.stack, attention.layer] = head_count
        heads = self.sampling.selection.heads_of(attention.stack, attention.layer, head_count)
        if not heads:
            return
        nodes = self.passes.nodes.of(attention)
        if nodes.is_query is not None and not nodes.is_query.any():
            return
        lacks_gradient = (
            self.penalised and self.passes.needs_gradient and not torch.is_grad_enabled()
        )
        if lacks_gradient and is_checkpointing(self.passes.model):
            raise CurvgraphError(
                "Reentrant gradient checkpointing gives the penalty no gradient: "
                "enable it with use_reentrant=False."
            )
        wants_variance = "variance" in self.passes.wanted
        is_rebuilt = isinstance(attention, RebuiltMap)
        with torch.autocast(attention.token_mask.device.type, enabled=False):
            # Checkpointing replays this, and expects the same tensors to be saved again.
            variances = {}
            if (
                wants_variance
                and not is_rebuilt
                and (not is_replay or self.penalised == "variance")
            ):
                variances = self._variances(attention, heads, nodes)
            if is_replay:
                return
            inputs = self.passes.inputs_of(attention)
            # The rest is kept out of checkpointing, so that no map is rebuilt or solved twice.
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
                if wants_variance and is_rebuilt:
                    variances = self._variances(attention, heads, nodes)
                for name, values in variances.items():
                    self._add_variance(name, values, inputs)
                if self.passes.wanted & CURVATURES:
                    self._add_curvature(attention, heads, inputs, nodes)

    def _add_to_tally(
        self, quantity: str, values: torch.Tensor, weight: float, maps: float
    ) -> None:
        # Layers may lie on several devices. The first is where a model returns its loss.
        tally = self.tallies.setdefault(quantity, Tally())
        tally.add(values, weight, maps, running_device(self.passes.model))

    def _add_variance(self, name: str, values: torch.Tensor, inputs: list[InputMaps]) -> None:
        """Tally variances. Every input counts once, however many windows or images it has."""
        # For each map, this is the number of maps that its input has.
        window_counts = np.array([len(rows) for _, rows in inputs for _ in rows])
        distinct_counts = np.unique(window_counts).tolist()
        for count in distinct_counts:
            if len(distinct_counts) == 1:
                variances = values
            else:
                variances = values[np.flatnonzero(window_counts == count).tolist()]
            self._add_to_tally(name, variances, 1 / count, variances.numel() / count)

    def _variances(
        self, attention: AttentionMap, heads: list[int], nodes: Nodes
    ) -> dict[str, torch.Tensor]:
        """Return the attention variances of the given heads, by the name of their tally."""
        with _gradient_if(self.penalised == "variance"):
            sums = variance_sums(attention, heads, nodes)
            return {name: sums.variance(axis) for name, axis in self.axes.items()}

    def _heads_per_input(self, head_count: int) -> float:
        """Return how many of a layer's regularized heads to draw for each input, on average."""
        if self.sampling.head_share is not None:
            return self.sampling.head_share * head_count
        fewest_heads = min(self._fewest_maps_per_input / self.sampling.depth, head_count)
        return max(_DEFAULT_HEAD_SHARE * head_count, fewest_heads)

    def _drawn_inputs(
        self, identities: list[int], heads_per_input: float
    ) -> tuple[list[int], float]:
        """Return which inputs this layer measures, by index, and how many each stands for."""
        # With less than one head for each input, an input's layers take turns.
        period = min(max(int(1 / heads_per_input), 1), self.sampling.depth)
        turn = sum(
            bool(self.sampling.selection.heads_of(stack, layer, heads_in_layer))
            for (stack, layer), heads_in_layer in self.head_counts.items()
        )
        share = Fraction(self.sampling.input_share).limit_denominator(1000)
        cycle = period * share.denominator
        slots = priorities(np.array(identities), (self.sampling.seed, self.step)) % cycle
        due_slots = (turn + period * np.arange(share.numerator)) % cycle
        return np.flatnonzero(np.isin(slots, due_slots)).tolist(), cycle / len(due_slots)

    def _add_curvature(
        self,
        attention: AttentionMap,
        heads: list[int],
        inputs: list[InputMaps],
        nodes: Nodes,
    ) -> None:
        """Draw some of the layer's maps and edges, and tally their curvature."""
        heads_per_input = self._heads_per_input(len(heads))
        maps_per_input = math.ceil(heads_per_input)
        identities = [input_maps.identity for input_maps in inputs]
        drawn_inputs, stands_for = self._drawn_inputs(identities, heads_per_input)
        # Each drawn map has a row of the batch, a head, and a key that seeds the draw of its edges.
        rows, drawn_heads, keys = [], [], []
        stack_seed = zlib.crc32(attention.stack.encode())
        for index in drawn_inputs:
            identity, windows = inputs[index]
            key = (self.sampling.seed, self.step, identity, stack_seed, attention.layer)
            for number in draw(np.arange(len(windows) * len(heads)), maps_per_input, key).tolist():
                rows.append(windows[number // len(heads)])
                drawn_heads.append(heads[number % len(heads)])
                keys.append((*key, number))
        with _gradient_if(self.penalised in CURVATURES):
            maps = attention._single_maps(rows, drawn_heads)
        drawn_nodes = nodes.of_maps(rows)
        values = None
        if self.sampling.spec.is_in_value_space:
            if attention.values is None:
                raise missing_values_error(attention)
            values = attention.values[rows, drawn_heads]
            if self.penalised not in CURVATURES:
                values = values.detach()
        is_node, is_query = drawn_nodes.masks(attention.token_mask[rows])
        solved_maps = self._as_arrays(maps, values, is_node)
        edges, solved = solved_maps.curvatures(keys, self.sampling.edges, drawn_nodes.ends)
        with_gradient = partial(attach_gradient, maps, values, solved_maps, edges, solved)
        curvature = with_sinks_held = with_gradient()
        drawn = DrawnEdges(edges, curvature, len(rows), values)

        by_map = {"curvature": drawn.means(curvature)}
        if self.limits_sinks:
            # The segment's queries hold their sink mass, and the other queries hold theirs.
            is_free = is_query & self.sink_limit.may_regain(attention, drawn_heads)[:, None]
            with_sinks_held = with_gradient(np.where(is_free, NOT_HELD, is_query))
            masses = sink_masses(maps, is_node, is_query)
            sink_weights = self.sink_limit.relative_weights(attention, drawn_heads)
            by_map[GROWN_SINK_MASS] = masses * masses.new_tensor(sink_weights)
            if self.passes.needs_gradient and self.sink_limit.is_at_start(attention, heads):
                # The drawn maps alone would be too few to tell where each head starts.
                self.sink_samples += sample_every_map(attention, heads, nodes)
            else:
                self.sink_samples += as_samples(attention, drawn_heads, masses)
        if self.penalised == "curvature":
            by_map[CURVATURE_TO_RAISE] = drawn.means(with_sinks_held)
            by_map[CURVATURE_TO_LOWER] = drawn.means(curvature.clamp(min=self._floor))
        weight = stands_for * len(heads) / maps_per_input
        population = len(inputs) * len(heads)
        for scope in (TargetScope(), *self.scopes):
            if scope.holds(attention.stack, attention.layer):
                for name, means in by_map.items():
                    self._add_to_tally(scope.key(name), means[drawn.counts > 0], weight, population)
        if "curvature-variance" in self.passes.wanted:
            for name, by_edge in (
                ("curvature-variance", with_sinks_held),
                (CURVATURE_VARIANCE_TO_RAISE, with_sinks_held.clamp(min=self._floor)),
            ):
                variances = drawn.variances(by_edge)[drawn.counts > 1]
                self._add_to_tally(name, variances, weight, population)

    def _as_arrays(
        self, maps: torch.Tensor, values: torch.Tensor | None, is_node: np.ndarray
    ) -> Maps:
        """Return the maps in the form that the solver takes."""
        arrays = at_least_float32(maps.detach()).cpu().numpy()
        points = None if values is None else values.detach().cpu().double().numpy()
        # A diverged model's maps are skipped. Its loss is not finite either, which reveals it.
        is_node = is_node & np.isfinite(arrays).all(-1)
        if points is not None:
            is_node &= np.isfinite(points).all(-1)
        return Maps(arrays, is_node, points, self.sampling.spec, self.sampling.threads)


def _gradient_if(is_penalised: bool) -> AbstractContextManager[Any]:
    return nullcontext() if is_penalised else torch.no_grad()
