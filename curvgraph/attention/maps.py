"""An attention map in one form for every family of models, and reading it from a softmax."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from transformers import Cache

from curvgraph.attention.sites import Site, has_sink
from curvgraph.attention.stages import ModuleCall, Softmax
from curvgraph.errors import CurvgraphError
from curvgraph.packing import Span, packed_inputs

# An additive mask hides a key with this bias or a lower one. The mildest in use is Swin's.
_MASKED_BIAS = -100.0
_MASKED_LOGIT = -1e8
# The first GPT writes exactly this over the logits of later tokens.
_FILLED_LOGIT = -1e4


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
        return stack_maps(
            [part(slice(row, row + 1), slice(start, end)) for row, start, end in spans]
        )


def read_softmax(
    call: ModuleCall, layer: int, softmax: Softmax, values: torch.Tensor | None = None
) -> AttentionMap:
    """Interpret a softmax that was computed during a `call` of an attention module."""
    site, arguments, hidden = call.site, call.arguments, call.hidden_states
    logits, probabilities = softmax.logits, softmax.probabilities
    if probabilities.ndim == 3 and hidden.ndim == 3 and hidden.shape[1] == logits.shape[1]:
        # The module has folded its heads into the batch.
        logits = logits.unflatten(0, (len(hidden), -1))
        probabilities = probabilities.unflatten(0, (len(hidden), -1))
    if has_sink(site) and logits.shape[-1] == logits.shape[-2] + 1:
        logits, probabilities = logits[..., :-1], probabilities[..., :-1]
    if probabilities.ndim != 4 or logits.shape[-1] != logits.shape[-2]:
        raise _not_a_graph_error(site, arguments, probabilities.shape)
    mask = arguments.get("attention_mask", arguments.get("mask"))
    xlnet_mask = arguments.get("attn_mask_g")
    if xlnet_mask is not None:
        # XLNet lets a padded token see itself, except in this mask (queries, keys, batch, 1).
        mask = xlnet_mask.permute(2, 3, 0, 1) * _MASKED_BIAS
    allowed = _allowed_keys(logits.detach(), mask, call.is_real, hidden.dtype)
    values = by_head(values, probabilities.shape)
    return AttentionMap(site.stack, layer, site.path, probabilities, allowed, values)


def _not_a_graph_error(site: Site, arguments: dict[str, Any], shape: torch.Size) -> CurvgraphError:
    queries, keys = shape[-2:]
    has_cache = any(
        isinstance(argument, Cache) and argument.get_seq_length() > queries
        for argument in arguments.values()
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


def stack_maps(maps: Sequence[AttentionMap]) -> AttentionMap:
    """Stack the maps of the sequences that one call had packed into a padded batch."""
    if len(maps) == 1:
        return maps[0]
    n = max(attention.allowed.shape[-1] for attention in maps)

    def padded(name: str, is_square: bool = True) -> Any:
        parts = [getattr(attention, name) for attention in maps]
        if any(part is None for part in parts):
            return None
        pad_counts = [n - part.shape[-2] for part in parts]
        pads = [(0, count if is_square else 0, 0, count) for count in pad_counts]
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
    """Find the keys that each real query may see, as booleans of shape (batch, n, n)."""
    floor = max(_MASKED_LOGIT, torch.finfo(logits.dtype).min / 2, torch.finfo(model_dtype).min / 2)
    masked = (logits[:, 0] <= floor) | (logits[:, 0] == _FILLED_LOGIT)
    # A padded query's row looks normal, but it may not see itself.
    is_padding = masked.diagonal(dim1=-2, dim2=-1).clone()
    # Sparse attention may hide a real token from itself too, so a mask has the last word.
    if is_real is not None and is_real.shape == is_padding.shape:
        is_padding &= ~is_real.to(is_padding.device)
    if isinstance(mask, torch.Tensor) and mask.is_floating_point():
        n = logits.shape[-1]
        if mask.ndim == 4 and mask.shape[-1] == n:
            hidden_by_mask = (mask[:, 0] <= _MASKED_BIAS).expand_as(masked)
            masked |= hidden_by_mask
            is_padding = hidden_by_mask.diagonal(dim1=-2, dim2=-1)
        elif mask.shape[1:] == (n, n):  # There is one mask for each window of an image.
            masked |= (mask <= _MASKED_BIAS).repeat(len(logits) // len(mask), 1, 1)
    allowed = ~masked & ~is_padding[..., None]
    allowed.diagonal(dim1=-2, dim2=-1).copy_(~is_padding)
    return allowed


def by_head(tensor: torch.Tensor | None, shape: torch.Size) -> torch.Tensor | None:
    """Reshape to (batch, heads, n, d). Some models fold the heads into the batch, or share one."""
    batch, heads, n, _ = shape
    known_shapes = (batch, heads, n), (batch * heads, n), (batch, 1, n)
    if tensor is None or tensor.shape[:-1] not in known_shapes:
        return None
    return tensor.unflatten(0, shape[:2]) if tensor.ndim == 3 else tensor.expand(-1, heads, -1, -1)


def missing_values_error(attention: AttentionMap) -> CurvgraphError:
    """Make the error for a map whose values are needed but could not be captured."""
    return CurvgraphError(
        f"{attention.module} does not multiply its map by its values in one product, so it has no "
        "value space: choose another --length."
    )
