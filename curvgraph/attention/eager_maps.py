"""Reading an attention map from the softmax of a module that forms the map itself."""

from typing import Any

import torch
from transformers import Cache

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.sites import Site, has_sink
from curvgraph.attention.stages import ModuleCall, Softmax
from curvgraph.errors import CurvgraphError

# An additive mask hides a key with this bias or a lower one. The mildest in use is Swin's.
_MASKED_BIAS = -100.0
_MASKED_LOGIT = -1e8
# The first GPT writes exactly this over the logits of later tokens.
_FILLED_LOGIT = -1e4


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
        raise not_a_graph_error(site, arguments, probabilities.shape)
    allowed = allowed_keys(logits.detach(), call)
    values = by_head(values, probabilities.shape)
    attention = AttentionMap(site.stack, layer, site.path, probabilities, allowed, values)
    attention._logits = logits.detach()
    return attention


def not_a_graph_error(
    site: Site, arguments: dict[str, Any], shape: tuple[int, ...]
) -> CurvgraphError:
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


def allowed_keys(logits: torch.Tensor, call: ModuleCall) -> torch.Tensor:
    """Find the keys that each real query may see, as booleans of shape (batch, n, n).

    In place of the `logits`, the bias that is added to them will do.
    """
    mask = call.arguments.get("attention_mask", call.arguments.get("mask"))
    xlnet_mask = call.arguments.get("attn_mask_g")
    if xlnet_mask is not None:
        # XLNet lets a padded token see itself, except in this mask (queries, keys, batch, 1).
        mask = xlnet_mask.permute(2, 3, 0, 1) * _MASKED_BIAS
    is_real, model_dtype = call.is_real, call.hidden_states.dtype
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
