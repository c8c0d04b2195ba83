"""Measuring attention variance and curvature during a model's forward pass."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from curvgraph.contents import Encoded
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.batches import Maps
from curvgraph.geometry.gradients import attach_gradient
from curvgraph.geometry.sampling import draw, priorities
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.measures import variance
from curvgraph.models.capture import AttentionMap, CaptureHooks, unseen_values
from curvgraph.models.layers import Selection, find_sites
from curvgraph.models.media import inputs_of_maps, reads_media
from curvgraph.models.placement import running_device
from curvgraph.models.preprocessing import decoder_padding
from curvgraph.models.runtime import (
    evaluating,
    in_backward_pass,
    is_checkpointing,
    precise,
    setting,
)
from curvgraph.packing import packed_spans, unpacked_rows
from curvgraph.training.targets import Part

CURVATURES = {"curvature", "curvature-variance"}
WITHOUT_DROPOUT = "curvature-without-dropout"
VARIANCE_TO_LOWER = "variance-to-lower"
# The key of a batch's `SegmentEnds`. The meter takes it out before the model sees the batch.
SEGMENT_ENDS = "segment_ends"


@dataclass(frozen=True)
class SegmentEnds:
    """Which tokens of a batch's inputs a penalty is about."""

    inputs: Sequence[Encoded]
    choice: str
    with_choosers: bool  # in a causal stack

    def of(self, attention: AttentionMap) -> np.ndarray:
        """Masks (maps, 2, n) of the tokens that an edge starts from, and may go to."""
        is_real = attention.token_mask.cpu().numpy()
        with_choosers = self.with_choosers and not attention.allowed.triu(1).any()
        ends = np.zeros((len(is_real), 2, is_real.shape[1]), bool)
        for row, real in enumerate(is_real):
            own = self.inputs[row * len(self.inputs) // len(is_real)]
            segments = own.segments_of(
                attention.stack, own.decoder_segments is not None, real.sum()
            )
            ends[row][:, real] = segments.ends(self.choice, with_choosers)
        return ends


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


@dataclass
class Meter:
    """Measures a model's attention in each forward pass, and holds the latest measurements."""

    model: nn.Module
    penalised: str | None  # the quantity that carries gradients
    selection: Selection
    depth: int  # how many layers are measured
    spec: GraphSpec
    edges: EdgeChoice
    head_share: float
    input_share: float
    seed: int
    threads: int
    parts: Sequence[Part]  # the layers with targets of their own, which are also tallied apart

    axes: dict[str, str] = field(init=False)  # of the variances, by the name of their tally
    wanted: set[str] = field(default_factory=set)
    step: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)
    head_counts: dict[tuple[str, int], int] = field(default_factory=dict)
    needs_gradient: bool = False
    is_attached: bool = False
    _only_with_gradient: bool = False
    _is_skipping: bool = False
    _identities: list[int] = field(default_factory=list)
    _call: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    _segment: SegmentEnds | None = None
    # The config and the arguments of a language model with media, while it runs.
    _with_media: tuple[Any, dict[str, Any]] | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        if self.is_attached:
            raise CurvgraphError("This regularizer is already in use: enter it once.")
        with ExitStack() as undo:
            hooks = CaptureHooks(self._on_map, self.spec.length == "values", self._is_measuring)
            undo.enter_context(hooks.attached(self.model, find_sites(self.model)))
            for module in self.model.modules():
                if isinstance(module, PreTrainedModel) or module is self.model:
                    hook = module.register_forward_pre_hook(self._on_inputs, with_kwargs=True)
                    undo.enter_context(hook)
                if isinstance(module, PreTrainedModel) and reads_media(module.config):
                    undo.enter_context(module.register_forward_hook(self._on_end, always_call=True))
                if isinstance(module, PreTrainedModel) and hasattr(module, "generate"):
                    undo.enter_context(
                        setting(module, "generate", partial(self._unmeasured, module.generate))
                    )
            self.is_attached = True
            try:
                yield
            finally:
                self.is_attached, self._call, self._with_media = False, None, None
                self.clear()

    @contextmanager
    def only_with_gradient(self) -> Iterator[None]:
        """Ignore passes without gradients, which a loss may run for a reference or for metrics."""
        self._only_with_gradient = True
        try:
            yield
        finally:
            self._only_with_gradient = self._is_skipping = False

    def clear(self) -> None:
        self.tallies, self.head_counts = {}, {}

    def repeat_without_dropout(self) -> None:
        """Measure the latest pass's curvature again in eval mode, on the same edges."""
        if self._call is None or not self.model.training:
            return
        args, kwargs = self._call
        kept = self.tallies, self.head_counts, self.wanted, self.needs_gradient
        self.tallies, self.head_counts, self.wanted = {}, {}, {"curvature"}
        try:
            with evaluating(self.model), torch.no_grad():
                self.model(*args, **kwargs)
            repeated = self.tallies
        finally:
            self.tallies, self.head_counts, self.wanted, self.needs_gradient = kept
        for name, tally in repeated.items():
            self.tallies[name.replace("curvature", WITHOUT_DROPOUT, 1)] = tally

    def _is_measuring(self) -> bool:
        return bool(self.wanted) and (not self._is_skipping or in_backward_pass())

    def _unmeasured(self, generate: Any, *args: Any, **kwargs: Any) -> Any:
        """Generation is no training pass, and with its cache it has no whole maps."""
        with setting(self, "wanted", set()):
            return generate(*args, **kwargs)

    def _on_inputs(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if SEGMENT_ENDS in kwargs:
            kwargs = dict(kwargs)
            self._segment = kwargs.pop(SEGMENT_ENDS)
        if not self.wanted or in_backward_pass():
            return args, kwargs
        if module is self.model:
            self._is_skipping = self._only_with_gradient and not torch.is_grad_enabled()
        if self._is_skipping:
            return args, kwargs
        if module is self.model or self._call is None:  # A frozen part may run under no_grad.
            self.needs_gradient = torch.is_grad_enabled()
        config = module.config if isinstance(module, PreTrainedModel) else None
        if has_media := reads_media(config) and kwargs.get("input_ids") is not None:
            ids = kwargs["input_ids"]
            if spans := packed_spans(kwargs):
                ids = pad_sequence(unpacked_rows(ids, spans), True, -1)
            self._with_media = config, kwargs | {"input_ids": ids}
        if has_media or self._with_media is None:  # Its towers' arguments have no row an input.
            self._identities = _identify(args, kwargs, bool(self.wanted & CURVATURES))
        if module is self.model:
            self._call = args, kwargs
        return args, kwargs | decoder_padding(module, kwargs)

    def _on_end(self, *_: Any) -> None:
        self._with_media = None

    def _on_map(self, attention: AttentionMap) -> None:
        repeated, attention = in_backward_pass(), attention.unpacked()
        if not repeated:
            if (attention.stack, attention.layer) in self.head_counts:
                self.clear()
            self.head_counts[attention.stack, attention.layer] = attention.probabilities.shape[1]
        heads = self.selection.heads_of(attention.layer, attention.probabilities.shape[1])
        ends = self._segment.of(attention) if self._segment and heads else None
        if not heads or (ends is not None and not ends[:, 0].any()):
            return
        lacks_gradient = self.penalised and self.needs_gradient and not torch.is_grad_enabled()
        if lacks_gradient and is_checkpointing(self.model):
            raise CurvgraphError(
                "Reentrant gradient checkpointing gives the penalty no gradient: "
                "enable it with use_reentrant=False."
            )
        with torch.autocast(attention.probabilities.device.type, enabled=False):
            # Checkpointing replays this, and expects the same tensors to be saved again.
            variances = {}
            if "variance" in self.wanted and (not repeated or self.penalised == "variance"):
                variances = self._variances(attention, heads, ends)
            if repeated:
                return
            inputs = self._inputs(attention)
            # The rest is kept out of checkpointing, so that no drawn map is solved twice.
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
                for name, values in variances.items():
                    self._add_variance(name, values, inputs)
                if self.wanted & CURVATURES:
                    self._add_curvature(attention, heads, inputs, ends)

    def _inputs(self, attention: AttentionMap) -> list[tuple[int, range]]:
        """For each input that has maps in this layer, its identity and its rows of them."""
        rows, identities = len(attention.probabilities), self._identities
        owners = self._with_media and inputs_of_maps(*self._with_media, attention)
        if owners is None:
            if not identities or rows % len(identities):
                identities = list(range(rows))
            owners = np.arange(rows) // (rows // len(identities))
        found = zip(*np.unique(owners, return_index=True, return_counts=True), strict=True)
        return [(identities[item], range(start, start + count)) for item, start, count in found]

    def _add(self, quantity: str, values: torch.Tensor, weight: float, maps: float) -> None:
        # Layers may lie on several devices. The first is where a model returns its loss.
        tally = self.tallies.setdefault(quantity, Tally())
        tally.add(values, weight, maps, running_device(self.model))

    def _add_variance(
        self, name: str, values: torch.Tensor, inputs: list[tuple[int, range]]
    ) -> None:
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
        return {name: variance(rows, mask, axis) for name, axis in self.axes.items()}

    def _drawn_inputs(self, identities: list[int], head_count: int) -> tuple[list[int], float]:
        """The places of the inputs that this layer measures, and how many each stands for."""
        # Where the share is less than one head, an input's layers take turns.
        period = min(max(int(1 / (self.head_share * head_count)), 1), self.depth)
        turn = sum(
            bool(self.selection.heads_of(layer, n)) for (_, layer), n in self.head_counts.items()
        )
        share = Fraction(self.input_share).limit_denominator(1000)
        cycle = period * share.denominator
        slots = priorities(np.array(identities), (self.seed, self.step)) % cycle
        due = (turn + period * np.arange(share.numerator)) % cycle
        return np.flatnonzero(np.isin(slots, due)).tolist(), cycle / len(due)

    def _add_curvature(
        self,
        attention: AttentionMap,
        heads: list[int],
        inputs: list[tuple[int, range]],
        ends: np.ndarray | None,
    ) -> None:
        count = math.ceil(self.head_share * len(heads))
        drawn, stands_for = self._drawn_inputs([identity for identity, _ in inputs], len(heads))
        rows, chosen, keys = [], [], []
        stack = zlib.crc32(attention.stack.encode())
        for item in drawn:
            identity, windows = inputs[item]
            key = (self.seed, self.step, identity, stack, attention.layer)
            for number in draw(np.arange(len(windows) * len(heads)), count, key).tolist():
                rows.append(windows[number // len(heads)])
                chosen.append(heads[number % len(heads)])
                keys.append((*key, number))
        maps = _maps(attention, with_gradient=self.penalised in CURVATURES)
        ends = None if ends is None else ends[rows]
        values = None
        if self.spec.length == "values":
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
        for part in (Part(), *self.parts):
            if part.holds(attention.stack, attention.layer):
                self._add(part.key("curvature"), means[sizes > 0], weight, population)
        if "curvature-variance" in self.wanted:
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
        drawn = Maps(arrays, is_node, points, self.spec, self.threads)
        places, curvature = drawn.curvatures(keys, self.edges, ends)
        return places, attach_gradient(maps, values, drawn, places, curvature)


def _maps(attention: AttentionMap, with_gradient: bool) -> torch.Tensor:
    return attention.probabilities if with_gradient else attention.probabilities.detach()


def _identify(args: tuple[Any, ...], kwargs: dict[str, Any], by_content: bool) -> list[int]:
    """A number for each input, so that its draws do not depend on the batch that it is in."""
    given = [kwargs.get(name) for name in ("input_ids", "pixel_values", "input_features")]
    tensors = [x for x in (*given, *args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    if not tensors:
        return []
    inputs, mask = tensors[0].detach(), kwargs.get("attention_mask")
    spans = packed_spans(kwargs | {"input_ids": inputs})
    rows = unpacked_rows(inputs, spans) if spans else list(inputs)
    if not by_content:
        return list(range(len(rows)))
    if not spans and isinstance(mask, torch.Tensor) and mask.shape == inputs.shape[:2]:
        rows = [row[real] for row, real in zip(rows, mask.bool().to(inputs.device), strict=True)]
    return [zlib.crc32(row.float().cpu().numpy().tobytes()) for row in rows]
