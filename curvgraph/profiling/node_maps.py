"""The dense work on attention maps: tensor operations on the model's device, then one copy each."""

from typing import NamedTuple

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.errors import CurvgraphError
from curvgraph.measures.row_sums import RowSums
from curvgraph.profiling.head_results import Nodes

# Rows are summed in blocks of about this many entries, so that temporary tensors stay small.
ENTRIES_AT_ONCE = 1 << 19
# Shares are raised to at least this, whose square is still a normal float32. Smaller numbers are
# slow to compute with, and add nothing to a sum.
_NEGLIGIBLE = 1e-18


class NodeMaps(NamedTuple):
    """Some heads of one input, among its nodes alone, as arrays (heads, windows, nodes, ...)."""

    attention: np.ndarray  # not renormalised
    sums: RowSums
    values: np.ndarray | None
    outputs: np.ndarray | None  # the values, averaged by the renormalised attention

    def of(self, heads: slice) -> "NodeMaps":
        return NodeMaps(
            attention=self.attention[heads],
            sums=self.sums.of(heads),
            values=None if self.values is None else self.values[heads],
            outputs=None if self.outputs is None else self.outputs[heads],
        )


def at_nodes(tensor: torch.Tensor, columns: np.ndarray, *axes: int) -> torch.Tensor:
    """Select these tokens along each of the axes. Consecutive ones need no copy."""
    first = int(columns[0]) if len(columns) else 0
    for axis in axes:
        if not len(columns) or columns[-1] - first == len(columns) - 1:
            tensor = tensor.narrow(axis, first, len(columns))
        else:
            tensor = tensor.index_select(axis, torch.as_tensor(columns, device=tensor.device))
    return tensor


class _UniformAttention(NamedTuple):
    """What follows from the mask alone, if each query attends evenly to the keys that it sees."""

    shares: torch.Tensor  # (windows, n, 1): the share that each query gives to one key
    # The rest are the fields of `RowSums` that have the same names.
    keys: np.ndarray
    uniformly_received: np.ndarray
    viewers: np.ndarray


class NodeMask:
    """One input's nodes and the keys that each may see, on the device of one layer."""

    def __init__(self, attention: AttentionMap, windows: slice, nodes: Nodes) -> None:
        self.windows = windows
        self.nodes = nodes
        self.allowed = at_nodes(attention.allowed[windows], nodes.columns, -2, -1)
        self.dtype = torch.promote_types(attention.probabilities.dtype, torch.float32)

        n = len(nodes.columns)
        block_size = max(ENTRIES_AT_ONCE // max(len(self.allowed) * n, 1), 1)
        self.blocks = [
            slice(start, start + block_size) for start in range(0, max(n, 1), block_size)
        ]
        # Under a causal mask, a block of rows sees only the first so many keys.
        visible_keys = (np.flatnonzero(nodes.allowed[:, rows].any((0, 1))) for rows in self.blocks)
        self.keys_seen = [int(keys.max(initial=-1)) + 1 for keys in visible_keys]

        # All masks go to the device in one copy.
        key_groups = nodes.segments["prompt"], nodes.segments["answer"], nodes.prompt_content
        masks = torch.as_tensor(
            np.array([nodes.ends[0], np.ones(n), *key_groups]),
            dtype=self.dtype,
            device=self.allowed.device,
        )
        self.queries = masks[0]  # (n,)
        self.keys = masks[1:].T  # (n, 4): all keys, and then those of each group
        self.key_groups = self.keys[:, 1:]  # (n, 3): the prompt, the answer, the prompt's content
        with torch.autocast(masks.device.type, enabled=False):
            self.uniform = self._uniform_attention()

    def _uniform_attention(self) -> _UniformAttention:
        counts_by_block = []
        column_sums = self.queries.new_zeros(())
        for rows in self.blocks:
            allowed = self.allowed[:, rows].to(self.dtype)
            queries = self.queries[rows]
            block_counts = allowed @ self.keys
            counts_by_block.append(block_counts)
            shares = queries / block_counts[..., 0].clamp(min=1)
            row_weights = torch.stack([shares, queries.expand_as(shares)], -2)
            column_sums = column_sums + row_weights @ allowed
        key_counts = torch.cat(counts_by_block, -2)
        uniformly_received, viewers = column_sums.unbind(-2)
        return _UniformAttention(
            shares=1 / key_counts[..., :1].clamp(min=1),
            keys=_on_host(key_counts).astype(float),
            uniformly_received=_on_host(uniformly_received).astype(float),
            viewers=_on_host(viewers).astype(float),
        )


@torch.no_grad()
def read_maps(attention: AttentionMap, mask: NodeMask, heads: list[int], position: int) -> NodeMaps:
    """Mask these heads' maps on one input, sum their rows, and copy both to the host.

    The result shares no memory with the model's tensors, which may be changed or freed.
    """
    columns = mask.nodes.columns
    head_indices = np.array(heads)
    unmasked = at_nodes(attention.probabilities[mask.windows], head_indices, 1)
    unmasked = at_nodes(unmasked, columns, -2, -1)
    maps = unmasked.new_empty((len(heads), *mask.allowed.shape), dtype=mask.dtype)
    values = None
    if attention.values is not None:
        values = at_nodes(at_nodes(attention.values[mask.windows], head_indices, 1), columns, -2)
        values = values.transpose(0, 1).to(mask.dtype, copy=True).contiguous()

    sums_by_block = []
    outputs_by_block = []
    received = maps.new_zeros(maps.shape[:-1])
    with torch.autocast(maps.device.type, enabled=False):
        for rows, seen in zip(mask.blocks, mask.keys_seen, strict=True):
            maps[:, :, rows, seen:] = 0
            block = maps[:, :, rows, :seen]
            allowed = mask.allowed[:, rows, :seen].to(mask.dtype)
            # Swin's mask leaves weights of 1e-44 where there should be none.
            torch.mul(unmasked[:, :, rows, :seen].transpose(0, 1), allowed, out=block)
            totals = block.sum(-1, keepdim=True)
            # A query that attends to nothing attends to itself. This writes into the block.
            diagonal = block.diagonal(rows.start, -2, -1)
            diagonal += totals[..., 0] == 0
            shares = (block / totals.masked_fill(totals == 0, 1)).clamp_(min=_NEGLIGIBLE)
            received[..., :seen] += mask.queries[rows] @ shares
            if values is not None:
                outputs_by_block.append(shares @ values[..., :seen, :])
            to_groups = shares @ mask.key_groups[:seen]
            scratch = shares.log()
            logs = scratch.mul_(shares).sum(-1)
            torch.addcmul(shares, allowed, mask.uniform.shares[:, rows], value=-1, out=scratch)
            squares = scratch.square_().sum(-1)
            # `_row_sums` unpacks the sums in this order.
            block_sums = [totals[..., 0], diagonal, logs, squares, *to_groups.unbind(-1)]
            sums_by_block.append(torch.stack(block_sums))
        stacked_sums = torch.cat([torch.cat(sums_by_block, -1), received[None]])
    host_sums = _on_host(stacked_sums).astype(float)
    _require_finite(host_sums, f"The attention of {attention.module} is NaN", position)
    sums = _row_sums(host_sums, mask)

    if values is None:
        return NodeMaps(_on_host(maps), sums, values=None, outputs=None)
    host_values = _on_host(values)
    _require_finite(host_values, f"The values of {attention.module} are not finite", position)
    return NodeMaps(_on_host(maps), sums, host_values, _on_host(torch.cat(outputs_by_block, -2)))


def _row_sums(stacked: np.ndarray, mask: NodeMask) -> RowSums:
    """Name the sums, which `read_maps` stacks so that one copy takes them all to the host."""
    totals, self_attention, logs, squares, to_prompt, to_answer, to_content, received = stacked
    self_attention /= np.where(totals > 0, totals, 1)
    return RowSums(
        self_attention=self_attention,
        logs=logs,
        squares=squares,
        to_prompt=to_prompt,
        to_answer=to_answer,
        to_content=to_content,
        received=received,
        queries=mask.nodes.ends[0],
        answering=mask.nodes.answering,
        keys=mask.uniform.keys,
        uniformly_received=mask.uniform.uniformly_received,
        viewers=mask.uniform.viewers,
    )


def _on_host(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _require_finite(array: np.ndarray, fault: str, position: int) -> None:
    if not np.isfinite(array).all():
        raise CurvgraphError(
            f"{fault} on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
