"""Capturing each attention map as a model computes it, in one form for every family of models."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers import Cache

from curvgraph.errors import CurvgraphError
from curvgraph.models.hooks import PRODUCTS, REAL_TOKENS, SiteHooks, Softmaxes, is_cross_attention
from curvgraph.models.layers import Site, find_sites, has_sink
from curvgraph.models.packed_rows import Packing
from curvgraph.packing import Span, packed_inputs

# The mildest additive mask in use is Swin's.
_MASKED_BIAS = -100.0
_MASKED_LOGIT = -1e8
# The first GPT writes exactly this over the logits of later tokens.
_FILLED_LOGIT = -1e4
# An outer capture also sees what an inner one's listener computes.
_in_listener = ContextVar("in_listener", default=False)
_IN_PLACE = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|truediv|div|floordiv|mod|pow))__")
# Takes the logits, the map, and the values if they were seen.
Listener = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], None]

# For each thread in which a variant is running. Its map is not the softmax, so it calls these.
VARIANT_LISTENERS: dict[int, list[Listener]] = {}


@dataclass(frozen=True, eq=False)
class AttentionMap:
    """The self-attention of one layer, after softmax and before dropout.

    Attributes:
        stack: `"encoder"`, `"decoder"`, or a tower such as `"text"` or `"vision"`.
        layer: The layer's number in its stack, from 0.
        module: The path of the attention module.
        probabilities: Shape (batch, heads, n, n), with padding and with gradients. In a windowed
            model the first axis holds each input's windows in turn, and in the vision tower of a
            language model the batch's images or their tiles.
        allowed: Booleans of shape (batch, n, n): the keys that each real query may see.
        values: Shape (batch, heads, n, d): the vectors that the map averages. None unless `capture`
            was asked for them and could see them.
        sequences: If the rows are packed, each sequence's `(row, start, end)`. Else it is empty.

    Example:
        >>> maps = []
        >>> with cg.capture(model, maps.append):
        ...     output = model(**batch)
        >>> maps[0].layer, maps[0].probabilities.ndim
        (0, 4)
    """

    stack: str
    layer: int
    module: str
    probabilities: torch.Tensor
    allowed: torch.Tensor
    values: torch.Tensor | None = None
    sequences: tuple[Span, ...] = ()

    @cached_property
    def token_mask(self) -> torch.Tensor:
        """Booleans of shape (batch, n), false for padding."""
        return self.allowed.diagonal(dim1=-2, dim2=-1)

    def unpacked(self) -> "AttentionMap":
        """The same maps as a padded batch, with a row for each sequence of the packed rows."""
        if not self.sequences:
            return self

        def part(row: slice, tokens: slice) -> AttentionMap:
            return replace(
                self,
                probabilities=self.probabilities[row, :, tokens, tokens],
                allowed=self.allowed[row, tokens, tokens],
                values=None if self.values is None else self.values[row, :, tokens],
                sequences=(),
            )

        spans = packed_inputs(self.sequences)
        return _stacked([part(slice(row, row + 1), slice(start, end)) for row, start, end in spans])


def read_softmax(
    site: Site,
    layer: int,
    arguments: dict[str, Any],
    logits: torch.Tensor,
    probabilities: torch.Tensor,
    values: torch.Tensor | None = None,
) -> AttentionMap:
    """Interpret a softmax that `site` computed when it was called with `arguments`."""
    hidden = next(value for value in arguments.values() if isinstance(value, torch.Tensor))
    if probabilities.ndim == 3 and hidden.ndim == 3 and hidden.shape[1] == logits.shape[1]:
        logits, probabilities = (t.unflatten(0, (len(hidden), -1)) for t in (logits, probabilities))
    if has_sink(site) and logits.shape[-1] == logits.shape[-2] + 1:
        logits, probabilities = logits[..., :-1], probabilities[..., :-1]
    if probabilities.ndim != 4 or logits.shape[-1] != logits.shape[-2]:
        raise _no_graph(site, arguments, probabilities.shape)
    mask = arguments.get("attention_mask", arguments.get("mask"))
    if (hides := arguments.get("attn_mask_g")) is not None:
        # XLNet lets a padded token see itself, except in this mask (queries, keys, batch, 1).
        mask = hides.permute(2, 3, 0, 1) * _MASKED_BIAS
    allowed = _allowed_keys(logits.detach(), mask, arguments.get(REAL_TOKENS), hidden.dtype)
    values = by_head(values, probabilities.shape)
    return AttentionMap(site.stack, layer, site.path, probabilities, allowed, values)


def _no_graph(site: Site, arguments: dict[str, Any], shape: torch.Size) -> CurvgraphError:
    queries, keys = shape[-2:]
    has_cache = any(
        isinstance(own, Cache) and own.get_seq_length() > queries for own in arguments.values()
    )
    remedy = "use a model with plain self-attention"
    if keys > queries and (has_cache or arguments.get("mems") is not None):
        cause = f"also reads a key-value cache ({queries} tokens see {keys})"
        remedy = "run the model with use_cache=False"
    elif len(shape) == 4 and keys < queries:
        cause = f"pools its {queries} tokens into {keys} keys"
    else:
        cause = f"has the shape {tuple(shape)}"
    return CurvgraphError(
        f"The attention of {site.path} {cause}, so it is not a graph on one set of tokens: "
        f"{remedy}."
    )


def _stacked(maps: Sequence[AttentionMap]) -> AttentionMap:
    """The maps of the sequences that one call had packed, as a padded batch."""
    if len(maps) == 1:
        return maps[0]
    n = max(own.allowed.shape[-1] for own in maps)

    def padded(name: str, is_square: bool = True) -> Any:
        parts = [getattr(own, name) for own in maps]
        if any(part is None for part in parts):
            return None
        lacking = [n - part.shape[-2] for part in parts]
        pads = [(0, count * is_square, 0, count) for count in lacking]
        return torch.cat(list(map(nn.functional.pad, parts, pads)))

    return replace(
        maps[0],
        probabilities=padded("probabilities"),
        allowed=padded("allowed"),
        values=padded("values", is_square=False),
    )


def _allowed_keys(
    logits: torch.Tensor, mask: object, is_real: torch.Tensor | None, model_dtype: torch.dtype
) -> torch.Tensor:
    floor = max(_MASKED_LOGIT, *(torch.finfo(t).min / 2 for t in (logits.dtype, model_dtype)))
    masked = (logits[:, 0] <= floor) | (logits[:, 0] == _FILLED_LOGIT)
    # A padded query's row looks normal, but it may not see itself.
    is_padding = masked.diagonal(dim1=-2, dim2=-1).clone()
    # Sparse attention may hide a real token from itself too, so a mask has the last word.
    if is_real is not None and is_real.shape == is_padding.shape:
        is_padding &= ~is_real.to(is_padding.device)
    if isinstance(mask, torch.Tensor) and mask.is_floating_point():
        n = logits.shape[-1]
        if mask.ndim == 4 and mask.shape[-1] == n:
            by_mask = (mask[:, 0] <= _MASKED_BIAS).expand_as(masked)
            masked |= by_mask
            is_padding = by_mask.diagonal(dim1=-2, dim2=-1)
        elif mask.shape[1:] == (n, n):  # One mask for each window of an image.
            masked |= (mask <= _MASKED_BIAS).repeat(len(logits) // len(mask), 1, 1)
    allowed = ~masked & ~is_padding[..., None]
    allowed.diagonal(dim1=-2, dim2=-1).copy_(~is_padding)
    return allowed


def _with_sequences(attention: AttentionMap, packing: Packing) -> AttentionMap:
    """Under a caller's own mask, positions may start again within what is one input."""
    if not packing.spans:
        return attention
    allowed = attention.allowed
    if not (allowed & packing.crossings(allowed)).any():
        return replace(attention, sequences=packing.spans)
    if packing.has_own_mask:
        return attention
    raise CurvgraphError(
        f"{attention.module} lets the sequences of a packed row see each other: give the model a "
        "padded batch."
    )


def by_head(tensor: torch.Tensor | None, shape: torch.Size) -> torch.Tensor | None:
    """Reshape to (batch, heads, n, d). Some models fold the heads into the batch, or share one."""
    batch, heads, n, _ = shape
    known = (batch, heads, n), (batch * heads, n), (batch, 1, n)
    if tensor is None or tensor.shape[:-1] not in known:
        return None
    return tensor.unflatten(0, shape[:2]) if tensor.ndim == 3 else tensor.expand(-1, heads, -1, -1)


@dataclass
class LeftOut:
    """The paths of attention modules that ran but gave no map."""

    cross_attention: set[str] = field(default_factory=set)
    without_softmax: set[str] = field(default_factory=set)


class _SoftmaxWatch(TorchFunctionMode):
    """Sees the softmax, and the values if asked, during one call of an attention module."""

    def __init__(self, softmaxes: Softmaxes, on_softmax: Listener, waits_for_values: bool) -> None:
        super().__init__()
        self.softmaxes, self.on_softmax = softmaxes, on_softmax
        self.waits_for_values = waits_for_values
        self._waiting: tuple[torch.Tensor, torch.Tensor] | None = None  # the logits and the map

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # The model's first product after the softmax is that with the values.
        if func in PRODUCTS and not _in_listener.get():
            self.hand_on(args[1] if args[1:] else None)
        elif self._waiting is not None and _writes_in_place(func, kwargs):
            self._waiting = self._waiting[0], self._waiting[1].clone()  # It may change the map.
        logits = self.softmaxes.logits(func, args, kwargs)
        result = func(*args, **kwargs)
        if logits is not None:
            self.hand_on(None)
            if self.waits_for_values:
                self._waiting = logits, result
            else:
                self._tell(logits, result, None)
        return result

    def hand_on(self, values: torch.Tensor | None) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting is not None:
            self._tell(*waiting, values)

    def _tell(self, logits: torch.Tensor, maps: torch.Tensor, values: torch.Tensor | None) -> None:
        token = _in_listener.set(True)
        try:
            self.on_softmax(logits, maps, values)
        finally:
            _in_listener.reset(token)


def _writes_in_place(func: Any, kwargs: dict[str, Any]) -> bool:
    is_named_so = _IN_PLACE.fullmatch(getattr(func, "__name__", ""))
    return bool(is_named_so or kwargs.get("inplace") or kwargs.get("out") is not None)


class CaptureHooks(SiteHooks):
    """The hooks of `capture`. They watch only the calls during which `is_wanted()` holds."""

    def __init__(
        self,
        on_map: Callable[[AttentionMap], object],
        wants_values: bool,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__()
        self.on_map, self.wants_values, self.is_wanted = on_map, wants_values, is_wanted
        self.left_out = LeftOut()
        self.watches: dict[int, _SoftmaxWatch] = {}  # torch's modes are per thread

    def enter(self, site: Site, arguments: dict[str, Any]) -> None:
        def deliver(logits: torch.Tensor, result: torch.Tensor, values: Any) -> None:
            values = values if self.wants_values else None
            layer = parts[0].layer if parts else self.count_layer(site)
            parts.append(read_softmax(site, layer, arguments, logits, result, values))
            if sum(part.allowed.shape[-1] for part in parts) >= softmaxes.queries:
                whole, parts[:] = _stacked(parts), []
                self.on_map(_with_sequences(whole, self.packed_rows.of(site)))

        if not self.is_wanted():
            return
        parts: list[AttentionMap] = []
        softmaxes = Softmaxes(site, arguments)

        if is_cross_attention(site.module, arguments):
            self.left_out.cross_attention.add(site.path)
        elif (thread := threading.get_ident()) in VARIANT_LISTENERS:
            VARIANT_LISTENERS[thread].append(deliver)
        else:
            self.watches[thread] = _SoftmaxWatch(softmaxes, deliver, self.wants_values).__enter__()

    def leave(self, has_returned: bool) -> None:
        if (watch := self.watches.pop(threading.get_ident(), None)) is not None:
            watch.__exit__(None, None, None)
            if has_returned:
                watch.hand_on(None)
                if not watch.softmaxes.count:
                    self.left_out.without_softmax.add(watch.softmaxes.site.path)


@contextmanager
def capture(
    model: nn.Module, on_map: Callable[[AttentionMap], object], *, values: bool = False
) -> Iterator[LeftOut]:
    """Call `on_map` with each self-attention map at the moment that `model` computes it.

    Args:
        model: A transformers model, wrapped or not. Inside the block it runs eager attention, and
            torch.compile is suspended. It is restored afterwards.
        on_map: Takes an `AttentionMap`. No map stays in memory unless this keeps it.
        values: Also give each map its `values`.

    Returns:
        A context manager, whose value lists the attention modules that gave no map.

    Example:
        >>> with cg.capture(model, lambda attention: print(attention.layer)):
        ...     output = model(**batch)
        0
        1
    """
    require_module(model, "capture")
    hooks = CaptureHooks(on_map, values)
    with hooks.attached(model, find_sites(model)):
        yield hooks.left_out


def unseen_values(attention: AttentionMap) -> CurvgraphError:
    return CurvgraphError(
        f"{attention.module} does not multiply its map by its values in one product, so it has no "
        "value space: choose another --length."
    )


def require_module(model: object, function: str) -> None:
    if not isinstance(model, nn.Module):
        raise CurvgraphError(
            f"{function} got a {type(model).__name__}: give it a loaded model, "
            "such as transformers.AutoModel.from_pretrained(name)."
        )
