"""The maps of a fused kernel, rebuilt from its queries and keys, and proved against its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_mask

from curvgraph.attention.eager_maps import allowed_keys, not_a_graph_error
from curvgraph.attention.kernels import KernelCall
from curvgraph.attention.maps import AttentionMap, Hide, RowWeights, part_of, stack_padded
from curvgraph.attention.packed_rows import sequence_numbers
from curvgraph.attention.stages import ModuleCall, UnprovenMapError
from curvgraph.attention.visibility import ALL, Index, Visibility, as_index, take
from curvgraph.models.runtime import at_least_float32
from curvgraph.packing import Span

_ROWS_IN_A_PROOF = 4
# A proof allows this many rounding errors, each relative to the head's largest value.
_ROUNDING_ERRORS = 8
_TF32_PRECISION = 2.0**-10
# Under dropout a proof costs a second run of the kernel, so each module gets only one.
_PROVEN_UNDER_DROPOUT: WeakSet[nn.Module] = WeakSet()


@dataclass(frozen=True, eq=False)
class Logits:
    """What a kernel makes its logits from."""

    queries: Tensor  # (batch, heads, n, d)
    keys: Tensor  # (batch, groups of heads, n, d)
    scale: float
    bias: Tensor | None  # (batch, heads, n, n), perhaps as a view of a smaller array
    bias_has_mask: bool  # If so, the bias alone hides keys, however mildly, as in the kernel.
    softcap: float | None
    sinks: Tensor | None  # (batch, heads, 1, 1)

    def of_head(self, rows: slice, head: int) -> "Logits":
        """Return one head's part, with its vectors converted once for many products."""
        heads = slice(head, head + 1)
        keys = of_heads(self.keys[rows], heads, self.queries.shape[1])
        return replace(
            self,
            queries=at_least_float32(self.queries[rows, heads]).contiguous(),
            keys=at_least_float32(keys).mT.contiguous().mT,
            bias=None if self.bias is None else self.bias[rows, heads],
            sinks=None if self.sinks is None else self.sinks[rows, heads],
        )

    def compute(self, rows: Index, heads: Index, queries: Index, keys: Index) -> Tensor:
        """Return the logits (rows, heads, queries, keys), before any key is hidden."""
        query_vectors = take(take(take(self.queries, 0, rows), 2, queries), 1, heads)
        key_vectors = take(take(self.keys, 0, rows), 2, keys)
        key_vectors = of_heads(key_vectors, heads, self.queries.shape[1])
        logits = (at_least_float32(query_vectors) * self.scale) @ at_least_float32(key_vectors).mT
        if self.softcap is not None:
            logits = torch.tanh(logits / self.softcap) * self.softcap
        if self.bias is not None:
            logits += part_of(self.bias, rows, heads, queries, keys)
        return logits


def of_heads(vectors: Tensor, heads: Index, head_count: int) -> Tensor:
    """Select some heads' keys or values, of which each group of heads may share one set."""
    group_size = head_count // vectors.shape[1]
    if group_size == 1:
        return take(vectors, 1, heads)
    if isinstance(heads, slice):
        start, stop, _ = heads.indices(head_count)
        if start // group_size == (stop - 1) // group_size:
            return vectors.narrow(1, start // group_size, 1).expand(-1, stop - start, -1, -1)
        heads = torch.arange(start, stop, device=vectors.device)
    return vectors.index_select(1, heads // group_size)


def exponentiate(logs: Tensor, out: Tensor | None = None) -> Tensor:
    """Return exp(logs), but 0 in place of a denormal number. This raises the lowest `logs`."""
    lowest_log = math.log(torch.finfo(logs.dtype).tiny) + 1
    weights = torch.exp(logs.clamp_(min=lowest_log), out=out)  # Underflow would make it slow.
    return torch.threshold_(weights, math.exp(lowest_log) * 1.001, 0.0)


class RebuiltMap(AttentionMap):
    """A map that is computed whenever a part of it is read."""

    def __init__(
        self,
        place: tuple[str, int, str],
        kernel: str,
        logits: Logits,
        visibility: Visibility,
        grouped_values: Tensor | None,
    ) -> None:
        self.stack, self.layer, self.module = place
        self.kernel = kernel
        batch, heads, n, _ = logits.queries.shape
        self.shape = torch.Size((batch, heads, n, n))
        self._dtype = torch.promote_types(logits.queries.dtype, torch.float32)
        self.sequences = ()
        self._has_gradients = torch.is_grad_enabled()
        self._source = logits
        self._visibility = visibility
        self._grouped_values = grouped_values
        self._outputs: Tensor | None = None

    @cached_property
    def probabilities(self) -> Tensor:  # type: ignore[override]
        with torch.set_grad_enabled(self._has_gradients):  # The first reader must not decide that.
            return self._tile(ALL, ALL, ALL)

    @cached_property
    def allowed(self) -> Tensor:  # type: ignore[override]
        return self._visibility.allowed().contiguous()

    @cached_property
    def values(self) -> Tensor | None:  # type: ignore[override]
        if self._grouped_values is None:
            return None
        return of_heads(self._grouped_values, ALL, self.shape[1])

    def _tile(self, heads: Index, queries: Index, keys: slice) -> Tensor:
        logits = self._masked_logits(heads, queries, keys)
        if self._source.sinks is None:
            probabilities = logits.softmax(-1)
        else:
            sinks = take(self._source.sinks, 1, heads).expand(*logits.shape[:-1], 1)
            probabilities = torch.cat([logits, sinks], -1).softmax(-1)[..., :-1]
        if self._visibility.mask is None or self._source.bias_has_mask or self.token_mask.all():
            return probabilities
        # As in the kernel, padding that sees no key attends to nothing.
        is_seen = self._visibility.seen_keys(queries, keys)
        assert is_seen is not None
        return probabilities * is_seen.any(-1)[:, None, :, None]

    def _masked_logits(self, heads: Index, queries: Index, keys: slice) -> Tensor:
        with torch.autocast(self.token_mask.device.type, enabled=False):
            logits = self._source.compute(ALL, heads, queries, keys)
        if self._source.bias_has_mask:
            return logits
        # A hidden key gets no attention and so no gradient, which autograd need not work out.
        partly_hidden = logits.detach()
        if self._visibility.is_only_causal and isinstance(queries, slice):
            first_key, stop, _ = keys.indices(self.shape[-1])
            keys = slice(max(queries.start or 0, first_key), stop)
            partly_hidden = partly_hidden[..., keys.start - first_key :]
        is_seen = self._visibility.seen_keys(queries, keys)
        if is_seen is not None:
            partly_hidden.masked_fill_(~is_seen[:, None], torch.finfo(logits.dtype).min)
        return logits

    def _weights(
        self, rows: Index, heads: Index, queries: Index, keys: Index, hide: Hide
    ) -> RowWeights:
        logits = self._source.compute(rows, heads, queries, keys)
        hide(logits, torch.finfo(logits.dtype).min)
        largest_logits = logits.amax(-1, keepdim=True)
        weights = exponentiate(logits.sub_(largest_logits))
        return RowWeights(weights, logits, largest_logits[..., 0])

    def _value_rows(self, rows: Index, heads: Index, tokens: Index) -> Tensor | None:
        if self._grouped_values is None:
            return None
        return of_heads(take(take(self._grouped_values, 0, rows), 2, tokens), heads, self.shape[1])

    def _output_rows(self, rows: Index, heads: Index, tokens: Index) -> Tensor | None:
        if self._outputs is None:
            return None
        return take(take(take(self._outputs, 0, rows), 2, tokens), 1, heads)

    def _single_maps(self, rows: list[int], heads: list[int]) -> Tensor:
        source = self._source
        group_size = self.shape[1] // source.keys.shape[1]
        groups = [head // group_size for head in heads]
        logits = replace(
            source,
            queries=source.queries[rows, heads][:, None],
            keys=source.keys[rows, groups][:, None],
            bias=None if source.bias is None else source.bias[rows, heads][:, None],
            sinks=None if source.sinks is None else source.sinks[rows, heads][:, None],
        )
        row_index = torch.as_tensor(rows, dtype=torch.long, device=self.token_mask.device)
        maps = self._like(logits, self._visibility.of_rows(row_index), None)
        return maps.probabilities.squeeze(1)  # Indexing would make the backward pass copy them.

    def _sequence(self, span: Span) -> AttentionMap:
        row, tokens = slice(span.row, span.row + 1), slice(span.start, span.end)
        source, values = self._source, self._grouped_values
        logits = replace(
            source,
            queries=source.queries[row, :, tokens],
            keys=source.keys[row, :, tokens],
            bias=None if source.bias is None else source.bias[row, :, tokens, tokens],
            sinks=None if source.sinks is None else source.sinks[row],
        )
        allowed = self._visibility.of_rows(row).allowed(tokens, tokens)
        visibility = Visibility(self.token_mask[row, tokens], allowed)
        return self._like(logits, visibility, None if values is None else values[row, :, tokens])

    def _stacked_with(self, others: Sequence[Self]) -> AttentionMap:
        maps = [self, *others]
        sources = [attention._source for attention in maps]
        sinks = self._source.sinks
        logits = replace(
            self._source,
            queries=stack_padded([source.queries for source in sources]),
            keys=stack_padded([source.keys for source in sources]),
            bias=stack_padded([source.bias for source in sources], axes=2),
            bias_has_mask=False,  # It does not hide the new padding.
            sinks=None if sinks is None else stack_padded([source.sinks for source in sources]),
        )
        allowed = stack_padded([attention.allowed for attention in maps], axes=2)
        values = stack_padded([attention._grouped_values for attention in maps])
        token_mask = stack_padded([attention.token_mask[..., None] for attention in maps])[..., 0]
        return self._like(logits, Visibility(token_mask, allowed), values)

    def _like(self, logits: Logits, visibility: Visibility, values: Tensor | None) -> "RebuiltMap":
        place = self.stack, self.layer, self.module
        return RebuiltMap(place, self.kernel, logits, visibility, values)


def read_kernel(call: ModuleCall, layer: int, kernel: KernelCall, with_values: bool) -> RebuiltMap:
    """Interpret a kernel that ran during a `call` of an attention module."""
    site = call.site
    shape = (*kernel.queries.shape[:-1], kernel.keys.shape[-2])
    if len(shape) != 4 or shape[-2] != shape[-1]:
        raise not_a_graph_error(site, call.arguments, shape)
    # Under autocast, the kernel rounds its arguments to the dtype of its output.
    queries, keys, values = (
        vectors.to(kernel.output.dtype) for vectors in (kernel.queries, kernel.keys, kernel.values)
    )
    bias = kernel.position_bias
    mask = kernel.mask
    has_additive_mask = isinstance(mask, Tensor) and mask.is_floating_point() and mask.ndim == 4
    if has_additive_mask:
        bias = mask if bias is None else bias + mask
    sinks = kernel.sinks
    if sinks is not None:
        sinks = at_least_float32(sinks).reshape(1, -1, 1, 1).expand(shape[0], -1, 1, 1)
    logits = Logits(
        queries=queries,
        keys=keys,
        scale=queries.shape[-1] ** -0.5 if kernel.scale is None else kernel.scale,
        bias=None if bias is None else bias.to(queries.dtype).expand(shape),
        bias_has_mask=has_additive_mask and not kernel.is_causal,
        softcap=kernel.softcap,
        sinks=sinks,
    )
    visibility = kernel_visibility(call, kernel)
    place = site.stack, layer, site.path
    attention = RebuiltMap(place, kernel.name, logits, visibility, values if with_values else None)
    is_precise = (
        kernel.output.dtype == attention._dtype
        and torch.get_float32_matmul_precision() == "highest"
    )
    if with_values and is_precise and sinks is None and kernel.without_dropout is None:
        attention._outputs = kernel.output.detach()
    return attention


def kernel_visibility(call: ModuleCall, kernel: KernelCall) -> Visibility:
    """Find which keys a kernel let each query see."""
    batch, _, n, _ = kernel.queries.shape
    device = kernel.queries.device
    mask = kernel.mask
    if isinstance(mask, BlockMask):
        mask = create_mask(mask.mask_mod, batch, 1, n, n, device=device)
    if mask is None:
        visibility = Visibility(torch.ones(batch, n, dtype=torch.bool, device=device))
    elif mask.ndim == 2:
        visibility = Visibility.of_mask(mask.bool()[:, None].expand(batch, n, n))
    elif mask.is_floating_point():
        visibility = Visibility.of_mask(allowed_keys(mask.detach().expand(batch, -1, n, n), call))
    else:
        visibility = Visibility.of_mask(mask[:, 0].bool().expand(batch, n, n))
        # Sparse attention may hide a real token from itself.
        if call.is_real is not None and call.is_real.shape == (batch, n):
            token_mask = visibility.token_mask | call.is_real.to(device)
            visibility = replace(visibility, token_mask=token_mask)
    sequences = None
    if kernel.separates_sequences and call.spans:
        sequences = sequence_numbers(call.spans, batch, n, device)
    return replace(
        visibility, is_causal=kernel.is_causal, window=kernel.window, sequences=sequences
    )


@torch.no_grad()
def prove(call: ModuleCall, kernel: KernelCall, attention: RebuiltMap) -> None:
    """Raise unless a few rebuilt rows, times the values, give the kernel's own output."""
    output = kernel.output
    if kernel.without_dropout is not None:
        if call.site.module in _PROVEN_UNDER_DROPOUT:
            return
        output = kernel.without_dropout()
    batch, head_count, n, _ = attention.shape
    positions = np.unique(np.linspace(0, n - 1, _ROWS_IN_A_PROOF).round().astype(int))
    queries = as_index(positions, output.device)
    with torch.autocast(output.device.type, enabled=False):
        rows = attention._tile(ALL, queries, ALL)
        values = at_least_float32(kernel.values)
        by_group = rows.reshape(batch, values.shape[1], -1, n).to(values.dtype)
        rebuilt = (by_group @ values).reshape(batch, head_count, len(positions), -1)
        errors = (rebuilt - take(output, 2, queries)).abs().amax(-1)
        # The rounding error of a logit grows with the vectors that it is made from.
        source = attention._source
        query_norms = at_least_float32(take(source.queries, 2, queries)).norm(dim=-1)
        key_norm = at_least_float32(source.keys).norm(dim=-1).amax()
        logit_sizes = query_norms * key_norm * source.scale
        if source.bias is not None:
            logit_sizes += take(source.bias, 2, queries).amax(-1).abs()
        precision = torch.finfo(rows.dtype).eps
        if torch.get_float32_matmul_precision() != "highest":
            precision = _TF32_PRECISION
        rounding = torch.finfo(output.dtype).eps + precision * (logit_sizes + n**0.5)
        largest_values = of_heads(values.abs().amax((2, 3), keepdim=True), ALL, head_count)[..., 0]
        is_wrong = errors > _ROUNDING_ERRORS * rounding * largest_values
        is_wrong &= take(attention.token_mask, 1, queries)[:, None]
    if is_wrong.any():
        raise UnprovenMapError(
            f"The kernel {kernel.name} of {call.site.path} gives another output than its queries, "
            "keys and mask do, so its map cannot be rebuilt: load the model with eager attention "
            "(--attn-implementation eager)."
        )
    if kernel.without_dropout is not None:
        _PROVEN_UNDER_DROPOUT.add(call.site.module)
