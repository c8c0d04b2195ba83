"""The attention variance of a layer's maps, with gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.rebuilt_maps import RebuiltMap
from curvgraph.attention.visibility import ALL, Index, as_index
from curvgraph.measures.built_in import VarianceSums
from curvgraph.models.runtime import at_least_float32
from curvgraph.regularizing.nodes import Nodes

# A rebuilt map is read in tiles of about this many entries. Fewer rows would be slow to multiply.
_ENTRIES_AT_ONCE = 1 << 20
_FEWEST_ROWS = 64


def variance_sums(attention: AttentionMap, heads: list[int], nodes: Nodes) -> VarianceSums:
    """Sum over the queries of these heads' maps. Each row is renormalised among the nodes.

    A rebuilt map is never held whole: the backward pass computes each of its tiles again.
    """
    device = attention.token_mask.device
    head_index = as_index(np.array(heads), device)
    is_query = nodes.is_query
    is_node = None if nodes.is_node is None else torch.as_tensor(nodes.is_node, device=device)

    def allowed(rows: slice, keys: slice) -> Tensor:
        is_allowed = attention._visibility.allowed(rows, keys)
        if is_query is not None:
            is_allowed = is_allowed & torch.as_tensor(is_query[:, rows, None], device=device)
        if is_node is not None:
            is_allowed = is_allowed & is_node[:, None, keys]
        return is_allowed[:, None].to(attention._dtype)

    if not isinstance(attention, RebuiltMap):
        maps = at_least_float32(attention._tile(head_index, ALL, ALL))
        if is_node is not None:
            maps = maps * is_node[:, None, None]
        return VarianceSums.of(maps, allowed(ALL, ALL))
    batch, _, n, _ = attention.shape
    size = max(_ENTRIES_AT_ONCE // (batch * len(heads) * n), _FEWEST_ROWS)
    sums_by_tile = []
    for start in range(0, n, size):
        rows = slice(start, start + size)
        if is_query is None or is_query[:, rows].any():
            keys = attention._visibility.key_range(rows)
            sums_by_tile.append(
                _sum_tile(attention, head_index, rows, keys, allowed(rows, keys), is_node)
            )
    return VarianceSums(*map(sum, zip(*sums_by_tile, strict=True)))


def _sum_tile(
    attention: RebuiltMap,
    heads: Index,
    rows: slice,
    keys: slice,
    allowed: Tensor,
    is_node: Tensor | None,
) -> VarianceSums:
    is_query = allowed.amax(-1)

    def softmax_sums() -> Any:
        logits = attention._masked_logits(heads, rows, keys)
        if is_node is not None:
            logits = logits.masked_fill(
                ~is_node[:, None, None, keys], torch.finfo(logits.dtype).min
            )
        return _SoftmaxSums.apply(logits, is_query)

    if torch.is_grad_enabled():
        squares, columns = checkpoint(softmax_sums, use_reentrant=False, preserve_rng_state=False)
    else:
        squares, columns = softmax_sums()
    sums = VarianceSums.about_uniform(squares, columns, allowed)
    padding = keys.start, attention.shape[-1] - keys.stop
    return sums._replace(
        columns=nn.functional.pad(sums.columns, padding),
        viewers=nn.functional.pad(sums.viewers, padding),
    )


class _SoftmaxSums(torch.autograd.Function):
    """Σᵢⱼ Aᵢⱼ² and Σᵢ Aᵢⱼ over the marked queries, where A is the softmax of the logits.

    Its backward pass goes over a tile a third as often as autograd's would.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, is_query: Tensor) -> tuple[Tensor, Tensor]:
        rows = logits.softmax(-1)
        row_squares = torch.linalg.vector_norm(rows, dim=-1).square()
        ctx.save_for_backward(rows, row_squares, is_query)
        return (row_squares * is_query).sum(-1), (is_query[..., None, :] @ rows)[..., 0, :]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_squares: Tensor, by_columns: Tensor) -> tuple[Tensor, None]:
        rows, row_squares, is_query = ctx.saved_tensors
        slope = 2 * by_squares[..., None]
        # The softmax takes from each row's gradient its mean under that row.
        row_means = slope * row_squares + (by_columns[..., None, :] @ rows.mT)[..., 0, :]
        by_logits = by_columns[..., None, :] - row_means[..., None]
        by_logits.addcmul_(rows, slope[..., None]).mul_(rows)
        return by_logits.mul_(is_query[..., None]), None
