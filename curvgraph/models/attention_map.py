"""One layer's attention, brought to the same form for every family of models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.models.stacks import Site

# The mildest additive mask in use is Swin's.
_MASKED_BIAS = -100.0
_MASKED_LOGIT = -1e8


@dataclass(frozen=True, eq=False)
class AttentionMap:
    """The self-attention of one layer, after softmax and before dropout.

    Attributes:
        stack: `"encoder"`, `"decoder"`, or a tower such as `"text"` or `"vision"`.
        layer: The layer's number in its stack, from 0.
        module: The path of the attention module.
        probabilities: Shape (batch, heads, n, n), with padding and with gradients. In a windowed
            model the first axis holds each input's windows in turn.
        allowed: Booleans of shape (batch, n, n): the keys that each real query may see.
    """

    stack: str
    layer: int
    module: str
    probabilities: torch.Tensor
    allowed: torch.Tensor

    @cached_property
    def token_mask(self) -> torch.Tensor:
        """Booleans of shape (batch, n), false for padding."""
        return self.allowed.diagonal(dim1=-2, dim2=-1)


def read_softmax(
    site: Site,
    layer: int,
    arguments: dict[str, Any],
    logits: torch.Tensor,
    probabilities: torch.Tensor,
) -> AttentionMap:
    """Interpret a softmax that `site` computed when it was called with `arguments`."""
    hidden = next(value for value in arguments.values() if isinstance(value, torch.Tensor))
    if probabilities.ndim == 3 and hidden.ndim == 3 and hidden.shape[1] == logits.shape[1]:
        logits, probabilities = (t.unflatten(0, (len(hidden), -1)) for t in (logits, probabilities))
    if hasattr(site.module, "sinks") and logits.shape[-1] == logits.shape[-2] + 1:
        logits, probabilities = logits[..., :-1], probabilities[..., :-1]
    if probabilities.ndim != 4 or logits.shape[-1] != logits.shape[-2]:
        raise CurvgraphError(
            f"The attention of {site.path} has shape {tuple(probabilities.shape)}, which is not a "
            "graph on one set of tokens: run without a key-value cache (use_cache=False), "
            "on a model with plain self-attention."
        )
    mask = arguments.get("attention_mask", arguments.get("mask"))
    allowed = _allowed_keys(logits.detach(), mask, hidden.dtype)
    return AttentionMap(site.stack, layer, site.path, probabilities, allowed)


def _allowed_keys(logits: torch.Tensor, mask: object, model_dtype: torch.dtype) -> torch.Tensor:
    floor = max(_MASKED_LOGIT, *(torch.finfo(t).min / 2 for t in (logits.dtype, model_dtype)))
    masked = logits[:, 0] <= floor
    if isinstance(mask, torch.Tensor) and mask.is_floating_point():
        n = logits.shape[-1]
        if mask.ndim == 4 and mask.shape[-1] == n:
            masked |= mask[:, 0] <= _MASKED_BIAS
        elif mask.shape[1:] == (n, n):  # One mask for each window of an image.
            masked |= (mask <= _MASKED_BIAS).repeat(len(logits) // len(mask), 1, 1)
    # A padded query's row looks normal, but it may not see itself.
    return ~masked & ~masked.diagonal(dim1=-2, dim2=-1)[..., None]
